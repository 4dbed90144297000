//! The job from which a call comes, as its variables tell.

use onequeue_model::Job;

use super::cluster_scope::ClusterScope;
use crate::clusters::{ManagedCluster, SiteSnapshot};

#[derive(Clone, Copy)]
pub struct Inside<'a> {
    /// `SLURM_JOB_ID`, which is either Onequeue's id or the native one.
    id: &'a str,
    cluster: &'a str,
    /// Absent in a job that was submitted straight to its scheduler.
    onequeue_id: Option<&'a str>,
    array_id: Option<&'a str>,
}

impl<'a> Inside<'a> {
    pub fn of(variable: impl Fn(&'static str) -> Option<&'a str>) -> Option<Self> {
        Some(Self {
            id: variable("SLURM_JOB_ID")?,
            cluster: variable("SLURM_CLUSTER_NAME")?,
            onequeue_id: variable("ONEQUEUE_JOB_ID"),
            array_id: variable("SLURM_ARRAY_JOB_ID"),
        })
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

    /// A job that has its native id means itself by that number. Gives its cluster.
    pub fn scope_of(self, site: &SiteSnapshot, number: &str) -> Option<ClusterScope> {
        let is_own = |it: &ManagedCluster| {
            self.id == number
                && it.spec.description.as_ref().is_some_and(|it| it.name == self.cluster)
        };
        let own = site.clusters.iter().filter(|(_, it)| is_own(it)).map(|(name, _)| name.clone());
        let own: Vec<String> = own.collect();
        (!own.is_empty()).then_some(ClusterScope { clusters: Some(own) })
    }
}
