//! A submit that the scheduler seems to have refused. A scheduler can queue a job and still report
//! an error, so a refusal stands only once the start gate is closed to that copy.

use super::{Action, Pass, SpoolView};
use crate::gate::Entry;
use crate::{Attempt, Sending, dispatch};

impl Pass<'_> {
    /// Closes the gate to the refused copies, and withdraws those that it is closed to. Returns
    /// false while that is under way, when nothing else may be done with the job.
    pub(super) fn settle_refusals(&mut self) -> bool {
        let mut is_settled = true;
        for index in 0..self.job.attempts.len() {
            let is_open = |attempt: &&Attempt| attempt.is_refused() && !attempt.withdrawn;
            let Some(mut attempt) = self.job.attempts.get(index).filter(is_open).cloned() else {
                continue;
            };
            // A refusal can end the job, so the copies that are leaving must be unable to start first.
            if attempt.unwanted.is_none()
                && self.job.live_attempts().any(|it| it.unwanted.is_some())
            {
                continue;
            }
            is_settled &= !self.close_to_refused(&mut attempt);
            if let Some(stored) = self.job.attempts.get_mut(index) {
                stored.clone_from(&attempt);
            }
            if attempt.withdrawn {
                self.believe_refusal(&attempt);
            }
        }
        is_settled
    }

    /// Returns false if the gate cannot be read, or if a copy has already passed it.
    fn close_to_refused(&mut self, attempt: &mut Attempt) -> bool {
        let Some(token) = attempt.token.clone() else { return false };
        let gate = match &self.evidence.spool {
            Some(SpoolView::Read(spool)) => Some(&spool.gate),
            Some(SpoolView::Missing) => None,
            Some(SpoolView::Unreadable(_)) | None => return false,
        };
        if gate.is_some_and(|gate| gate.last_claim_of(&token).is_some()) {
            return false;
        }
        let open = gate.filter(|gate| !gate.has_passed_over(&token, attempt.gate_index));
        match open.and_then(|gate| gate.0.last()) {
            None => attempt.withdrawn = true,
            Some(Entry::Open(named)) => {
                let others: Vec<_> = named.iter().filter(|it| **it != token).cloned().collect();
                attempt.closing |= others.is_empty();
                self.append(if others.is_empty() { Entry::Shut } else { Entry::Open(others) });
            }
            Some(Entry::Claim(_) | Entry::Shut) => return false,
        }
        true
    }

    fn believe_refusal(&mut self, attempt: &Attempt) {
        self.actions.push(Action::Again);
        let (Sending::Refused { why, for_now }, None) = (&attempt.sending, &attempt.unwanted)
        else {
            return;
        };
        let events = match for_now {
            true => dispatch::deferred(&mut self.job, &attempt.submitted_to, why, self.now),
            false => {
                self.job.lose_candidate(dispatch::rejection(&attempt.submitted_to, why), self.now)
            }
        };
        self.events.extend(events);
        // A smaller part of the array may fit, and is tried while its submitter still waits.
        self.job.not_before.take_if(|_| attempt.native_index.is_some());
    }
}
