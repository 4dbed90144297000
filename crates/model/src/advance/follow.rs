//! Moves the job with its active copy while that is in a queue, and carries out orders.

use super::Pass;
use crate::order::{self, Verb};
use crate::{Hindrance, JobCopy, NativeState, Seen, Sending, Sighting, State};

impl Pass<'_> {
    /// The job has no copy: none yet, or all are withdrawn.
    pub(super) fn unplaced(&mut self) {
        if self.job.state.is_final() {
            return;
        }
        match self.job.ordered() {
            Some(Verb::Cancel) => return self.cancel_unstarted(),
            Some(Verb::Hold) => self.job.hold = true,
            Some(Verb::Release) => self.job.hold = false,
            Some(Verb::Requeue) | None => {}
        }
        self.job.order = None;
        if self.job.backed_up_at.is_some() {
            return;
        }
        self.enter(self.job.waiting_state(), self.job.reason.clone());
    }

    pub(super) fn follow(&mut self, copy: &mut JobCopy, sighting: &Sighting<'_>) {
        self.read_claim(copy, sighting);
        self.read_working_directory(copy);
        self.note_controllers_during_run(copy);
        self.notice_forgotten_run(copy, sighting);
        if self.job.state.is_final() && !self.is_reopened(copy, sighting) {
            return;
        }
        self.job.cluster = copy.cluster.clone();
        self.job.restarts = copy.job_restarts();

        self.check_order_condition(copy, sighting);
        let ordered = self.job.ordered().filter(|_| !self.order_awaits_listing());
        if !self.job.is_adopted() && matches!(ordered, Some(Verb::Cancel | Verb::Requeue)) {
            if self.shut(copy) && copy.current_claim().is_none() {
                return self.withdraw_on_order(copy, sighting);
            }
        } else if copy.run_forgotten {
            self.shut(copy);
        } else if copy.current_claim().is_some() && !self.is_shut(copy) {
            // The wrapper was quicker than the `shut`.
            copy.closing = false;
            self.keep_started(copy);
        } else if self.leaves(copy, sighting) {
            return;
        }

        match sighting {
            Sighting::CouldNotTell(_) if self.job.state.is_final() => {}
            Sighting::CouldNotTell(why) => {
                if self.job.state.is_waiting() && copy.current_claim().is_some() {
                    self.enter(State::Running, None);
                }
                if why.is_some() {
                    self.set_stale(why.clone());
                }
            }
            Sighting::Absent { array_listed, id_reused, .. } => {
                self.id_reused = *id_reused && !array_listed;
                self.set_stale(None);
                if *array_listed && copy.gone {
                    self.record_removed_task(copy);
                }
                if copy.is_out() {
                    self.conclude_in_time(copy);
                }
            }
            Sighting::Seen(seen) => {
                self.set_stale(None);
                self.take_details(seen);
                self.pass_order_on(copy, seen);
                self.narrow(copy, seen);
                if copy.record.is_some() {
                    self.conclude_in_time(copy)
                } else {
                    self.in_queue(copy, seen)
                }
            }
        }
    }

    /// Whether a job that has ended is to be looked at again. If not, a copy that lives on is
    /// a leftover, and is removed if it is ours to remove.
    fn is_reopened(&mut self, copy: &mut JobCopy, sighting: &Sighting<'_>) -> bool {
        if self.job.state == State::Lost {
            return true;
        }
        let Sighting::Seen(seen) = sighting else { return false };
        let cancelled = self.job.ordered() == Some(Verb::Cancel);
        let requeued = copy.job_restarts() > self.job.restarts;
        let reopened = match &self.job.spool {
            Some(spool) => requeued && !cancelled && !copy.closing && !spool.cleaned,
            None => requeued || (seen.row.state.is_live() && !cancelled),
        };
        if reopened && !self.job.is_adopted() && copy.has_unchecked_restart(seen.row.restarts) {
            return false;
        }
        if reopened {
            self.enter(State::Pending, Some(format!("{} lists it again", copy.cluster)));
        } else if cancelled || !self.job.is_adopted() {
            self.tell(Verb::Cancel, copy, seen);
        } else if self.job.ordered() == Some(Verb::Requeue) {
            self.tell(Verb::Requeue, copy, seen);
        }
        reopened
    }

    pub(super) fn read_claim(&mut self, copy: &mut JobCopy, sighting: &Sighting<'_>) {
        let Some(claim) = self.claim_in_gate(copy) else { return };
        if copy.claim.as_ref() == Some(claim) {
            return;
        }
        // The claim names the native job that runs, whatever the submit answered.
        if copy.native_id.as_ref().is_some_and(|known| *known != claim.native_id) {
            copy.native_submit = None;
        }
        copy.native_id = Some(claim.native_id.clone());
        // It may have landed and started since the listings that were without it.
        if copy.absent_since.is_some() && copy.record.is_none() {
            (copy.gone, copy.absent_since, copy.out_since) = (false, None, None);
            self.look_again(copy);
        }
        copy.sending = Sending::Accepted;
        // A controller that crashes can forget a requeue, so an earlier listing's count may be too high.
        let listed = if let Sighting::Seen(seen) = sighting { seen.row.restarts } else { 0 };
        copy.restarts = claim.restart.max(listed);
        copy.admitted_restarts = copy.admitted_restarts.min(claim.restart);
        (copy.claim, copy.run_forgotten, copy.overstays_since) = (Some(claim.clone()), false, None);
        self.note(format!("gate: {} started the script on {}", copy.label(), claim.host));
        if copy.current_claim().is_some() {
            self.job.started_at = Some(claim.at);
        }
    }

    /// The node may lack a working directory that the cluster's submit host has.
    fn read_working_directory(&self, copy: &mut JobCopy) {
        let chosen = self.spool().and_then(|spool| spool.other_directory());
        if copy.stand_in.is_none() && self.job.routing.abroad.contains(&copy.via) {
            copy.stand_in = chosen.map(str::to_owned);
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

    fn pass_order_on(&mut self, copy: &JobCopy, seen: &Seen<'_>) {
        let Some(order) = self.job.order.clone() else { return };
        if order.only_if.is_some() {
            return self.pass_conditional_order_on(&order, copy, seen);
        }
        let state = &seen.row.state;
        let (verb, done) = match order.verb {
            Verb::Requeue if self.job.is_adopted() => {
                (Verb::Requeue, self.job.restarts > order.restarts)
            }
            Verb::Cancel | Verb::Requeue => (Verb::Cancel, false),
            Verb::Hold => (Verb::Hold, *state == NativeState::Held),
            Verb::Release => (Verb::Release, *state != NativeState::Held),
        };
        if done && seen.asked_at < order.at {
            // An opposite command may have gone out since that listing.
            self.look_again(copy);
        } else if done {
            self.job.order = None;
        } else if let Some(at) =
            order.tried_at.filter(|_| seen.row.hindrance == Hindrance::FalseStart)
        {
            if seen.asked_at < at {
                return self.look_again(copy);
            }
            let why = format!(
                "{} has it in error still or again, and a release is tried once",
                copy.cluster
            );
            self.events.extend(order::refused(&mut self.job, verb, &why, self.now));
        } else if verb == Verb::Hold
            && (*state != NativeState::Pending || copy.current_claim().is_some())
        {
            let why = "the job was no longer waiting";
            self.events.extend(order::refused(&mut self.job, verb, why, self.now));
        } else {
            self.tell(verb, copy, seen);
        }
    }

    fn in_queue(&mut self, copy: &mut JobCopy, seen: &Seen<'_>) {
        let row = seen.row;
        let ending_it = matches!(self.job.ordered(), Some(Verb::Cancel | Verb::Requeue));
        if copy.closing && !ending_it && copy.current_claim().is_none() {
            return self.replace_latecomer(copy);
        }
        let (state, reason) = match row.state.as_state() {
            // The listing is older than the claim, or the controller has forgotten the launch.
            Some(state) if state.is_waiting() && copy.current_claim().is_some() => {
                let ended = self.spool().is_some_and(|spool| spool.receipt.is_some());
                if copy.run_forgotten && self.is_shut(copy) {
                    self.tell(Verb::Cancel, copy, seen);
                }
                let reason = format!("it has started, yet {} lists it as waiting", copy.cluster);
                (if ended { State::Ending } else { State::Running }, Some(reason))
            }
            Some(State::Running) if copy.overstays_since.is_some_and(|it| it < seen.asked_at) => {
                if copy.run_forgotten && self.is_shut(copy) {
                    self.tell(Verb::Cancel, copy, seen);
                }
                let reason =
                    format!("its script has ended, yet {} lists it as running", copy.cluster);
                (State::Ending, Some(reason))
            }
            Some(_) if copy.run_forgotten && row.state.is_live() => {
                if self.is_shut(copy) {
                    self.tell(Verb::Cancel, copy, seen);
                }
                (
                    State::Ending,
                    Some(format!("its script has ended, yet {} restarts it", copy.cluster)),
                )
            }
            Some(State::Ending) => (State::Ending, Some(format!("{} is ending it", copy.cluster))),
            Some(state) if state.is_waiting() => {
                self.job.hold = state == State::Held;
                let queued = || format!("queued on {}", copy.cluster);
                (state, Some(row.reason.clone().unwrap_or_else(queued)))
            }
            Some(state) => (state, row.reason.clone()),
            None => {
                let name = if let NativeState::Other(name) = &row.state { name } else { "" };
                let state = if self.job.state.is_final() { State::Ending } else { self.job.state };
                (state, Some(format!("{} lists it as {name}", copy.cluster)))
            }
        };
        self.enter(state, reason);
        if !state.is_waiting() {
            self.job.started_at = row.started_at.or(self.job.started_at);
        }
    }
}
