//! The state of one scheduler.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use onequeue_model::{Ending, SubmissionId};

use super::ScriptId;
use super::accounting::AccountingRow;
use super::node::LaunchId;
use crate::time::{MINUTE, Millis};

/// A place in [`super::World::clusters`].
pub type ClusterId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Slurm,
    GridEngine,
}

#[derive(Clone, Debug)]
pub struct ClusterSetup {
    pub name: String,
    pub kind: Kind,
    /// How many jobs it runs at once.
    pub slots: usize,
    pub has_accounting: bool,
    /// For how long it lists a job that has ended: Slurm's `MinJobAge`.
    pub lists_ended_for: Millis,
    /// For how long a requeued job may not start.
    pub requeue_delay: Millis,
    /// How far its clocks are ahead of the true time.
    pub clock_skew: Millis,
    /// The members of its Slurm federation, with itself. Empty if it is in none.
    pub federation: Vec<ClusterId>,
    /// Without a cluster file, it is reached only through a sibling's.
    pub has_file: bool,
    /// It is reached by SSH, and has a spool of its own.
    pub is_remote: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Health {
    Up,
    Down,
    FrozenUntil(Millis),
}

/// A job's id, and its index if it is a task of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NativeKey {
    pub id: u64,
    pub index: Option<u32>,
}

impl fmt::Display for NativeKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.index {
            Some(index) => write!(f, "{}_{index}", self.id),
            None => self.id.fmt(f),
        }
    }
}

impl FromStr for NativeKey {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text.split_once('_') {
            Some((id, index)) => Self { id: id.parse()?, index: Some(index.parse()?) },
            None => Self { id: text.parse()?, index: None },
        })
    }
}

/// What a submit gave the scheduler for one job or task.
#[derive(Debug)]
pub struct Submission {
    pub script: ScriptId,
    pub name: String,
    /// `None` if the user submitted the script without Onequeue.
    pub wrapping: Option<Wrapping>,
}

#[derive(Clone, Debug)]
pub struct Wrapping {
    pub submission_id: SubmissionId,
    pub directory: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Completed,
    Failed,
    Cancelled,
    Timeout,
    OutOfMemory,
    Preempted,
    NodeFail,
}

impl From<End> for Ending {
    fn from(end: End) -> Self {
        match end {
            End::Completed => Self::Completed,
            End::Failed => Self::Failed,
            End::Cancelled => Self::Cancelled,
            End::Timeout => Self::Timeout,
            End::OutOfMemory => Self::OutOfMemory,
            End::Preempted => Self::Preempted,
            End::NodeFail => Self::NodeFail,
        }
    }
}

/// What follows once the node has stopped a job's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sequel {
    End(End),
    /// With the end that accounting records for the run, if it records one.
    Requeue(Option<End>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Pending,
    Held,
    /// Slurm's "launch failed requeued held", or Grid Engine's `Eqw`.
    HeldAfterFailedLaunch,
    Running,
    Completing(Sequel),
    /// The origin's marker that this sibling has started the job.
    Revoked(ClusterId),
    Ended(End),
}

impl Status {
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Pending | Self::Held | Self::HeldAfterFailedLaunch)
    }

    pub fn has_slot(self) -> bool {
        matches!(self, Self::Running | Self::Completing(_))
    }

    pub fn is_live(self) -> bool {
        self.is_waiting() || self.has_slot()
    }
}

#[derive(Clone, Debug)]
pub struct NativeJob {
    pub submission: Arc<Submission>,
    pub status: Status,
    pub restarts: u32,
    pub submitted_at: Millis,
    pub eligible_at: Millis,
    pub started_at: Option<Millis>,
    pub ended_at: Option<Millis>,
    pub exit_code: Option<i32>,
    /// The node could not open the job's log, so nothing was run.
    pub could_not_open_log: bool,
    pub(super) launch: Option<LaunchId>,
    /// The cluster that it was submitted to.
    pub origin: ClusterId,
    /// The clusters that may start it.
    pub viable: Vec<ClusterId>,
    /// At the origin: a cancel has yet to reach the sibling that runs the job.
    pub(super) owes_cancel: Option<super::Actor>,
    /// At a sibling: a cancel at another sibling missed it, and its origin no longer looks after it.
    pub(super) is_stray: bool,
}

/// What a controller saves, and so what it has after a crash.
#[derive(Clone, Debug)]
pub struct Queue {
    pub jobs: BTreeMap<NativeKey, NativeJob>,
    pub(super) next_id: u64,
}

pub struct Cluster {
    pub setup: ClusterSetup,
    pub queue: Queue,
    pub booted_at: Millis,
    pub(super) health: Health,
    pub(super) saved: Queue,
    pub(super) saved_at: Millis,
    /// When the controller next saves its queue, if that has changed.
    pub(super) saves_at: Option<Millis>,
    pub(super) highest_id_given: u64,
    /// When the controller next finds out which of its running jobs the nodes do not have.
    pub(super) checks_nodes_at: Millis,
    pub(super) accounting: Vec<AccountingRow>,
    pub(super) accounting_down_until: Millis,
    pub(super) ssh_down_until: Millis,
    pub(super) refuses_submits: bool,
}

impl Cluster {
    pub(super) fn new((id, setup): (ClusterId, ClusterSetup)) -> Self {
        // Ids collide between clusters, except within a federation.
        let member_number = if setup.federation.is_empty() { 0 } else { id as u64 + 1 };
        let queue = Queue { jobs: BTreeMap::new(), next_id: (member_number << 26) + 1 };
        Self {
            setup,
            saved: queue.clone(),
            queue,
            booted_at: -60 * MINUTE,
            health: Health::Up,
            saved_at: 0,
            saves_at: None,
            highest_id_given: 0,
            checks_nodes_at: 0,
            accounting: Vec::new(),
            accounting_down_until: 0,
            ssh_down_until: 0,
            refuses_submits: false,
        }
    }

    pub fn is_slurm(&self) -> bool {
        self.setup.kind == Kind::Slurm
    }

    pub(super) fn is_up(&self) -> bool {
        self.health == Health::Up
    }

    pub fn free_slots(&self) -> usize {
        let used = self.queue.jobs.values().filter(|job| job.status.has_slot()).count();
        self.setup.slots.saturating_sub(used)
    }

    pub(super) fn keys_where(&self, is_wanted: impl Fn(&NativeJob) -> bool) -> Vec<NativeKey> {
        self.queue.jobs.iter().filter(|(_, job)| is_wanted(job)).map(|(key, _)| *key).collect()
    }
}
