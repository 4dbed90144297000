//! Which launch a scheduler's record describes.
//!
//! A scheduler keeps one record for a job. If it launches the job again after a run, the record of
//! that launch replaces the run's, even though the script did not start a second time.

use jiff::SignedDuration;

use super::outcome::{self, RunEvidence};
use crate::gate::EXIT_NO_CLAIM;
use crate::{Attempt, Ending, Record};

/// A launch precedes its own claim of the gate, but both times are whole seconds from two clocks.
pub(super) const RELAUNCH_GAP: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Launch {
    /// The launch that ran the script, or the latest one if none did.
    Own,
    /// A later launch that the start gate refused. The record's exit code is the wrapper's.
    RefusedByGate,
    /// Another launch, which failed on its node before it came to the script. For example, a node
    /// kills a run whose launch a crashed controller has forgotten, and then refuses the job's next
    /// launch. Slurm records an exit with 1, and counts no restart.
    FailedOnNode,
    /// The launch after a requeue, which failed before it came to the script. That is the job's end.
    FailedAfterRequeue,
}

/// What the job's directory shows of the latest run.
#[derive(Clone, Copy)]
pub(super) struct Traces<'a> {
    pub run: RunEvidence<'a>,
    /// The directory would have the receipt if the wrapper had exited.
    pub has_directory: bool,
    /// The log says that the run was stopped in order to be requeued.
    pub is_requeue_logged: bool,
}

impl Launch {
    pub(super) fn described_by(record: &Record, attempt: &Attempt, traces: Traces<'_>) -> Self {
        let Traces { run, has_directory, is_requeue_logged } = traces;
        let began_after_claim = record
            .started_at
            .zip(attempt.current_claim())
            .is_some_and(|(start, claim)| start.duration_since(claim.at) >= RELAUNCH_GAP);
        // A script can exit with the codes of a failed launch too, but then its receipt says so.
        let is_not_the_runs_exit = match run {
            RunEvidence::NeverStarted => return Self::Own,
            RunEvidence::NoReceipt => has_directory || began_after_claim,
            // A scheduler can fail the same launch after its script has succeeded.
            RunEvidence::Ended(receipt) if receipt.exit_code == 0 => began_after_claim,
            RunEvidence::Ended(receipt) => record.exit_code != Some(receipt.exit_code),
        };
        let has_code_of_failed_launch =
            record.ending == Ending::Failed && matches!(record.exit_code, Some(1 | EXIT_NO_CLAIM));
        let is_failed_launch = (has_code_of_failed_launch && is_not_the_runs_exit)
            || (record.launch_failed && attempt.current_claim().is_some());
        // A wrapper tries to claim the gate after a run only if the job has been requeued since.
        let was_admitted_again = record.exit_code == Some(EXIT_NO_CLAIM) && began_after_claim;
        let was_requeued =
            was_admitted_again || (is_requeue_logged && matches!(run, RunEvidence::Ended(_)));
        match is_failed_launch {
            _ if outcome::was_refused(record) => Self::RefusedByGate,
            true if was_requeued && has_directory && !run.is_final() => Self::FailedAfterRequeue,
            true => Self::FailedOnNode,
            false => Self::Own,
        }
    }
}
