//! A job that was restored from a backup and has attempts. Its gate tells whether the daemon went
//! on with the job after the backup was taken.
//!
//! A gate that has moved on is left as it is, since an attempt that the backup lacks may be
//! waiting.

use super::{AccountingAnswer, Reconciliation, SpoolView, outcome};
use crate::control::JobAction;
use crate::gate::Entry;
use crate::{Attempt, Ending, EventKind, GateStatus, Record, SubmissionId};

enum Since {
    /// Nothing has happened that this ledger cannot follow.
    Nothing,
    /// The known attempts are over, and another may have taken their place.
    Replaced,
    /// A competing attempt that the backup lacks may still win.
    Contested,
    NotKnown,
}

impl Reconciliation<'_> {
    fn since_backup(&self, live: &[&mut Attempt]) -> Since {
        let is_own = |submission_id: &SubmissionId| {
            live.iter().any(|attempt| attempt.submission_id.as_ref() == Some(submission_id))
        };
        let are_out = live.iter().all(|attempt| attempt.is_out());
        match (&self.evidence.spool, live) {
            (Some(SpoolView::Read(spool)), _) => {
                let is_closed = spool.gate.0.last() == Some(&Entry::Closed);
                match spool.gate.0.iter().rfind(|entry| **entry != Entry::Closed) {
                    Some(Entry::Claim(claim)) if !is_own(&claim.submission_id) => Since::Replaced,
                    Some(Entry::Claim(_)) if is_closed => Since::NotKnown,
                    Some(Entry::Claim(_)) => Since::Nothing,
                    Some(Entry::Open(open)) if !is_closed && open.iter().all(is_own) => {
                        Since::Nothing
                    }
                    Some(Entry::Open(open))
                        if !is_closed && !are_out && open.iter().any(is_own) =>
                    {
                        Since::Contested
                    }
                    _ => Since::Replaced,
                }
            }
            (Some(SpoolView::Missing), [attempt]) if are_out => {
                let accounted = match &self.evidence.accounting {
                    AccountingAnswer::Answered(record) => record.as_ref(),
                    _ => None,
                };
                let is_cancelled = self.job.requested_action() == Some(JobAction::Cancel);
                let gave_way = |record: &Record| {
                    let never_ran = record.started_at.is_none() || outcome::was_refused(record);
                    // A requeue cancels the attempt too.
                    (attempt.claim().is_none() && never_ran)
                        || (record.ending == Ending::Cancelled && !is_cancelled)
                };
                match attempt.record().or(accounted).is_some_and(gave_way) {
                    true => Since::Replaced,
                    false => Since::NotKnown,
                }
            }
            (Some(SpoolView::Missing), [_, _, ..]) if are_out => Since::Replaced,
            _ => Since::NotKnown,
        }
    }

    /// Brings a restored job up to date with its gate. Returns false if nothing may be done with
    /// the job for now.
    pub(super) fn catch_up(&mut self, attempts: &mut [Attempt]) -> bool {
        let mut live: Vec<_> =
            attempts.iter_mut().filter(|attempt| !attempt.is_withdrawn()).collect();
        if self.job.backed_up_at.is_none() || self.job.state.is_final() || live.is_empty() {
            return true;
        }
        match self.since_backup(&live) {
            Since::Nothing => self.job.backed_up_at = None,
            Since::Replaced => {
                live.iter_mut().for_each(|attempt| attempt.gate = GateStatus::Withdrawn);
                self.note(EventKind::ReplacedSinceBackup);
            }
            Since::Contested => return self.job.requested_action() == Some(JobAction::Cancel),
            Since::NotKnown => {}
        }
        true
    }
}
