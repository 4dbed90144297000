//! The last checks before a job whose script exited with 0 is called `completed`.

use super::outcome::Outcome;
use crate::{Attempt, Job, Record, State};

/// Whether every file that the job's latest run was to send back has arrived.
fn has_returned_its_files(job: &Job, attempt: &Attempt) -> bool {
    let run = attempt.current_claim().map(|claim| claim.restart);
    !job.copies_back_from(attempt)
        || attempt
            .stage_out
            .as_ref()
            .is_some_and(|result| Some(result.restart) == run && result.faults.is_empty())
}

/// Returns the outcome, or a worse one if the job's files or its record do not support a success.
pub(super) fn verified(
    outcome: Outcome,
    job: &Job,
    attempt: &Attempt,
    record: Option<&Record>,
) -> Outcome {
    if outcome.state != State::Completed {
        return outcome;
    }
    if !has_returned_its_files(job, attempt) {
        let reason = format!("{}, but not all of its --copy-out files came back", outcome.reason);
        return Outcome { state: State::Failed, reason, ..outcome };
    }
    // A job of Onequeue's own has a receipt, which tells whether the warning came.
    if job.is_adopted()
        && attempt.may_exit_on_cancel
        && record.is_some_and(|record| record.hides_cancel)
    {
        let reason = format!(
            "it exited with 0, but {} records the same for a -notify job that was deleted, and \
             qmaster's log does not tell which happened; look at its output",
            attempt.cluster
        );
        return Outcome { state: State::Lost, reason, ..outcome };
    }
    outcome
}
