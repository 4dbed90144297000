//! Jobs as readers see them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use onequeue_model::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// What is not known is null.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub id: u64,
    pub name: String,
    pub user: String,
    /// `pending`, `held`, `running`, `suspended` or `ending`; or one of the final states:
    /// `completed`, `failed`, `cancelled`, `timeout`, `out_of_memory`, `preempted`, `node_fail`, `lost`.
    #[schema(value_type = String)]
    pub state: State,
    /// Why it waits, is stale or ended as it did.
    pub reason: Option<String>,
    /// Where it is: in a Slurm federation, the member that took it. Null while that is open.
    pub cluster: Option<String>,
    pub native_id: Option<String>,
    pub partition: Option<String>,
    /// Death by signal N is 128+N.
    pub exit_code: Option<i32>,
    /// Its cluster is not answering, so the state is the last one known.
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
    /// The clusters where it may still run.
    pub viable: Vec<String>,
    pub copies: Vec<Copy>,
    /// It was submitted straight to a scheduler.
    pub adopted: bool,
    /// `ID`; for a task `ARRAY_ID_INDEX`, and for an array `ID_[INDICES]`.
    pub display_id: String,
    /// For a task, its array, unless that was adopted.
    pub array_id: Option<u64>,
    pub array_index: Option<u32>,
    /// For an array, how many of its tasks are in each state.
    #[schema(value_type = Option<BTreeMap<String, u32>>)]
    pub tasks: Option<BTreeMap<State, u32>>,
}

/// One native job.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Copy {
    pub cluster: String,
    pub native_id: Option<String>,
    /// A job state, by the scheduler's word; or `submitting`, `withdrawn` or `unknown`.
    pub state: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JobDetail {
    #[serde(flatten)]
    pub job: Job,
    pub comment: Option<String>,
    /// The interactive app that it runs.
    #[serde(default)]
    pub app: Option<String>,
    pub nodes: Option<String>,
    pub cpus: Option<u32>,
    /// Null also when there is no limit.
    pub time_limit_minutes: Option<u32>,
    pub workdir: String,
    pub stdout: Option<String>,
    pub stderr: Option<String>,
    /// Every change of state and piece of evidence, oldest first.
    pub history: Vec<Event>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Event {
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// The state that the job entered, if this is a change of state.
    #[schema(value_type = Option<String>)]
    pub state: Option<State>,
    pub message: String,
}

/// Lists are separated by commas.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct JobFilter {
    /// Include finished jobs.
    pub all: bool,
    /// Only these jobs, finished or not: ID, ID_INDEX or CLUSTER:NATIVE_ID. An array brings its tasks.
    pub id: Option<String>,
    /// Only jobs that are on or wait for these clusters or federations; `all` for every one.
    pub cluster: Option<String>,
    pub user: Option<String>,
    /// Only jobs in these states, final ones included.
    pub state: Option<String>,
    pub name: Option<String>,
    pub partition: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WaitQuery {
    /// The longest wait, of at most 60000.
    pub timeout_ms: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    #[default]
    Stdout,
    /// Empty unless the job keeps it apart from stdout.
    Stderr,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LogQuery {
    #[param(inline)]
    pub stream: Stream,
    /// The first byte wanted.
    pub offset: u64,
}

/// Why a job waits, went where it did, or ended as it did.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Why {
    #[serde(flatten)]
    pub job: Job,
    /// In plain sentences.
    pub explanation: Vec<String>,
    pub ruled_out: Vec<RuledOut>,
    /// What can be done about it.
    pub hint: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RuledOut {
    pub cluster: String,
    pub reason: String,
}
