//! Jobs of a ledger that was restored from a backup.
//!
//! Any of these jobs may have run since the backup, and its directory may have been removed. So no
//! job gets a new attempt until its gate shows that nothing happened, or a user releases or
//! requeues the job.

use jiff::Timestamp;

use crate::array::{self, Array};
use crate::control::JobAction;
use crate::{Event, EventKind, Job, State};

fn reason(taken_at: Timestamp) -> String {
    format!(
        "it comes from a backup of {taken_at:.0}, and may have run since, or still run under another \
         id; release it if it has not"
    )
}

/// Marks a job that the backup has as open.
pub fn mark(job: &mut Job, taken_at: Timestamp, now: Timestamp) -> Vec<Event> {
    let has_unexpanded =
        |array: &Array| array.unexpanded_state.is_waiting() && !array.unexpanded.is_empty();
    if job.is_adopted() || !job.array().is_none_or(has_unexpanded) {
        return Vec::new();
    }
    job.backed_up_at = Some(taken_at);
    let held = match job.array() {
        Some(_) => array::set_unexpanded_state(job, State::Held, Some(reason(taken_at)), now),
        None => hold_back(job, now),
    };
    let note = EventKind::Restored { taken_at }.at(now);
    [note].into_iter().chain(held).collect()
}

/// Holds a restored job that would otherwise get a new attempt.
pub(crate) fn hold_back(job: &mut Job, now: Timestamp) -> Option<Event> {
    let taken_at = job.backed_up_at?;
    if job.state.is_final()
        || job.active_attempt().is_some()
        || job.requested_action() == Some(JobAction::Cancel)
    {
        return None;
    }
    job.hold = true;
    job.control = None;
    job.stale = None;
    job.routing.targets.clear();
    job.enter(State::Held, Some(reason(taken_at)), now)
}

/// Returns the reason for a job that is cancelled with no run that this ledger knows of.
pub(crate) fn cancel_reason(job: &Job, by: &str) -> String {
    match job.backed_up_at {
        Some(_) => format!("cancelled by {by} after a restore; it may have run before that"),
        None => format!("cancelled by {by} while it waited"),
    }
}
