//! Withdraws the only copy of a job, which has not started: on an order, or to make another.

use super::{Pass, SpoolView};
use crate::order::{self, JobAction};
use crate::route::RuledOut;
use crate::{Attempt, Observation, PendingReason, State, dispatch, restore};

impl Pass<'_> {
    /// The gate is closed to the copy, and it has no run going.
    pub(super) fn withdraw(
        &mut self,
        attempt: &mut Attempt,
        observation: &Observation<'_>,
        why: &str,
    ) {
        attempt.withdrawn = true;
        self.note(format!("gate: shut on {}: {why}", attempt.label()));
        if let Observation::Seen(seen) = observation {
            self.tell(JobAction::Cancel, attempt, seen);
        }
    }

    /// The gate is shut and no run is going, so the order needs no word from the scheduler.
    pub(super) fn withdraw_on_order(
        &mut self,
        attempt: &mut Attempt,
        observation: &Observation<'_>,
    ) {
        if self.job.ordered() == Some(JobAction::Cancel) {
            self.withdraw(attempt, observation, "the job is cancelled");
            self.cancel_unstarted();
        } else {
            self.withdraw(attempt, observation, "the job is requeued");
            self.events.extend(order::start_over(&mut self.job, self.now));
        }
    }

    pub(super) fn cancel_unstarted(&mut self) {
        let by = self.job.order.as_ref().map_or("", |order| &order.by);
        self.job.started_at = None;
        let reason = restore::cancel_reason(&self.job, by);
        self.enter(State::Cancelled, Some(reason));
    }

    /// Gives up a copy that its cluster lists and will never start, if the job has other clusters.
    pub(super) fn give_up_if_hopeless(
        &mut self,
        attempt: &mut Attempt,
        observation: &Observation<'_>,
    ) {
        let Observation::Seen(seen) = observation else { return };
        let waits = seen.row.state.as_state().is_some_and(State::is_waiting);
        let what = match seen.row.pending_reason {
            PendingReason::Refusal if waits => "will not start the job",
            PendingReason::FalseStart if waits => "failed to launch the job",
            _ => return,
        };
        attempt.launch_failed = seen.row.pending_reason == PendingReason::FalseStart;
        self.give_up(
            attempt,
            format!("{what}: {}", seen.row.reason.as_deref().unwrap_or_default()),
        );
    }

    /// Gives a copy up, and rules its cluster out, unless that is the last. One false start is
    /// forgiven, since it may be one node's. Returns whether the copy is to go.
    pub(super) fn give_up(&mut self, attempt: &mut Attempt, why: String) -> bool {
        if attempt.unwanted.is_none() && self.job.routing.has_other_than(&attempt.submitted_to) {
            attempt.unwanted = Some(format!("{} {why}", attempt.submitted_to));
            let routing = &mut self.job.routing;
            if attempt.launch_failed && !routing.failed_launch_on.contains(&attempt.submitted_to) {
                routing.failed_launch_on.push(attempt.submitted_to.clone());
                routing.deprioritize(&attempt.submitted_to);
            } else {
                self.job.rule_out(RuledOut::new(&attempt.submitted_to, why));
                self.job.cluster = attempt.cluster.clone();
            }
        }
        attempt.unwanted.is_some()
    }

    /// Sees an unwanted copy out through the gate. False if it is to be followed as any other.
    pub(super) fn leaves(&mut self, attempt: &mut Attempt, observation: &Observation<'_>) -> bool {
        if attempt.current_claim().is_some() || self.job.state.is_final() {
            return false;
        }
        self.give_up_if_hopeless(attempt, observation);
        let Some(why) = attempt.unwanted.clone() else { return false };
        if self.shut(attempt) {
            self.withdraw(attempt, observation, &why);
            self.await_next_copy(format!("it is being routed again: {why}"));
            return true;
        }
        let trouble = match &self.evidence.spool {
            Some(SpoolView::Unreadable(why)) => why,
            Some(SpoolView::Missing) => "its directory is gone",
            Some(SpoolView::Read(_)) => return true,
            None => {
                self.actions.push(super::Action::Again);
                return true;
            }
        };
        // Only the gate can tell that it has not started.
        let waits = !attempt.is_out()
            && attempt
                .native_state
                .as_ref()
                .is_none_or(|it| it.as_state().is_some_and(State::is_waiting));
        if waits {
            self.job.reason =
                Some(format!("it cannot move, since its gate is out of reach: {trouble}"));
        }
        waits
    }

    /// The copy has started, so whatever was meant for the job instead is off.
    pub(super) fn keep_started(&mut self, attempt: &mut Attempt) {
        if attempt.unwanted.take().is_some() && self.job.bar.is_none() {
            let why = format!("it had already started on {}", attempt.cluster);
            self.note(format!("it stays: {why}"));
            self.job.routing.fall_back();
            self.job.order_refused = Some(why);
        }
    }

    /// Gives up a copy on which the gate is shut, so that another is made.
    pub(super) fn replace(&mut self, attempt: &mut Attempt, why: &str) {
        attempt.withdrawn = true;
        self.note(format!("gate: shut on {}, which never started: {why}", attempt.label()));
        dispatch::back_off(&mut self.job, self.now);
        self.job.routing.deprioritize(&attempt.submitted_to);
        self.await_next_copy(format!("it will be submitted again: {why}"));
    }

    pub(super) fn replace_latecomer(&mut self, attempt: &mut Attempt) {
        if self.shut(attempt) {
            self.replace(attempt, "it turned up after it was given up");
        }
    }

    fn await_next_copy(&mut self, reason: String) {
        let routing = &self.job.routing;
        self.job.cluster =
            routing.targets.first().cloned().unwrap_or_else(|| routing.only_candidate());
        self.job.stale = None;
        self.enter(self.job.waiting_state(), Some(reason));
        self.actions.push(super::Action::Again);
    }
}
