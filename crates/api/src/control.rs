//! Control requests: cancel, hold, release, requeue and move.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Job, Problem};

/// Selects the jobs to cancel, hold, release or requeue. Each filter is a list, separated by
/// commas.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = Order)]
pub struct ControlRequest {
    /// Job ids, or CLUSTER:NATIVE_ID. An empty list selects every unfinished job that matches the
    /// filters.
    pub jobs: Vec<String>,
    /// Affect only these clusters or federations. If a job is also waiting for other clusters, a
    /// cancel only removes the job from these.
    pub cluster: Option<String>,
    /// Affect only these users' jobs. If `jobs` is empty, the default is the caller.
    pub user: Option<String>,
    pub name: Option<String>,
    pub partition: Option<String>,
    pub state: Option<String>,
    /// Report what would be done, and change nothing.
    pub dry_run: bool,
}

/// A request to move waiting jobs to other clusters.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Move {
    pub jobs: Vec<String>,
    /// The clusters or federations where the jobs may run from now on, written as for -M.
    pub to: String,
}

/// The result of a control request for one job.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = OrderResult)]
pub struct ControlResult {
    pub verdict: Verdict,
    /// Why the request was needless or refused.
    pub problem: Option<Problem>,
    /// The clusters that a cancel removes the job from, while the job keeps waiting for others.
    /// Empty if the request applies to the whole job.
    pub taken_off: Vec<String>,
    pub job: Job,
}

/// What became of a control request. `done`: it has taken effect. `recorded`: it is stored, and
/// will be carried out as soon as possible. `needless`: the job was already in the requested state.
/// `refused`: `problem` says why. `planned`: it would be carried out, but this is a dry run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Done,
    Recorded,
    Needless,
    Refused,
    Planned,
}
