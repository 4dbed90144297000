//! Adopted arrays as wholes: their names, orders for all their tasks, and tasks that have no id.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use onequeue_model::order::JobAction;
use onequeue_model::tasks::task_of;
use onequeue_model::{Job, JobId, Listing, Poll, Row, State};

use crate::Broker;
use crate::filter::{Filter, items};
use crate::orders::Addressees;
use crate::site::Site;

/// The cluster and the native id of the array that an adopted job is a task of.
pub(crate) fn array_of(job: &Job) -> Option<(&str, String)> {
    job.array_index.filter(|_| job.is_adopted())?;
    Some((&job.submitted_to, task_of(job.native_id()?)?.0))
}

/// The latest listing of the job's cluster, and the job's array, if it is an adopted task.
fn listed_array(site: &Site, job: &Job) -> Option<(Arc<Listing>, String)> {
    let (cluster, array) = array_of(job)?;
    match site.clusters.get(cluster)?.cluster.poll_for(&job.owner) {
        Poll::Answered(listing) => Some((listing, array)),
        _ => None,
    }
}

/// How many tasks of the job's array have no id yet, by the latest listing.
pub(crate) fn left_out(site: &Site, job: &Job) -> u64 {
    listed_array(site, job).map_or(0, |(listing, array)| listing.left_out.count(&array))
}

/// Whether all tasks of the job's array that have no id are in one of these states.
fn are_left_out_in(states: &[State], site: &Site, job: &Job) -> bool {
    let has_both = states.contains(&State::Pending) && states.contains(&State::Held);
    has_both
        || listed_array(site, job).is_some_and(|(listing, array)| {
            listing.left_out.states(&array).iter().all(|state| states.contains(state))
        })
}

/// The cluster and the native id in each of the names that has the form `CLUSTER:NATIVE_ID`.
pub(crate) fn native_names(names: &[String]) -> HashSet<(&str, &str)> {
    let names = names.iter().flat_map(|list| items(Some(list)).unwrap_or_default());
    names.filter_map(|name| name.rsplit_once(':')).collect()
}

/// Whether the job is a task of an adopted array that has one of these names.
pub(crate) fn is_named_whole(job: &Job, names: &HashSet<(&str, &str)>) -> bool {
    array_of(job).is_some_and(|(cluster, array)| names.contains(&(cluster, array.as_str())))
}

impl Broker {
    /// The tasks whose order is to go to their whole array, so that it reaches those without an id.
    /// With a filter for waiting jobs, the scheduler is told to leave the array's other tasks alone.
    pub(crate) fn ordered_whole(
        &self,
        site: &Site,
        verb: JobAction,
        names: &[String],
        filter: &Filter,
        jobs: &Addressees,
    ) -> HashSet<JobId> {
        let states = filter.states.as_deref();
        let can_be_whole = match states {
            Some(states) => {
                verb == JobAction::Cancel && states.iter().all(|state| state.is_waiting())
            }
            None => verb != JobAction::Requeue,
        };
        if !can_be_whole {
            return HashSet::new();
        }
        let native_names = native_names(names);
        let mut arrays = HashMap::<_, Vec<JobId>>::new();
        for (job, _) in jobs.values() {
            // A cancel must not hang on a listing, which a silent cluster does not give.
            if let Some((cluster, array)) = array_of(job)
                && (names.is_empty() || is_named_whole(job, &native_names))
                && (verb == JobAction::Cancel || left_out(site, job) > 0)
                && states.is_none_or(|states| are_left_out_in(states, site, job))
            {
                arrays.entry((cluster.to_owned(), array)).or_default().push(job.id);
            }
        }
        if !arrays.is_empty() {
            let would_be_hit = |job: &Job| {
                if states.is_some() { job.state.is_waiting() } else { !job.state.is_final() }
            };
            let is_spared = |job: &Job| would_be_hit(job) && !jobs.contains_key(&job.id);
            for job in self.ledger.open_jobs(|job| job.array_index.is_some() && is_spared(job)) {
                array_of(&job).and_then(|(cluster, it)| arrays.remove(&(cluster.to_owned(), it)));
            }
        }
        arrays.into_values().flatten().collect()
    }

    /// Removes each row that is only what Slurm keeps of an array whose waiting tasks were all
    /// cancelled. It has the array's bare id, and would hide the tasks if it became a job.
    pub(crate) async fn drop_emptied_arrays(
        &self,
        cluster: &str,
        rows: &mut Vec<&Row>,
    ) -> Option<()> {
        let suspects =
            rows.iter().filter(|row| row.array_index.is_none() && row.was_cancelled_unstarted());
        let suspects: Vec<_> =
            suspects.map(|row| (row.native_id.clone(), row.submitted_at)).collect();
        if suspects.is_empty() {
            return Some(());
        }
        let cluster = cluster.to_owned();
        let read = self.ledger.read(move |records| {
            let mut emptied = HashSet::new();
            for (native_id, submitted_at) in suspects {
                let is_its_task =
                    |job: &Job| job.array_index.is_some() && job.submitted_at == submitted_at;
                if records.by_native_id(&cluster, &native_id)?.iter().any(is_its_task) {
                    emptied.insert(native_id);
                }
            }
            Ok(emptied)
        });
        let emptied = read.await.ok()?;
        rows.retain(|row| !emptied.contains(&row.native_id));
        Some(())
    }
}
