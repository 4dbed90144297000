//! What only some schedulers can do. An adapter offers a capability by returning itself from the
//! method of [`Adapter`] that has the same name.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use onequeue_doctor::Snapshot;
use onequeue_doctor::evidence::{Host, Slurm};
use onequeue_exec::{Command, shell};
use onequeue_model::queue_order::Score;
use onequeue_model::usage::merge::AccountedRun;
use onequeue_model::usage::{Reading, Share, Step};
use onequeue_model::{Owner, Record, Row, SubmissionId};

use crate::{Adapter, AdapterError, SchedulerInfo};

/// Says how attempts ended after they have left the queue.
#[async_trait]
pub trait Accounting: Send + Sync {
    /// Returns the final record of each attempt, in order, or `None` where accounting has none.
    async fn final_records(
        &self,
        attempts: &[AccountingQuery],
    ) -> Result<Vec<Option<Record>>, AdapterError>;
}

/// An attempt to look up in accounting. Ids are reissued, so a record must match more than the id.
#[derive(Clone, Debug)]
pub struct AccountingQuery {
    pub native_id: String,
    /// The job's owner, as the cluster knows them.
    pub owner: Owner,
    pub token: Option<SubmissionId>,
    /// The submit time that the last listing showed.
    pub native_submit: Option<Timestamp>,
    /// The job is adopted, and its record may show a success although it was cancelled.
    pub may_exit_on_cancel: bool,
    /// The attempt was first submitted between these times.
    pub submitted: RangeInclusive<Timestamp>,
}

/// Searches accounting for ended jobs, whether or not Onequeue knows them.
#[async_trait]
pub trait History: Send + Sync {
    /// Returns the ended jobs of any user that have had this id.
    async fn ended_with_id(&self, native_id: &str) -> Result<Vec<Row>, AdapterError>;

    /// Returns the jobs of these users, or of all users, that have ended since a time.
    async fn ended_since(
        &self,
        since: Timestamp,
        users: Option<&[String]>,
    ) -> Result<Vec<Row>, AdapterError>;

    /// Whether accounting hides each user's records from the others, whatever the queue shows.
    async fn hides_jobs(&self) -> Result<bool, AdapterError>;
}

/// Says what runs were given and what they used. No outcome rests on this.
///
/// The records have no cluster yet, and their owners are logins on the cluster.
#[async_trait]
pub trait UsageRecords: Send + Sync {
    /// Returns at least the runs of these jobs that have ended.
    async fn runs_of(&self, jobs: &[UsageQuery]) -> Result<Vec<AccountedRun>, AdapterError>;

    /// Returns at least the runs that ended in a period, of one user or of all.
    async fn runs_ending(
        &self,
        period: Range<Timestamp>,
        user: Option<&str>,
    ) -> Result<Vec<AccountedRun>, AdapterError>;

    /// Returns what a running job has used so far, if the scheduler can tell its owner.
    async fn usage_so_far(&self, _native_id: &str) -> Result<Option<Reading>, AdapterError> {
        Ok(None)
    }

    /// Returns the steps that run now, if the scheduler has steps.
    async fn running_steps(&self) -> Result<Vec<RunningStep>, AdapterError> {
        Ok(Vec::new())
    }
}

#[derive(Clone, Debug)]
pub struct RunningStep {
    /// The id of the step's job.
    pub native_id: String,
    pub step: Step,
}

#[derive(Clone, Debug)]
pub struct UsageQuery {
    pub native_id: String,
    /// The run that is looked for began and ended after these times.
    pub started_after: Timestamp,
    pub ended_after: Timestamp,
}

#[async_trait]
pub trait FairShare: Send + Sync {
    /// Returns the standing of each user that the one who asks may know of.
    async fn shares(&self) -> Result<Vec<Share>, AdapterError>;
}

/// Describes the cluster in Slurm's own formats, for the drop-in commands and for forms.
#[async_trait]
pub trait Inventory: Send + Sync {
    async fn show(&self) -> Result<InventoryText, AdapterError>;

    /// Whether the scheduler's accounting has Slurm's accounts and associations.
    fn has_associations(&self) -> bool {
        false
    }

    /// Returns a user's associations as `sacctmgr -nP` prints them.
    async fn associations(&self, _user: &str, _format: &str) -> Result<String, AdapterError> {
        Ok(String::new())
    }
}

/// What `scontrol show` prints of a cluster. A part that the scheduler cannot give is empty.
#[derive(Clone, Debug, Default)]
pub struct InventoryText {
    pub nodes: String,
    pub partitions: String,
    pub config: String,
}

#[async_trait]
pub trait Priorities: Send + Sync {
    /// Returns the priority of each waiting job, and the factors that make it up.
    async fn scores(&self) -> Result<Vec<Score>, AdapterError>;
}

/// The scheduler can be a member of a native federation.
pub trait Federation: Send + Sync {
    /// Returns an adapter for another member, which is reached through this one.
    fn sibling(&self, name: &str) -> Arc<dyn Adapter>;
}

#[async_trait]
pub trait JobUpdates: Send + Sync {
    /// Signals or changes a job. An error holds the scheduler's own words.
    async fn update(&self, native_id: &str, update: &JobUpdate) -> Result<(), AdapterError>;
}

/// A change to a job that no later listing could confirm. It is therefore sent only once.
#[derive(Clone, Debug)]
pub enum JobUpdate {
    /// A signal's name, and whether it is for `steps`, `batch` or `full`.
    Signal(&'static str, &'static str),
    /// The arguments of `scontrol update`.
    Update(Vec<String>),
    /// How many tasks of the job's array may run at once. `None` lifts the limit.
    Throttle(Option<u32>),
}

/// Interprets texts that the scheduler has written.
pub trait Messages: Send + Sync {
    /// Returns the end of a run, if the scheduler's lines in the attempt's log state one.
    fn stated_end(&self, log: &str) -> Option<Record>;

    /// Says in plain words what one of the scheduler's reasons for a waiting job means.
    fn explain(&self, _reason: &str) -> Option<&'static str> {
        None
    }
}

/// Reaches the nodes of a running job.
#[async_trait]
pub trait NodeAccess: Send + Sync {
    /// Returns the command that gives the job's owner a shell on `node`, in the directory `dir`.
    async fn shell(&self, native_id: &str, node: &str, dir: &str) -> Result<Command, AdapterError>;

    /// Returns for each node its name, followed by any other names and addresses that it has.
    async fn addresses(&self, nodes: &[String]) -> Result<Vec<Vec<String>>, AdapterError>;
}

/// The default [`NodeAccess`]: a node is known only by its name, and a shell there takes `ssh`.
pub(crate) struct SshToNodes;

#[async_trait]
impl NodeAccess for SshToNodes {
    async fn shell(&self, _: &str, node: &str, dir: &str) -> Result<Command, AdapterError> {
        Ok(shell::on_node(node, dir))
    }

    async fn addresses(&self, nodes: &[String]) -> Result<Vec<Vec<String>>, AdapterError> {
        Ok(nodes.iter().map(|node| vec![node.clone()]).collect())
    }
}

/// Collects evidence for the doctor. It changes nothing on the cluster.
#[async_trait]
pub trait Diagnostics: Send + Sync {
    /// Returns what can be learned whether or not the scheduler answers.
    async fn probe(&self) -> (Host, Option<Slurm>);

    /// Adds to the evidence from `probe`. `info` is the result of `describe`, if that succeeded.
    async fn follow_up(
        &self,
        _evidence: &mut Slurm,
        _info: Option<&SchedulerInfo>,
    ) -> Result<(), AdapterError> {
        Ok(())
    }

    /// Returns the scheduler's settings, as far as they can be read.
    async fn settings(&self) -> Snapshot {
        Snapshot::default()
    }
}
