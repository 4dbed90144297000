//! Withdraws a job's only attempt before it starts: on a control request, or to make another
//! attempt.

use super::{Reconciliation, SpoolView};
use crate::control::{self, JobAction};
use crate::routing::RuledOut;
use crate::{
    Attempt, EventKind, GateStatus, NativeState, Observation, PendingReason, State, dispatch,
    early_submit, mail, restore,
};

impl Reconciliation<'_> {
    /// Withdraws the attempt. The gate must be closed to it, and it must have no run going.
    pub(super) fn withdraw(
        &mut self,
        attempt: &mut Attempt,
        observation: &Observation<'_>,
        why: &str,
    ) {
        attempt.gate = GateStatus::Withdrawn;
        // Unless the job itself is cancelled, its scheduler must not send mail about an end.
        if self.job.requested_action() != Some(JobAction::Cancel) {
            mail::assign(&mut self.job, false);
        }
        self.note(EventKind::Withdrawn { attempt: attempt.label(), why: why.to_owned() });
        if let Observation::Seen(seen) = observation {
            self.send_action(JobAction::Cancel, attempt, seen);
        }
    }

    /// Carries out a cancel or a requeue. The gate is closed and no run is going, so nothing has to
    /// wait for the scheduler.
    pub(super) fn withdraw_on_request(
        &mut self,
        attempt: &mut Attempt,
        observation: &Observation<'_>,
    ) {
        if self.job.requested_action() == Some(JobAction::Cancel) {
            self.withdraw(attempt, observation, "the job is cancelled");
            self.cancel_unstarted();
        } else {
            self.withdraw(attempt, observation, "the job is requeued");
            self.events.extend(control::start_over(&mut self.job, self.now));
        }
    }

    pub(super) fn cancel_unstarted(&mut self) {
        let by = self.job.control.as_ref().map_or("", |request| &request.by);
        self.job.started_at = None;
        let reason = restore::cancel_reason(&self.job, by);
        self.enter(State::Cancelled, Some(reason));
    }

    /// Gives up an attempt that its cluster lists and will never start, if the job has other
    /// clusters.
    pub(super) fn give_up_if_hopeless(
        &mut self,
        attempt: &mut Attempt,
        observation: &Observation<'_>,
    ) {
        let Observation::Seen(seen) = observation else { return };
        let waits = seen.row.state.as_state().is_some_and(State::is_waiting);
        let what = match seen.row.pending_reason {
            PendingReason::Refusal if waits => "will not start the job",
            PendingReason::LaunchFailure if waits => "failed to launch the job",
            _ => return,
        };
        attempt.launch_failed = seen.row.pending_reason == PendingReason::LaunchFailure;
        self.give_up(
            attempt,
            format!("{what}: {}", seen.row.reason.as_deref().unwrap_or_default()),
        );
    }

    /// Gives an attempt up and rules its cluster out, unless that is the job's last cluster. One
    /// launch failure does not rule a cluster out, since a single node may be at fault. Returns
    /// whether the attempt is to be withdrawn.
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

    /// Withdraws an unwanted attempt by way of the gate. Returns false if the attempt is to be
    /// followed like any other.
    pub(super) fn withdraw_if_unwanted(
        &mut self,
        attempt: &mut Attempt,
        observation: &Observation<'_>,
    ) -> bool {
        if attempt.current_claim().is_some() || self.job.state.is_final() {
            return false;
        }
        self.give_up_if_hopeless(attempt, observation);
        let Some(why) = attempt.unwanted.clone() else { return false };
        let is_parked = matches!(observation, Observation::Seen(seen) if early_submit::is_parked(&seen.row.attributes));
        // Until its dependency is met, an attempt needs no gate to show that it has not started.
        let cannot_start = is_parked && self.job.dependency.is_some();
        if self.close_gate(attempt) || (cannot_start && self.has_lost_directory(attempt)) {
            self.withdraw(attempt, observation, &why);
            // A held task is not routed until it is released.
            let what = match self.job.hold && self.job.array_id().is_some() {
                true => "it is held, and has been taken off its cluster",
                false => "it is being routed again",
            };
            self.await_next_attempt(format!("{what}: {why}"));
            return true;
        }
        let is_held = attempt.native_state == Some(NativeState::Held);
        let trouble = match &self.evidence.spool {
            Some(SpoolView::Unreadable(why)) => why,
            // A held attempt is never launched, so its user must see the hold and be able to lift it.
            // Nor is one whose dependency is met, until Onequeue lets it start.
            Some(SpoolView::Missing) if is_held || is_parked || self.job.control.is_some() => {
                return false;
            }
            Some(SpoolView::Missing) => "its directory is gone",
            Some(SpoolView::Read(_)) => return true,
            None => {
                self.actions.push(super::Action::Again);
                return true;
            }
        };
        // Only the gate can prove that the attempt has not started, so the job cannot move for now.
        let waits = !attempt.is_out()
            && attempt
                .native_state
                .as_ref()
                .is_none_or(|state| state.as_state().is_some_and(State::is_waiting));
        if waits {
            self.job.reason =
                Some(format!("it cannot move, since its gate is out of reach: {trouble}"));
        }
        waits
    }

    /// Keeps an attempt that has started, and calls off the move that was to replace it.
    pub(super) fn keep_started(&mut self, attempt: &mut Attempt) {
        if attempt.unwanted.take().is_some() && self.job.exclusion.is_none() {
            let why = format!("it had already started on {}", attempt.cluster);
            self.note(EventKind::MoveCameTooLate { cluster: attempt.cluster.clone() });
            self.job.routing.fall_back();
            self.job.control_refused = Some(why);
        }
    }

    /// Withdraws an attempt to which the gate is closed, so that another attempt is made.
    pub(super) fn replace(&mut self, attempt: &mut Attempt, why: &str) {
        attempt.gate = GateStatus::Withdrawn;
        self.note(EventKind::Replaced { attempt: attempt.label(), why: why.to_owned() });
        dispatch::back_off(&mut self.job, self.now);
        self.job.routing.deprioritize(&attempt.submitted_to);
        self.await_next_attempt(format!("it will be submitted again: {why}"));
    }

    pub(super) fn replace_late_submit(&mut self, attempt: &mut Attempt) {
        if self.close_gate(attempt) {
            self.replace(attempt, "it turned up after it was given up");
        }
    }

    fn await_next_attempt(&mut self, reason: String) {
        let routing = &self.job.routing;
        self.job.cluster =
            routing.targets.first().cloned().unwrap_or_else(|| routing.only_candidate());
        self.job.stale = None;
        self.enter(self.job.waiting_state(), Some(reason));
        self.actions.push(super::Action::Again);
    }
}
