//! Answers the drop-in Slurm commands from the broker's jobs. The crate `shims` parses their
//! options and formats their output.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod allocation;
mod commands;
mod history;
mod ids;
mod inventory;
mod invocation;
mod native_update;
mod other_users;
mod passthrough;
mod rows;
mod runs;
mod sections;
mod selection;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use onequeue_adapters::AdapterError;
use onequeue_adapters::capabilities::RunningStep;
use onequeue_api as api;
use onequeue_broker::Broker;
use onequeue_broker::access::Caller;
use onequeue_broker::clusters::OnDemand;
use onequeue_broker::per_user_limit::PerUserLimit;
use onequeue_shims::Output;
use onequeue_usage::Usage;

pub use self::inventory::{Inventories, has_associations};
use crate::invocation::Invocation;

/// A user's further commands wait until one of these has finished.
const MAX_COMMANDS_PER_USER: usize = 32;
/// Reading finished jobs takes much memory, so it has a lower limit.
const MAX_HISTORY_READS_PER_USER: usize = 4;

type ListedSteps = Result<Arc<Vec<RunningStep>>, AdapterError>;

pub struct SlurmCompat {
    broker: Arc<Broker>,
    inventories: Arc<Inventories>,
    usage: Arc<Usage>,
    /// The key is the cluster's name, and the uid that asks where each user polls.
    running_steps: OnDemand<(String, Option<u32>), ListedSteps>,
    commands: PerUserLimit,
    history_reads: PerUserLimit,
    /// Held while a long answer is formatted, which takes a thread and much memory.
    long_answer: tokio::sync::Mutex<()>,
}

pub enum Answer {
    /// The output of a command that only read, or that stopped with an error.
    Report(Output),
    /// The output of a command that tried to change jobs. The audit log records these.
    Change(Output),
    /// The daemon does not answer this command itself. The client is to run a cluster's own.
    RealCommand(api::RealCommand),
}

impl SlurmCompat {
    pub fn new(broker: &Arc<Broker>, inventories: &Arc<Inventories>, usage: &Arc<Usage>) -> Self {
        Self {
            broker: Arc::clone(broker),
            inventories: Arc::clone(inventories),
            usage: Arc::clone(usage),
            running_steps: OnDemand::default(),
            commands: PerUserLimit::new(MAX_COMMANDS_PER_USER),
            history_reads: PerUserLimit::new(MAX_HISTORY_READS_PER_USER),
            long_answer: tokio::sync::Mutex::default(),
        }
    }

    /// Runs a drop-in command such as `squeue`. A failure is an output with a non-zero exit code.
    pub async fn answer(&self, caller: &Caller, command: &str, call: &api::Call) -> Answer {
        let invocation = Invocation {
            slurm: self,
            broker: &self.broker,
            site: self.broker.clusters.await_first_polls().await,
            caller,
            command,
            call,
            jobs_found: AtomicUsize::new(0),
            began: tokio::time::Instant::now(),
        };
        match invocation.run().await.unwrap_or_else(Answer::Report) {
            Answer::Report(output) => Answer::Report(output.within_limit(command)),
            other => other,
        }
    }
}
