//! Makes a control request's state filter hold at the moment when the request takes effect.
//!
//! For a cancel of a waiting job of Onequeue's own, the start gate decides: either the daemon's
//! `shut` or the wrapper's claim gets the next entry. An adopted job has no gate, so its scheduler
//! is told to cancel the job only if it still waits. A request for a running job waits for a new
//! listing.

use jiff::SignedDuration;

use super::Reconciliation;
use crate::control::{Condition, ControlRequest, JobAction};
use crate::{Attempt, Ending, EventKind, NativeState, Observation, Record, Row, Seen};

pub(super) const ALREADY_STARTED: &str = "it had already started";
const NO_LONGER_RUNNING: &str = "it was no longer running";
/// If the gate is not closed after this time, as in a full spool, the scheduler is asked instead.
const GATE_WAIT: SignedDuration = SignedDuration::from_secs(5);

fn shows_start(row: &Row) -> bool {
    match row.state {
        NativeState::Running | NativeState::Suspended => true,
        NativeState::Pending | NativeState::Held | NativeState::Ended(Ending::Cancelled) => false,
        _ => row.started_at.is_some(),
    }
}

fn still_runs(attempt: &Attempt, row: &Row) -> bool {
    match row.state {
        NativeState::Pending | NativeState::Held => attempt.current_claim().is_some(),
        _ => row.state.is_live(),
    }
}

impl Reconciliation<'_> {
    fn condition(&self) -> Option<Condition> {
        self.job.control.as_ref()?.only_if
    }

    /// True until a listing has confirmed that the job still runs. Nothing is done before that.
    pub(super) fn request_awaits_listing(&self) -> bool {
        self.condition() == Some(Condition::Running)
    }

    /// Drops a request whose condition has failed, and removes a condition that is confirmed.
    pub(super) fn check_state_filter(&mut self, attempt: &Attempt, observation: &Observation<'_>) {
        let seen = if let Observation::Seen(seen) = observation { Some(seen) } else { None };
        match (self.condition(), seen) {
            (Some(Condition::Waiting), _) => {
                let has_started = match self.spool() {
                    Some(_) => attempt.current_claim().is_some(),
                    None => {
                        attempt.current_claim().is_some()
                            || seen.is_some_and(|seen| shows_start(seen.row))
                    }
                };
                if has_started {
                    self.drop_request(ALREADY_STARTED);
                }
            }
            (Some(Condition::Running), Some(seen)) if still_runs(attempt, seen.row) => {
                if let Some(request) =
                    self.job.control.as_mut().filter(|request| request.at <= seen.asked_at)
                {
                    request.only_if = None;
                }
            }
            (Some(Condition::Running), _) if seen.is_some() || attempt.is_out() => {
                self.drop_request(NO_LONGER_RUNNING);
            }
            _ => {}
        }
    }

    /// An adopted job can start and end between two listings, which only its record then shows.
    pub(super) fn check_state_filter_by_record(&mut self, record: Option<&Record>) {
        let has_run = record.is_some_and(|record| {
            record.started_at.is_some() && !record.may_requeue && record.ending != Ending::Cancelled
        });
        if has_run && self.job.is_adopted() && self.condition() == Some(Condition::Waiting) {
            self.drop_request(ALREADY_STARTED);
        }
    }

    pub(super) fn forward_conditional_request(
        &mut self,
        request: &ControlRequest,
        attempt: &Attempt,
        seen: &Seen<'_>,
    ) {
        let gate_decides = self.spool().is_some() && self.since(request.at) < GATE_WAIT;
        if request.only_if == Some(Condition::Waiting) && !gate_decides {
            self.send_command(request.command_kind(), attempt, seen);
        }
    }

    fn drop_request(&mut self, why: &str) {
        if let Some(request) = self.job.control.take() {
            self.note_dropped(request.action, why);
        }
    }

    pub(super) fn note_dropped(&mut self, action: JobAction, why: &str) {
        self.note(EventKind::ControlDropped { action, why: why.to_owned() });
        self.job.control_dropped = Some(why.to_owned());
    }
}

#[cfg(test)]
mod tests;
