//! Chooses a new job's first cluster before the job is stored, so that one commit does both.

use jiff::Timestamp;
use onequeue_model::{Event, Job, Request, early_submit, routing};

use super::Admission;
use crate::clusters::{ManagedCluster, SiteSnapshot};

/// Returns the cluster, if it runs Slurm.
fn slurm<'a>(site: &'a SiteSnapshot, name: &str) -> Option<&'a ManagedCluster> {
    site.clusters.get(name).filter(|managed| managed.cluster.adapter.is_slurm())
}

/// Whether the job could take the id that Slurm gives it. A race has several such ids.
pub fn may_take_native_id(site: &SiteSnapshot, job: &Job, request: &Request) -> bool {
    request.drop_in
        && !job.routing.is_race()
        && job.routing.candidates.iter().any(|name| slurm(site, name).is_some())
}

/// Whether Slurm can have the job while it waits for its dependency. Slurm would refuse the start
/// time that it has meanwhile as being past any deadline.
fn may_wait_in_slurm(site: &SiteSnapshot, job: &Job, request: &Request) -> bool {
    may_take_native_id(site, job, request)
        && request.options.iter().all(|option| option.name != "deadline")
}

/// Returns the cluster that gets all tasks of an array at once, if there is one.
pub fn cluster_of_whole_array(site: &SiteSnapshot, job: &Job, request: &Request) -> Option<String> {
    let [name] = &job.routing.candidates[..] else { return None };
    let managed = slurm(site, name).filter(|managed| managed.unavailability().is_none())?;
    let scheduler = managed.description(&job.owner)?;
    (early_submit::fits_native_array(job, scheduler.max_array_size)
        && (job.dependency.is_none() || may_wait_in_slurm(site, job, request)))
    .then(|| name.clone())
}

impl Admission {
    /// Returns the job with its first cluster chosen, and the events of that choice.
    pub(super) fn steer(
        &self,
        site: &SiteSnapshot,
        job: &Job,
        request: &Request,
        now: Timestamp,
    ) -> Option<(Job, Vec<Event>)> {
        self.clusters.with_snapshots(site, |snapshots| match job.dependency {
            None => routing::place(job, snapshots, &site.policy(), now),
            Some(_) if !may_wait_in_slurm(site, job, request) => None,
            Some(_) => {
                early_submit::place(job, snapshots, &site.policy(), now).filter(|(job, _)| {
                    job.routing.targets.iter().all(|name| slurm(site, name).is_some())
                })
            }
        })
    }
}
