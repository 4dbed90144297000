//! Jobs as the API shows them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use onequeue_model::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::JobUsage;

/// A job. A field is null if its value is not known.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub id: u64,
    pub name: String,
    pub user: String,
    /// `pending`, `held`, `running`, `suspended` or `ending`; or one of the final states:
    /// `completed`, `failed`, `cancelled`, `timeout`, `out_of_memory`, `preempted`, `node_fail`, `lost`.
    #[schema(value_type = String)]
    pub state: State,
    /// Why the job is waiting, is stale, or ended as it did.
    pub reason: Option<String>,
    /// The job's cluster. In a Slurm federation, this is the member that took the job. Null until a
    /// cluster is chosen.
    pub cluster: Option<String>,
    pub native_id: Option<String>,
    pub partition: Option<String>,
    /// The script's exit code, or 128+N if signal N killed the script.
    pub exit_code: Option<i32>,
    /// True if the job's cluster is not answering, so `state` is only the last known state.
    pub stale: bool,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_seen: Option<Timestamp>,
    #[schema(value_type = String, format = DateTime)]
    pub submitted_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
    pub restarts: u32,
    /// The clusters where the job may still run.
    pub viable: Vec<String>,
    /// The job's attempts, one for each submission to a scheduler.
    pub copies: Vec<Attempt>,
    /// True if the job was submitted directly to a scheduler, not through Onequeue.
    pub adopted: bool,
    /// The id as commands print it: `ID` for a job, `ARRAY_ID_INDEX` for an array task, and
    /// `ID_[INDICES]` for an array.
    pub display_id: String,
    /// For an array task, the id of its array. Null if the array was adopted.
    pub array_id: Option<u64>,
    pub array_index: Option<u32>,
    /// For an array, how many of its tasks are in each state.
    #[schema(value_type = Option<BTreeMap<String, u32>>)]
    pub tasks: Option<BTreeMap<State, u32>>,
}

/// An attempt: one submission of a job to one scheduler.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Copy)]
pub struct Attempt {
    pub cluster: String,
    pub native_id: Option<String>,
    /// The job state that the scheduler reports, or else `submitting`, `withdrawn` or `unknown`.
    pub state: String,
}

/// A job, with its details and history.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JobDetail {
    #[serde(flatten)]
    pub job: Job,
    pub comment: Option<String>,
    /// The interactive app that the job runs.
    #[serde(default)]
    pub app: Option<String>,
    pub nodes: Option<String>,
    pub cpus: Option<u32>,
    /// The job's time limit. Null if the job has no limit, or the limit is not known.
    pub time_limit_minutes: Option<u32>,
    pub workdir: String,
    pub stdout: Option<String>,
    pub stderr: Option<String>,
    #[serde(flatten)]
    pub used: JobUsage,
    /// Every change of state and piece of evidence, oldest first.
    pub history: Vec<Event>,
}

/// One entry of a job's history.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Event {
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// The state that the job entered, if this is a change of state.
    #[schema(value_type = Option<String>)]
    pub state: Option<State>,
    pub message: String,
}

/// Selects the jobs to list. Each filter is a list, separated by commas.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct JobFilter {
    /// Include finished jobs.
    pub all: bool,
    /// List only these jobs, finished or not: ID, ID_INDEX or CLUSTER:NATIVE_ID. An array's id also
    /// selects its tasks.
    pub id: Option<String>,
    /// List only jobs that are on, or waiting for, these clusters or federations. `all` selects
    /// every cluster.
    pub cluster: Option<String>,
    pub user: Option<String>,
    /// List only jobs in these states, which may be final states.
    pub state: Option<String>,
    pub name: Option<String>,
    pub partition: Option<String>,
    pub account: Option<String>,
    /// List only jobs that had not ended before this time, such as `2026-12-01`,
    /// `2026-12-01T08:00:00Z` or `now-7days`. This includes finished jobs, as `until` does.
    pub since: Option<String>,
    /// List only jobs that were submitted before this time.
    pub until: Option<String>,
    /// List at most this many jobs. A shorter list is the last page.
    pub limit: Option<u32>,
    /// Begin after the job with this `id`, which is the last one of the page before.
    pub after: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WaitQuery {
    /// How long to wait, in milliseconds. The maximum is 60000.
    pub timeout_ms: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    #[default]
    Stdout,
    /// This stream is empty unless the job writes stderr to a file of its own.
    Stderr,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LogQuery {
    #[param(inline)]
    pub stream: Stream,
    /// The offset of the first byte to return.
    pub offset: u64,
}

/// Why a job waits, went where it did, or ended as it did.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Why {
    #[serde(flatten)]
    pub job: Job,
    /// The explanation, in plain sentences.
    pub explanation: Vec<String>,
    pub ruled_out: Vec<RuledOut>,
    /// What the user can do next.
    pub hint: Option<String>,
}

/// A cluster that cannot run the job, and the reason.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RuledOut {
    pub cluster: String,
    pub reason: String,
}
