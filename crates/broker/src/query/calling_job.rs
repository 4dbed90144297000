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
}

impl<'a> CallingJob<'a> {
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

    /// If the number is the calling job's own native id, returns the clusters that the job may be
    /// on.
    pub fn scope_of(self, site: &SiteSnapshot, number: &str) -> Option<ClusterScope> {
        let is_own = |managed: &ManagedCluster| {
            self.id == number
                && managed
                    .spec
                    .description
                    .as_ref()
                    .is_some_and(|description| description.name == self.cluster)
        };
        let own = site
            .clusters
            .iter()
            .filter(|(_, managed)| is_own(managed))
            .map(|(name, _)| name.clone());
        let own: Vec<String> = own.collect();
        (!own.is_empty()).then_some(ClusterScope { clusters: Some(own) })
    }
}
