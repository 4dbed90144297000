//! The state machine: from a job, the evidence and the time, to its next state and what to do.
//!
//! Invariants:
//! - Silence, an error or a missing row changes no state by itself.
//! - A job ends only once its copy is out of the queue or the gate is shut on it.
//! - A copy is withdrawn only after the gate was seen closed to it with no claim.
//! - An action follows from the returned job alone, so it is done after that job is stored, and
//!   asked for again until its effect is seen. Recovery is therefore nothing special.

mod afar;
mod bar;
mod conclude;
mod condition;
mod follow;
mod forgotten;
mod leave;
mod race;
mod refusal;
mod restored;
mod success;
mod tidy;
mod track;
mod unstarted;

use jiff::{SignedDuration, Timestamp};

use crate::gate::{Claim, Entry, Gate};
use crate::order::JobAction;
use crate::{
    Attempt, ControllerStarts, Event, Job, NativeState, Observation, PendingReason, Receipt,
    Record, State, restore,
};

/// How far a node's clock and another host's may differ.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(5);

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

impl SpoolContents {
    /// The directory that the wrapper says it uses, on a node that lacks the job's working directory.
    fn other_directory(&self) -> Option<&str> {
        let mut wrappers = self.messages.lines().filter(|line| line.starts_with("onequeue: "));
        wrappers.find_map(|line| Some(line.rsplit_once(", so the job runs in ")?.1))
    }
}

/// What the scheduler's accounting says of the active copy.
#[derive(Clone, Debug, Default)]
pub enum Account {
    NotKept,
    #[default]
    NotAsked,
    Silent(String),
    Answered(Option<Record>),
    /// It gave no record, and does not keep one of every end. So that rules nothing out.
    Blank {
        /// It is behind, or out of reach, and may yet have one.
        awaited: bool,
        trouble: Option<String>,
    },
}

pub struct Evidence<'a> {
    /// One for each copy.
    pub observations: Vec<Observation<'a>>,
    /// Needed when [`needs_spool`] says so.
    pub spool: Option<SpoolView>,
    pub account: Account,
    /// For each copy, when this daemon last saw it listed before these sightings. See [`seen_at`].
    pub last_seen: Vec<Option<Timestamp>>,
    /// How far `now` and the listings' times, which are monotonic, are ahead of the system's clock.
    pub clock_lead: SignedDuration,
    /// The least time for which the scheduler of the job's `submitted_to` lists a job that has ended.
    pub lists_ended_for: SignedDuration,
    /// When the controllers of the job's `submitted_to` last started, as known before the look into the spool.
    pub controllers: ControllerStarts,
    /// A time by which none of them had restarted again.
    pub controllers_as_of: Option<Timestamp>,
    /// Onequeue's name for a scheduler, given the cluster that it is reached through and its own.
    pub cluster_of: &'a dyn Fn(&str, &str) -> String,
}

impl<'a> Evidence<'a> {
    /// Sightings, and nothing else.
    pub fn new(
        observations: Vec<Observation<'a>>,
        cluster_of: &'a dyn Fn(&str, &str) -> String,
    ) -> Self {
        Self {
            observations,
            spool: None,
            account: Account::NotAsked,
            last_seen: Vec::new(),
            clock_lead: SignedDuration::ZERO,
            lists_ended_for: SignedDuration::ZERO,
            controllers: ControllerStarts::default(),
            controllers_as_of: None,
            cluster_of,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Have the reconciler of the job's `submitted_to` look at it at once.
    Again,
    /// Append to the gate at this index, unless it is taken.
    Append {
        index: usize,
        entry: Entry,
    },
    Tell(Tell),
    /// Look the active copy up in accounting.
    AskAccounting,
    /// Ask the job's `submitted_to` about itself soon, to learn whether a controller has restarted.
    Describe,
    /// Poll these members of a cluster's federation soon: a conclusion waits on them.
    LookAgain {
        submitted_to: String,
        members: Vec<String>,
    },
    /// Copy the files of the active copy's run back.
    CopyOut,
    /// Remove the job's directory.
    CleanUp,
}

/// A command for a scheduler: at the copy's origin first, then wherever it is still live.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tell {
    pub what: Instruction,
    pub submitted_to: String,
    pub native_id: String,
    pub origin: String,
    pub live_on: Vec<String>,
    pub as_of: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Instruction {
    Order(JobAction),
    /// Cancel the job, or those tasks of an array, only if not yet started.
    CancelWaiting,
    /// Leave the job to these members of its native federation.
    KeepTo(Vec<String>),
}

#[derive(Debug)]
pub struct Step {
    pub job: Job,
    pub events: Vec<Event>,
    pub actions: Vec<Action>,
}

/// Whether [`advance`] has a use for a look into the job's directory.
pub fn needs_spool(job: &Job, observations: &[Observation<'_>]) -> bool {
    let over = job.state.is_final() && job.state != State::Lost;
    if job.spool.as_ref().is_none_or(|spool| spool.cleaned) {
        return false;
    }
    let racing = job.live_attempts().nth(1).is_some();
    let mut live = job.attempts.iter().zip(observations).filter(|(attempt, _)| !attempt.withdrawn);
    if over {
        let is_live =
            |it: &Observation<'_>| matches!(it, Observation::Seen(it) if it.row.state.is_live());
        return live.any(|(attempt, observation)| {
            (attempt.run_forgotten && is_live(observation))
                || matches!(observation, Observation::Seen(it) if attempt.has_unchecked_restart(it.row.restarts))
        });
    }
    live.any(|(attempt, observation)| {
        let claimed =
            |restarts| attempt.claim.as_ref().is_some_and(|claim| claim.restart >= restarts);
        attempt.closing
            || attempt.is_refused()
            || attempt.overstays_since.is_some()
            || job.backed_up_at.is_some()
            || attempt.unwanted.is_some()
            || matches!(job.ordered(), Some(JobAction::Cancel | JobAction::Requeue))
            || match observation {
                Observation::Seen(seen) => match seen.row.state {
                    _ if seen.row.pending_reason == PendingReason::FalseStart => true,
                    _ if attempt.has_unchecked_restart(seen.row.restarts) => true,
                    NativeState::Pending | NativeState::Held => claimed(seen.row.restarts),
                    NativeState::Ended(_) => true,
                    _ => !claimed(seen.row.restarts),
                },
                Observation::Absent { .. } => true,
                Observation::CouldNotTell(trouble) => racing && trouble.is_some(),
            }
    })
}

/// The time to remember for [`Evidence::last_seen`]. A row that contradicts the copy's recorded end
/// gives none, so that the time remains that of the last listing which showed the end.
pub fn seen_at(attempt: &Attempt, observation: &Observation<'_>) -> Option<Timestamp> {
    let Observation::Seen(seen) = observation else { return None };
    (attempt.record.is_none() || matches!(seen.row.state, NativeState::Ended(_)))
        .then_some(seen.asked_at)
}

pub fn advance(job: &Job, evidence: &Evidence<'_>, rules: &Rules, now: Timestamp) -> Step {
    let (events, actions) = Default::default();
    let mut pass = Pass {
        job: job.clone(),
        events,
        actions,
        evidence,
        rules,
        now,
        seen_at: None,
        id_reused: false,
    };
    let mut attempts = std::mem::take(&mut pass.job.attempts);
    let observations: Vec<_> = (attempts.iter().zip(&evidence.observations))
        .map(|(attempt, observation)| pass.unless_outdated(attempt, observation))
        .collect();
    for (index, (attempt, observation)) in attempts.iter_mut().zip(&observations).enumerate() {
        pass.watch_requeue(attempt, observation, evidence.last_seen.get(index).copied().flatten());
        pass.track(attempt, observation);
    }
    let last_seen = |index: usize| match evidence.observations.get(index) {
        Some(Observation::Seen(seen)) => Some(seen.asked_at),
        _ => evidence.last_seen.get(index).copied().flatten(),
    };
    let is_caught_up = pass.catch_up(&mut attempts);
    pass.job.attempts = attempts;
    let may_go_on = is_caught_up && pass.settle_refusals();
    let mut attempts = std::mem::take(&mut pass.job.attempts);
    let sighted = attempts.iter_mut().zip(observations);
    let mut live: Vec<_> = sighted.filter(|(attempt, _)| !attempt.withdrawn).collect();
    match &mut live[..] {
        _ if !may_go_on => {}
        [] => pass.unplaced(),
        // The evidence is that of another cluster.
        [(attempt, _)] if attempt.submitted_to != job.submitted_to => {
            pass.job.submitted_to = attempt.submitted_to.clone();
            pass.actions.push(Action::Again);
        }
        [(attempt, observation)] => {
            pass.seen_at =
                job.attempts.iter().position(|attempt| !attempt.withdrawn).and_then(last_seen);
            pass.follow(attempt, observation);
        }
        rivals => pass.race(rivals),
    }
    pass.job.attempts = attempts;
    pass.enforce_bar();
    pass.events.extend(restore::hold_back(&mut pass.job, now));

    // Being seen again is no change worth storing, so the time rides along with one that is.
    if pass.job != *job {
        for (index, attempt) in pass.job.attempts.iter_mut().enumerate() {
            attempt.last_seen = attempt.last_seen.max(last_seen(index));
        }
    }
    pass.tidy();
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
    /// When the copy that is followed was last listed, if later than it says itself.
    seen_at: Option<Timestamp>,
    /// That copy is absent, and another job is listed under its native id.
    id_reused: bool,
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

    /// The copy's latest claim, if this pass has read the job's directory.
    fn claim_in_gate(&self, attempt: &Attempt) -> Option<&'a Claim> {
        let (_, claim) = self.spool()?.gate.last_claim_of(attempt.token.as_ref()?)?;
        Some(claim)
    }

    fn is_shut(&self, attempt: &Attempt) -> bool {
        self.spool().is_some_and(|spool| spool.gate.is_shut_from(attempt.gate_index))
    }

    /// Sees to it that the gate gets shut on the copy. True once it is.
    fn shut(&mut self, attempt: &mut Attempt) -> bool {
        attempt.closing = true;
        attempt.given_up |= attempt.record.is_none();
        if self.is_shut(attempt) {
            return true;
        }
        self.append(Entry::Shut);
        false
    }

    fn append(&mut self, entry: Entry) {
        let action = self.spool().map(|spool| Action::Append { index: spool.gate.0.len(), entry });
        self.actions.extend(action.filter(|action| !self.actions.contains(action)));
    }

    fn look_again(&mut self, attempt: &Attempt) {
        self.actions.push(Action::LookAgain {
            submitted_to: attempt.submitted_to.clone(),
            members: attempt.members.clone(),
        });
    }

    /// Converts one of the daemon's own times, to compare it with a scheduler's or a node's.
    fn wall(&self, time: Timestamp) -> Timestamp {
        time.checked_sub(self.evidence.clock_lead).unwrap_or(time)
    }

    fn since(&self, time: Timestamp) -> SignedDuration {
        self.now.duration_since(time)
    }
}
