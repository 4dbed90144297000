//! The schedulers behind one narrow trait, the runner that reaches them, and the job wrapper.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod cancel_waiting;
mod examine;
pub mod fuzz;
mod grid_engine;
mod launch;
pub mod local;
mod pbs;
mod process;
mod qsub;
mod runner;
pub mod shell;
mod slurm;
mod spool;
pub mod steps;
mod wrapper;

use std::sync::Arc;

use async_trait::async_trait;
pub use examine::Examiner;
use jiff::Timestamp;
pub use launch::{Launch, native_index, own_directory};
use onequeue_config::{Paths, Scheduler};
use onequeue_model::advance::Instruction;
use onequeue_model::dispatch::Submitted;
use onequeue_model::layout::ClusterLayout;
use onequeue_model::line::Score;
use onequeue_model::{Listing, NativeOption, Owner, Problem, Record, Resources, Row, SubmissionId};
pub use process::Command;
pub use runner::{
    Account, Chunk, Ended, Process, Runner, Runners, Running, Size, agent, browse, launcher, ssh,
    umask,
};
use serde::{Deserialize, Serialize};
pub use wrapper::for_the_user;

use self::process::RunError;

/// Why a scheduler's answer could not be had. It says nothing about any job.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct AdapterError(pub String);

impl From<RunError> for AdapterError {
    fn from(error: RunError) -> Self {
        Self(error.to_string())
    }
}

impl From<std::io::Error> for AdapterError {
    fn from(error: std::io::Error) -> Self {
        Self(error.to_string())
    }
}

/// Only a command that never started is sure to have submitted nothing.
impl From<RunError> for Submitted {
    fn from(error: RunError) -> Self {
        match error {
            RunError::Start { .. } => Self::NotSent(error.to_string()),
            _ => Self::Unknown { why: error.to_string(), refusal: false },
        }
    }
}

/// Reads a long answer away from the threads that serve requests.
async fn read_aside<T: Send + 'static>(
    read: impl FnOnce() -> Result<T, AdapterError> + Send + 'static,
) -> Result<T, AdapterError> {
    tokio::task::spawn_blocking(read).await.map_err(|error| AdapterError(error.to_string()))?
}

/// What a scheduler says about itself. The ledger keeps it, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    /// Its own name.
    pub name: String,
    /// Equal for two files that reach the same controller.
    pub controller: String,
    pub version: Option<String>,
    /// When it last started, if a crash can make it forget that a job has ended.
    pub booted_at: Option<Timestamp>,
    /// The exit codes after which it requeues a job, such as `3,10-19`.
    pub requeue_codes: String,
    pub has_accounting: bool,
    /// Some jobs end without a record, so the lack of one rules out no cancel.
    pub accounting_has_gaps: bool,
    /// How long after a job has left the queue its record may come.
    pub accounting_lag_seconds: u32,
    /// The least time for which it lists a job that has ended.
    pub lists_ended_seconds: u32,
    /// Whether it appends to output files unless told otherwise.
    pub appends_output: bool,
    /// Whether it makes the missing directories of an output file.
    pub makes_output_directories: bool,
    /// One more than the highest index that a native array may have.
    pub max_array_size: u32,
    /// A native array is one range with a step, and has no index 0.
    pub arrays_are_ranges: bool,
    /// A plugin of its own may change the jobs that it is sent.
    pub rewrites_jobs: bool,
    /// It lists only the jobs of whoever asks.
    pub hides_jobs: bool,
    /// About the id that its next job gets, if it says. This is rounded, so that it rarely changes.
    pub next_job_id: Option<u64>,
    /// Its native federation, and the other members' names.
    pub federation: Option<String>,
    pub siblings: Vec<String>,
    /// What its adapter needs to know of it in order to submit, in that adapter's own terms.
    pub particulars: serde_json::Value,
}

impl Description {
    /// Whether a task can join a native array that has these indices so far.
    pub fn admits_to_array(&self, so_far: &[u32], index: u32) -> bool {
        let continues = match *so_far {
            [] => index > 0,
            [only] => index > only,
            [.., before, last] => index.checked_sub(last) == last.checked_sub(before),
        };
        index < self.max_array_size && (continues || !self.arrays_are_ranges)
    }
}

/// A copy to look up in accounting.
#[derive(Clone, Debug)]
pub struct Lookup {
    pub native_id: String,
    pub account: Owner,
    pub token: Option<SubmissionId>,
    /// Its submit time, as it was last listed.
    pub native_submit: Option<Timestamp>,
    /// It is an adopted job whose record may show a success although it was cancelled.
    pub may_exit_on_cancel: bool,
    /// It was first submitted between these times.
    pub submitted: std::ops::RangeInclusive<Timestamp>,
}

/// A copy that a listing has to account for.
#[derive(Clone, Debug, Default)]
pub struct TrackedJob {
    pub native_id: Option<String>,
    pub token: Option<SubmissionId>,
    /// The one that it was sent to.
    pub partition: Option<String>,
}

/// A job for which a scheduler refused a command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub native_id: String,
    pub why: String,
}

/// A change to a job that no later listing could prove, so that it is asked for once.
#[derive(Clone, Debug)]
pub enum JobUpdate {
    /// A signal's name, and whether it is for `steps`, `batch` or `full`.
    Signal(&'static str, &'static str),
    /// The words of `scontrol update`.
    Update(Vec<String>),
}

/// What `scontrol show` prints of a cluster, as far as its scheduler has the like.
#[derive(Clone, Debug, Default)]
pub struct Shown {
    pub nodes: String,
    pub partitions: String,
    pub config: String,
}

/// One scheduler. Every call ends within a deadline.
#[async_trait]
pub trait Adapter: Send + Sync {
    /// Refuses options that this scheduler cannot honour, in a clause that follows the cluster's
    /// name, or returns warnings about them.
    fn check(&self, options: &[NativeOption]) -> Result<Vec<Problem>, Problem>;

    /// Likewise refuses resources that cannot be asked of it.
    fn check_resources(
        &self,
        _asked: &Resources,
        _options: &[NativeOption],
        _scheduler: &Description,
    ) -> Result<(), Problem> {
        Ok(())
    }

    /// The job option that carries words for this kind of scheduler alone.
    fn own_option(&self) -> Option<&'static str> {
        None
    }

    async fn describe(&self) -> Result<Description, AdapterError>;

    /// Unless it is `full`, only the nodes' use need be new.
    async fn survey(&self, full: bool) -> Result<ClusterLayout, AdapterError>;

    /// The jobs of this scheduler alone, never a merged view.
    async fn list(&self) -> Result<Listing, AdapterError>;

    /// The same, for a scheduler whose jobs can be where only a search for them finds them.
    async fn list_with(
        &self,
        _sought: &(dyn Fn() -> Vec<TrackedJob> + Sync),
    ) -> Result<Listing, AdapterError> {
        self.list().await
    }

    /// The same for the account that asks alone, which costs a busy scheduler far less. A listing
    /// that leaves out other users' jobs is marked `is_own_only`.
    async fn list_own(
        &self,
        tracked: &(dyn Fn() -> Vec<TrackedJob> + Sync),
    ) -> Result<Listing, AdapterError> {
        self.list_with(tracked).await
    }

    /// A listing with at least these jobs, to check their ids by just before they are used. Nothing
    /// if the scheduler never gives an id again after a crash.
    async fn list_anew(&self, _native_ids: &[String]) -> Result<Option<Listing>, AdapterError> {
        Ok(None)
    }

    async fn submit(&self, launch: &Launch<'_>) -> Submitted;

    /// Gives an order for some jobs. Only a later listing shows whether it had its effect.
    async fn tell(
        &self,
        what: &Instruction,
        native_ids: &[String],
    ) -> Result<Vec<Refusal>, AdapterError>;

    /// The final record of each copy, where accounting has one.
    async fn account(&self, attempts: &[Lookup]) -> Result<Vec<Option<Record>>, AdapterError> {
        Ok(vec![None; attempts.len()])
    }

    /// What the priorities of its waiting jobs are made of, as far as it says.
    async fn scores(&self) -> Result<Vec<Score>, AdapterError> {
        Ok(Vec::new())
    }

    async fn show(&self) -> Result<Shown, AdapterError> {
        Ok(Shown::default())
    }

    /// What `sacctmgr -nP` prints of a user's associations, if the scheduler has such.
    async fn associations(&self, _user: &str, _format: &str) -> Result<String, AdapterError> {
        Ok(String::new())
    }

    /// The jobs of this id that have ended and that its accounting has, whoever submitted them.
    async fn recall(&self, _native_id: &str) -> Result<Vec<Row>, AdapterError> {
        Ok(Vec::new())
    }

    /// Whether its accounting keeps each user's records from the others, whatever its queue shows.
    async fn accounting_hides_jobs(&self) -> Result<bool, AdapterError> {
        Ok(false)
    }

    /// Like `recall`, the jobs of these users, or of all, that have ended since some time.
    async fn ended_since(
        &self,
        _since: Timestamp,
        _users: Option<&[String]>,
    ) -> Result<Vec<Row>, AdapterError> {
        Ok(Vec::new())
    }

    /// False if the scheduler has no way to make it. Fails with its words.
    async fn amend(&self, _native_id: &str, _what: &JobUpdate) -> Result<bool, AdapterError> {
        Ok(false)
    }

    /// What gives the owner of a running job a shell on one of its nodes, in the directory `dir`.
    async fn shell(
        &self,
        _native_id: &str,
        node: &str,
        dir: &str,
    ) -> Result<Command, AdapterError> {
        Ok(shell::on_node(node, dir))
    }

    /// For each node, its name and then any others that lead to it.
    async fn addresses(&self, nodes: &[String]) -> Result<Vec<Vec<String>>, AdapterError> {
        Ok(nodes.iter().map(|node| vec![node.clone()]).collect())
    }

    /// The end that the scheduler's messages in a copy's log state.
    fn stated_end(&self, _messages: &str) -> Option<Record> {
        None
    }

    /// What one of its reasons for a waiting job means.
    fn explain(&self, _reason: &str) -> Option<&'static str> {
        None
    }

    /// Another member of its native federation, reached through this one.
    fn sibling(&self, _name: &str) -> Option<Arc<dyn Adapter>> {
        None
    }

    /// Returns when a new listing would differ, if the scheduler can tell.
    async fn changed(&self) {
        std::future::pending().await
    }
}

pub fn adapter(
    name: &str,
    scheduler: &Scheduler,
    paths: &Paths,
    runner: Runner,
) -> Arc<dyn Adapter> {
    match scheduler {
        Scheduler::Slurm(settings) => Arc::new(slurm::Slurm::new(settings.clone(), runner)),
        Scheduler::GridEngine(commands, keys) => {
            Arc::new(grid_engine::GridEngine::new(name, commands, keys, runner))
        }
        Scheduler::Pbs(commands, keys) => Arc::new(pbs::Pbs::new(name, commands, keys, runner)),
        Scheduler::Local(settings) => Arc::new(local::Local::new(name, settings, paths, runner)),
    }
}

pub fn random_id() -> SubmissionId {
    SubmissionId::from_random(rand::random())
}

pub fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

/// This program's path, where an upgrade may have put a newer one since it started.
pub fn program() -> std::io::Result<std::path::PathBuf> {
    let path = std::env::current_exe()?;
    let replaced = path.to_str().and_then(|it| it.strip_suffix(" (deleted)"));
    Ok(replaced.map(Into::into).unwrap_or(path))
}
