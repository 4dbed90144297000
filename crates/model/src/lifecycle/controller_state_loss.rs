//! A scheduler that lists a job as unfinished after its run has ended.
//!
//! A controller that crashes can forget that a job started or ended, and then launches or requeues
//! the job. The start gate refuses that launch by itself. The rules here only spare the job the
//! wait for the launch: they cancel the attempt, and let the receipt decide the outcome.

use jiff::{SignedDuration, Timestamp};

use super::{Action, CLOCK_SKEW, Reconciliation};
use crate::gate::Entry;
use crate::{
    Attempt, Ending, EventKind, NativeState, Observation, PendingReason, Receipt, Record, Seen,
    State, StateLoss, WatchedRequeue,
};

/// Within this time, a node has told a working controller of a job's end. A node tries every 15 s.
pub(super) const NODES_REPORT: SignedDuration = SignedDuration::from_secs(60);
/// A controller that has not heard of an end takes longer than this to miss the job on its node.
pub(super) const CLOSELY: SignedDuration = SignedDuration::from_secs(15);

/// Whether a sibling still lists the job as it waited before a run and a requeue elsewhere.
fn lags_behind_a_requeue(attempt: &Attempt, seen: &Seen<'_>) -> bool {
    seen.row.from_sibling
        && seen.row.restarts < attempt.restarts
        && matches!(seen.row.state, NativeState::Pending | NativeState::Held)
        && !attempt.is_withdrawn()
        && !attempt.gate.is_closing()
}

impl<'a> Reconciliation<'a> {
    /// Ignores a listing that counts a restart which a later claim does not. A controller has then
    /// forgotten that requeue, and the run came after the listing. Also ignores an absence from
    /// before the claim, when the submit had yet to land, and the row of a sibling that lags.
    pub(super) fn unless_outdated(
        &self,
        attempt: &Attempt,
        observation: &'a Observation<'a>,
    ) -> &'a Observation<'a> {
        match (observation, self.claim_in_gate(attempt).or(attempt.claim())) {
            (Observation::Seen(seen), Some(claim))
                if seen.row.restarts > claim.restart
                    && self.wall(seen.asked_at) < claim.at
                    // A node whose clock is far ahead must not hide a requeue for that long.
                    && claim.at.duration_since(self.wall(self.now)) < CLOCK_SKEW =>
            {
                &Observation::CouldNotTell(None)
            }
            (Observation::Absent { oldest, .. }, Some(claim))
                if self.wall(*oldest) < claim.at
                    && claim.at.duration_since(self.wall(self.now)) < CLOCK_SKEW =>
            {
                &Observation::CouldNotTell(None)
            }
            (Observation::Seen(seen), _)
                if lags_behind_a_requeue(attempt, seen) && !self.has_final_receipt() =>
            {
                &Observation::CouldNotTell(None)
            }
            _ => observation,
        }
    }

    pub(super) fn has_final_receipt(&self) -> bool {
        self.spool().and_then(|spool| spool.receipt.as_ref()).is_some_and(Receipt::is_final)
    }

    /// Notes a requeue that came between two close listings. `last_seen` is the time of the earlier
    /// one.
    pub(super) fn watch_requeue(
        &mut self,
        attempt: &mut Attempt,
        observation: &Observation<'_>,
        last_seen: Option<Timestamp>,
    ) {
        if let Observation::Seen(Seen { row, asked_at, .. }) = observation
            && attempt.submission_id.is_some()
            && row.restarts > attempt.restarts
            && row.pending_reason != PendingReason::LaunchFailure
            && last_seen.is_some_and(|at| asked_at.duration_since(at) < CLOSELY)
        {
            attempt.watched_requeue = Some(WatchedRequeue {
                restarts: row.restarts,
                noticed_at: self.wall(self.now),
                follows_end: attempt.record().is_some_and(|record| !record.may_requeue),
            });
            self.actions.push(Action::Describe);
        }
    }

    /// Whether a restarted controller lists the claimed run again, after a listing that had counted
    /// its requeue. In a federation, a lower count may only be that of a member which lags.
    pub(super) fn has_forgotten_requeue(&self, attempt: &Attempt, seen: &Seen<'_>) -> bool {
        seen.row.restarts < attempt.restarts
            && seen.row.started_at.is_some()
            && attempt.claim().is_some_and(|claim| claim.restart == seen.row.restarts)
            && attempt.members.len() == 1
            && !attempt.is_withdrawn()
            && self.has_controller_restarted(attempt)
    }

    /// A controller that restarted before the run's end cannot have forgotten that end. It can have
    /// forgotten a stop that the log already tells of.
    pub(super) fn note_controllers_during_run(&self, attempt: &mut Attempt) {
        let is_running =
            self.spool().is_some_and(|spool| spool.receipt.is_none() && spool.stated_end.is_none());
        if is_running && attempt.current_claim().is_some() {
            attempt.controllers = self.evidence.controllers;
        }
    }

    /// Whether a controller has restarted since the submit, or since the run was last seen going.
    pub(super) fn has_controller_restarted(&self, attempt: &Attempt) -> bool {
        attempt.controllers != self.evidence.controllers
    }

    pub(super) fn notice_forgotten_run(
        &mut self,
        attempt: &mut Attempt,
        observation: &Observation<'_>,
    ) {
        if self.is_restart_shut_out(attempt) {
            self.record_state_loss(attempt, StateLoss::RequeuedAfterEnd);
        }
        let Observation::Seen(seen) = observation else { return };
        if !attempt.is_run_forgotten()
            && let Some(loss) = self.detect_state_loss(attempt, seen)
        {
            self.record_state_loss(attempt, loss);
        }
        if attempt.is_run_forgotten() && self.is_reported() {
            self.close_gate(attempt);
        }
    }

    /// Whether users have been told the job's outcome.
    fn is_reported(&self) -> bool {
        self.job.state.is_final() && self.job.state != State::Lost
    }

    fn record_state_loss(&mut self, attempt: &mut Attempt, loss: StateLoss) {
        let Some(run) = &mut attempt.run else { return };
        run.memory.record_loss(loss);
        if !self.is_reported() {
            self.job.started_at = Some(run.claim.at);
        }
        self.note(EventKind::ControllerLostState { cluster: attempt.cluster.clone(), loss });
    }

    /// Whether a final receipt has come to light since the daemon last checked a restart. The
    /// gate refuses that restart, and the refusal must not count as a launch failure.
    fn is_restart_shut_out(&self, attempt: &Attempt) -> bool {
        let Some((spool, id)) = self.spool().zip(attempt.submission_id.as_ref()) else {
            return false;
        };
        let Some((index, claim)) = spool.gate.last_claim_of(id) else { return false };
        let is_reopened =
            spool.gate.0.iter().skip(index).any(|entry| matches!(entry, Entry::Open(_)));
        // No listing will come by which to check the last restart of an attempt that is gone.
        let restarts = if attempt.is_gone() { attempt.restarts } else { attempt.admitted_restarts };
        !attempt.is_run_forgotten()
            && restarts > claim.restart
            && !is_reopened
            && self.has_final_receipt()
    }

    /// Returns the sign, if there is one, that the listing no longer describes the run.
    fn detect_state_loss(&mut self, attempt: &mut Attempt, seen: &Seen<'_>) -> Option<StateLoss> {
        let row = seen.row;
        let receipt = self.spool().and_then(|spool| spool.receipt.as_ref());
        let is_final = self.has_final_receipt();
        // A sibling can forget the requeue before a run, along with the run.
        let if_behind = (is_final && row.from_sibling).then_some(0);
        match attempt
            .claim()
            .and_then(|claim| row.restarts.checked_sub(claim.restart).or(if_behind))
        {
            Some(0) if !row.state.is_live() => None,
            // A claim with a higher count is that of a requeue which the gate has admitted.
            Some(0) if self.is_reported() && attempt.job_restarts() <= self.job.restarts => {
                Some(StateLoss::End)
            }
            Some(0)
                if row.state != NativeState::Finishing
                    && self.was_stopped_by_cancel()
                    && self.has_controller_restarted(attempt) =>
            {
                Some(StateLoss::Cancel)
            }
            Some(0) => {
                if is_final && let Some(run) = &mut attempt.run {
                    run.zombie_since.get_or_insert(self.now);
                }
                let waits = row.state.as_state().is_some_and(State::is_waiting);
                let ended_before = receipt.is_some_and(|receipt| {
                    self.wall(seen.asked_at).duration_since(receipt.ended_at) > CLOCK_SKEW
                });
                let is_overdue = |since| seen.asked_at.duration_since(since) > NODES_REPORT;
                let is_forgotten =
                    (waits && ended_before) || attempt.zombie_since().is_some_and(is_overdue);
                is_forgotten.then_some(StateLoss::Run)
            }
            // A node refuses to launch a job twice, and that counts as a restart. After a true
            // requeue, the refusal would be the second restart.
            Some(1)
                if row.pending_reason == PendingReason::LaunchFailure
                    && attempt.admitted_restarts < row.restarts =>
            {
                Some(StateLoss::Run)
            }
            _ => self.check_restart(attempt, seen, is_final),
        }
    }

    /// Whether the latest run has ended, and its log tells of a cancel.
    fn was_stopped_by_cancel(&self) -> bool {
        self.spool().is_some_and(|spool| {
            let is_cancel = |end: &Record| end.ending == Ending::Cancelled && !end.may_requeue;
            spool.receipt.as_ref().is_some_and(|receipt| !receipt.is_final())
                && spool.stated_end.as_ref().is_some_and(is_cancel)
        })
    }

    /// Finds out whether the gate admits the restart that the scheduler has counted.
    fn check_restart(
        &mut self,
        attempt: &mut Attempt,
        seen: &Seen<'_>,
        is_final: bool,
    ) -> Option<StateLoss> {
        // The wrapper can still change its receipt until just before it exits.
        if !attempt.has_unchecked_restart(seen.row.restarts)
            || seen.row.state == NativeState::Finishing
        {
            return None;
        }
        let spool = self.spool()?;
        let is_open = matches!(spool.gate.0.last(), Some(Entry::Open(_)));
        let watched =
            attempt.watched_requeue.filter(|requeue| requeue.restarts == seen.row.restarts);
        // If the controller knew that the job had ended, a user must have asked for the requeue. A
        // controller that has missed or forgotten the end requeues for a preemption or a node
        // failure.
        let requested = watched.filter(|requeue| {
            requeue.follows_end
                && !self.has_controller_restarted(attempt)
                && !attempt.gate.is_closing()
        });
        let as_of = self.evidence.controllers_as_of.map(|time| self.wall(time));
        let is_asked_since = |requeue: WatchedRequeue| as_of > Some(requeue.noticed_at);
        let was_cancelled = self.was_stopped_by_cancel() && !is_open;
        if was_cancelled && self.has_controller_restarted(attempt) {
            return Some(StateLoss::RequeuedAfterCancel);
        }
        if was_cancelled && !watched.is_none_or(is_asked_since) {
            return None;
        }
        if !is_final || is_open {
            attempt.admitted_restarts = seen.row.restarts;
            if let Some(run) = &mut attempt.run {
                run.zombie_since = None;
            }
        } else if let Some(requeue) = requested {
            if is_asked_since(requeue) {
                self.append(Entry::Open(attempt.submission_id.iter().cloned().collect()));
            }
        } else {
            return Some(StateLoss::RequeuedAfterEnd);
        }
        None
    }
}

#[cfg(test)]
mod tests;
