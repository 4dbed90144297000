//! The router's decision for one waiting job: place it, move it, or add to its race.

use std::borrow::Cow;

use jiff::{SignedDuration, Timestamp};

use super::choose::{Choice, choose, closure};
use super::{Closure, Outlooks, Route, RuledOut, Start};
use crate::{Event, Hindrance, Job, JobCopy, State};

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
    job.live_copies().any(|copy| copy.unwanted.is_none())
}

/// The job as it should be, and what to add to its history, if anything is to change.
pub fn steer(
    job: &Job,
    outlooks: &mut Outlooks<'_>,
    policy: &Policy,
    now: Timestamp,
) -> Option<(Job, Vec<Event>)> {
    let is_free = job.order.is_none() && job.dependency.is_none() && job.array.is_none();
    if job.is_adopted() || !job.state.is_waiting() || !is_free || job.backed_up_at.is_some() {
        return None;
    }
    let wall = now.checked_sub(policy.clock_lead).unwrap_or(now);
    let mut turn =
        Turn { job: Cow::Borrowed(job), events: Vec::new(), outlooks, policy, now, wall };
    if job.routing.targets.iter().any(|name| closure(turn.outlooks, name).is_some()) {
        turn.job.to_mut().routing.targets.retain(|name| closure(turn.outlooks, name).is_none());
    }
    if job.not_before.is_none_or(|time| time <= now) {
        if !is_placed(job) && turn.job.routing.targets.is_empty() {
            turn.place();
        } else if job.routing.has_other_than(&job.via) {
            job.live_copies().for_each(|copy| turn.reconsider(copy));
        }
        let is_won = job.live_copies().any(|copy| copy.claim.is_some());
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
    outlooks: &'a mut Outlooks<'b>,
    policy: &'a Policy,
    now: Timestamp,
    wall: Timestamp,
}

impl Turn<'_, '_> {
    fn objection(&self, name: &str) -> Option<RuledOut> {
        self.outlooks.get(name)?.objection(name, self.job.routing.resources_on(name))
    }

    fn place(&mut self) {
        let candidates = self.job.routing.candidates.iter();
        for objection in candidates.filter_map(|name| self.objection(name)).collect::<Vec<_>>() {
            // The job cannot end while a copy that is on its way out could still start.
            if self.job.active_copy().is_some() {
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
            self.outlooks,
            self.wall,
        ) {
            Choice::Later => {}
            Choice::Nowhere(closed) => self.wait(&closed),
            choice => self.send(choice),
        }
    }

    fn wait(&mut self, closed: &[(String, Closure)]) {
        let each: Vec<String> = closed.iter().map(|(name, why)| format!("{name} {why}")).collect();
        let reason = format!("no cluster can take it for now: {}", each.join("; "));
        if self.job.reason.as_ref() == Some(&reason) || self.job.active_copy().is_some() {
            return;
        }
        let silent = closed.iter().all(|(_, why)| matches!(why, Closure::Silent { .. }));
        let job = self.job.to_mut();
        job.cluster = job.routing.only_candidate();
        job.stale = silent.then(|| reason.clone());
        job.reason = Some(reason);
    }

    fn send(&mut self, choice: Choice) {
        let Choice::Cluster { name, start, standings } = choice else { return };
        let job = self.job.to_mut();
        if job.routing.candidates.len() > 1 {
            let each: Vec<String> =
                standings.iter().map(|it| format!("{} {}", it.cluster, it.was)).collect();
            let (route, each) = (job.routing.route, each.join("; "));
            self.events.push(Event::note(self.now, format!("routed to {name} by {route}: {each}")));
        }
        if job.active_copy().is_none() {
            (job.cluster, job.stale) = (name.clone(), None);
            job.reason = Some(format!("about to be submitted to {name}"));
        }
        job.routing.expected_at_once = matches!(start, Start::Now { .. }) && !job.hold;
        job.routing.standings = standings;
        self.target(name);
    }

    fn target(&mut self, name: String) {
        if let Some(outlook) = self.outlooks.get_mut(name.as_str()) {
            outlook.book(&name, &self.job, self.wall);
        }
        self.job.to_mut().routing.targets.push(name);
    }

    /// Why the copy's cluster will not start it, if that is so.
    fn dead_end(&self, copy: &JobCopy) -> Option<String> {
        match closure(self.outlooks, &copy.via)? {
            Closure::Silent { since, .. } => {
                // In a native federation, a sibling of the silent cluster may still list it.
                let unseen = self.job.stale.is_some() || copy.reach.len() < 2;
                let long = self.now.duration_since(since) >= self.policy.move_after;
                (unseen && long).then(|| format!("{} is not answering", copy.via))
            }
            Closure::Unheard => None,
            closure => Some(format!("{} {closure}", copy.via)),
        }
    }

    /// Moves the job off a copy's cluster if that has closed, or if another has room for it.
    fn reconsider(&mut self, copy: &JobCopy) {
        let (job, routing) = (&*self.job, &self.job.routing);
        if copy.unwanted.is_some() || copy.closing || copy.is_out() {
            return;
        }
        let dead_end = self.dead_end(copy);
        let has_rival = job.live_copies().any(|it| it.via != copy.via && it.unwanted.is_none());
        if has_rival {
            if let Some(why) = dead_end {
                self.job.to_mut().give_up_copy_on(&copy.via, &why);
            }
            return;
        }
        let waited = self.now.duration_since(copy.sent_at) >= patience(routing.moves);
        let stuck = waited
            && job.state == State::Pending
            && job.stale.is_none()
            && copy.native_state.is_some()
            && copy.hindrance != Hindrance::Itself
            && (routing.route != Route::FirstFit || routing.expected_at_once);
        if !routing.targets.is_empty() || (dead_end.is_none() && !stuck) {
            return;
        }
        let own_gate = self.outlooks.get(copy.via.as_str()).map(|outlook| outlook.gate);
        let serves = |name: &&String| {
            let Some(outlook) = self.outlooks.get(name.as_str()).filter(|_| **name != copy.via)
            else {
                return false;
            };
            match (&dead_end, routing.route) {
                (Some(_), _) | (None, Route::FirstFit) => self.objection(name).is_none(),
                // A race gets there by another copy, if the two can share a gate.
                (None, Route::Race) if Some(outlook.gate) == own_gate && copy.claim.is_none() => {
                    false
                }
                (None, _) => outlook.starts_at_once(routing.resources_on(name), self.wall),
            }
        };
        let others: Vec<&String> = routing.candidates.iter().filter(serves).collect();
        let choice = choose(routing, &others, self.outlooks, self.wall);
        let Choice::Cluster { name, start, .. } = &choice else { return };
        // A move gives up the job's place in line, so it is not made on an old load.
        if dead_end.is_none()
            && matches!(start, Start::Now { .. })
            && self.outlooks.get_mut(name.as_str()).is_some_and(|outlook| outlook.want_news())
        {
            return;
        }
        let why = match (dead_end, start) {
            (Some(why), _) => why,
            (None, Start::Now { .. }) => format!("{name} has room for it"),
            // First-fit chose a cluster that did not start it after all, so the rest of its rule applies.
            (None, Start::Later { .. }) if routing.candidates.last() == Some(name) => {
                format!("{} has not started it", copy.via)
            }
            (None, _) => return,
        };
        let job = self.job.to_mut();
        job.give_up_copy_on(&copy.via, &why);
        job.routing.moves = job.routing.moves.saturating_add(1);
        self.events.push(Event::note(self.now, format!("moving off {}: {why}", copy.via)));
        self.send(choice);
    }

    fn add_rivals(&mut self) {
        let (job, routing) = (&*self.job, &self.job.routing);
        let staying =
            job.live_copies().filter(|copy| copy.unwanted.is_none()).map(|copy| &copy.via);
        let first = staying.chain(&routing.targets).next();
        let Some(gate) = first.and_then(|name| Some(self.outlooks.get(name.as_str())?.gate)) else {
            return;
        };
        let joins = |name: &&String| {
            let Some(outlook) = self.outlooks.get(name.as_str()) else { return false };
            outlook.closure.is_none()
                && outlook.gate == gate
                && outlook.load.as_ref().is_some_and(|load| load.raced < self.policy.race_limit)
                && !routing.targets.contains(name)
                && job.live_copies().all(|copy| copy.via != **name)
                && self.objection(name).is_none()
        };
        let rivals: Vec<String> = routing.candidates.iter().filter(joins).cloned().collect();
        rivals.into_iter().for_each(|name| self.target(name));
    }
}
