//! Jobs of a ledger that was restored from a backup.
//!
//! The ledger that was lost may have run any of them since, and cleaned up after it. So none gets a
//! new copy until its gate shows that nothing happened, or a user releases or requeues it.

use jiff::Timestamp;

use crate::array::{self, Array};
use crate::order::JobAction;
use crate::{Event, Job, State};

fn reason(taken_at: Timestamp) -> String {
    format!(
        "it comes from a backup of {taken_at:.0}, and may have run since, or still run under another \
         id; release it if it has not"
    )
}

/// Marks a job that the backup has as open.
pub fn mark(job: &mut Job, taken_at: Timestamp, now: Timestamp) -> Vec<Event> {
    let has_rest = |it: &Array| it.rest.is_waiting() && !it.unexpanded.is_empty();
    if job.is_adopted() || !job.array.as_deref().is_none_or(has_rest) {
        return Vec::new();
    }
    job.backed_up_at = Some(taken_at);
    let held = match job.array {
        Some(_) => array::set_rest(job, State::Held, Some(reason(taken_at)), now),
        None => hold_back(job, now),
    };
    let note = Event::note(now, format!("restored from a backup of {taken_at:.0}"));
    [note].into_iter().chain(held).collect()
}

/// Holds a restored job that would otherwise get a new copy.
pub(crate) fn hold_back(job: &mut Job, now: Timestamp) -> Option<Event> {
    let taken_at = job.backed_up_at?;
    if job.state.is_final()
        || job.active_attempt().is_some()
        || job.ordered() == Some(JobAction::Cancel)
    {
        return None;
    }
    (job.hold, job.order, job.stale) = (true, None, None);
    job.routing.targets.clear();
    job.enter(State::Held, Some(reason(taken_at)), now)
}

/// For a job that is cancelled with no run that this ledger knows of.
pub(crate) fn cancel_reason(job: &Job, by: &str) -> String {
    match job.backed_up_at {
        Some(_) => format!("cancelled by {by} after a restore; it may have run before that"),
        None => format!("cancelled by {by} while it waited"),
    }
}
