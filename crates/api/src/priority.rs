//! The order of waiting jobs.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PriorityQuery {
    /// List only this job, or this array's tasks.
    pub id: Option<String>,
    /// List only the queues of these clusters or federations.
    pub cluster: Option<String>,
}

/// The waiting jobs, in the order in which their schedulers try to start them.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Priorities {
    /// The jobs, grouped by cluster, and in queue order within each cluster.
    pub jobs: Vec<QueueEntry>,
    /// What is missing from the list, and why.
    pub notes: Vec<String>,
}

/// A waiting job's position in one cluster's queue.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Ranked)]
pub struct QueueEntry {
    pub cluster: String,
    /// The job's position among the cluster's eligible jobs, counted from 1. Null if `reason` keeps
    /// the job from starting.
    pub position: Option<usize>,
    /// The job's Onequeue id. Null for a job that Onequeue does not track.
    pub id: Option<u64>,
    pub display_id: String,
    pub native_id: String,
    pub name: String,
    pub user: String,
    pub partition: String,
    pub tier: u32,
    pub priority: u32,
    pub factors: Vec<Factor>,
    pub reason: Option<String>,
}

/// One term of a job's priority. Its points are `weight` times `value`, or a plain number if it has
/// no weight.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Factor {
    /// `age`, `fair_share`, `size`, `partition` or `qos`; on Slurm also `association`, `site`, `tres`
    /// or `nice`.
    pub name: String,
    pub weight: Option<u32>,
    /// The factor's value, from 0 to 1.
    pub value: Option<f64>,
    pub points: f64,
    /// What the value was calculated from.
    pub basis: Option<String>,
}

impl From<&onequeue_model::queue_order::Factor> for Factor {
    fn from(factor: &onequeue_model::queue_order::Factor) -> Self {
        let onequeue_model::queue_order::Factor { name, weight, value, points, basis } =
            factor.clone();
        Self { name: name.to_owned(), weight, value, points, basis }
    }
}
