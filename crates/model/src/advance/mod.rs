//! The state machine: from a job, the evidence and the time, to its next state and what to do.
//!
//! Invariants:
//! - Silence, an error or a missing row changes no state by itself.
//! - A job ends only once its copy is out of the queue or the gate is shut on it.
//! - A copy is replaced only after the gate was seen shut on it with no claim.
//! - An action follows from the returned job alone, so it is done after that job is stored, and
//!   asked for again until its effect is seen. Recovery is therefore nothing special.

mod conclude;
mod follow;
mod tidy;
mod track;

use jiff::{SignedDuration, Timestamp};

use crate::gate::Gate;
use crate::order::Verb;
use crate::{Event, Job, JobCopy, NativeState, Receipt, Record, Sighting, State};

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// How long evidence is awaited before a job that is gone is `lost`.
    pub evidence_wait: SignedDuration,
}

/// What a look into the job's directory found. It must be later than the listings.
#[derive(Clone, Debug)]
pub enum SpoolView {
    Missing,
    Unreadable(String),
    Read(SpoolContents),
}

#[derive(Clone, Debug, Default)]
pub struct SpoolContents {
    pub gate: Gate,
    /// The receipt of the active copy's latest claim.
    pub receipt: Option<Receipt>,
    /// What the scheduler and the wrapper wrote to that copy's log during its latest run.
    pub messages: String,
    /// The end of that run that those messages state.
    pub stated_end: Option<Record>,
}

/// What the scheduler's accounting says of the active copy.
#[derive(Clone, Debug, Default)]
pub enum Account {
    NotKept,
    #[default]
    NotAsked,
    Silent(String),
    Answered(Option<Record>),
}

pub struct Evidence<'a> {
    /// One for each copy.
    pub sightings: Vec<Sighting<'a>>,
    /// Needed when [`needs_spool`] says so.
    pub spool: Option<SpoolView>,
    pub account: Account,
    /// When the job was last listed, if later than the job itself says.
    pub last_seen: Option<Timestamp>,
    /// The least time for which the scheduler lists a job that has ended.
    pub lists_ended_for: SignedDuration,
    /// Why the job's home cannot take a copy now.
    pub home_trouble: Option<&'a str>,
    /// Onequeue's name for a scheduler.
    pub cluster_of: &'a dyn Fn(&str) -> String,
}

impl<'a> Evidence<'a> {
    /// Sightings, and nothing else.
    pub fn new(sightings: Vec<Sighting<'a>>, cluster_of: &'a dyn Fn(&str) -> String) -> Self {
        Self {
            sightings,
            spool: None,
            account: Account::NotAsked,
            last_seen: None,
            lists_ended_for: SignedDuration::ZERO,
            home_trouble: None,
            cluster_of,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Make a copy.
    Dispatch,
    /// Append `shut` at this index, unless it is taken.
    Shut { index: usize },
    /// Tell the scheduler: at the copy's origin first, then wherever it is still live.
    Tell { verb: Verb, native_id: String, origin: String, live_on: Vec<String>, as_of: Timestamp },
    /// Look the active copy up in accounting.
    AskAccounting,
    /// Poll these schedulers soon: a conclusion waits on them.
    LookAgain(Vec<String>),
    /// Remove the job's directory.
    CleanUp,
}

#[derive(Debug)]
pub struct Step {
    pub job: Job,
    pub events: Vec<Event>,
    pub actions: Vec<Action>,
}

/// Whether [`advance`] has a use for a look into the job's directory.
pub fn needs_spool(job: &Job, sightings: &[Sighting<'_>]) -> bool {
    let (Some(spool), Some(copy)) = (&job.spool, job.active_copy()) else { return false };
    if spool.cleaned || (job.state.is_final() && job.state != State::Lost) {
        return false;
    }
    let claimed = |restarts| copy.claim.as_ref().is_some_and(|claim| claim.restart >= restarts);
    copy.closing
        || matches!(job.ordered(), Some(Verb::Cancel | Verb::Requeue))
        || match sightings.last() {
            Some(Sighting::Seen(seen)) => match seen.row.state {
                NativeState::Pending | NativeState::Held => claimed(seen.row.restarts),
                NativeState::Ended(_) => true,
                _ => !claimed(seen.row.restarts),
            },
            Some(Sighting::Absent { .. }) => true,
            Some(Sighting::CouldNotTell(_)) | None => false,
        }
}

pub fn advance(job: &Job, evidence: &Evidence<'_>, rules: &Rules, now: Timestamp) -> Step {
    let mut pass =
        Pass { job: job.clone(), events: Vec::new(), actions: Vec::new(), evidence, rules, now };
    let mut copies = std::mem::take(&mut pass.job.copies);
    for (copy, sighting) in copies.iter_mut().zip(&evidence.sightings) {
        pass.track(copy, sighting);
    }
    match copies.last_mut().zip(evidence.sightings.last()) {
        Some((copy, sighting)) if !copy.withdrawn => pass.follow(copy, sighting),
        _ => pass.unplaced(),
    }
    pass.job.copies = copies;
    pass.tidy();

    // Being seen again is no change worth storing, so the time rides along with one that is.
    if pass.job != *job {
        let seen_now = match evidence.sightings.last() {
            Some(Sighting::Seen(seen)) => Some(seen.asked_at),
            _ => None,
        };
        pass.job.last_seen = pass.job.last_seen.max(evidence.last_seen).max(seen_now);
    }
    Step { job: pass.job, events: pass.events, actions: pass.actions }
}

/// One application of the evidence. While it runs, the job's copies are held apart from the job.
struct Pass<'a> {
    job: Job,
    events: Vec<Event>,
    actions: Vec<Action>,
    evidence: &'a Evidence<'a>,
    rules: &'a Rules,
    now: Timestamp,
}

impl<'a> Pass<'a> {
    fn note(&mut self, message: impl Into<String>) {
        self.events.push(Event::note(self.now, message));
    }

    fn enter(&mut self, state: State, reason: Option<String>) {
        self.events.extend(self.job.enter(state, reason, self.now));
    }

    fn set_stale(&mut self, why: Option<String>) {
        match (&self.job.stale, &why) {
            (None, Some(why)) => self.note(format!("stale: {why}")),
            (Some(_), None) => self.note("no longer stale"),
            _ => {}
        }
        self.job.stale = why;
    }

    fn spool(&self) -> Option<&'a SpoolContents> {
        match &self.evidence.spool {
            Some(SpoolView::Read(contents)) => Some(contents),
            _ => None,
        }
    }

    fn is_shut(&self, copy: &JobCopy) -> bool {
        self.spool().is_some_and(|spool| spool.gate.is_shut_from(copy.gate_index))
    }

    /// Sees to it that the gate gets shut on the copy. True once it is.
    fn shut(&mut self, copy: &mut JobCopy) -> bool {
        copy.closing = true;
        copy.given_up |= copy.record.is_none();
        if self.is_shut(copy) {
            return true;
        }
        let action = self.spool().map(|spool| Action::Shut { index: spool.gate.0.len() });
        self.actions.extend(action.filter(|action| !self.actions.contains(action)));
        false
    }

    fn since(&self, time: Timestamp) -> SignedDuration {
        self.now.duration_since(time)
    }
}
