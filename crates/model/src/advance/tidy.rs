//! What is left to do once the copies are accounted for: clean up, or close the job.

use jiff::SignedDuration;

use super::{Action, Pass};
use crate::order::{self, Verb};
use crate::{Sending, State};

/// How long a submit with an unknown result is watched for.
const LATE_LANDING: SignedDuration = SignedDuration::from_hours(1);
/// A job's directory stays while the scheduler lists the job, and so can requeue it, but no longer
/// than this.
const KEEP_DIRECTORY: SignedDuration = SignedDuration::from_hours(1);
/// How long evidence for a lost job is looked for.
const LOST_WATCH: SignedDuration = SignedDuration::from_hours(7 * 24);

impl Pass<'_> {
    pub(super) fn tidy(&mut self) {
        let now = self.now;
        let in_doubt = |copy: &crate::JobCopy| {
            matches!(copy.sending, Sending::Unknown { .. } | Sending::Intended) && copy.gone
        };
        let overdue = |copy: &crate::JobCopy| now.duration_since(copy.sent_at) >= LATE_LANDING;
        self.job.copies.retain(|copy| !(copy.withdrawn && in_doubt(copy) && overdue(copy)));

        if !self.job.state.is_final() {
            return;
        }
        let all_gone = self.job.copies.iter().all(|copy| copy.gone);
        if all_gone && self.job.ordered() == Some(Verb::Requeue) {
            let why = "the scheduler has forgotten the job";
            self.events.extend(order::refused(&mut self.job, Verb::Requeue, why, now));
        }
        let age = self.since(self.job.ended_at.unwrap_or(now));
        // A copy that only the lost ledger knew may still need a restored job's directory.
        let may_be_shared = self.job.backed_up_at.is_some() && self.job.active_copy().is_none();
        if (self.job.state == State::Lost || may_be_shared) && age < LOST_WATCH {
            return;
        }
        if self.job.spool.as_ref().is_some_and(|spool| !spool.cleaned) {
            if all_gone || age >= KEEP_DIRECTORY {
                self.actions.push(Action::CleanUp);
            }
        } else {
            self.job.closed = all_gone && !self.job.copies.iter().any(in_doubt);
        }
    }
}
