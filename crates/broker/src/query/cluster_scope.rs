//! The clusters that a command is limited to.

use onequeue_model::{Job, scope};

#[derive(Clone, Debug)]
pub struct ClusterScope {
    /// `None` means all clusters.
    pub clusters: Option<Vec<String>>,
}

impl ClusterScope {
    pub const ALL: Self = Self { clusters: None };

    pub fn has(&self, cluster: &str) -> bool {
        self.clusters.as_ref().is_none_or(|names| names.iter().any(|name| name == cluster))
    }

    /// Whether the job is on one of the clusters, or waits for one.
    pub fn lists(&self, job: &Job) -> bool {
        scope::is_listed_under(job, |name| self.has(name))
    }
}
