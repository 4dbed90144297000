//! What jobs used, and the reports over many jobs. A figure is null if it is not known.

use std::collections::BTreeMap;

use jiff::Timestamp;
use onequeue_model::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// What a run was given and what it used. For an array, times are summed over the tasks, and the
/// other figures are the largest task's.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    /// User and system time, of all processes together.
    pub cpu_seconds: Option<f64>,
    /// The most resident memory of all processes together.
    pub max_rss_bytes: Option<u64>,
    /// The fraction of the allocated CPU time that was used, where 1 is all of it.
    pub cpu_efficiency: Option<f64>,
    /// The peak's fraction of the allocated memory.
    pub memory_efficiency: Option<f64>,
    /// The GPUs' utilization as the scheduler reports it, where 1 is all of them fully busy.
    pub gpu_efficiency: Option<f64>,
    pub gpu_memory_bytes: Option<u64>,
    /// Where `cpu_seconds` comes from: `sacct`, `sstat`, `qacct`, `pbs`, `wrapper` or `local`.
    pub source: Option<String>,
    /// Where `max_rss_bytes` comes from.
    pub memory_source: Option<String>,
    /// True if the figures were taken before the run's end, as they are while it runs.
    pub partial: bool,
    /// A sentence that says where the figures come from, or why some are missing.
    pub note: Option<String>,
    pub elapsed_seconds: Option<u64>,
    pub time_limit_seconds: Option<u64>,
    pub allocated: Resources,
    pub requested: Resources,
    pub account: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Resources {
    pub cpus: Option<u64>,
    pub nodes: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub gpus: Option<u64>,
}

/// One run of a job that has ended. A requeued job has several.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Run {
    pub cluster: String,
    pub native_id: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Timestamp>,
    #[schema(value_type = String, format = DateTime)]
    pub ended_at: Timestamp,
    /// A final state of a job, or `requeued`.
    pub state: String,
    pub usage: Usage,
}

/// One of Slurm's job steps.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Step {
    /// A number, or a word such as `batch`.
    pub id: String,
    pub name: String,
    /// Slurm's word for the state, in lower case.
    pub state: String,
    pub elapsed_seconds: u64,
    pub tasks: Option<u64>,
    pub cpu_seconds: Option<f64>,
    pub max_rss_bytes: Option<u64>,
}

/// A run's use at one moment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Sample {
    /// The seconds since the run's start.
    pub second: u64,
    /// The CPU time until then.
    pub cpu_seconds: f64,
    pub rss_bytes: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Range {
    pub min: f64,
    pub median: f64,
    pub max: f64,
}

/// How the tasks of an array differ.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Spread {
    /// How many tasks' runs have ended and are counted here.
    pub tasks: u64,
    pub elapsed_seconds: Option<Range>,
    pub cpu_efficiency: Option<Range>,
    pub max_rss_bytes: Option<Range>,
}

/// The request that would have suited a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Advice {
    /// What the job used of what it had, in plain sentences.
    pub sentences: Vec<String>,
    /// The value for `--mem`, if that should change.
    pub mem: Option<String>,
    pub cpus_per_task: Option<u64>,
    pub time_minutes: Option<u64>,
}

/// All that is known of what one job used.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct JobUsage {
    /// The figures of the run that is under way, or else of the last run.
    pub usage: Usage,
    /// The runs that have ended, oldest first.
    pub runs: Vec<Run>,
    /// The steps of the last run, up to 1000.
    pub steps: Vec<Step>,
    /// Up to 64 samples of the run that `usage` describes.
    pub samples: Vec<Sample>,
    /// Null unless the job is an array.
    pub spread: Option<Spread>,
    pub advice: Advice,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ReportQuery {
    /// What each row stands for: `user`, `account`, `cluster`, `partition`, `day` or `month`, or several
    /// of these separated by commas. The default is `user`.
    pub by: Option<String>,
    /// The period's start, such as `2026-12-01`, `2026-12-01T08:00:00Z` or `now-7days`. The default is
    /// midnight 30 days ago.
    pub since: Option<String>,
    /// The period's end, which is not part of it. The default is now.
    pub until: Option<String>,
    /// Count only these users' jobs. This and the following filters are lists, separated by commas.
    pub user: Option<String>,
    pub account: Option<String>,
    pub cluster: Option<String>,
    pub partition: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Report {
    pub by: Vec<String>,
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub until: Timestamp,
    /// In the order of time if `by` has a day or a month, and otherwise with the most CPU hours first.
    pub rows: Vec<ReportRow>,
    pub total: ReportRow,
    /// Sentences about anything that the figures leave out.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReportRow {
    /// A key for each name in `by`.
    #[serde(flatten)]
    pub key: BTreeMap<String, Option<String>>,
    /// The jobs that ended in the period, and those that were running at its end.
    pub jobs: u64,
    /// Allocated CPUs times hours, as sreport counts them.
    pub cpu_hours: f64,
    pub gpu_hours: f64,
    /// The part of `cpu_hours` whose use is known. The next three figures cover only that part.
    pub measured_cpu_hours: f64,
    pub used_cpu_hours: Option<f64>,
    pub wasted_cpu_hours: Option<f64>,
    pub cpu_efficiency: Option<f64>,
    /// Peak over allocated memory, with each run weighted by its length.
    pub memory_efficiency: Option<f64>,
    /// From submit to the first start, of the jobs that started in the period.
    pub mean_wait_seconds: Option<f64>,
    /// How many jobs ended in each final state.
    #[schema(value_type = BTreeMap<String, u64>)]
    pub outcomes: BTreeMap<State, u64>,
}

/// A user's fair share, disk quotas and balances.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Standing {
    pub shares: Vec<FairShare>,
    pub quotas: Vec<Quota>,
    pub balances: Vec<Balance>,
    /// A sentence for each quota or balance that is near its limit.
    pub warnings: Vec<String>,
    /// A sentence for each cluster or file that could not be read.
    pub notes: Vec<String>,
}

/// The figures are from 0 to 1.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FairShare {
    pub cluster: String,
    pub account: Option<String>,
    /// The part that the user is entitled to.
    pub share: Option<f64>,
    /// The user's part of the recent usage.
    pub usage: Option<f64>,
    /// A higher factor gives the user's jobs a higher priority.
    pub factor: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Quota {
    pub path: String,
    /// What all users together have stored there.
    pub bytes: u64,
    pub files: u64,
    /// The user's own part, if others store files there too.
    pub own_bytes: Option<u64>,
    /// Null if there is no limit.
    pub byte_limit: Option<u64>,
    pub file_limit: Option<u64>,
    pub near_limit: bool,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub as_of: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Balance {
    pub project: Option<String>,
    pub value: f64,
    pub unit: Option<String>,
    pub near_limit: bool,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub as_of: Option<Timestamp>,
}
