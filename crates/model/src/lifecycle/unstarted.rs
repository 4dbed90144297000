//! An attempt that left its queue without starting the script: may the job be submitted again?
//!
//! Only positive evidence allows that. Absence is none, since a cancel can leave no record.

use jiff::SignedDuration;

use super::controller_state_loss::{CLOSELY, NODES_REPORT};
use super::launch::RELAUNCH_GAP;
use super::{Action, Reconciliation, SpoolView, outcome};
use crate::{Attempt, Ending, GateStatus, NativeState, Presence, Record, SubmitStatus, dispatch};

/// A scheduler counts an ended job's age in whole seconds, and so can drop it this much too soon.
const ROUNDING: SignedDuration = SignedDuration::from_secs(1);
/// How long the gate may take to close before the spool counts as full or read-only.
const CLOSE_WAIT: SignedDuration = SignedDuration::from_secs(5);
/// How often a job goes back to its last cluster after a launch that never reached its script.
const RELAUNCHES: u32 = 2;

impl Reconciliation<'_> {
    /// Submits the job again if the attempt was never known to be queued. Returns false for an
    /// accepted attempt.
    pub(super) fn replace_if_unsent(&mut self, attempt: &mut Attempt) -> bool {
        let (why, refusal) = match &attempt.submit {
            SubmitStatus::Intended => ("its submit was interrupted".to_owned(), false),
            SubmitStatus::Unknown { why, refusal } => (why.clone(), *refusal),
            SubmitStatus::Refused { why, for_now } => (why.clone(), !for_now),
            SubmitStatus::Accepted => return false,
        };
        if self.close_gate(attempt) {
            if refusal {
                attempt.gate = GateStatus::Withdrawn;
                let rejection = dispatch::rejection(&attempt.submitted_to, &why);
                self.events.extend(self.job.lose_candidate(rejection, self.now));
            } else {
                self.replace(attempt, &why);
            }
        }
        true
    }

    /// Submits the job again if its scheduler lost the attempt in a crash and has no record of it.
    /// Returns false if someone may have cancelled the attempt instead.
    pub(super) fn replace_if_lost(&mut self, attempt: &mut Attempt) -> bool {
        if !self.was_lost_in_a_crash(attempt) {
            self.actions.push(Action::Describe);
            return false;
        }
        if self.close_gate(attempt) && !self.may_still_run(attempt) {
            self.replace(
                attempt,
                &format!("{}'s controller restarted, and forgot it", attempt.cluster),
            );
        }
        true
    }

    /// Whether the script may outlast an attempt that a controller has lost in a crash. A run that
    /// the controller was stopping goes on until its node has reported in.
    pub(super) fn may_still_run(&self, attempt: &Attempt) -> bool {
        attempt.claim().is_some()
            && self.spool().is_some()
            && !self.has_receipt()
            && self.time_out_of_queue(attempt) < NODES_REPORT
    }

    /// Whether a crash explains the attempt's absence. A controller must have restarted since the
    /// submit. And either the native id has gone to another job, or a cancelled attempt would still
    /// be listed.
    pub(super) fn was_lost_in_a_crash(&self, attempt: &Attempt) -> bool {
        self.has_controller_restarted(attempt)
            && (self.id_reused || self.would_be_listed_had_it_ended(attempt))
            && !self.job.state.is_final()
    }

    pub(super) fn would_be_listed_had_it_ended(&self, attempt: &Attempt) -> bool {
        // An admin may have raised the time for which ended jobs are listed after the record was
        // purged.
        let at_submit =
            attempt.lists_ended_seconds.map(|seconds| SignedDuration::from_secs(seconds.into()));
        let listed_for =
            self.evidence.lists_ended_for.min(at_submit.unwrap_or(SignedDuration::MAX));
        self.time_unseen(attempt) < listed_for - ROUNDING
    }

    /// Returns the time from the last listing that had the attempt until it was found to be out.
    fn time_unseen(&self, attempt: &Attempt) -> SignedDuration {
        // `absent_since` will not do: it is when the listing was asked for, and the answer can be
        // much later.
        attempt.presence.out_since().unwrap_or(self.now).duration_since(self.seen_at(attempt))
    }

    /// Records the cancel of a task that is missing from an array which is still listed. When a
    /// waiting task is cancelled, Slurm takes its index out of the array and keeps no record.
    /// Nothing else removes one task so soon and leaves the rest. A requeued task has a record of
    /// its own, which a cancel would leave.
    pub(super) fn record_removed_task(&self, attempt: &mut Attempt) {
        // The array was queued, whatever its submit answered.
        attempt.submit = SubmitStatus::Accepted;
        let waited =
            matches!(attempt.native_state, None | Some(NativeState::Pending | NativeState::Held));
        if waited
            && attempt.restarts == 0
            && attempt.current_claim().is_none()
            && attempt.record().is_none()
            && self.would_be_listed_had_it_ended(attempt)
            && let Presence::Gone(absence) = &mut attempt.presence
        {
            absence.record = Some(Record {
                ended_at: Some(self.wall(absence.since)),
                detail: Some("it was taken out of its array while it waited".to_owned()),
                ..Record::of(Ending::Cancelled)
            });
        }
    }

    /// Whether the job's directory was deleted, or has lost the gate entry that named the attempt.
    pub(super) fn has_lost_directory(&self, attempt: &Attempt) -> bool {
        match (&self.evidence.spool, &attempt.submission_id) {
            (Some(SpoolView::Missing), _) => true,
            (Some(SpoolView::Read(spool)), Some(submission_id)) => {
                attempt.is_accepted() && !spool.gate.names(submission_id)
            }
            _ => false,
        }
    }

    /// Handles a launch that failed because the job's directory was lost. Submits the job again,
    /// which makes the directory anew, unless an earlier launch may have run the script to its end.
    pub(super) fn restage(&mut self, attempt: &mut Attempt, launch: &Record) -> bool {
        // A controller that crashes can launch a job again without counting a restart.
        let is_first_launch = (attempt.listed_start.zip(launch.started_at))
            .is_none_or(|(listed, failed)| failed.duration_since(listed) < RELAUNCH_GAP);
        // Only a listing gives the restart count. A record from accounting may be of a later launch,
        // unless the attempt was listed until just before it went.
        let is_count_known = matches!(attempt.native_state, Some(NativeState::Ended(_)))
            || self.time_unseen(attempt) < CLOSELY;
        attempt.current_claim().is_none()
            && is_first_launch
            && is_count_known
            && attempt.restarts <= attempt.admitted_restarts
            && self.relaunch(attempt, "its directory in the spool was deleted while it waited")
    }

    /// Closes the gate to an attempt that never started, and submits the job again if the attempt's
    /// launch failed. Returns false if the job is to end instead.
    pub(super) fn close_and_retry(
        &mut self,
        attempt: &mut Attempt,
        record: Option<&Record>,
        reason: &str,
    ) -> bool {
        // Only a `close_gate` that wins its place proves that no claim is there or can come.
        let is_closed = self.close_gate(attempt);
        let is_overdue = self.time_out_of_queue(attempt) >= CLOSE_WAIT;
        let Some(record) = record else { return !is_closed };
        if !matches!(record.ending, Ending::Failed | Ending::NodeFail) || self.job.control.is_some()
        {
            return !is_closed && !is_overdue;
        }
        if !is_closed {
            if is_overdue {
                let reason = "its launch failed, and its directory in the spool cannot be written; \
                              it is submitted again once it can, so check your quota there";
                self.enter(self.job.waiting_state(), Some(reason.to_owned()));
            }
            return true;
        }
        // Grid Engine records a job that was deleted just after its launch only as killed.
        if record.hides_cancel && record.exit_code == Some(outcome::KILLED) {
            return false;
        }
        let was_launched = record.started_at.is_some() || outcome::never_began(record);
        if !self.job.routing.has_other_than(&attempt.submitted_to)
            && was_launched
            && self.relaunch(attempt, reason)
        {
            return true;
        }
        attempt.launch_failed = true;
        let goes_elsewhere =
            self.give_up(attempt, format!("failed the job at its start: {reason}"));
        if goes_elsewhere {
            self.replace(attempt, reason);
        }
        goes_elsewhere
    }

    fn relaunch(&mut self, attempt: &mut Attempt, why: &str) -> bool {
        let may = self.job.relaunches < RELAUNCHES;
        if may {
            // The job was launched, so it had been released.
            self.job.hold = false;
            self.job.relaunches += 1;
            self.replace(attempt, why);
        }
        may
    }
}

#[cfg(test)]
mod tests;
