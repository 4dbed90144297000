//! Submitting a job.

use std::collections::BTreeMap;

use onequeue_model::Bytes;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Job, Problem};

/// The size limit of a job's environment. The same limit applies to its arguments and options
/// together.
pub const MAX_ENVIRONMENT_BYTES: usize = 1 << 20;
/// The size limit of a request. The largest script, environment and arguments fit, however JSON
/// escapes them.
pub const MAX_REQUEST_BYTES: usize = 40 << 20;

/// Text, or bytes that are not UTF-8.
#[derive(ToSchema, Serialize)]
#[serde(untagged)]
pub enum Text {
    Plain(String),
    Encoded { base64: String },
}

/// A request to submit a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    /// The batch script, with any #SBATCH lines.
    #[schema(value_type = Text)]
    pub script: Bytes,
    /// The absolute path that the job is submitted from.
    pub directory: String,
    /// The host that the job is submitted from, if that is not the daemon's host. The job sees it
    /// as SLURM_SUBMIT_HOST.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The script's name or path, for use in messages. Its last component is the job's default
    /// name.
    #[serde(default)]
    pub script_name: Option<String>,
    #[serde(default)]
    #[schema(value_type = Vec<Text>)]
    pub arguments: Vec<Bytes>,
    /// sbatch's options, one word in each item, such as ["-M", "dev", "--time=5"].
    #[serde(default)]
    pub options: Vec<String>,
    /// The submitter's environment. --export selects which of these variables the job gets.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Text>)]
    pub environment: BTreeMap<String, Bytes>,
    #[serde(default)]
    pub umask: Option<u32>,
    /// The submitter's soft limits under Slurm's names, such as STACK, in bytes, seconds or counts.
    /// A null is unlimited.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, Option<u64>>,
    /// The group to run the job under, if that is not the user's primary group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// Write the output to the spool instead of slurm-ID.out, unless the options name output files.
    #[serde(default)]
    pub keep_output: bool,
    /// Reply as soon as the job is in the ledger, without waiting for a scheduler to accept or
    /// reject the job.
    #[serde(default)]
    pub no_wait: bool,
    /// True if the drop-in sbatch or srun submits the job. Such a job takes the id that Slurm gives it
    /// if it can, and by default has the id of this reply in SLURM_JOB_ID.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drop_in: bool,
}

/// The reply to a submission.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Submitted {
    #[serde(flatten)]
    pub job: Job,
    pub warnings: Vec<Problem>,
    /// Messages from the submit policy to the submitter.
    pub messages: Vec<String>,
    /// True if the options include --wait, so the client should wait for the job to end.
    pub wait: bool,
}
