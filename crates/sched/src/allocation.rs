//! The nodes and resources that a started job holds.

use std::borrow::Cow;

use onequeue_model::layout::Room;

use crate::{Preempt, Setup};

/// The duration that planning assumes for a job with no time limit.
pub(crate) const UNLIMITED: i64 = 100 * 365 * 24 * 3600;

/// The order in which jobs give up their resources: first [`LEAVING`] for jobs that are already
/// being preempted, then each tier plus one.
pub(crate) type Level = u64;
pub(crate) const LEAVING: Level = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Running,
    /// The job has been preempted, and is killed at this time.
    Leaving(i64),
    /// The job is suspended at the end of the current pass.
    Suspending,
    /// The job keeps all its resources except its CPUs.
    Suspended,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// `None` if the partition has been removed from the configuration.
    pub partition: Option<usize>,
    /// What the job holds on each node, sorted by the node's index.
    pub shares: Vec<(usize, Room)>,
    /// The time limit in seconds.
    pub limit: Option<i64>,
    /// When the job last started or resumed.
    pub since: i64,
    /// How many seconds the job had run before `since`.
    pub ran: i64,
    pub phase: Phase,
}

pub(crate) fn only_cpus(share: &Room) -> Room {
    Room { cpus: share.cpus, ..Room::default() }
}

impl Allocation {
    pub fn cpus(&self) -> u64 {
        self.shares.iter().map(|(_, share)| u64::from(share.cpus)).sum()
    }

    pub(crate) fn tier(&self, setup: &Setup) -> u32 {
        self.partition.map_or(0, |index| setup.layout.partitions[index].tier)
    }

    pub(crate) fn mode(&self, setup: &Setup) -> Preempt {
        self.partition.map_or(Preempt::Off, |index| setup.rules[index].preempt)
    }

    pub(crate) fn time_left(&self) -> i64 {
        self.limit.unwrap_or(UNLIMITED) - self.ran
    }

    /// Returns the latest time at which the job can end, which is unknown while it is suspended.
    pub(crate) fn end(&self) -> Option<i64> {
        match self.phase {
            Phase::Running => Some(self.since + self.time_left()),
            Phase::Leaving(at) => Some(at.min(self.since + self.time_left())),
            Phase::Suspending | Phase::Suspended => None,
        }
    }

    /// Returns `None` if the job cannot be preempted.
    pub(crate) fn level(&self, setup: &Setup) -> Option<Level> {
        match (self.phase, self.mode(setup)) {
            (Phase::Leaving(_) | Phase::Suspending, _) => Some(LEAVING),
            (Phase::Suspended, _) | (_, Preempt::Off) => None,
            (Phase::Running, _) => Some(Level::from(self.tier(setup)) + 1),
        }
    }

    /// Returns the part of a share that the job occupies in its current phase.
    pub(crate) fn holds<'a>(&self, share: &'a Room) -> Cow<'a, Room> {
        match self.phase {
            Phase::Suspended => Cow::Owned(Room { cpus: 0, ..share.clone() }),
            _ => Cow::Borrowed(share),
        }
    }

    /// Returns the part of a share that preempting the job frees.
    pub(crate) fn yields<'a>(&self, setup: &Setup, share: &'a Room) -> Cow<'a, Room> {
        match (self.phase, self.mode(setup)) {
            (Phase::Running | Phase::Suspending, Preempt::Suspend) => Cow::Owned(only_cpus(share)),
            _ => Cow::Borrowed(share),
        }
    }
}
