//! Keeps the job's state in step with its active attempt while that attempt is in a queue, and
//! carries out control requests.

use jiff::Timestamp;

use super::controller_state_loss::NODES_REPORT;
use super::{CLOCK_SKEW, CommandKind, Reconciliation, SpoolView};
use crate::control::{self, JobAction};
use crate::gate::Claim;
use crate::{
    Attempt, Attribute, EventKind, NativeState, Observation, PendingReason, Presence, Run, Seen,
    State, SubmitStatus, early_submit,
};

impl Reconciliation<'_> {
    /// Handles a job without a live attempt: it has had none yet, or all are withdrawn.
    pub(super) fn unplaced(&mut self) {
        if self.job.state.is_final() {
            return;
        }
        match self.job.requested_action() {
            Some(JobAction::Cancel) => return self.cancel_unstarted(),
            Some(JobAction::Hold) => self.job.hold = true,
            Some(JobAction::Release) => self.job.hold = false,
            Some(JobAction::Requeue) | None => {}
        }
        self.job.control = None;
        if self.job.backed_up_at.is_some() {
            return;
        }
        self.enter(self.job.waiting_state(), self.job.reason.clone());
    }

    pub(super) fn follow(&mut self, attempt: &mut Attempt, observation: &Observation<'_>) {
        self.read_claim(attempt, observation);
        self.read_working_directory(attempt);
        self.note_controllers_during_run(attempt);
        self.notice_forgotten_run(attempt, observation);
        if self.job.state.is_final() && !self.is_reopened(attempt, observation) {
            return;
        }
        self.job.cluster = attempt.cluster.clone();
        self.job.restarts = attempt.job_restarts();

        self.check_state_filter(attempt, observation);
        let requested_action =
            self.job.requested_action().filter(|_| !self.request_awaits_listing());
        if !self.job.is_adopted()
            && matches!(requested_action, Some(JobAction::Cancel | JobAction::Requeue))
        {
            // A restart that came after the script's own end does not make the job wait again.
            let may_have_ended =
                self.has_final_receipt() && attempt.has_unchecked_restart(attempt.restarts);
            if self.close_gate(attempt) && attempt.current_claim().is_none() && !may_have_ended {
                return self.withdraw_on_request(attempt, observation);
            }
        } else if attempt.is_run_forgotten() {
            self.close_gate(attempt);
        } else if attempt.current_claim().is_some() && !self.is_gate_closed(attempt) {
            // The wrapper claimed the gate before the daemon could close it.
            attempt.gate.stop_closing();
            self.keep_started(attempt);
        } else if self.withdraw_if_unwanted(attempt, observation) {
            return;
        }

        match observation {
            Observation::CouldNotTell(_) if self.job.state.is_final() => {}
            Observation::CouldNotTell(why) => {
                if self.job.state.is_waiting() && attempt.current_claim().is_some() {
                    self.enter(State::Running, None);
                }
                if why.is_some() {
                    self.set_stale(why.clone());
                }
            }
            Observation::Absent { array_listed, id_reused, .. } => {
                self.id_reused = *id_reused && !array_listed;
                self.set_stale(None);
                if *array_listed && attempt.is_gone() {
                    self.record_removed_task(attempt);
                }
                if attempt.is_out() {
                    self.finalize_after_stage_out(attempt);
                }
            }
            Observation::Seen(seen) => {
                self.set_stale(None);
                self.take_details(seen);
                self.forward_request(attempt, seen);
                self.narrow(attempt, seen);
                if attempt.record().is_some() {
                    self.finalize_after_stage_out(attempt)
                } else {
                    self.in_queue(attempt, seen)
                }
            }
        }
    }

    /// Whether a job that has ended is to be followed again. If not, an attempt that is still live
    /// is a leftover, and is cancelled if it is Onequeue's own or a user asked for the cancel.
    fn is_reopened(&mut self, attempt: &mut Attempt, observation: &Observation<'_>) -> bool {
        if self.job.state == State::Lost {
            return true;
        }
        let Observation::Seen(seen) = observation else { return false };
        let cancelled = self.job.requested_action() == Some(JobAction::Cancel);
        let requeued = attempt.job_restarts() > self.job.restarts;
        let reopened = match self.job.spool() {
            Some(spool) => requeued && !cancelled && !attempt.gate.is_closing() && !spool.cleaned,
            None => requeued || (seen.row.state.is_live() && !cancelled),
        };
        if reopened && !self.job.is_adopted() && attempt.has_unchecked_restart(seen.row.restarts) {
            return false;
        }
        if reopened {
            self.enter(State::Pending, Some(format!("{} lists it again", attempt.cluster)));
        } else if cancelled || !self.job.is_adopted() {
            self.send_action(JobAction::Cancel, attempt, seen);
        } else if self.job.requested_action() == Some(JobAction::Requeue) {
            self.send_action(JobAction::Requeue, attempt, seen);
        }
        reopened
    }

    pub(super) fn read_claim(&mut self, attempt: &mut Attempt, observation: &Observation<'_>) {
        let Some(claim) = self.claim_in_gate(attempt) else { return };
        if attempt.claim() == Some(claim) {
            return;
        }
        // The claim names the native job that runs, whatever the submit answered.
        if attempt.native_id.as_ref().is_some_and(|known| *known != claim.native_id) {
            attempt.native_submit = None;
        }
        attempt.native_id = Some(claim.native_id.clone());
        // The attempt may have been queued and started since the listings that lacked it.
        if attempt.presence.absent_since().is_some() && attempt.record().is_none() {
            attempt.presence = Presence::Queued;
            self.look_again(attempt);
        }
        attempt.submit = SubmitStatus::Accepted;
        // A controller that crashes can forget a requeue, so an earlier listing's count may be too
        // high.
        let listed = if let Observation::Seen(seen) = observation { seen.row.restarts } else { 0 };
        attempt.restarts = claim.restart.max(listed);
        attempt.admitted_restarts = attempt.admitted_restarts.min(claim.restart);
        attempt.run = Some(Run::new(claim.clone(), attempt.run.as_ref()));
        self.note(EventKind::ScriptStarted { attempt: attempt.label(), host: claim.host.clone() });
        if attempt.current_claim().is_some() {
            self.job.started_at = Some(claim.at);
        }
    }

    /// The node may lack a working directory that the cluster's submit host has.
    fn read_working_directory(&self, attempt: &mut Attempt) {
        if attempt.remote_workdir.is_none()
            && self.job.routing.needs_staging.contains(&attempt.submitted_to)
        {
            let chosen = self.spool().and_then(|spool| spool.remote_workdir.as_deref());
            attempt.remote_workdir = chosen.map(str::to_owned);
        }
    }

    fn take_details(&mut self, seen: &Seen<'_>) {
        let row = seen.row;
        self.job.placement = row.placement.clone();
        self.job.listed = row.attributes.clone();
        // A waiting job's priority changes all the time, which is not worth a write.
        if row.started_at.is_some() || self.job.priority.is_none() {
            self.job.priority = row.priority;
        }
        if self.job.is_adopted() {
            self.job.name = row.name.clone();
            self.job.comment = row.comment.clone();
            self.job.stdout = row.stdout.clone();
            self.job.stderr = row.stderr.clone();
        }
    }

    fn forward_request(&mut self, attempt: &Attempt, seen: &Seen<'_>) {
        let Some(request) = self.job.control.clone() else { return };
        if request.only_if.is_some() {
            return self.forward_conditional_request(&request, attempt, seen);
        }
        let state = &seen.row.state;
        if request.action == JobAction::Release
            && *state == NativeState::Pending
            && early_submit::has_lost_dependency(&self.job, seen.row)
        {
            return self.send_command(CommandKind::Unpark(None), attempt, seen);
        }
        let (action, done) = match request.action {
            JobAction::Requeue if self.job.is_adopted() => {
                (JobAction::Requeue, self.job.restarts > request.restarts)
            }
            JobAction::Cancel | JobAction::Requeue => (JobAction::Cancel, false),
            JobAction::Hold => (JobAction::Hold, *state == NativeState::Held),
            JobAction::Release => (JobAction::Release, *state != NativeState::Held),
        };
        if done && seen.asked_at < request.at {
            // An opposite command may have gone out since that listing.
            self.look_again(attempt);
        } else if done {
            self.job.control = None;
        } else if let Some(at) =
            request.tried_at.filter(|_| seen.row.pending_reason == PendingReason::LaunchFailure)
        {
            if seen.asked_at < at {
                return self.look_again(attempt);
            }
            let why = format!(
                "{} has it in error still or again, and a release is tried once",
                attempt.cluster
            );
            self.events.extend(control::refused(&mut self.job, action, &why, self.now));
        } else if action == JobAction::Hold
            && (*state != NativeState::Pending || attempt.current_claim().is_some())
        {
            let why = "the job was no longer waiting";
            self.events.extend(control::refused(&mut self.job, action, why, self.now));
        } else {
            self.send_action(action, attempt, seen);
        }
    }

    /// Whether the job is held long after its claim, so that the run is over although no restart is
    /// counted. Grid Engine counts only a job's first restart, and a crashed controller can forget one.
    fn is_held_after_its_run(&self, attempt: &Attempt, seen: &Seen<'_>) -> bool {
        let is_old =
            |claim: &Claim| self.wall(seen.asked_at).duration_since(claim.at) > NODES_REPORT;
        seen.row.state == NativeState::Held
            && !attempt.is_run_forgotten()
            && attempt.claim().is_some_and(is_old)
    }

    /// Cancels the launch that a controller plans for a run it has forgotten, once no launch can start
    /// the script. Without a receipt, the run may be going at a member whose listing is too old to show it.
    fn cancel_relaunch(&mut self, attempt: &Attempt, seen: &Seen<'_>) {
        let is_shut_out = self.is_gate_closed(attempt) || self.has_lost_directory(attempt);
        let is_since_claim = |(_, asked_at): &(&str, Timestamp)| {
            attempt
                .claim()
                .is_none_or(|claim| self.wall(*asked_at).duration_since(claim.at) > CLOCK_SKEW)
        };
        let is_run_over = self.has_receipt() || seen.live_on.iter().all(is_since_claim);
        if attempt.is_run_forgotten() && is_shut_out && is_run_over {
            self.send_action(JobAction::Cancel, attempt, seen);
        }
    }

    /// Lets a queued attempt start if it waited only for its dependency, and returns whether it did.
    fn unpark(&mut self, attempt: &Attempt, seen: &Seen<'_>) -> bool {
        let is_due = early_submit::is_parked(&seen.row.attributes)
            && self.job.dependency.is_none()
            && !self.job.is_adopted();
        if is_due {
            let begin = self.job.asked.get(Attribute::Eligible).and_then(|time| time.parse().ok());
            self.send_command(CommandKind::Unpark(begin), attempt, seen);
        }
        is_due
    }

    /// Returns why a queued attempt waits, and lets it start if that was only its dependency.
    fn reason_to_wait(&mut self, attempt: &Attempt, seen: &Seen<'_>) -> Option<String> {
        if self.job.dependency.is_some() {
            return self.job.reason.clone();
        }
        if self.unpark(attempt, seen) {
            return Some(EventKind::DependencyMet.to_string());
        }
        Some(seen.row.reason.clone().unwrap_or_else(|| format!("queued on {}", attempt.cluster)))
    }

    fn in_queue(&mut self, attempt: &mut Attempt, seen: &Seen<'_>) {
        let row = seen.row;
        let ending_it =
            matches!(self.job.requested_action(), Some(JobAction::Cancel | JobAction::Requeue));
        let is_given_up =
            attempt.gate.is_closing() && !ending_it && attempt.current_claim().is_none();
        // A gate that is gone can never be seen closed.
        if is_given_up && !matches!(self.evidence.spool, Some(SpoolView::Missing)) {
            return self.replace_late_submit(attempt);
        }
        let (state, reason) = match row.state.as_state() {
            // The listing is older than the claim, or the controller has forgotten the launch.
            Some(state)
                if state.is_waiting()
                    && attempt.current_claim().is_some()
                    && !self.is_held_after_its_run(attempt, seen) =>
            {
                // If the controller has forgotten the start time too, no launch would settle the job.
                self.unpark(attempt, seen);
                self.cancel_relaunch(attempt, seen);
                let reason = format!("it has started, yet {} lists it as waiting", attempt.cluster);
                (if self.has_receipt() { State::Ending } else { State::Running }, Some(reason))
            }
            Some(State::Running)
                if attempt.zombie_since().is_some_and(|since| since < seen.asked_at) =>
            {
                self.cancel_relaunch(attempt, seen);
                let reason =
                    format!("its script has ended, yet {} lists it as running", attempt.cluster);
                (State::Ending, Some(reason))
            }
            // If this is a later launch, the gate ends it.
            Some(State::Running) if !self.has_receipt() => (State::Running, row.reason.clone()),
            Some(_) if attempt.is_run_forgotten() && row.state.is_live() => {
                self.cancel_relaunch(attempt, seen);
                (
                    State::Ending,
                    Some(format!("its script has ended, yet {} restarts it", attempt.cluster)),
                )
            }
            Some(State::Ending) => {
                (State::Ending, Some(format!("{} is ending it", attempt.cluster)))
            }
            Some(State::Pending) if early_submit::has_lost_dependency(&self.job, row) => {
                (State::Held, Some(early_submit::LOST_DEPENDENCY.to_owned()))
            }
            Some(state) if state.is_waiting() => {
                if row.pending_reason != PendingReason::LaunchFailure {
                    self.job.hold = state == State::Held;
                }
                (state, self.reason_to_wait(attempt, seen))
            }
            Some(state) => (state, row.reason.clone()),
            None => {
                let name = if let NativeState::Other(name) = &row.state { name } else { "" };
                let state = if self.job.state.is_final() { State::Ending } else { self.job.state };
                (state, Some(format!("{} lists it as {name}", attempt.cluster)))
            }
        };
        self.enter(state, reason);
        if !state.is_waiting() {
            self.job.started_at = row.started_at.or(self.job.started_at);
        }
    }
}
