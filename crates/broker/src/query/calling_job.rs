//! Identifies the job that a command is run in, from the command's environment.

use onequeue_model::Job;

use super::cluster_scope::ClusterScope;
use crate::clusters::{ManagedCluster, SiteSnapshot};

#[derive(Clone, Copy)]
pub struct CallingJob<'a> {
    /// `SLURM_JOB_ID`, which is either Onequeue's id or the native one.
    id: &'a str,
    cluster: &'a str,
    /// Absent in a job that was submitted straight to its scheduler.
    onequeue_id: Option<&'a str>,
    array_id: Option<&'a str>,
    /// `onequeue_id` is known to be this job's, and not inherited from the job that submitted it.
    is_confirmed: bool,
}

/// Returns the clusters that a submitter's environment names as its home. Inside a job that was
/// submitted straight to Slurm, that is the job's cluster.
pub fn home_setting(
    site: &SiteSnapshot,
    variable: Option<&str>,
    calling_job: Option<CallingJob<'_>>,
) -> Option<String> {
    let of_job = || calling_job?.clusters(site).next().cloned();
    variable.filter(|list| !list.is_empty()).map(str::to_owned).or_else(of_job)
}

impl<'a> CallingJob<'a> {
    pub fn of(variable: impl Fn(&'static str) -> Option<&'a str>) -> Option<Self> {
        let id = variable("SLURM_JOB_ID")?;
        let meant_for = variable("ONEQUEUE_JOB_SLURM_ID");
        Some(Self {
            id,
            is_confirmed: meant_for == Some(id),
            cluster: variable("SLURM_CLUSTER_NAME")?,
            onequeue_id: variable("ONEQUEUE_JOB_ID")
                .filter(|_| meant_for.is_none_or(|job| job == id)),
            array_id: variable("SLURM_ARRAY_JOB_ID"),
        })
    }

    /// Returns the number that Onequeue knows the calling job by.
    pub fn number(self) -> Option<u64> {
        self.onequeue_id.unwrap_or(self.id).parse().ok()
    }

    /// If the number is the job's `SLURM_JOB_ID` and not its array's id, returns [`Self::number`].
    pub fn own_number_for(self, number: &str) -> Option<u64> {
        let is_itself = self.is_confirmed && self.id == number && self.array_id != Some(number);
        self.number().filter(|_| is_itself)
    }

    fn clusters(self, site: &SiteSnapshot) -> impl Iterator<Item = &String> {
        let is_own = move |(_, managed): &(&String, &ManagedCluster)| {
            managed
                .spec
                .description
                .as_ref()
                .is_some_and(|scheduler| scheduler.name == self.cluster)
        };
        site.clusters.iter().filter(is_own).map(|(name, _)| name)
    }

    /// Whether the number is Onequeue's id for the calling job, or for its array.
    pub fn has_onequeue_id(self, number: &str) -> bool {
        self.onequeue_id.is_some_and(|id| id == number || self.array_id == Some(number))
    }

    /// Whether the caller is this task of an array of Onequeue's, and names itself by the number.
    pub fn is_task(self, number: &str, job: &Job) -> bool {
        self.id == number
            && job.array_id().is_some()
            && self.onequeue_id == Some(&job.id.to_string())
    }

    /// If the number is the calling job's own native id, returns the clusters that the job may be
    /// on.
    pub fn scope_of(self, site: &SiteSnapshot, number: &str) -> Option<ClusterScope> {
        let own: Vec<String> = self.clusters(site).filter(|_| self.id == number).cloned().collect();
        (!own.is_empty()).then_some(ClusterScope { clusters: Some(own) })
    }
}
