//! The router's decision for one waiting job: place it, move it, or add to its race.

use std::borrow::Cow;

use jiff::{SignedDuration, Timestamp};

use super::choose::{Choice, choose, unavailability};
use super::{ClusterSnapshots, Route, RuledOut, Start, Unavailability};
use crate::{Attempt, Event, Job, PendingReason, State};

/// How long a copy may wait before a cluster with room gets the job. It doubles with each move,
/// since a move gives up the job's place in line.
pub fn patience(moves: u32) -> SignedDuration {
    SignedDuration::from_secs(10 << moves.min(10))
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// How long a cluster may be silent before its waiting jobs move.
    pub move_after: SignedDuration,
    /// A cluster where so many copies of raced jobs wait gets no job's second copy.
    pub race_limit: u32,
    /// How far `now`, which is monotonic, is ahead of the system's clock, which the loads go by.
    pub clock_lead: SignedDuration,
}

impl Policy {
    pub const USUAL_RACE_LIMIT: u32 = 50;
}

/// Whether the job has a copy that is to stay.
pub fn is_placed(job: &Job) -> bool {
    job.live_attempts().any(|attempt| attempt.unwanted.is_none())
}

/// The job as it should be, and what to add to its history, if anything is to change.
pub fn steer(
    job: &Job,
    snapshots: &mut ClusterSnapshots<'_>,
    policy: &Policy,
    now: Timestamp,
) -> Option<(Job, Vec<Event>)> {
    let is_free = job.order.is_none() && job.dependency.is_none() && job.array.is_none();
    if job.is_adopted() || !job.state.is_waiting() || !is_free || job.backed_up_at.is_some() {
        return None;
    }
    let wall = now.checked_sub(policy.clock_lead).unwrap_or(now);
    let mut turn =
        Turn { job: Cow::Borrowed(job), events: Vec::new(), snapshots, policy, now, wall };
    if job.routing.targets.iter().any(|name| unavailability(turn.snapshots, name).is_some()) {
        turn.job
            .to_mut()
            .routing
            .targets
            .retain(|name| unavailability(turn.snapshots, name).is_none());
    }
    if job.not_before.is_none_or(|time| time <= now) {
        if !is_placed(job) && turn.job.routing.targets.is_empty() {
            turn.place();
        } else if job.routing.has_other_than(&job.submitted_to) {
            job.live_attempts().for_each(|attempt| turn.reconsider(attempt));
        }
        let is_won = job.live_attempts().any(|attempt| attempt.claim.is_some());
        if turn.job.routing.is_race() && turn.job.state == State::Pending && !is_won {
            turn.add_rivals();
        }
    }
    match turn.job {
        Cow::Owned(changed) if changed != *job => Some((changed, turn.events)),
        _ => None,
    }
}

struct Turn<'a, 'b> {
    job: Cow<'a, Job>,
    events: Vec<Event>,
    snapshots: &'a mut ClusterSnapshots<'b>,
    policy: &'a Policy,
    now: Timestamp,
    wall: Timestamp,
}

impl Turn<'_, '_> {
    fn objection(&self, name: &str) -> Option<RuledOut> {
        self.snapshots.get(name)?.objection(name, self.job.routing.resources_on(name))
    }

    fn place(&mut self) {
        let candidates = self.job.routing.candidates.iter();
        for objection in candidates.filter_map(|name| self.objection(name)).collect::<Vec<_>>() {
            // The job cannot end while a copy that is on its way out could still start.
            if self.job.active_attempt().is_some() {
                return;
            }
            self.events.extend(self.job.to_mut().lose_candidate(objection, self.now));
        }
        if self.job.state.is_final() {
            return;
        }
        let routing = &self.job.routing;
        match choose(
            routing,
            &routing.candidates.iter().collect::<Vec<_>>(),
            self.snapshots,
            self.wall,
        ) {
            Choice::Later => {}
            Choice::Nowhere(closed) => self.wait(&closed),
            choice => self.send(choice),
        }
    }

    fn wait(&mut self, closed: &[(String, Unavailability)]) {
        let each: Vec<String> = closed.iter().map(|(name, why)| format!("{name} {why}")).collect();
        let reason = format!("no cluster can take it for now: {}", each.join("; "));
        if self.job.reason.as_ref() == Some(&reason) || self.job.active_attempt().is_some() {
            return;
        }
        let silent = closed.iter().all(|(_, why)| matches!(why, Unavailability::Silent { .. }));
        let job = self.job.to_mut();
        job.cluster = job.routing.only_candidate();
        job.stale = silent.then(|| reason.clone());
        job.reason = Some(reason);
    }

    fn send(&mut self, choice: Choice) {
        let Choice::Cluster { name, start, statuses } = choice else { return };
        let job = self.job.to_mut();
        if job.routing.candidates.len() > 1 {
            let each: Vec<String> =
                statuses.iter().map(|it| format!("{} {}", it.cluster, it.was)).collect();
            let (route, each) = (job.routing.route, each.join("; "));
            self.events.push(Event::note(self.now, format!("routed to {name} by {route}: {each}")));
        }
        if job.active_attempt().is_none() {
            (job.cluster, job.stale) = (name.clone(), None);
            job.reason = Some(format!("about to be submitted to {name}"));
        }
        job.routing.expected_at_once = matches!(start, Start::Now { .. }) && !job.hold;
        job.routing.statuses = statuses;
        self.target(name);
    }

    fn target(&mut self, name: String) {
        if let Some(snapshot) = self.snapshots.get_mut(name.as_str()) {
            snapshot.book(&name, &self.job, self.wall);
        }
        self.job.to_mut().routing.targets.push(name);
    }

    /// Why the copy's cluster will not start it, if that is so.
    fn dead_end(&self, attempt: &Attempt) -> Option<String> {
        match unavailability(self.snapshots, &attempt.submitted_to)? {
            Unavailability::Silent { since, .. } => {
                // In a native federation, a sibling of the silent cluster may still list it.
                let unseen = self.job.stale.is_some() || attempt.reach.len() < 2;
                let long = self.now.duration_since(since) >= self.policy.move_after;
                (unseen && long).then(|| format!("{} is not answering", attempt.submitted_to))
            }
            Unavailability::Unheard => None,
            unavailability => Some(format!("{} {unavailability}", attempt.submitted_to)),
        }
    }

    /// Moves the job off a copy's cluster if that has closed, or if another has room for it.
    fn reconsider(&mut self, attempt: &Attempt) {
        let (job, routing) = (&*self.job, &self.job.routing);
        if attempt.unwanted.is_some() || attempt.closing || attempt.is_out() {
            return;
        }
        let dead_end = self.dead_end(attempt);
        let has_rival = job
            .live_attempts()
            .any(|it| it.submitted_to != attempt.submitted_to && it.unwanted.is_none());
        if has_rival {
            if let Some(why) = dead_end {
                self.job.to_mut().give_up_attempt_on(&attempt.submitted_to, &why);
            }
            return;
        }
        let waited = self.now.duration_since(attempt.sent_at) >= patience(routing.moves);
        let stuck = waited
            && job.state == State::Pending
            && job.stale.is_none()
            && attempt.native_state.is_some()
            && attempt.pending_reason != PendingReason::Itself
            && (routing.route != Route::FirstFit || routing.expected_at_once);
        if !routing.targets.is_empty() || (dead_end.is_none() && !stuck) {
            return;
        }
        let own_gate =
            self.snapshots.get(attempt.submitted_to.as_str()).map(|snapshot| snapshot.gate);
        let serves = |name: &&String| {
            let Some(snapshot) =
                self.snapshots.get(name.as_str()).filter(|_| **name != attempt.submitted_to)
            else {
                return false;
            };
            match (&dead_end, routing.route) {
                (Some(_), _) | (None, Route::FirstFit) => self.objection(name).is_none(),
                // A race gets there by another copy, if the two can share a gate.
                (None, Route::Race)
                    if Some(snapshot.gate) == own_gate && attempt.claim.is_none() =>
                {
                    false
                }
                (None, _) => snapshot.starts_at_once(routing.resources_on(name), self.wall),
            }
        };
        let others: Vec<&String> = routing.candidates.iter().filter(serves).collect();
        let choice = choose(routing, &others, self.snapshots, self.wall);
        let Choice::Cluster { name, start, .. } = &choice else { return };
        // A move gives up the job's place in line, so it is not made on an old load.
        if dead_end.is_none()
            && matches!(start, Start::Now { .. })
            && self.snapshots.get_mut(name.as_str()).is_some_and(|snapshot| snapshot.want_news())
        {
            return;
        }
        let why = match (dead_end, start) {
            (Some(why), _) => why,
            (None, Start::Now { .. }) => format!("{name} has room for it"),
            // First-fit chose a cluster that did not start it after all, so the rest of its rule applies.
            (None, Start::Later { .. }) if routing.candidates.last() == Some(name) => {
                format!("{} has not started it", attempt.submitted_to)
            }
            (None, _) => return,
        };
        let job = self.job.to_mut();
        job.give_up_attempt_on(&attempt.submitted_to, &why);
        job.routing.moves = job.routing.moves.saturating_add(1);
        self.events
            .push(Event::note(self.now, format!("moving off {}: {why}", attempt.submitted_to)));
        self.send(choice);
    }

    fn add_rivals(&mut self) {
        let (job, routing) = (&*self.job, &self.job.routing);
        let staying = job
            .live_attempts()
            .filter(|attempt| attempt.unwanted.is_none())
            .map(|attempt| &attempt.submitted_to);
        let first = staying.chain(&routing.targets).next();
        let Some(gate) = first.and_then(|name| Some(self.snapshots.get(name.as_str())?.gate))
        else {
            return;
        };
        let joins = |name: &&String| {
            let Some(snapshot) = self.snapshots.get(name.as_str()) else { return false };
            snapshot.unavailability.is_none()
                && snapshot.gate == gate
                && snapshot.load.as_ref().is_some_and(|load| load.raced < self.policy.race_limit)
                && !routing.targets.contains(name)
                && job.live_attempts().all(|attempt| attempt.submitted_to != **name)
                && self.objection(name).is_none()
        };
        let rivals: Vec<String> = routing.candidates.iter().filter(joins).cloned().collect();
        rivals.into_iter().for_each(|name| self.target(name));
    }
}
