//! A leader that is frozen or cut off just after its lease check, so that what it has begun lands late.

use crate::time::Millis;
use crate::totals::Counter;

/// Something that a daemon does, and that changes the world or the ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Submit,
    Cancel,
    /// A hold, a release, a requeue or an update.
    OtherCommand,
    GateEntry,
    Staging,
    CleanUp,
    /// It succeeds in time, since the ledger refuses a late one, but the daemon never hears so.
    Commit,
}

impl Operation {
    pub const ALL: [Self; 7] = [
        Self::Submit,
        Self::Cancel,
        Self::OtherCommand,
        Self::GateEntry,
        Self::Staging,
        Self::CleanUp,
        Self::Commit,
    ];

    pub fn counter(self) -> Counter {
        match self {
            Self::Submit => Counter::LateSubmits,
            Self::Cancel => Counter::LateCancels,
            Self::OtherCommand => Counter::LateOtherCommands,
            Self::GateEntry => Counter::LateGateEntries,
            Self::Staging => Counter::LateStagings,
            Self::CleanUp => Counter::LateCleanUps,
            Self::Commit => Counter::UnheardCommits,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Stall {
    /// The leader stalls in its next operation of this kind.
    pub during: Operation,
    /// The time from then until the next daemon starts.
    pub takeover: Millis,
    /// The time from that start until the old leader's operations land.
    pub lateness: Millis,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Leader {
    #[default]
    Healthy,
    AboutToStall(Stall),
    Stalled(Stall),
}

impl Leader {
    /// Notes that an operation begins. Returns by how much the operation is delayed, if it is.
    pub fn begin(&mut self, operation: Operation) -> Option<Millis> {
        match *self {
            Self::AboutToStall(stall) if stall.during == operation => *self = Self::Stalled(stall),
            _ => {}
        }
        let Self::Stalled(stall) = self else { return None };
        Some(stall.takeover + stall.lateness)
    }
}
