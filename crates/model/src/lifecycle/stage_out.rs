//! Delays the end of a job on other storage until its receipt is read and its files are staged out.

use jiff::Timestamp;

use super::{Action, Reconciliation, SpoolView};
use crate::control::JobAction;
use crate::{Attempt, Event, EventKind, Job, StageOut, State, SubmissionId};

impl Reconciliation<'_> {
    /// Decides the outcome, once the receipt and the job's files have come from the attempt's host.
    pub(super) fn finalize_after_stage_out(&mut self, attempt: &mut Attempt) {
        let is_returned =
            |run| attempt.stage_out.as_ref().is_some_and(|result| result.restart == run);
        let has_files = self.job.copies_back_from(attempt);
        let is_remote = self.job.spool().is_some_and(|spool| spool.host.is_some());
        let awaited = match &self.evidence.spool {
            // The receipt stays on that host, however long the job's owner takes to log in again.
            Some(SpoolView::Unreadable(why)) if is_remote => {
                let waits = self.job.requested_action() != Some(JobAction::Cancel);
                waits.then(|| format!("its directory cannot be read: {why}"))
            }
            _ if has_files
                && attempt.current_claim().is_some_and(|claim| !is_returned(claim.restart)) =>
            {
                self.actions.push(Action::CopyOut);
                Some("its files are being copied back".to_owned())
            }
            _ => None,
        };
        match awaited {
            Some(_) if self.job.state == State::Lost => {}
            Some(reason) => self.enter(State::Ending, Some(reason)),
            None => self.finalize(attempt),
        }
    }
}

/// Records the result of [`Action::CopyOut`] for the attempt with this submission id.
pub fn record_stage_out(
    job: &mut Job,
    submission_id: Option<&SubmissionId>,
    result: &StageOut,
    now: Timestamp,
) -> Vec<Event> {
    for attempt in &mut job.attempts {
        if attempt.submission_id.as_ref() == submission_id {
            attempt.stage_out = Some(result.clone());
        }
    }
    result.faults.iter().map(|why| EventKind::StageOutFailed { why: why.clone() }.at(now)).collect()
}
