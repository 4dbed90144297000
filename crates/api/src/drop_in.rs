//! A call of one of the drop-in Slurm commands.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The header of a call's reply that holds the command's exit code.
pub const EXIT_CODE: &str = "onequeue-exit-code";
/// The header of a call's reply that holds the length of the command's stderr. The reply's body is
/// the stderr followed by the stdout.
pub const STDERR_BYTES: &str = "onequeue-stderr-bytes";

/// The name of a call whose one argument is a long option of a site's own. Its exit code is 0 if that
/// option takes a value.
pub const OPTION_TAKES_VALUE: &str = "option-takes-value";

/// The arguments and environment of one call of a drop-in command.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Call {
    pub arguments: Vec<String>,
    /// The variables that affect the command, such as TZ and SQUEUE_FORMAT.
    pub environment: BTreeMap<String, String>,
}

/// The reply to a call that the cluster's real Slurm command must handle. This reply has neither
/// the Onequeue-Exit-Code nor the Onequeue-Stderr-Bytes header.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RealCommand {
    /// The path of the real command, if the cluster's file gives one.
    pub program: Option<String>,
    pub arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// Messages from the submit policy to the user.
    #[serde(default)]
    pub messages: Vec<String>,
}

/// An estimate of where and when a job would start if it were submitted now.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Forecast)]
pub struct StartEstimate {
    pub cluster: String,
    pub partition: Option<String>,
    /// Nodes that could run the job.
    pub nodes: Option<String>,
    pub cpus: u64,
    /// The start time, estimated from the time limits of the cluster's current jobs.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub start: Option<Timestamp>,
}
