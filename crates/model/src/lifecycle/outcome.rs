//! Weighs the scheduler's record against the wrapper's receipt, for an attempt that is out of the
//! queue.
//!
//! A final receipt decides by itself. Otherwise the scheduler decides cancel, time limit, memory,
//! preemption and node failure, and the receipt decides the exit code.

use crate::gate::{EXIT_NO_CLAIM, EXIT_NO_FILES, EXIT_REFUSED};
use crate::{Ending, Receipt, Record, State};

/// What the gate and the receipt say of the latest run.
#[derive(Clone, Copy, Debug)]
pub(crate) enum RunEvidence<'a> {
    NeverStarted,
    /// The script started, or the job's directory can no longer tell.
    NoReceipt,
    Ended(&'a Receipt),
}

/// The exit code after SIGKILL.
pub(crate) const KILLED: i32 = 137;

impl RunEvidence<'_> {
    /// Whether the run has left a final receipt, after which the gate admits no other launch.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Ended(receipt) if receipt.is_final())
    }

    /// Whether the receipt shows that no signal had a part in the run's end.
    pub fn ended_by_itself(self) -> bool {
        matches!(self, Self::Ended(receipt) if receipt.is_final() || (receipt.signals.is_empty() && receipt.exit_code != KILLED))
    }

    /// Whether the record tells of something that came after the script's own end, which happens
    /// when a controller has forgotten the end. A kill for memory stands, since a script can
    /// outlive one.
    pub fn overrules(self, record: &Record) -> bool {
        let Self::Ended(receipt) = self else { return false };
        let own = if receipt.exit_code == 0 { Ending::Completed } else { Ending::Failed };
        receipt.is_final() && record.ending != own && record.ending != Ending::OutOfMemory
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Outcome {
    pub state: State,
    pub exit_code: Option<i32>,
    pub reason: String,
    /// False if better evidence may yet come, and is worth the wait.
    pub sure: bool,
}

impl Outcome {
    fn sure(state: State, exit_code: Option<i32>, reason: String) -> Self {
        Self { state, exit_code, reason, sure: true }
    }

    pub fn lost(reason: String) -> Self {
        Self { state: State::Lost, exit_code: None, reason, sure: false }
    }
}

pub(crate) fn describe(cluster: &str, record: &Record) -> String {
    let what = match record.ending {
        Ending::Completed => "completed",
        Ending::Failed => "failed",
        Ending::Cancelled => "was cancelled",
        Ending::Timeout => "reached its time limit",
        Ending::OutOfMemory => "ran out of memory",
        Ending::Preempted => "was preempted",
        Ending::NodeFail => "lost its node",
    };
    let detail = record.detail.as_ref().map(|detail| format!(" ({detail})")).unwrap_or_default();
    format!("{cluster} says that it {what}{detail}")
}

/// Returns the record's exit code. Beside anything but success, a zero only means that there is
/// none.
fn code_of(record: &Record) -> Option<i32> {
    record.exit_code.filter(|code| *code != 0 || record.ending == Ending::Completed)
}

/// Whether the record can be that of a wrapper which the gate did not let through.
pub(crate) fn was_refused(record: &Record) -> bool {
    record.ending == Ending::Failed
        && matches!(record.exit_code, Some(EXIT_REFUSED | EXIT_NO_FILES))
}

/// Whether the record proves that the launch failed before the start gate.
pub(crate) fn never_began(record: &Record) -> bool {
    record.ending == Ending::Failed
        && (record.launch_failed || record.exit_code == Some(EXIT_NO_FILES))
}

/// An adopted job has no receipt, so the scheduler's record decides.
pub(crate) fn of_adopted(cluster: &str, record: Option<&Record>) -> Outcome {
    match record {
        Some(record) => {
            Outcome::sure(record.ending.into(), code_of(record), describe(cluster, record))
        }
        None => Outcome::lost(format!(
            "it left {cluster}'s queue, and no record says how it ended; look at its output"
        )),
    }
}

/// Returns the outcome after Onequeue's cancel, which the scheduler's record does not show.
pub(crate) fn of_cancel(by: &str, record: Option<&Record>, run: RunEvidence<'_>) -> Outcome {
    let exit_code = match run {
        RunEvidence::Ended(receipt) => Some(receipt.exit_code),
        RunEvidence::NoReceipt => record.and_then(|record| record.exit_code),
        RunEvidence::NeverStarted => None,
    };
    Outcome::sure(State::Cancelled, exit_code, format!("cancelled by {by}"))
}

/// A run that the scheduler stopped in order to start it again says nothing of the job's end.
pub(crate) fn of_interrupted(cluster: &str) -> Outcome {
    Outcome::lost(format!(
        "{cluster} requeued or preempted its last run, and has no record of what followed; look at \
         its output before you requeue it"
    ))
}

pub(crate) fn of_removed(cluster: &str, dir: &str) -> Outcome {
    Outcome::lost(format!(
        "it left {cluster}'s queue with no record of its end, and its directory {dir} was removed; \
         look at its output before you requeue it"
    ))
}

pub(crate) fn of_failed_launch(cluster: &str, record: &Record) -> Outcome {
    let cause = match record.exit_code {
        Some(EXIT_NO_CLAIM) => "the node could not write to the spool; check its quota",
        Some(KILLED) => "it was killed first; requeue it if it should run",
        Some(EXIT_NO_FILES) => "the node did not find the job's files in the spool",
        _ => "check that the nodes can read and write the spool",
    };
    let said = describe(cluster, record);
    let reason = format!("{said}, and its last launch did not start the script: {cause}");
    Outcome::sure(State::Failed, None, reason)
}

/// `cancelled_by` is whoever told Onequeue to cancel the job.
pub(crate) fn of_own(
    cluster: &str,
    record: Option<&Record>,
    run: RunEvidence<'_>,
    cancelled_by: Option<&str>,
) -> Outcome {
    let Some(record) = record.filter(|record| !run.overrules(record)) else {
        return without_record(cluster, run, cancelled_by);
    };
    let said = describe(cluster, record);
    match (record.ending, run) {
        (Ending::Completed | Ending::Failed, RunEvidence::Ended(receipt))
            if receipt.exit_code != 0 =>
        {
            Outcome::sure(State::Failed, Some(receipt.exit_code), receipt.describe())
        }
        // A script that traps the signal can exit 0.
        (Ending::Completed, RunEvidence::Ended(receipt))
            if record.hides_cancel && receipt.may_show_cancel() =>
        {
            let why = format!("{cluster} does not record whether it was cancelled");
            let reason = format!("{}, and {why}; look at its output", receipt.describe());
            Outcome::sure(State::Lost, Some(0), reason)
        }
        (Ending::Completed, RunEvidence::Ended(receipt)) => {
            Outcome::sure(State::Completed, Some(0), receipt.describe())
        }
        // The wrapper exits with 0 only after the script has.
        (Ending::Completed, RunEvidence::NoReceipt) if !record.hides_cancel => {
            Outcome::sure(State::Completed, Some(0), said)
        }
        (Ending::Completed, _) => Outcome::lost(format!(
            "{said}, but no receipt shows that the script ran to its end; look at its output"
        )),
        (Ending::Failed, RunEvidence::Ended(receipt)) => {
            let reason = format!("{}, but {said}", receipt.describe());
            Outcome::sure(State::Failed, code_of(record), reason)
        }
        (Ending::Failed, RunEvidence::NeverStarted) => of_failed_launch(cluster, record),
        (ending, run) => {
            let exit_code = match run {
                RunEvidence::Ended(receipt) => Some(receipt.exit_code),
                RunEvidence::NoReceipt => code_of(record),
                RunEvidence::NeverStarted => None,
            };
            let reason = match (ending, cancelled_by) {
                (Ending::Cancelled, Some(user)) => format!("cancelled by {user}"),
                _ => said,
            };
            Outcome::sure(ending.into(), exit_code, reason)
        }
    }
}

fn without_record(cluster: &str, run: RunEvidence<'_>, cancelled_by: Option<&str>) -> Outcome {
    let receipt = match run {
        RunEvidence::Ended(receipt) => receipt,
        RunEvidence::NoReceipt => {
            return Outcome::lost(format!(
                "it left {cluster}'s queue with no receipt and no record of its end; look at its \
                 output before you requeue it"
            ));
        }
        RunEvidence::NeverStarted => {
            return Outcome::lost(format!(
                "it left {cluster}'s queue without starting, and a cancel cannot be ruled out; \
                 requeue it if it should run"
            ));
        }
    };
    let exit_code = Some(receipt.exit_code);
    if receipt.signals.is_empty() && receipt.exit_code == 0 && receipt.finality == Some(false) {
        return Outcome::lost(format!(
            "the script exited with 0 as {cluster} was cancelling or requeueing it, and no record says \
             what followed; look at its output"
        ));
    }
    if run.ended_by_itself() {
        let state = if receipt.exit_code == 0 { State::Completed } else { State::Failed };
        return Outcome::sure(state, exit_code, receipt.describe());
    }
    if let Some(user) = cancelled_by.filter(|_| receipt.signals.iter().any(|name| name == "TERM")) {
        return Outcome::sure(State::Cancelled, exit_code, format!("cancelled by {user}"));
    }
    // A script that traps TERM can exit 0 when it is cancelled or out of time.
    let state = if receipt.exit_code == 0 { State::Lost } else { State::Failed };
    let reason = format!("{}, and {cluster} has no record of why", receipt.describe());
    Outcome { state, exit_code, reason, sure: false }
}
