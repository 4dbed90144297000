//! What can happen to a job, and the line that each event adds to the job's history.

use std::fmt;

use jiff::Timestamp;

use crate::control::JobAction;
use crate::lifecycle::outcome;
use crate::preemption::Preemptor;
use crate::routing::{CandidateStatus, Route};
use crate::{Receipt, Record, State, StateLoss};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub at: Timestamp,
    pub kind: EventKind,
}

/// An event as the ledger keeps it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HistoryEntry {
    pub at: Timestamp,
    /// The state that the job entered, if the event was a change of state.
    pub state: Option<State>,
    pub message: String,
}

/// A field named `attempt` holds [`crate::Attempt::label`], and one named `by` holds a user's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventKind {
    // The job's record is made.
    Submitted { state: State, by: String, clusters: Vec<String> },
    TaskExpanded { state: State },
    Adopted { attempt: String },
    SubmittedWithoutDaemon { attempt: String },

    // The job's state changes, or can no longer be confirmed.
    StateChanged { state: State, reason: String },
    Stale { why: String },
    NoLongerStale,

    // The router decides.
    DependencyMet,
    Routed { cluster: String, route: Route, statuses: Vec<CandidateStatus> },
    RuledOut { cluster: String, why: String },
    MovingOff { cluster: String, why: String },
    MoveCameTooLate { cluster: String },

    // An attempt is submitted.
    SubmitAccepted { attempt: String },
    SubmitUnknown { cluster: String, why: String },
    SubmitFoundInListing { attempt: String },
    SubmitPostponed { reason: String },

    // The start gate decides.
    ScriptStarted { attempt: String, host: String },
    Withdrawn { attempt: String, why: String },
    Replaced { attempt: String, why: String },

    // A scheduler acts.
    Requeued { cluster: String, preemptor: Option<Preemptor> },
    RequeueBlockedByGate,
    LaunchFailedAgain { attempt: String },
    ControllerLostState { cluster: String, loss: StateLoss },

    // Evidence of the job's end arrives.
    RecordRead { cluster: String, record: Record },
    ReceiptRead(Receipt),
    LogRead { last_lines: String },
    StageOutFailed { why: String },

    // A user acts.
    ControlRequested { action: JobAction, by: String },
    ControlRefused { action: JobAction, why: String },
    ControlDropped { action: JobAction, why: String },
    Excluded { clusters: Vec<String>, by: String },
    ExclusionRefused { clusters: Vec<String>, why: String },
    Moved { clusters: Vec<String>, by: String },
    Updated { description: String },

    // The ledger comes from a backup.
    Restored { taken_at: Timestamp },
    ReplacedSinceBackup,
    FoundInSpool,
}

impl EventKind {
    pub fn at(self, at: Timestamp) -> Event {
        Event { at, kind: self }
    }
}

impl Event {
    /// Returns the state that the job entered, if the event is a change of state.
    pub fn state(&self) -> Option<State> {
        match self.kind {
            EventKind::Submitted { state, .. }
            | EventKind::TaskExpanded { state, .. }
            | EventKind::StateChanged { state, .. } => Some(state),
            _ => None,
        }
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Submitted { by, clusters, .. } => {
                write!(f, "submitted by {by} for {}", clusters.join(", "))
            }
            Self::TaskExpanded { .. } => f.write_str("submitted as a task of its array"),
            Self::Adopted { attempt } => write!(f, "adopted: found as {attempt}"),
            Self::SubmittedWithoutDaemon { attempt } => {
                write!(f, "adopted: submitted as {attempt} while the daemon was down")
            }
            Self::FoundInSpool => {
                f.write_str("found in the spool, since the restored backup lacks it")
            }
            Self::StateChanged { reason, .. } | Self::SubmitPostponed { reason } => {
                f.write_str(reason)
            }
            Self::Stale { why } => write!(f, "stale: {why}"),
            Self::NoLongerStale => f.write_str("no longer stale"),
            Self::DependencyMet => f.write_str("its dependency is met"),
            Self::Routed { cluster, route, statuses } => {
                let statuses: Vec<String> = statuses
                    .iter()
                    .map(|status| format!("{} {}", status.cluster, status.description))
                    .collect();
                write!(f, "routed to {cluster} by {route}: {}", statuses.join("; "))
            }
            Self::RuledOut { cluster, why } => write!(f, "ruled out: {cluster} {why}"),
            Self::MovingOff { cluster, why } => write!(f, "moving off {cluster}: {why}"),
            Self::MoveCameTooLate { cluster } => {
                write!(f, "it stays: it had already started on {cluster}")
            }
            Self::SubmitAccepted { attempt } => write!(f, "accepted as {attempt}"),
            Self::SubmitUnknown { cluster, why } => {
                write!(f, "finding out whether {cluster} has it; the submit said: {why}")
            }
            Self::SubmitFoundInListing { attempt } => {
                write!(f, "the submit had landed: found by its submission id as {attempt}")
            }
            Self::ScriptStarted { attempt, host } => {
                write!(f, "gate: {attempt} started the script on {host}")
            }
            Self::Withdrawn { attempt, why } => write!(f, "gate: closed to {attempt}: {why}"),
            Self::Replaced { attempt, why } => {
                write!(f, "gate: closed to {attempt}, which never started: {why}")
            }
            Self::Requeued { cluster, preemptor: None } => write!(f, "{cluster} requeued it"),
            Self::Requeued { cluster, preemptor: Some(preemptor) } => {
                write!(f, "{cluster} requeued it for {preemptor}")
            }
            Self::RequeueBlockedByGate => f.write_str(
                "its start gate is closed, so it is removed again; requeue it through Onequeue \
                 instead",
            ),
            Self::LaunchFailedAgain { attempt } => {
                write!(f, "{attempt} has a new error, which the release does not clear")
            }
            Self::ControllerLostState { cluster, loss } => {
                write!(f, "{cluster} {}", describe_loss(*loss))
            }
            Self::RecordRead { cluster, record } => {
                write!(f, "record: {}", outcome::describe(cluster, record))
            }
            Self::ReceiptRead(receipt) => write!(f, "receipt: {}", receipt.describe()),
            Self::LogRead { last_lines } => write!(f, "log: {last_lines}"),
            Self::StageOutFailed { why } => f.write_str(why),
            Self::ControlRequested { action, by } => write!(f, "{by} asked to {action} it"),
            Self::ControlRefused { action, why } => write!(f, "the {action} was refused: {why}"),
            Self::ControlDropped { action, why } => {
                write!(f, "the {action} was dropped, since its state filter no longer held: {why}")
            }
            Self::Excluded { clusters, by } => {
                write!(f, "{by} took it off {}", clusters.join(", "))
            }
            Self::ExclusionRefused { clusters, why } => {
                write!(f, "it cannot be taken off {}: {why}", clusters.join(", "))
            }
            Self::Moved { clusters, by } => write!(f, "{by} moved it to {}", clusters.join(", ")),
            Self::Updated { description } => f.write_str(description),
            Self::Restored { taken_at } => write!(f, "restored from a backup of {taken_at:.0}"),
            Self::ReplacedSinceBackup => {
                f.write_str("after the backup, it went on without the attempts that it had then")
            }
        }
    }
}

/// Returns a clause that follows the cluster's name.
fn describe_loss(loss: StateLoss) -> &'static str {
    match loss {
        StateLoss::Run => "has forgotten the run, and would launch it again",
        StateLoss::End => "has forgotten the end, so its attempt is removed",
        StateLoss::Cancel => "has forgotten the cancel that stopped it, so its attempt is removed",
        StateLoss::RequeuedAfterCancel => {
            "requeued it after a cancel had stopped it, which happens when a controller has \
             forgotten the cancel. It is not run again unless you requeue it through Onequeue"
        }
        StateLoss::RequeuedAfterEnd => {
            "requeued it after its script had ended, which happens when a controller has missed or \
             forgotten the end. It is not run again unless you requeue it through Onequeue"
        }
    }
}
