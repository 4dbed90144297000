//! Moves the job with its active copy while that is in a queue, and carries out orders.

use super::Pass;
use crate::order::{self, JobAction};
use crate::{Attempt, NativeState, Observation, PendingReason, Seen, Sending, State};

impl Pass<'_> {
    /// The job has no copy: none yet, or all are withdrawn.
    pub(super) fn unplaced(&mut self) {
        if self.job.state.is_final() {
            return;
        }
        match self.job.ordered() {
            Some(JobAction::Cancel) => return self.cancel_unstarted(),
            Some(JobAction::Hold) => self.job.hold = true,
            Some(JobAction::Release) => self.job.hold = false,
            Some(JobAction::Requeue) | None => {}
        }
        self.job.order = None;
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

        self.check_order_condition(attempt, observation);
        let ordered = self.job.ordered().filter(|_| !self.order_awaits_listing());
        if !self.job.is_adopted() && matches!(ordered, Some(JobAction::Cancel | JobAction::Requeue))
        {
            if self.shut(attempt) && attempt.current_claim().is_none() {
                return self.withdraw_on_order(attempt, observation);
            }
        } else if attempt.run_forgotten {
            self.shut(attempt);
        } else if attempt.current_claim().is_some() && !self.is_shut(attempt) {
            // The wrapper was quicker than the `shut`.
            attempt.closing = false;
            self.keep_started(attempt);
        } else if self.leaves(attempt, observation) {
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
                if *array_listed && attempt.gone {
                    self.record_removed_task(attempt);
                }
                if attempt.is_out() {
                    self.conclude_in_time(attempt);
                }
            }
            Observation::Seen(seen) => {
                self.set_stale(None);
                self.take_details(seen);
                self.pass_order_on(attempt, seen);
                self.narrow(attempt, seen);
                if attempt.record.is_some() {
                    self.conclude_in_time(attempt)
                } else {
                    self.in_queue(attempt, seen)
                }
            }
        }
    }

    /// Whether a job that has ended is to be looked at again. If not, a copy that lives on is
    /// a leftover, and is removed if it is ours to remove.
    fn is_reopened(&mut self, attempt: &mut Attempt, observation: &Observation<'_>) -> bool {
        if self.job.state == State::Lost {
            return true;
        }
        let Observation::Seen(seen) = observation else { return false };
        let cancelled = self.job.ordered() == Some(JobAction::Cancel);
        let requeued = attempt.job_restarts() > self.job.restarts;
        let reopened = match &self.job.spool {
            Some(spool) => requeued && !cancelled && !attempt.closing && !spool.cleaned,
            None => requeued || (seen.row.state.is_live() && !cancelled),
        };
        if reopened && !self.job.is_adopted() && attempt.has_unchecked_restart(seen.row.restarts) {
            return false;
        }
        if reopened {
            self.enter(State::Pending, Some(format!("{} lists it again", attempt.cluster)));
        } else if cancelled || !self.job.is_adopted() {
            self.tell(JobAction::Cancel, attempt, seen);
        } else if self.job.ordered() == Some(JobAction::Requeue) {
            self.tell(JobAction::Requeue, attempt, seen);
        }
        reopened
    }

    pub(super) fn read_claim(&mut self, attempt: &mut Attempt, observation: &Observation<'_>) {
        let Some(claim) = self.claim_in_gate(attempt) else { return };
        if attempt.claim.as_ref() == Some(claim) {
            return;
        }
        // The claim names the native job that runs, whatever the submit answered.
        if attempt.native_id.as_ref().is_some_and(|known| *known != claim.native_id) {
            attempt.native_submit = None;
        }
        attempt.native_id = Some(claim.native_id.clone());
        // It may have landed and started since the listings that were without it.
        if attempt.absent_since.is_some() && attempt.record.is_none() {
            (attempt.gone, attempt.absent_since, attempt.out_since) = (false, None, None);
            self.look_again(attempt);
        }
        attempt.sending = Sending::Accepted;
        // A controller that crashes can forget a requeue, so an earlier listing's count may be too high.
        let listed = if let Observation::Seen(seen) = observation { seen.row.restarts } else { 0 };
        attempt.restarts = claim.restart.max(listed);
        attempt.admitted_restarts = attempt.admitted_restarts.min(claim.restart);
        (attempt.claim, attempt.run_forgotten, attempt.overstays_since) =
            (Some(claim.clone()), false, None);
        self.note(format!("gate: {} started the script on {}", attempt.label(), claim.host));
        if attempt.current_claim().is_some() {
            self.job.started_at = Some(claim.at);
        }
    }

    /// The node may lack a working directory that the cluster's submit host has.
    fn read_working_directory(&self, attempt: &mut Attempt) {
        let chosen = self.spool().and_then(|spool| spool.other_directory());
        if attempt.remote_workdir.is_none()
            && self.job.routing.needs_staging.contains(&attempt.submitted_to)
        {
            attempt.remote_workdir = chosen.map(str::to_owned);
        }
    }

    fn take_details(&mut self, seen: &Seen<'_>) {
        let row = seen.row;
        (self.job.placement, self.job.listed) = (row.placement.clone(), row.particulars.clone());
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

    fn pass_order_on(&mut self, attempt: &Attempt, seen: &Seen<'_>) {
        let Some(order) = self.job.order.clone() else { return };
        if order.only_if.is_some() {
            return self.pass_conditional_order_on(&order, attempt, seen);
        }
        let state = &seen.row.state;
        let (verb, done) = match order.verb {
            JobAction::Requeue if self.job.is_adopted() => {
                (JobAction::Requeue, self.job.restarts > order.restarts)
            }
            JobAction::Cancel | JobAction::Requeue => (JobAction::Cancel, false),
            JobAction::Hold => (JobAction::Hold, *state == NativeState::Held),
            JobAction::Release => (JobAction::Release, *state != NativeState::Held),
        };
        if done && seen.asked_at < order.at {
            // An opposite command may have gone out since that listing.
            self.look_again(attempt);
        } else if done {
            self.job.order = None;
        } else if let Some(at) =
            order.tried_at.filter(|_| seen.row.pending_reason == PendingReason::FalseStart)
        {
            if seen.asked_at < at {
                return self.look_again(attempt);
            }
            let why = format!(
                "{} has it in error still or again, and a release is tried once",
                attempt.cluster
            );
            self.events.extend(order::refused(&mut self.job, verb, &why, self.now));
        } else if verb == JobAction::Hold
            && (*state != NativeState::Pending || attempt.current_claim().is_some())
        {
            let why = "the job was no longer waiting";
            self.events.extend(order::refused(&mut self.job, verb, why, self.now));
        } else {
            self.tell(verb, attempt, seen);
        }
    }

    fn in_queue(&mut self, attempt: &mut Attempt, seen: &Seen<'_>) {
        let row = seen.row;
        let ending_it = matches!(self.job.ordered(), Some(JobAction::Cancel | JobAction::Requeue));
        if attempt.closing && !ending_it && attempt.current_claim().is_none() {
            return self.replace_latecomer(attempt);
        }
        let (state, reason) = match row.state.as_state() {
            // The listing is older than the claim, or the controller has forgotten the launch.
            Some(state) if state.is_waiting() && attempt.current_claim().is_some() => {
                let ended = self.spool().is_some_and(|spool| spool.receipt.is_some());
                if attempt.run_forgotten && self.is_shut(attempt) {
                    self.tell(JobAction::Cancel, attempt, seen);
                }
                let reason = format!("it has started, yet {} lists it as waiting", attempt.cluster);
                (if ended { State::Ending } else { State::Running }, Some(reason))
            }
            Some(State::Running)
                if attempt.overstays_since.is_some_and(|it| it < seen.asked_at) =>
            {
                if attempt.run_forgotten && self.is_shut(attempt) {
                    self.tell(JobAction::Cancel, attempt, seen);
                }
                let reason =
                    format!("its script has ended, yet {} lists it as running", attempt.cluster);
                (State::Ending, Some(reason))
            }
            Some(_) if attempt.run_forgotten && row.state.is_live() => {
                if self.is_shut(attempt) {
                    self.tell(JobAction::Cancel, attempt, seen);
                }
                (
                    State::Ending,
                    Some(format!("its script has ended, yet {} restarts it", attempt.cluster)),
                )
            }
            Some(State::Ending) => {
                (State::Ending, Some(format!("{} is ending it", attempt.cluster)))
            }
            Some(state) if state.is_waiting() => {
                self.job.hold = state == State::Held;
                let queued = || format!("queued on {}", attempt.cluster);
                (state, Some(row.reason.clone().unwrap_or_else(queued)))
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
