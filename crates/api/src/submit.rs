//! A new job.

use std::collections::BTreeMap;

use onequeue_model::Bytes;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Job, Problem};

/// For the environment, and again for the arguments and options together.
pub const MAX_ENVIRONMENT_BYTES: usize = 1 << 20;
/// Room for the largest script, environment and arguments, however JSON escapes them.
pub const MAX_REQUEST_BYTES: usize = 40 << 20;

/// Text, or bytes that are not UTF-8.
#[derive(ToSchema, Serialize)]
#[serde(untagged)]
pub enum Text {
    Plain(String),
    Encoded { base64: String },
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    /// The batch script, with any #SBATCH lines.
    #[schema(value_type = Text)]
    pub script: Bytes,
    /// The absolute path that the job is submitted from.
    pub directory: String,
    /// The host that it is submitted from, for SLURM_SUBMIT_HOST, if that is not the daemon's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// What messages call the script. Its last part is the job's default name.
    #[serde(default)]
    pub script_name: Option<String>,
    #[serde(default)]
    #[schema(value_type = Vec<Text>)]
    pub arguments: Vec<Bytes>,
    /// sbatch's options, word by word, such as ["-M", "dev", "--time=5"].
    #[serde(default)]
    pub options: Vec<String>,
    /// The submitter's variables, from which --export chooses.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, Text>)]
    pub environment: BTreeMap<String, Bytes>,
    #[serde(default)]
    pub umask: Option<u32>,
    /// Unless the options name files, keep the output in the spool instead of slurm-ID.out.
    #[serde(default)]
    pub keep_output: bool,
    /// Answer as soon as the job is in the ledger, without waiting for the scheduler's verdict.
    #[serde(default)]
    pub no_wait: bool,
    /// It comes from the drop-in sbatch or srun, so that by default it sees Onequeue's id.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drop_in: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Submitted {
    #[serde(flatten)]
    pub job: Job,
    pub warnings: Vec<Problem>,
    /// What the submit policy has to say to the submitter.
    pub messages: Vec<String>,
    /// The options hold --wait: the submitter means to wait for the job's end.
    pub wait: bool,
}
