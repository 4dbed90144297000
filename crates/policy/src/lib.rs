//! `policy.lua`, in the convention of Slurm's `job_submit.lua`.
//!
//! The script runs in a new process for each job, so a script that hangs in a call or exits cannot
//! harm the daemon.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod codes;
mod fields;
mod lua;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

pub use fields::{amend, describe, describe_partition, is_policy_place};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use onequeue_model::Problem;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::AsyncWriteExt;

/// The hidden command of the `onequeue` binary that calls [`run_child`].
pub const SUBCOMMAND: &str = "__policy";
const FILE: &str = "policy.lua";
/// The limit is on CPU time rather than wall time, so that a busy host does not make a correct
/// script refuse jobs.
const CPU_LIMIT: Duration = Duration::from_secs(2);
const MEMORY_LIMIT: usize = 64 << 20;
/// The policy must answer before a client concludes that the daemon has frozen.
const LONGEST_DEADLINE: Duration = Duration::from_secs(60);

/// A Lua table with string keys, as JSON.
pub type Fields = BTreeMap<String, Value>;

/// A script and the job to run it on. The daemon sends this to the child process.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ScriptInput {
    /// The text of `policy.lua`.
    pub source: String,
    pub job_desc: Fields,
    /// The batch script's name, and then its arguments.
    pub argv: Vec<String>,
    pub part_list: BTreeMap<String, Fields>,
    pub submit_uid: u32,
    /// The job's home, for `slurm.CLUSTER_NAME`.
    pub home: Option<String>,
    pub clusters: BTreeMap<String, Value>,
    /// Whether to load the script without calling its function, in order to check it.
    pub load_only: bool,
}

/// The result of running the script, which the child process sends back.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ScriptOutput {
    /// Why the job is refused, if it is.
    pub refusal: Option<Problem>,
    /// The fields as the script left them.
    pub job_desc: Fields,
    /// The messages for the submitter.
    pub for_user: Vec<String>,
    /// The messages for the daemon's log.
    pub for_log: Vec<String>,
}

fn script_error(message: impl std::fmt::Display) -> Problem {
    let hint = "fix the policy, or ask its maintainer; no job is accepted until then";
    Problem::new(format!("the submit policy failed: {message}"), hint).at(FILE)
}

fn cpu_limit_message() -> String {
    format!("it ran for more than {} s of CPU time", CPU_LIMIT.as_secs())
}

/// Runs the script in a child process, which is killed at the deadline.
pub async fn run(input: &ScriptInput, deadline: Duration) -> Result<ScriptOutput, Problem> {
    let deadline = deadline.min(LONGEST_DEADLINE);
    let run_child = async {
        // This link names the running program, even after an upgrade has replaced its file.
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command.arg0("onequeue").arg(SUBCOMMAND).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            stdin.write_all(&serde_json::to_vec(input)?).await?;
        }
        child.wait_with_output().await
    };
    let timed_out = |_| script_error(format_args!("it gave no answer in {} s", deadline.as_secs()));
    let output = tokio::time::timeout(deadline, run_child)
        .await
        .map_err(timed_out)?
        .map_err(script_error)?;
    if output.status.signal() == Some(Signal::SIGXCPU as i32) {
        return Err(script_error(cpu_limit_message()));
    }
    // The result is the last line. Anything before it was printed by the script.
    let answer = output.stdout.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    serde_json::from_slice(answer).map_err(|_| script_error("it ended without returning"))
}

/// Loads the script without a job, and returns the error that would refuse every job, if any.
pub async fn load_error(source: String, deadline: Duration) -> Option<Problem> {
    let input = ScriptInput { source, load_only: true, ..ScriptInput::default() };
    run(&input, deadline).await.map_or_else(Some, |output| output.refusal)
}

/// The child process's main function. Reads the input from stdin, and writes the result as the last
/// line of stdout.
pub fn run_child() -> io::Result<()> {
    let input: ScriptInput = serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    // The Lua hook enforces the CPU limit first, so that the error can name the line. This limit
    // stops what the hook cannot interrupt.
    let (_, hard) = getrlimit(Resource::RLIMIT_CPU)?;
    setrlimit(Resource::RLIMIT_CPU, hard.min(CPU_LIMIT.as_secs() + 1), hard)?;
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    let output = serde_json::to_string(&lua::run(&input))?;
    write!(io::stdout(), "\n{output}").and_then(|()| io::stdout().flush())
}
