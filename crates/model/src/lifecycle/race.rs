//! A job with several live attempts: the first to claim the gate becomes its only one.
//!
//! Nothing here ends a job or follows a run. This module only reduces the attempts to one, or to
//! none for a cancel, and leaves the rest to the next reconciliation.

use std::cmp::Reverse;

use super::{Action, CLOCK_SKEW, Reconciliation, outcome};
use crate::control::JobAction;
use crate::gate::Entry;
use crate::{
    Attempt, Ending, NativeState, Observation, PendingReason, Presence, State, SubmitStatus,
};

type Competitor<'r, 'a> = (&'r mut Attempt, &'a Observation<'a>);

/// Ranks attempts by what the schedulers alone say of whether each has started the script.
fn likelihood_of_a_run(attempt: &Attempt) -> u8 {
    let waits = matches!(attempt.native_state, Some(NativeState::Pending | NativeState::Held));
    match attempt.record() {
        Some(record) if outcome::never_began(record) => 0,
        Some(record) if record.started_at.is_none() => 1,
        None if waits && !attempt.is_gone() => 1,
        Some(record) if outcome::was_refused(record) => 2,
        None if attempt.ran_on.is_none() => 3,
        _ => 4,
    }
}

impl Reconciliation<'_> {
    pub(super) fn race(&mut self, competitors: &mut [Competitor<'_, '_>]) {
        competitors
            .iter_mut()
            .for_each(|(attempt, observation)| self.read_claim(attempt, observation));
        if let Some(winner) = competitors.iter().find(|(attempt, _)| attempt.claim().is_some()) {
            let why = format!("{} started first", winner.0.label());
            for (attempt, observation) in
                competitors.iter_mut().filter(|(attempt, _)| attempt.claim().is_none())
            {
                self.withdraw(attempt, observation, &why);
            }
            self.job.routing.targets.clear();
            return self.actions.push(Action::Again);
        }
        if self.has_lost_its_gate(competitors) {
            if self.may_mistake_the_winner(competitors) {
                competitors.iter().for_each(|(attempt, _)| self.look_again(attempt));
                return self.report(competitors);
            }
            competitors.sort_by_key(|(attempt, _)| Reverse(likelihood_of_a_run(attempt)));
            for (attempt, observation) in competitors.iter_mut().skip(1) {
                self.withdraw(attempt, observation, "the job's directory was deleted");
            }
            return self.actions.push(Action::Again);
        }
        self.mark_unwanted(competitors);
        self.close_to_unwanted(competitors);
        if competitors.iter().any(|(attempt, _)| attempt.is_withdrawn()) {
            return self.actions.push(Action::Again);
        }
        self.report(competitors);
    }

    /// Whether the directory is gone and the race has to be decided without it. No attempt can start
    /// any more, but one may have started before.
    fn has_lost_its_gate(&self, competitors: &[Competitor<'_, '_>]) -> bool {
        let still_waits = |(attempt, _): &Competitor<'_, '_>| {
            !attempt.is_out()
                && attempt.ran_on.is_none()
                && attempt.pending_reason != PendingReason::LaunchFailure
        };
        competitors.iter().all(|(attempt, _)| self.has_lost_directory(attempt))
            && (self.job.control.is_some() || !competitors.iter().all(still_waits))
    }

    /// Whether the listings are too early to show which attempt has the script. A wrapper that the
    /// gate stops is listed as running for a moment, and the winner may still be listed as waiting.
    fn may_mistake_the_winner(&self, competitors: &[Competitor<'_, '_>]) -> bool {
        let listings = competitors.iter().filter_map(|(_, observation)| match observation {
            Observation::Seen(seen) => Some(seen),
            _ => None,
        });
        let last_launch = listings.clone().filter_map(|seen| seen.row.started_at).max();
        let oldest = listings.map(|seen| self.wall(seen.asked_at)).min();
        self.job.requested_action() != Some(JobAction::Cancel)
            && oldest.zip(last_launch).is_some_and(|(listed, launched)| {
                listed.duration_since(launched).abs() < CLOCK_SKEW
            })
    }

    /// Marks the attempts that are to be withdrawn.
    fn mark_unwanted(&mut self, competitors: &mut [Competitor<'_, '_>]) {
        // If all attempts are out, one is kept, so that the next reconciliation finds the cause. A
        // cancelled attempt sorts last, so that it is the one that is kept.
        competitors.sort_by_key(|(attempt, _)| {
            attempt.record().is_some_and(|record| record.ending == Ending::Cancelled)
        });
        let mut staying =
            competitors.iter().filter(|(attempt, _)| attempt.unwanted.is_none()).count();
        for (attempt, observation) in
            competitors.iter_mut().filter(|(attempt, _)| attempt.unwanted.is_none())
        {
            if self.job.requested_action() == Some(JobAction::Cancel) {
                attempt.unwanted = Some("the job is cancelled".to_owned());
            } else if staying > 1 {
                self.give_up_if_hopeless(attempt, observation);
                self.give_up_if_out(attempt);
                staying -= usize::from(attempt.unwanted.is_some());
            }
        }
        // A user can hold the attempts with the schedulers' own commands. Once every attempt is
        // held, the race ends as it does after Onequeue's hold.
        let is_held = |(attempt, _): &Competitor<'_, '_>| attempt.is_held_on_request();
        let native_hold = competitors.iter().all(is_held).then_some(JobAction::Hold);
        // An attempt that has just left its queue was not held. If all the others are, a move that
        // comes before the race has ended must still submit the job as held.
        let is_queued = |(attempt, _): &&Competitor<'_, '_>| attempt.presence == Presence::Queued;
        let mut queued = competitors.iter().filter(is_queued).peekable();
        self.job.hold |= queued.peek().is_some() && queued.all(is_held);
        match self.job.requested_action().or(native_hold) {
            Some(JobAction::Hold) => {
                let staying =
                    competitors.iter_mut().filter(|(attempt, _)| attempt.unwanted.is_none());
                staying
                    .skip(1)
                    .for_each(|(attempt, _)| attempt.unwanted = Some("the job is held".to_owned()));
            }
            Some(JobAction::Release) => self.job.control = None,
            _ => {}
        }
    }

    fn give_up_if_out(&mut self, attempt: &mut Attempt) {
        // Only a read of the gate, later than the listing, shows that the attempt did not run.
        if !attempt.is_out() || self.spool().is_none() {
            return;
        }
        match (attempt.record().map(|record| record.ending), attempt.submit.clone()) {
            (Some(Ending::Failed | Ending::NodeFail), _) => {
                attempt.launch_failed = true;
                self.give_up(attempt, "failed the job before its script started".to_owned());
            }
            (Some(_), _) => {
                self.give_up(attempt, "ended the attempt while it waited".to_owned());
            }
            (None, SubmitStatus::Unknown { why, refusal: true }) => {
                self.give_up(attempt, format!("rejected the job: {why}"));
            }
            (None, _) => crate::dispatch::back_off(&mut self.job, self.now),
        }
        attempt.unwanted.get_or_insert_with(|| "it is gone from its queue".to_owned());
    }

    /// Opens the gate to the wanted attempts alone, and withdraws the others once the gate shows
    /// that.
    fn close_to_unwanted(&mut self, competitors: &mut [Competitor<'_, '_>]) {
        let staying = competitors.iter().filter(|(attempt, _)| attempt.unwanted.is_none());
        let staying: Vec<_> =
            staying.filter_map(|(attempt, _)| attempt.submission_id.clone()).collect();
        let entry = if staying.is_empty() { Entry::Closed } else { Entry::Open(staying) };
        for (attempt, observation) in competitors {
            let Some((why, submission_id)) =
                attempt.unwanted.clone().zip(attempt.submission_id.as_ref())
            else {
                continue;
            };
            match self.spool() {
                Some(spool) if spool.gate.has_passed_over(submission_id, attempt.gate_index) => {
                    self.withdraw(attempt, observation, &why);
                }
                Some(_) => self.append(entry.clone()),
                None if self.evidence.spool.is_none() => self.actions.push(Action::Again),
                None => {}
            }
        }
    }

    fn report(&mut self, competitors: &[Competitor<'_, '_>]) {
        let trouble = |(_, observation): &Competitor<'_, '_>| match observation {
            Observation::CouldNotTell(why) => why.clone(),
            _ => None,
        };
        let troubles: Option<Vec<String>> = competitors.iter().map(trouble).collect();
        self.set_stale(troubles.map(|whys| whys.join("; ")));
        let place = |(attempt, observation): &Competitor<'_, '_>| match observation {
            Observation::Seen(seen) if let Some(why) = &seen.row.reason => {
                format!("{} ({why})", attempt.cluster)
            }
            Observation::CouldNotTell(Some(_)) => format!("{} (not answering)", attempt.cluster),
            _ => attempt.cluster.clone(),
        };
        let places: Vec<String> = competitors.iter().map(place).collect();
        self.job.hold = false;
        self.enter(State::Pending, Some(format!("racing on {}", places.join(", "))));
        if let Some((attempt, _)) = competitors.iter().max_by_key(|(attempt, _)| attempt.sent_at) {
            self.job.cluster = attempt.cluster.clone();
        }
    }
}
