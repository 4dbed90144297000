//! Which launch a scheduler's record describes.
//!
//! A scheduler keeps one record for a job. If it launches the job again after a run, the record of
//! that launch replaces the run's, even though the script did not start a second time.

use jiff::SignedDuration;

use super::outcome::{self, RunEvidence};
use crate::gate::EXIT_NO_CLAIM;
use crate::{Attempt, Ending, Record};

/// A launch precedes its own claim of the gate, but both times are whole seconds from two clocks.
const RELAUNCH_GAP: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Launch {
    /// The launch that ran the script, or the latest one if none did.
    Own,
    /// A later launch that the start gate refused. The record's exit code is the wrapper's.
    RefusedByGate,
    /// Another launch, which failed on its node. A node kills a run whose launch a crashed controller
    /// has forgotten, and then refuses the job's next launch. Slurm records an exit with 1, and
    /// counts no restart.
    RefusedByNode,
}

impl Launch {
    /// `has_directory` means that the job's directory would have the receipt if the wrapper had exited.
    pub(super) fn described_by(
        record: &Record,
        attempt: &Attempt,
        run: RunEvidence<'_>,
        has_directory: bool,
    ) -> Self {
        let began_after_claim = record
            .started_at
            .zip(attempt.current_claim())
            .is_some_and(|(start, claim)| start.duration_since(claim.at) >= RELAUNCH_GAP);
        let exited_with_1 = record.ending == Ending::Failed && record.exit_code == Some(1);
        // A script that exits with the wrapper's code for a failed claim leaves a receipt.
        let could_not_claim = record.ending == Ending::Failed
            && record.exit_code == Some(EXIT_NO_CLAIM)
            && has_directory;
        let failed_before_script = record.launch_failed || could_not_claim;
        match run {
            RunEvidence::NeverStarted => Self::Own,
            _ if outcome::was_refused(record) => Self::RefusedByGate,
            RunEvidence::NoReceipt if failed_before_script && attempt.current_claim().is_some() => {
                Self::RefusedByNode
            }
            RunEvidence::NoReceipt if exited_with_1 && (began_after_claim || has_directory) => {
                Self::RefusedByNode
            }
            RunEvidence::Ended(receipt)
                if exited_with_1 && began_after_claim && receipt.exit_code == 0 =>
            {
                Self::RefusedByNode
            }
            RunEvidence::NoReceipt | RunEvidence::Ended(_) => Self::Own,
        }
    }
}
