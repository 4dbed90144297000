//! `policy.lua`, in the convention of Slurm's `job_submit.lua`.
//!
//! Each job is judged in a process of its own, so a script that hangs in a call or exits takes
//! nothing else with it.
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

pub use fields::{amend, describe, describe_partition, has_set};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use onequeue_model::Problem;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::AsyncWriteExt;

/// The hidden command of the `onequeue` binary that calls [`judge_here`].
pub const JUDGE: &str = "__policy";
const FILE: &str = "policy.lua";
/// Not by the clock, so that a busy host does not make a sound script refuse jobs.
const CPU_LIMIT: Duration = Duration::from_secs(2);
const MEMORY_LIMIT: usize = 64 << 20;
/// The answer must come before a client takes the daemon for frozen.
const LONGEST_DEADLINE: Duration = Duration::from_secs(60);

pub type Fields = BTreeMap<String, Value>;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Case {
    pub source: String,
    pub job_desc: Fields,
    /// The script's name, and then its arguments.
    pub argv: Vec<String>,
    pub part_list: BTreeMap<String, Fields>,
    pub submit_uid: u32,
    pub home: Option<String>,
    pub clusters: BTreeMap<String, Value>,
    /// There is no job: the script is loaded, and its function is not called.
    pub only_loads: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ruling {
    /// Why the job is refused, if it is.
    pub refusal: Option<Problem>,
    pub job_desc: Fields,
    pub for_user: Vec<String>,
    pub for_log: Vec<String>,
}

fn broken(message: impl std::fmt::Display) -> Problem {
    let hint = "mend the policy, or ask whoever keeps it; no job passes until then";
    Problem::new(format!("the submit policy failed: {message}"), hint).at(FILE)
}

fn overspent() -> String {
    format!("it ran for more than {} s of CPU time", CPU_LIMIT.as_secs())
}

/// A script that waits is killed at the deadline.
pub async fn judge(case: &Case, deadline: Duration) -> Result<Ruling, Problem> {
    let deadline = deadline.min(LONGEST_DEADLINE);
    let ask = async {
        // The link names this very program, even after an upgrade has replaced its file.
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command.arg0("onequeue").arg(JUDGE).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn()?;
        if let Some(mut input) = child.stdin.take() {
            input.write_all(&serde_json::to_vec(case)?).await?;
        }
        child.wait_with_output().await
    };
    let late = |_| broken(format_args!("it gave no answer in {} s", deadline.as_secs()));
    let output = tokio::time::timeout(deadline, ask).await.map_err(late)?.map_err(broken)?;
    if output.status.signal() == Some(Signal::SIGXCPU as i32) {
        return Err(broken(overspent()));
    }
    // Whatever the script has printed comes first.
    let answer = output.stdout.rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    serde_json::from_slice(answer).map_err(|_| broken("it ended without returning"))
}

/// Why the script would refuse every job, if that shows when it is loaded.
pub async fn fault(source: String, deadline: Duration) -> Option<Problem> {
    let case = Case { source, only_loads: true, ..Case::default() };
    judge(&case, deadline).await.map_or_else(Some, |ruling| ruling.refusal)
}

/// Reads a case from stdin, and writes the ruling as the last line of stdout.
pub fn judge_here() -> io::Result<()> {
    let case: Case = serde_json::from_str(&io::read_to_string(io::stdin())?)?;
    // Lua keeps the limit itself, so that it can name the line. This is for what it cannot interrupt.
    let (_, hard) = getrlimit(Resource::RLIMIT_CPU)?;
    setrlimit(Resource::RLIMIT_CPU, hard.min(CPU_LIMIT.as_secs() + 1), hard)?;
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    let ruling = serde_json::to_string(&lua::judge(&case))?;
    write!(io::stdout(), "\n{ruling}").and_then(|()| io::stdout().flush())
}
