//! What the end of a job waits for when its files are on another host.

use super::{Action, Pass, SpoolView};
use crate::order::JobAction;
use crate::{Attempt, State};

impl Pass<'_> {
    /// Concludes, once the copy's host has given up its receipt and the job's files.
    pub(super) fn conclude_in_time(&mut self, attempt: &mut Attempt) {
        let is_returned = |run| attempt.stage_out.as_ref().is_some_and(|it| it.restart == run);
        let has_files = self.job.copies_back_from(attempt);
        let is_remote = self.job.spool.as_ref().is_some_and(|spool| spool.host.is_some());
        let awaited = match &self.evidence.spool {
            // The receipt is there to be had, however long its owner takes to log in again.
            Some(SpoolView::Unreadable(why)) if is_remote => {
                let waits = self.job.ordered() != Some(JobAction::Cancel);
                waits.then(|| format!("its directory cannot be read: {why}"))
            }
            _ if has_files
                && attempt.current_claim().is_some_and(|it| !is_returned(it.restart)) =>
            {
                self.actions.push(Action::CopyOut);
                Some("its files are being copied back".to_owned())
            }
            _ => None,
        };
        match awaited {
            Some(_) if self.job.state == State::Lost => {}
            Some(reason) => self.enter(State::Ending, Some(reason)),
            None => self.conclude(attempt),
        }
    }
}
