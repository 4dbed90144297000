//! A job that has been given nodes.

use std::borrow::Cow;

use onequeue_model::layout::Room;

use crate::{Preempt, Setup};

/// What planning takes for the length of a job that has no time limit.
pub(crate) const UNLIMITED: i64 = 100 * 365 * 24 * 3600;

/// How readily a run gives up its room: [`LEAVING`], or else one more than its tier.
pub(crate) type Level = u64;
pub(crate) const LEAVING: Level = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Running,
    /// It has been preempted, and is ended at this time.
    Leaving(i64),
    /// It is suspended when the pass that is under way ends.
    Suspending,
    /// It keeps all but its CPUs.
    Suspended,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    /// Absent if the partition has been taken out of the file.
    pub partition: Option<usize>,
    /// By ascending node.
    pub shares: Vec<(usize, Room)>,
    pub limit: Option<i64>,
    /// When it last started or resumed, and for how long it had run by then.
    pub since: i64,
    pub ran: i64,
    pub phase: Phase,
}

pub(crate) fn only_cpus(share: &Room) -> Room {
    Room { cpus: share.cpus, ..Room::default() }
}

impl Run {
    pub fn cpus(&self) -> u64 {
        self.shares.iter().map(|(_, share)| u64::from(share.cpus)).sum()
    }

    pub(crate) fn tier(&self, setup: &Setup) -> u32 {
        self.partition.map_or(0, |place| setup.layout.partitions[place].tier)
    }

    pub(crate) fn mode(&self, setup: &Setup) -> Preempt {
        self.partition.map_or(Preempt::Off, |place| setup.rules[place].preempt)
    }

    pub(crate) fn time_left(&self) -> i64 {
        self.limit.unwrap_or(UNLIMITED) - self.ran
    }

    /// The latest that it can end, which is not known while it is suspended.
    pub(crate) fn end(&self) -> Option<i64> {
        match self.phase {
            Phase::Running => Some(self.since + self.time_left()),
            Phase::Leaving(at) => Some(at.min(self.since + self.time_left())),
            Phase::Suspending | Phase::Suspended => None,
        }
    }

    /// Absent if it does not make way.
    pub(crate) fn level(&self, setup: &Setup) -> Option<Level> {
        match (self.phase, self.mode(setup)) {
            (Phase::Leaving(_) | Phase::Suspending, _) => Some(LEAVING),
            (Phase::Suspended, _) | (_, Preempt::Off) => None,
            (Phase::Running, _) => Some(Level::from(self.tier(setup)) + 1),
        }
    }

    /// What it now takes up of one of its shares.
    pub(crate) fn holds<'a>(&self, share: &'a Room) -> Cow<'a, Room> {
        match self.phase {
            Phase::Suspended => Cow::Owned(Room { cpus: 0, ..share.clone() }),
            _ => Cow::Borrowed(share),
        }
    }

    /// What it frees of one of its shares by making way.
    pub(crate) fn yields<'a>(&self, setup: &Setup, share: &'a Room) -> Cow<'a, Room> {
        match (self.phase, self.mode(setup)) {
            (Phase::Running | Phase::Suspending, Preempt::Suspend) => Cow::Owned(only_cpus(share)),
            _ => Cow::Borrowed(share),
        }
    }
}
