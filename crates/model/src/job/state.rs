//! The states of a job. Reachability is not one of them: see [`crate::Job::stale`].

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Pending,
    Held,
    Running,
    Suspended,
    /// The job is leaving or has left the queue, and the daemon awaits evidence of its outcome.
    Ending,
    Completed,
    Failed,
    Cancelled,
    Timeout,
    OutOfMemory,
    Preempted,
    NodeFail,
    /// The job is confirmed gone, and no evidence came. Later evidence corrects this state.
    Lost,
}

impl State {
    pub const ALL: [Self; 13] = [
        Self::Pending,
        Self::Held,
        Self::Running,
        Self::Suspended,
        Self::Ending,
        Self::Completed,
        Self::Failed,
        Self::Cancelled,
        Self::Timeout,
        Self::OutOfMemory,
        Self::Preempted,
        Self::NodeFail,
        Self::Lost,
    ];

    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Pending | Self::Held)
    }

    pub fn is_final(self) -> bool {
        !self.is_waiting() && !matches!(self, Self::Running | Self::Suspended | Self::Ending)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Held => "held",
            Self::Running => "running",
            Self::Suspended => "suspended",
            Self::Ending => "ending",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Timeout => "timeout",
            Self::OutOfMemory => "out_of_memory",
            Self::Preempted => "preempted",
            Self::NodeFail => "node_fail",
            Self::Lost => "lost",
        }
    }

    /// Returns the words that follow "job 7" in a sentence about a job in this state.
    pub fn predicate(self) -> &'static str {
        match self {
            Self::Pending => "is waiting",
            Self::Held => "is held",
            Self::Running => "is running",
            Self::Suspended => "is suspended",
            Self::Ending => "is ending",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "was cancelled",
            Self::Timeout => "reached its time limit",
            Self::OutOfMemory => "ran out of memory",
            Self::Preempted => "was preempted",
            Self::NodeFail => "lost its node",
            Self::Lost => "is lost",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("'{0}' is not a job state")]
pub struct UnknownState(pub String);

impl FromStr for State {
    type Err = UnknownState;

    fn from_str(text: &str) -> Result<Self, UnknownState> {
        Self::ALL
            .into_iter()
            .find(|state| state.as_str().eq_ignore_ascii_case(text))
            .ok_or_else(|| UnknownState(text.to_owned()))
    }
}
