//! The router's decision for one waiting job: place the job, move it, or add a cluster to its race.

use std::borrow::Cow;

use jiff::{SignedDuration, Timestamp};

use super::choose::{Choice, choose, unavailability};
use super::{ClusterSnapshots, Route, RuledOut, Start, Unavailability};
use crate::{Attempt, Event, EventKind, Job, PendingReason, State};

/// Returns how long an attempt may wait before a cluster with room gets the job. The time doubles
/// with each move, since a move gives up the job's place in the queue.
pub fn move_delay(moves: u32) -> SignedDuration {
    SignedDuration::from_secs(10 << moves.min(10))
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// How long a cluster may be unreachable before its waiting jobs move.
    pub move_after: SignedDuration,
    /// A cluster where this many attempts of raced jobs wait gets no job's second attempt.
    pub race_limit: u32,
    /// How far `now`, which is monotonic, is ahead of the system's clock, which the loads go by.
    pub clock_lead: SignedDuration,
}

impl Policy {
    pub const USUAL_RACE_LIMIT: u32 = 50;
}

/// Whether the job has an attempt that is to stay.
pub fn is_placed(job: &Job) -> bool {
    job.live_attempts().any(|attempt| attempt.unwanted.is_none())
}

/// Returns the changed job and the events for its history, or `None` if nothing is to change.
pub fn place(
    job: &Job,
    snapshots: &mut ClusterSnapshots<'_>,
    policy: &Policy,
    now: Timestamp,
) -> Option<(Job, Vec<Event>)> {
    let is_free = job.control.is_none() && job.dependency.is_none() && !job.is_array();
    if job.is_adopted() || !job.state.is_waiting() || !is_free || job.backed_up_at.is_some() {
        return None;
    }
    let wall = now.checked_sub(policy.clock_lead).unwrap_or(now);
    let mut decision =
        Decision { job: Cow::Borrowed(job), events: Vec::new(), snapshots, policy, now, wall };
    let is_open =
        |name: &String| unavailability(&job.routing, decision.snapshots, name, wall).is_none();
    if !job.routing.targets.iter().all(is_open) {
        decision.job.to_mut().routing.targets.retain(is_open);
    }
    if job.not_before.is_none_or(|time| time <= now) {
        if !is_placed(job) && decision.job.routing.targets.is_empty() {
            decision.place();
        } else if job.routing.has_other_than(&job.submitted_to) {
            job.live_attempts().for_each(|attempt| decision.reconsider(attempt));
        }
        let is_won = job.live_attempts().any(|attempt| attempt.claim().is_some());
        if decision.job.routing.is_race() && decision.job.state == State::Pending && !is_won {
            decision.add_competitors();
        }
    }
    match decision.job {
        Cow::Owned(changed) if changed != *job => Some((changed, decision.events)),
        _ => None,
    }
}

struct Decision<'a, 'b> {
    job: Cow<'a, Job>,
    events: Vec<Event>,
    snapshots: &'a mut ClusterSnapshots<'b>,
    policy: &'a Policy,
    now: Timestamp,
    wall: Timestamp,
}

impl Decision<'_, '_> {
    fn objection(&self, name: &str) -> Option<RuledOut> {
        self.snapshots.get(name)?.objection(name, self.job.routing.resources_on(name))
    }

    fn place(&mut self) {
        let candidates = self.job.routing.candidates.iter();
        for objection in candidates.filter_map(|name| self.objection(name)).collect::<Vec<_>>() {
            // The job cannot end while an unwanted attempt could still start.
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
        let unreachable =
            closed.iter().all(|(_, why)| matches!(why, Unavailability::Unreachable { .. }));
        let job = self.job.to_mut();
        job.cluster = job.routing.only_candidate();
        job.stale = unreachable.then(|| reason.clone());
        job.reason = Some(reason);
    }

    fn send(&mut self, choice: Choice) {
        let Choice::Cluster { name, start, statuses } = choice else { return };
        let job = self.job.to_mut();
        if job.routing.candidates.len() > 1 {
            let event = EventKind::Routed {
                cluster: name.clone(),
                route: job.routing.route,
                statuses: statuses.clone(),
            };
            self.events.push(event.at(self.now));
        }
        if job.active_attempt().is_none() {
            job.cluster = name.clone();
            job.stale = None;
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

    /// Returns why the attempt's cluster will not start the attempt, if that is so.
    fn dead_end(&self, attempt: &Attempt) -> Option<String> {
        match unavailability(&self.job.routing, self.snapshots, &attempt.submitted_to, self.wall)? {
            Unavailability::Unreachable { since, .. } => {
                // In a native federation, a sibling of the unreachable cluster may still list the
                // attempt.
                let unseen = self.job.stale.is_some() || attempt.eligible.len() < 2;
                let long = self.now.duration_since(since) >= self.policy.move_after;
                (unseen && long).then(|| format!("{} is not answering", attempt.submitted_to))
            }
            Unavailability::NotPolledYet => None,
            unavailability => Some(format!("{} {unavailability}", attempt.submitted_to)),
        }
    }

    /// Moves the job off the attempt's cluster if that cluster is unavailable, or if another has
    /// room.
    fn reconsider(&mut self, attempt: &Attempt) {
        let job = &*self.job;
        let routing = &job.routing;
        if attempt.unwanted.is_some() || attempt.gate.is_closing() || attempt.is_out() {
            return;
        }
        let dead_end = self.dead_end(attempt);
        let has_competitor = job
            .live_attempts()
            .any(|other| other.submitted_to != attempt.submitted_to && other.unwanted.is_none());
        if has_competitor {
            if let Some(why) = dead_end {
                self.job.to_mut().give_up_attempt_on(&attempt.submitted_to, &why);
            }
            return;
        }
        let waited = self.now.duration_since(attempt.sent_at) >= move_delay(routing.moves);
        let stuck = waited
            && job.state == State::Pending
            && job.stale.is_none()
            && attempt.native_state.is_some()
            && attempt.pending_reason != PendingReason::OwnOptions
            && (routing.route != Route::FirstFit || routing.expected_at_once);
        if !routing.targets.is_empty() || (dead_end.is_none() && !stuck) {
            return;
        }
        let own_gate =
            self.snapshots.get(attempt.submitted_to.as_str()).map(|snapshot| snapshot.gate_storage);
        let serves = |name: &&String| {
            let Some(snapshot) =
                self.snapshots.get(name.as_str()).filter(|_| **name != attempt.submitted_to)
            else {
                return false;
            };
            match (&dead_end, routing.route) {
                (Some(_), _) | (None, Route::FirstFit) => self.objection(name).is_none(),
                // A race reaches that cluster by another attempt, if the two attempts can share a
                // gate.
                (None, Route::Race)
                    if Some(snapshot.gate_storage) == own_gate && attempt.claim().is_none() =>
                {
                    false
                }
                (None, _) => snapshot.starts_at_once(routing.resources_on(name), self.wall),
            }
        };
        let others: Vec<&String> = routing.candidates.iter().filter(serves).collect();
        let choice = choose(routing, &others, self.snapshots, self.wall);
        let Choice::Cluster { name, start, .. } = &choice else { return };
        // A move gives up the job's place in the queue, so the decision is not based on an old
        // load.
        if dead_end.is_none()
            && matches!(start, Start::Now { .. })
            && self
                .snapshots
                .get_mut(name.as_str())
                .is_some_and(|snapshot| snapshot.request_refresh())
        {
            return;
        }
        let why = match (dead_end, start) {
            (Some(why), _) => why,
            (None, Start::Now { .. }) => format!("{name} has room for it"),
            // First-fit chose a cluster that did not start the job after all, so the job goes to
            // its last candidate.
            (None, Start::Later { .. }) if routing.candidates.last() == Some(name) => {
                format!("{} has not started it", attempt.submitted_to)
            }
            (None, _) => return,
        };
        let job = self.job.to_mut();
        job.give_up_attempt_on(&attempt.submitted_to, &why);
        job.routing.moves = job.routing.moves.saturating_add(1);
        let cluster = attempt.submitted_to.clone();
        self.events.push(EventKind::MovingOff { cluster, why }.at(self.now));
        self.send(choice);
    }

    fn add_competitors(&mut self) {
        let job = &*self.job;
        let routing = &job.routing;
        let staying = job
            .live_attempts()
            .filter(|attempt| attempt.unwanted.is_none())
            .map(|attempt| &attempt.submitted_to);
        let first = staying.chain(&routing.targets).next();
        let Some(gate) =
            first.and_then(|name| Some(self.snapshots.get(name.as_str())?.gate_storage))
        else {
            return;
        };
        let joins = |name: &&String| {
            let Some(snapshot) = self.snapshots.get(name.as_str()) else { return false };
            snapshot.unavailability_for(routing.resources_on(name), self.wall).is_none()
                && snapshot.gate_storage == gate
                && snapshot.load.as_ref().is_some_and(|load| load.raced < self.policy.race_limit)
                && !routing.targets.contains(name)
                && job.live_attempts().all(|attempt| attempt.submitted_to != **name)
                && self.objection(name).is_none()
        };
        let competitors: Vec<String> = routing.candidates.iter().filter(joins).cloned().collect();
        competitors.into_iter().for_each(|name| self.target(name));
    }
}
