//! The orders that jobs can be given.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Job, Problem};

/// The jobs that a cancel, hold, release or requeue is for. Filters are lists, separated by commas.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Order {
    /// Ids, or CLUSTER:NATIVE_ID. With none, every unfinished job that the filters let through.
    pub jobs: Vec<String>,
    /// Touch only these clusters or federations. A cancel takes them from a job that also waits for others.
    pub cluster: Option<String>,
    /// Touch only these users' jobs. With no ids, the default is the caller.
    pub user: Option<String>,
    pub name: Option<String>,
    pub partition: Option<String>,
    pub state: Option<String>,
    /// Only say what would be done.
    pub dry_run: bool,
}

/// Waiting jobs, and where they are to run instead.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Move {
    pub jobs: Vec<String>,
    /// Clusters or federations, as for -M.
    pub to: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct OrderResult {
    pub verdict: Verdict,
    /// Why the order was needless or refused.
    pub problem: Option<Problem>,
    /// The clusters that a cancel takes from a job which goes on. Empty if the order is for all of it.
    pub taken_off: Vec<String>,
    pub job: Job,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Done,
    /// Recorded, and it will be carried out when it can be.
    Recorded,
    /// The job was that way already.
    Needless,
    Refused,
    /// It would be given, were this not a dry run.
    Planned,
}
