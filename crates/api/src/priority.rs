//! The order of waiting jobs.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PriorityQuery {
    /// Only this job, or this array's tasks.
    pub id: Option<String>,
    /// Only these clusters or federations.
    pub cluster: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Priorities {
    /// By cluster, and there from first to last.
    pub jobs: Vec<Ranked>,
    /// What is missing from the list, and why.
    pub notes: Vec<String>,
}

/// A waiting job's place on one cluster.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Ranked {
    pub cluster: String,
    /// From 1, among all that wait their turn there. Null for a job that `reason` keeps from starting.
    pub position: Option<usize>,
    /// Null for a job that Onequeue does not follow.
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

/// One term of a priority: its weight times its value, or plain points.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Factor {
    /// `age`, `fair_share`, `size`, `partition` or `qos`; on Slurm also `association`, `site`, `tres`
    /// or `nice`.
    pub name: String,
    pub weight: Option<u32>,
    /// From 0 to 1.
    pub value: Option<f64>,
    pub points: f64,
    /// What the value comes from.
    pub basis: Option<String>,
}

impl From<&onequeue_model::line::Factor> for Factor {
    fn from(factor: &onequeue_model::line::Factor) -> Self {
        let onequeue_model::line::Factor { name, weight, value, points, basis } = factor.clone();
        Self { name: name.to_owned(), weight, value, points, basis }
    }
}
