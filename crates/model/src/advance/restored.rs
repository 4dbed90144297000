//! A restored job whose copy is out of the queue, which the ledger that was lost may have seen to.

use super::{Account, Pass, SpoolView};
use crate::gate::Entry;
use crate::order::Verb;
use crate::{JobCopy, outcome};

impl Pass<'_> {
    /// Withdraws a copy that never ran, if another may have taken its place. The gate stays as it
    /// is, since that other one may still be waiting.
    pub(super) fn drops_restored(&mut self, copy: &mut JobCopy) -> bool {
        let is_cancelled = self.job.ordered() == Some(Verb::Cancel);
        if self.job.backed_up_at.is_none() || copy.claim.is_some() || is_cancelled {
            return false;
        }
        let accounted = match &self.evidence.account {
            Account::Answered(record) => record.as_ref(),
            _ => None,
        };
        copy.withdrawn = match &self.evidence.spool {
            Some(SpoolView::Read(spool)) => {
                let since = spool.gate.0.get(copy.gate_index..).unwrap_or_default();
                let is_untouched = matches!(since, [Entry::Open(_)]);
                self.job.backed_up_at.take_if(|_| is_untouched);
                !is_untouched
            }
            Some(SpoolView::Missing) => (copy.record.as_ref().or(accounted))
                .is_some_and(|it| it.started_at.is_none() || outcome::was_refused(it)),
            _ => false,
        };
        if copy.withdrawn {
            self.note(format!("{} has left its queue without starting", copy.label()));
        }
        copy.withdrawn
    }
}
