//! A call of one of the drop-in Slurm commands.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The headers of a call's reply, whose body is the command's stderr and then its stdout.
pub const EXIT_CODE: &str = "onequeue-exit-code";
pub const STDERR_BYTES: &str = "onequeue-stderr-bytes";

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Call {
    pub arguments: Vec<String>,
    /// Such as TZ and SQUEUE_FORMAT.
    pub environment: BTreeMap<String, String>,
}

/// The reply, without those headers, to a call that is for a cluster's real command.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RealCommand {
    /// Its path, if the cluster's file gives one.
    pub program: Option<String>,
    pub arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
}

/// Where and when a job would start, were it submitted now.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Forecast {
    pub cluster: String,
    pub partition: Option<String>,
    /// Some that could hold it.
    pub nodes: Option<String>,
    pub cpus: u64,
    /// By the time limits of the jobs that are there.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub start: Option<Timestamp>,
}
