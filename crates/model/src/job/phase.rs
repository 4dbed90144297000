//! How far an attempt has come.
//!
//! Four parties each know one part of that, and the daemon hears from them in any order. So the
//! phase is four values side by side:
//!
//! | Value | Who tells | Question |
//! |---|---|---|
//! | [`SubmitStatus`] | The submit command | Did the scheduler take the attempt? |
//! | [`GateStatus`] | The daemon | May the attempt still start the script? |
//! | [`Run`] | The wrapper | Did the script start? |
//! | [`Presence`] | The listings | Is the attempt still in the queue? |

use jiff::Timestamp;

use crate::Record;
use crate::gate::Claim;

/// What is known of an attempt's submit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum SubmitStatus {
    /// The intent to submit is stored, and no result is.
    #[default]
    Intended,
    /// The submit failed in a way that leaves open whether the job was queued.
    Unknown {
        why: String,
        /// The failure read as a refusal, so it counts as one if the job was not queued.
        refusal: bool,
    },
    /// The scheduler said no. The daemon believes that only once the gate is closed to the attempt.
    Refused {
        why: String,
        /// The scheduler will take the job later.
        for_now: bool,
    },
    /// The submit's answer, a listing or a claim has shown that the job was queued.
    Accepted,
}

/// What the daemon has decided about an attempt's way through the start gate.
///
/// The decision to close is stored before the gate is written, so a closed gate is never a
/// surprise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GateStatus {
    /// The attempt may start the script.
    #[default]
    Open,
    /// The gate is being closed, after the scheduler refused the attempt or reported its end.
    Closing,
    /// The gate is being closed, and the scheduler had not reported an end when that was decided.
    /// If the wrapper exits with 75, the daemon caused that, so the job is submitted again.
    ClosingEarly,
    /// The wrapper's claim got ahead of an early close. The attempt is followed like an open one.
    ClaimedFirst,
    /// The gate will never admit the attempt again.
    Withdrawn,
}

impl GateStatus {
    pub fn is_closing(self) -> bool {
        matches!(self, Self::Closing | Self::ClosingEarly)
    }

    /// Whether the daemon ever began to close the gate before the scheduler had reported an end.
    pub(crate) fn was_closed_early(self) -> bool {
        matches!(self, Self::ClosingEarly | Self::ClaimedFirst)
    }

    /// `is_early` means that the scheduler has neither refused the attempt nor reported its end.
    pub(crate) fn begin_closing(&mut self, is_early: bool) {
        *self = match *self {
            Self::Withdrawn => Self::Withdrawn,
            Self::Open | Self::Closing if !is_early => Self::Closing,
            _ => Self::ClosingEarly,
        };
    }

    /// Calls a close off, because the wrapper has claimed the gate.
    pub(crate) fn stop_closing(&mut self) {
        *self = match *self {
            Self::Closing => Self::Open,
            Self::ClosingEarly => Self::ClaimedFirst,
            unchanged => unchanged,
        };
    }
}

/// An attempt's latest start of the script.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    pub claim: Claim,
    pub memory: ControllerMemory,
    /// Since when the scheduler has listed the run as unfinished, although it has a final receipt.
    pub zombie_since: Option<Timestamp>,
}

impl Run {
    /// The run that `claim` began. `earlier` is the same attempt's previous run.
    pub fn new(claim: Claim, earlier: Option<&Self>) -> Self {
        let memory = if earlier.is_some_and(|run| run.memory.ever_forgot_cancel()) {
            ControllerMemory::RestartedAfterForgottenCancel
        } else {
            ControllerMemory::Intact
        };
        Self { claim, memory, zombie_since: None }
    }
}

/// What a controller still knows of a run. A crash loses the controller's last seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ControllerMemory {
    Intact,
    /// The controller has forgotten the run or its end, so its listings describe another launch.
    ForgotRun,
    /// Like `ForgotRun`, but the controller has also forgotten a cancel, so the log tells the end.
    ForgotCancel,
    /// The controller knows this run. It forgot the cancel of an earlier run, and launched the job
    /// again before the gate could be closed.
    RestartedAfterForgottenCancel,
}

impl ControllerMemory {
    fn ever_forgot_cancel(self) -> bool {
        matches!(self, Self::ForgotCancel | Self::RestartedAfterForgottenCancel)
    }

    pub(crate) fn record_loss(&mut self, loss: StateLoss) {
        let is_cancel = matches!(loss, StateLoss::Cancel | StateLoss::RequeuedAfterCancel);
        *self = if is_cancel || self.ever_forgot_cancel() {
            Self::ForgotCancel
        } else {
            Self::ForgotRun
        };
    }
}

/// The sign by which the daemon noticed that a controller has lost part of its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateLoss {
    /// The job has run, and the controller is about to launch it again.
    Run,
    /// The job's outcome was already reported, and the controller lists the job as unfinished.
    End,
    /// A cancel stopped the run, and the controller lists the job as unfinished.
    Cancel,
    RequeuedAfterCancel,
    RequeuedAfterEnd,
}

/// What the listings show of an attempt.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Presence {
    /// No listing shows that the attempt has ended or is missing.
    #[default]
    Queued,
    /// The attempt is listed as ended.
    Ended {
        record: Record,
        /// When the daemon first found the attempt ended or missing.
        out_since: Timestamp,
    },
    /// One round of listings lacked the attempt, which proves nothing yet.
    Missing(Absence),
    /// Later listings confirmed that the attempt is missing.
    Gone(Absence),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Absence {
    /// When the listing was asked for that first lacked the attempt.
    pub since: Timestamp,
    /// When the daemon first found the attempt ended or missing.
    pub out_since: Timestamp,
    /// The scheduler's final record, if one is known.
    pub record: Option<Record>,
}

impl Presence {
    pub fn record(&self) -> Option<&Record> {
        match self {
            Self::Queued => None,
            Self::Ended { record, .. } => Some(record),
            Self::Missing(absence) | Self::Gone(absence) => absence.record.as_ref(),
        }
    }

    pub fn out_since(&self) -> Option<Timestamp> {
        match self {
            Self::Queued => None,
            Self::Ended { out_since, .. } => Some(*out_since),
            Self::Missing(absence) | Self::Gone(absence) => Some(absence.out_since),
        }
    }

    pub fn absent_since(&self) -> Option<Timestamp> {
        match self {
            Self::Queued | Self::Ended { .. } => None,
            Self::Missing(absence) | Self::Gone(absence) => Some(absence.since),
        }
    }

    /// Returns the presence after a listing that has the attempt, with `record` if it has ended.
    pub(crate) fn after_listed(&self, record: Option<Record>, now: Timestamp) -> Self {
        match record {
            Some(record) => Self::Ended { record, out_since: self.out_since().unwrap_or(now) },
            None => Self::Queued,
        }
    }

    /// Returns the absence after a listing, asked for at `asked_at`, that lacks the attempt.
    pub(crate) fn absence_after(&self, asked_at: Timestamp, now: Timestamp) -> Absence {
        Absence {
            since: self.absent_since().unwrap_or(asked_at),
            out_since: self.out_since().unwrap_or(now),
            record: self.record().cloned(),
        }
    }

    pub(crate) fn times_mut(&mut self) -> Vec<&mut Timestamp> {
        match self {
            Self::Queued => Vec::new(),
            Self::Ended { out_since, .. } => vec![out_since],
            Self::Missing(absence) | Self::Gone(absence) => {
                vec![&mut absence.since, &mut absence.out_since]
            }
        }
    }
}
