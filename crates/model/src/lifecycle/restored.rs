//! A restored job that has copies. Its gate tells whether the ledger that was lost went on with it.
//!
//! A gate that has moved on is left as it is, since a copy that only that ledger knew may be waiting.

use super::{Account, Pass, SpoolView};
use crate::gate::Entry;
use crate::order::JobAction;
use crate::{Attempt, Ending, Record, SubmissionId, outcome};

enum Since {
    /// Nothing has happened that this ledger cannot follow.
    Nothing,
    /// Its copies are over, and another may have taken their place.
    Replaced,
    /// A rival that it does not know may still win.
    Contested,
    NotKnown,
}

impl Pass<'_> {
    fn since_backup(&self, live: &[&mut Attempt]) -> Since {
        let is_own =
            |token: &SubmissionId| live.iter().any(|attempt| attempt.token.as_ref() == Some(token));
        let are_out = live.iter().all(|attempt| attempt.is_out());
        match (&self.evidence.spool, live) {
            (Some(SpoolView::Read(spool)), _) => {
                let is_shut = spool.gate.0.last() == Some(&Entry::Shut);
                match spool.gate.0.iter().rfind(|it| **it != Entry::Shut) {
                    Some(Entry::Claim(claim)) if !is_own(&claim.token) => Since::Replaced,
                    Some(Entry::Claim(_)) if is_shut => Since::NotKnown,
                    Some(Entry::Claim(_)) => Since::Nothing,
                    Some(Entry::Open(open)) if !is_shut && open.iter().all(is_own) => {
                        Since::Nothing
                    }
                    Some(Entry::Open(open)) if !is_shut && !are_out && open.iter().any(is_own) => {
                        Since::Contested
                    }
                    _ => Since::Replaced,
                }
            }
            (Some(SpoolView::Missing), [attempt]) if are_out => {
                let accounted = match &self.evidence.account {
                    Account::Answered(record) => record.as_ref(),
                    _ => None,
                };
                let is_cancelled = self.job.ordered() == Some(JobAction::Cancel);
                let gave_way = |it: &Record| {
                    let never_ran = it.started_at.is_none() || outcome::was_refused(it);
                    // A requeue cancels the copy too.
                    (attempt.claim.is_none() && never_ran)
                        || (it.ending == Ending::Cancelled && !is_cancelled)
                };
                match attempt.record.as_ref().or(accounted).is_some_and(gave_way) {
                    true => Since::Replaced,
                    false => Since::NotKnown,
                }
            }
            (Some(SpoolView::Missing), [_, _, ..]) if are_out => Since::Replaced,
            _ => Since::NotKnown,
        }
    }

    /// False if nothing may be done with the job for now.
    pub(super) fn catch_up(&mut self, attempts: &mut [Attempt]) -> bool {
        let mut live: Vec<_> = attempts.iter_mut().filter(|attempt| !attempt.withdrawn).collect();
        if self.job.backed_up_at.is_none() || self.job.state.is_final() || live.is_empty() {
            return true;
        }
        match self.since_backup(&live) {
            Since::Nothing => self.job.backed_up_at = None,
            Since::Replaced => {
                live.iter_mut().for_each(|attempt| attempt.withdrawn = true);
                self.note("after the backup, it went on without the copies that it had then");
            }
            Since::Contested => return self.job.ordered() == Some(JobAction::Cancel),
            Since::NotKnown => {}
        }
        true
    }
}
