//! Makes an order's state filter hold at the moment when the order takes effect.
//!
//! For a cancel of a waiting job of Onequeue's own, the start gate decides: either the daemon's `shut`
//! or the wrapper's claim gets the next entry. An adopted job has no gate, so its scheduler is told
//! to cancel it only if it still waits. An order for a running job waits for a new listing.

use jiff::SignedDuration;

use super::Pass;
use crate::order::{Condition, JobAction, Order};
use crate::{Attempt, Ending, NativeState, Observation, Record, Row, Seen};

pub(super) const ALREADY_STARTED: &str = "it had already started";
const NO_LONGER_RUNNING: &str = "it was no longer running";
/// If the gate is not shut after this time, as in a full spool, the scheduler is asked instead.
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

impl Pass<'_> {
    fn condition(&self) -> Option<Condition> {
        self.job.order.as_ref()?.only_if
    }

    /// True until a listing has confirmed that the job still runs. Nothing is done before that.
    pub(super) fn order_awaits_listing(&self) -> bool {
        self.condition() == Some(Condition::Running)
    }

    /// Drops an order whose condition has failed, and frees one whose condition is confirmed.
    pub(super) fn check_order_condition(
        &mut self,
        attempt: &Attempt,
        observation: &Observation<'_>,
    ) {
        let seen = if let Observation::Seen(seen) = observation { Some(seen) } else { None };
        match (self.condition(), seen) {
            (Some(Condition::Waiting), _) => {
                let has_started = match self.spool() {
                    Some(_) => attempt.current_claim().is_some(),
                    None => {
                        attempt.current_claim().is_some()
                            || seen.is_some_and(|it| shows_start(it.row))
                    }
                };
                if has_started {
                    self.drop_order(ALREADY_STARTED);
                }
            }
            (Some(Condition::Running), Some(seen)) if still_runs(attempt, seen.row) => {
                if let Some(order) = self.job.order.as_mut().filter(|it| it.at <= seen.asked_at) {
                    order.only_if = None;
                }
            }
            (Some(Condition::Running), _) if seen.is_some() || attempt.is_out() => {
                self.drop_order(NO_LONGER_RUNNING);
            }
            _ => {}
        }
    }

    /// An adopted job can start and end between two listings, which only its record then shows.
    pub(super) fn check_order_condition_by_record(&mut self, record: Option<&Record>) {
        let has_run = record.is_some_and(|record| {
            record.started_at.is_some() && !record.may_requeue && record.ending != Ending::Cancelled
        });
        if has_run && self.job.is_adopted() && self.condition() == Some(Condition::Waiting) {
            self.drop_order(ALREADY_STARTED);
        }
    }

    pub(super) fn pass_conditional_order_on(
        &mut self,
        order: &Order,
        attempt: &Attempt,
        seen: &Seen<'_>,
    ) {
        let gate_decides = self.spool().is_some() && self.since(order.at) < GATE_WAIT;
        if order.only_if == Some(Condition::Waiting) && !gate_decides {
            self.instruct(order.instruction(), attempt, seen);
        }
    }

    fn drop_order(&mut self, why: &str) {
        if let Some(order) = self.job.order.take() {
            self.note_dropped(order.verb, why);
        }
    }

    pub(super) fn note_dropped(&mut self, verb: JobAction, why: &str) {
        self.note(format!("the {verb} was dropped, since its state filter no longer held: {why}"));
        self.job.order_dropped = Some(why.to_owned());
    }
}

#[cfg(test)]
mod tests;
