//! Which launch a scheduler's record describes.
//!
//! A scheduler keeps one record for a job. If it launches the job again after a run, the record of
//! that launch replaces the run's, even though the script did not start a second time.

use jiff::SignedDuration;

use super::outcome::{self, RunEvidence};
use crate::{Attempt, Ending, Record};

/// A launch precedes its own claim of the gate, but both times are whole seconds from two clocks.
const RELAUNCH_GAP: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Launch {
    /// The launch that ran the script, or the latest one if none did.
    Own,
    /// A later launch that the start gate refused. The record's exit code is the wrapper's.
    RefusedByGate,
    /// A launch by a controller that has forgotten the run in a crash. It is either the job's own
    /// next launch, which the node refuses, or that of another job with the same id. For a refused
    /// launch, Slurm records an exit with 1 and counts no restart.
    Other,
}

impl Launch {
    pub(super) fn described_by(record: &Record, attempt: &Attempt, run: RunEvidence<'_>) -> Self {
        let began_after_claim = record
            .started_at
            .zip(attempt.current_claim())
            .is_some_and(|(start, claim)| start.duration_since(claim.at) >= RELAUNCH_GAP);
        let exited_with_1 = record.ending == Ending::Failed && record.exit_code == Some(1);
        let has_completed = record.ending == Ending::Completed;
        match run {
            RunEvidence::NeverStarted => Self::Own,
            _ if outcome::was_refused(record) => Self::RefusedByGate,
            RunEvidence::NoReceipt if (exited_with_1 || has_completed) && began_after_claim => {
                Self::Other
            }
            RunEvidence::Ended(receipt)
                if exited_with_1 && began_after_claim && receipt.exit_code == 0 =>
            {
                Self::Other
            }
            RunEvidence::NoReceipt | RunEvidence::Ended(_) => Self::Own,
        }
    }
}
