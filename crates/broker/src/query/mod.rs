//! Answers questions about jobs and clusters.
//!
//! Most answers come from the ledger and the last polls. A scheduler is asked only for the factors of
//! priorities, about a native id that the ledger does not know, and for the usage of a running job that
//! the wrapper does not measure.

mod ambiguous_ids;
mod calling_job;
mod cluster_scope;
mod clusters;
mod filter;
mod list;
mod logs;
mod lookup;
mod native_ids;
mod preemption;
mod priority;
mod queue_position;
mod receipt_watch;
mod search;
mod show;
mod usage;
mod usage_view;
mod view;
mod why;

use std::sync::Arc;

use onequeue_model::JobId;
use onequeue_model::usage::Measurement;

pub use self::ambiguous_ids::Number;
pub use self::calling_job::{CallingJob, home_setting};
pub use self::cluster_scope::ClusterScope;
pub use self::clusters::ClusterMetrics;
pub(crate) use self::filter::Filter;
pub use self::filter::moment;
pub(crate) use self::lookup::Targets;
pub use self::native_ids::array_named_by;
pub use self::priority::scores;
use self::receipt_watch::MAX_RECEIPT_WATCHES;
pub use self::search::{JobLocation, JobPage};
pub use self::view::job_view;
use crate::adoption::Adoption;
use crate::clusters::{Clusters, OnDemand};
use crate::jobs::Jobs;
use crate::per_user_limit::PerUserLimit;

/// How many lists of jobs one user has under way at once. More wait for their turn.
const LISTS_AT_ONCE: usize = 8;

pub struct Query {
    jobs: Arc<Jobs>,
    clusters: Arc<Clusters>,
    adoption: Arc<Adoption>,
    lists: PerUserLimit,
    receipt_watches: PerUserLimit,
    /// What each running job has used so far, by the job and its restarts.
    live_usage: OnDemand<(JobId, u32), Option<Measurement>>,
}

impl Query {
    pub(crate) fn new(
        jobs: &Arc<Jobs>,
        clusters: &Arc<Clusters>,
        adoption: &Arc<Adoption>,
    ) -> Self {
        Self {
            jobs: Arc::clone(jobs),
            clusters: Arc::clone(clusters),
            adoption: Arc::clone(adoption),
            lists: PerUserLimit::new(LISTS_AT_ONCE),
            receipt_watches: PerUserLimit::new(MAX_RECEIPT_WATCHES),
            live_usage: OnDemand::default(),
        }
    }
}
