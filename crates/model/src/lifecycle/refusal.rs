//! A submit that the scheduler seems to have refused. A scheduler can queue a job and still report
//! an error, so a refusal stands only once the start gate is closed to that attempt.

use super::{Action, Reconciliation, SpoolView};
use crate::gate::Entry;
use crate::{Attempt, GateStatus, SubmitStatus, dispatch};

impl Reconciliation<'_> {
    /// Closes the gate to the refused attempts, and then withdraws them. Returns false while that
    /// is under way, since nothing else may be done with the job meanwhile.
    pub(super) fn settle_refusals(&mut self) -> bool {
        let mut is_settled = true;
        for index in 0..self.job.attempts.len() {
            let is_open = |attempt: &&Attempt| attempt.is_refused() && !attempt.is_withdrawn();
            let Some(mut attempt) = self.job.attempts.get(index).filter(is_open).cloned() else {
                continue;
            };
            // A refusal can end the job, so the unwanted attempts must first be unable to start.
            if attempt.unwanted.is_none()
                && self.job.live_attempts().any(|other| other.unwanted.is_some())
            {
                continue;
            }
            is_settled &= !self.close_to_refused(&mut attempt);
            if let Some(stored) = self.job.attempts.get_mut(index) {
                stored.clone_from(&attempt);
            }
            if attempt.is_withdrawn() {
                self.believe_refusal(&attempt);
            }
        }
        is_settled
    }

    /// Returns false if the gate cannot be read, or if an attempt has already passed it.
    fn close_to_refused(&mut self, attempt: &mut Attempt) -> bool {
        let Some(submission_id) = attempt.submission_id.clone() else { return false };
        let gate = match &self.evidence.spool {
            Some(SpoolView::Read(spool)) => Some(&spool.gate),
            // The attempt may have passed the gate before its directory was deleted.
            Some(SpoolView::Missing) if self.listings_rule_out_a_run(attempt) => None,
            _ => return false,
        };
        if gate.is_some_and(|gate| gate.last_claim_of(&submission_id).is_some()) {
            return false;
        }
        let open = gate.filter(|gate| !gate.has_passed_over(&submission_id, attempt.gate_index));
        match open.and_then(|gate| gate.0.last()) {
            None => attempt.gate = GateStatus::Withdrawn,
            Some(Entry::Open(named)) => {
                let others: Vec<_> =
                    named.iter().filter(|other| **other != submission_id).cloned().collect();
                if others.is_empty() {
                    attempt.gate.begin_closing(false);
                    self.append(Entry::Closed);
                } else {
                    self.append(Entry::Open(others));
                }
            }
            Some(Entry::Claim(_) | Entry::Closed) => return false,
        }
        true
    }

    fn listings_rule_out_a_run(&self, attempt: &Attempt) -> bool {
        attempt.is_out()
            && attempt.ran_on.is_none()
            && (attempt.record().is_some() || self.would_be_listed_had_it_ended(attempt))
    }

    fn believe_refusal(&mut self, attempt: &Attempt) {
        self.actions.push(Action::Again);
        let (SubmitStatus::Refused { why, for_now }, None) = (&attempt.submit, &attempt.unwanted)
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
        // A smaller part of the array may fit, and is tried while the submitter still waits.
        if attempt.native_index.is_some() {
            self.job.not_before = None;
        }
    }
}
