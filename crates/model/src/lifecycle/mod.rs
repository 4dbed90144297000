//! The state machine: from a job, the evidence and the time, to the job's next state and the
//! actions to take.
//!
//! Invariants:
//! - An unreachable cluster, an error or a missing row changes no state by itself.
//! - A job ends only once its attempt is out of the queue or the gate is closed to that attempt.
//! - An attempt is withdrawn only after the gate was seen closed to it with no claim.
//! - An action follows from the returned job alone. It is done after that job is stored, and asked
//!   for again until its effect is seen. Recovery from a crash therefore needs no code of its own.

mod active;
mod cleanup;
mod controller_state_loss;
mod exclusion;
mod finalize;
#[cfg(test)]
pub(crate) mod fixtures;
mod launch;
pub(crate) mod outcome;
mod race;
mod refusal;
mod restored;
mod stage_out;
mod state_filter;
mod success;
#[cfg(test)]
mod tests;
mod track;
mod unstarted;
mod withdraw;

pub use cleanup::record_directory_removed;
use jiff::{SignedDuration, Timestamp};
pub use stage_out::record_stage_out;

use crate::control::JobAction;
use crate::gate::{Claim, Entry, Gate};
use crate::usage::Measurement;
use crate::{
    Attempt, ControllerStarts, Event, EventKind, Job, NativeState, Observation, PendingReason,
    Receipt, Record, State, SubmissionId, control, restore,
};

/// How far a node's clock and another host's may differ.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// How long evidence is awaited before a job that is gone is `lost`.
    pub evidence_wait: SignedDuration,
}

/// The result of reading the job's directory. The read must be later than the listings.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every directory can be read")]
pub enum SpoolView {
    Missing,
    Unreadable(String),
    Read(SpoolContents),
}

#[derive(Clone, Debug, Default)]
pub struct SpoolContents {
    pub gate: Gate,
    /// The attempt whose job is cancelled, if the gate's last entry says so.
    pub cancelled: Option<SubmissionId>,
    /// The receipt of the active attempt's latest claim.
    pub receipt: Option<Receipt>,
    /// What the scheduler and the wrapper wrote to that attempt's log during its latest run.
    pub messages: String,
    /// The end of that run that those messages state.
    pub stated_end: Option<Record>,
    /// The directory that the wrapper used instead, on a node that lacks the job's working
    /// directory.
    pub remote_workdir: Option<Box<str>>,
    /// What the job's latest runs have used. No decision rests on this.
    pub measurements: Box<[Measurement]>,
}

/// What the scheduler's accounting says of the active attempt.
#[derive(Clone, Debug, Default)]
pub enum AccountingAnswer {
    NotKept,
    #[default]
    NotAsked,
    Unreachable(String),
    Answered(Option<Record>),
    /// Accounting gave no record, but it does not keep one of every end, so nothing is ruled out.
    Blank {
        /// Accounting lags or is unreachable, and may yet have a record.
        awaited: bool,
        trouble: Option<String>,
    },
}

pub struct Evidence<'a> {
    /// One observation for each attempt.
    pub observations: Vec<Observation<'a>>,
    /// Needed when [`needs_spool`] says so.
    pub spool: Option<SpoolView>,
    pub accounting: AccountingAnswer,
    /// For each attempt, when this daemon last saw it listed before `observations`. See
    /// [`seen_at`].
    pub last_seen: Vec<Option<Timestamp>>,
    /// How far `now` and the listings' times, which are monotonic, are ahead of the system's clock.
    pub clock_lead: SignedDuration,
    /// The least time for which the scheduler of the job's `submitted_to` lists a job that has
    /// ended.
    pub lists_ended_for: SignedDuration,
    /// When the controllers of the job's `submitted_to` last started, as known before `spool` was
    /// read.
    pub controllers: ControllerStarts,
    /// A time by which none of those controllers had restarted again.
    pub controllers_as_of: Option<Timestamp>,
    /// Returns Onequeue's name for a scheduler, given the cluster that the scheduler is reached
    /// through and the scheduler's own name.
    pub cluster_of: &'a dyn Fn(&str, &str) -> String,
}

impl<'a> Evidence<'a> {
    /// Returns evidence that has nothing but the observations.
    pub fn new(
        observations: Vec<Observation<'a>>,
        cluster_of: &'a dyn Fn(&str, &str) -> String,
    ) -> Self {
        Self {
            observations,
            spool: None,
            accounting: AccountingAnswer::NotAsked,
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
    /// Have the reconciler of the job's `submitted_to` look at the job again at once.
    Again,
    /// Append an entry to the gate at this index, unless the index is taken.
    Append {
        index: usize,
        entry: Entry,
    },
    Command(SchedulerCommand),
    /// Look the active attempt up in accounting.
    AskAccounting,
    /// Ask the cluster `submitted_to` to describe itself soon, to learn whether a controller has
    /// restarted.
    Describe,
    /// Poll these members of a cluster's federation soon, since a decision waits for their
    /// listings.
    LookAgain {
        submitted_to: String,
        members: Vec<String>,
    },
    /// Stage out the files of the active attempt's run.
    CopyOut,
    /// Remove the job's directory.
    CleanUp,
}

/// A command for a scheduler. It goes to the attempt's origin first, then to each member where the
/// attempt is still live.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SchedulerCommand {
    pub kind: CommandKind,
    pub submitted_to: String,
    pub native_id: String,
    pub origin: String,
    pub live_on: Vec<String>,
    pub as_of: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CommandKind {
    Apply(JobAction),
    /// Cancel the job, or an array's tasks, only if they have not started.
    CancelWaiting,
    /// Restrict the job to these members of its native federation.
    KeepTo(Vec<String>),
    /// Let a job whose dependency is met start from this time, in seconds since 1970, or else now.
    Unpark(Option<i64>),
}

#[derive(Debug)]
pub struct Transition {
    pub job: Job,
    pub events: Vec<Event>,
    pub actions: Vec<Action>,
}

/// Whether [`advance`] needs the contents of the job's directory.
pub fn needs_spool(job: &Job, observations: &[Observation<'_>]) -> bool {
    let is_reported = job.state.is_final() && job.state != State::Lost;
    if job.spool().is_none_or(|spool| spool.cleaned) {
        return false;
    }
    let racing = job.live_attempts().nth(1).is_some();
    let mut live =
        job.attempts.iter().zip(observations).filter(|(attempt, _)| !attempt.is_withdrawn());
    if is_reported {
        return live.any(|(attempt, observation)| {
            let Observation::Seen(seen) = observation else { return false };
            (attempt.is_run_forgotten() && seen.row.state.is_live())
                || attempt.has_unchecked_restart(seen.row.restarts)
        });
    }
    live.any(|(attempt, observation)| {
        let claimed = |restarts| attempt.claim().is_some_and(|claim| claim.restart >= restarts);
        attempt.gate.is_closing()
            || attempt.is_refused()
            || attempt.zombie_since().is_some()
            || job.backed_up_at.is_some()
            || attempt.unwanted.is_some()
            || matches!(job.requested_action(), Some(JobAction::Cancel | JobAction::Requeue))
            || match observation {
                Observation::Seen(seen) => match seen.row.state {
                    _ if seen.row.pending_reason == PendingReason::LaunchFailure => true,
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

/// Returns the time to remember for [`Evidence::last_seen`]. A row that contradicts the attempt's
/// recorded end gives none, so that the time remains that of the last listing which showed the end.
pub fn seen_at(attempt: &Attempt, observation: &Observation<'_>) -> Option<Timestamp> {
    let Observation::Seen(seen) = observation else { return None };
    (attempt.record().is_none() || matches!(seen.row.state, NativeState::Ended(_)))
        .then_some(seen.asked_at)
}

/// Applies the evidence to the job.
pub fn advance(job: &Job, evidence: &Evidence<'_>, rules: &Rules, now: Timestamp) -> Transition {
    let mut reconciliation = Reconciliation {
        job: job.clone(),
        events: Vec::new(),
        actions: Vec::new(),
        evidence,
        rules,
        now,
        seen_at: None,
        id_reused: false,
    };
    reconciliation.apply(job);
    let Reconciliation { job, events, actions, .. } = reconciliation;
    Transition { job, events, actions }
}

/// One application of the evidence to one job. For most of that time the job's attempts are taken
/// out of `job`, so that both can be changed together.
struct Reconciliation<'a> {
    job: Job,
    events: Vec<Event>,
    actions: Vec<Action>,
    evidence: &'a Evidence<'a>,
    rules: &'a Rules,
    now: Timestamp,
    /// When the active attempt was last listed, if that is later than the attempt's own
    /// `last_seen`.
    seen_at: Option<Timestamp>,
    /// The active attempt is absent, and another job is listed under its native id.
    id_reused: bool,
}

impl<'a> Reconciliation<'a> {
    fn apply(&mut self, before: &Job) {
        let evidence = self.evidence;
        let seen_before = |index: usize| evidence.last_seen.get(index).copied().flatten();
        let last_seen = |index: usize| match evidence.observations.get(index) {
            Some(Observation::Seen(seen)) => Some(seen.asked_at),
            _ => seen_before(index),
        };

        self.take_cancel_from_gate();
        let mut attempts = std::mem::take(&mut self.job.attempts);
        let observations: Vec<_> = (attempts.iter().zip(&evidence.observations))
            .map(|(attempt, observation)| self.unless_outdated(attempt, observation))
            .collect();
        for (index, (attempt, observation)) in attempts.iter_mut().zip(&observations).enumerate() {
            self.watch_requeue(attempt, observation, seen_before(index));
            self.track(attempt, observation);
        }
        let is_caught_up = self.catch_up(&mut attempts);
        self.job.attempts = attempts;
        let may_go_on = is_caught_up && self.settle_refusals();

        let mut attempts = std::mem::take(&mut self.job.attempts);
        let observed = attempts.iter_mut().zip(observations);
        let mut live: Vec<_> = observed.filter(|(attempt, _)| !attempt.is_withdrawn()).collect();
        match &mut live[..] {
            _ if !may_go_on => {}
            [] => self.unplaced(),
            // The evidence was gathered for another cluster, so the attempt's reconciler takes over.
            [(attempt, _)] if attempt.submitted_to != before.submitted_to => {
                self.job.submitted_to = attempt.submitted_to.clone();
                self.actions.push(Action::Again);
            }
            [(attempt, observation)] => {
                let index = before.attempts.iter().position(|attempt| !attempt.is_withdrawn());
                self.seen_at = index.and_then(last_seen);
                self.follow(attempt, observation);
            }
            competitors => self.race(competitors),
        }
        self.job.attempts = attempts;
        self.enforce_exclusion();
        self.events.extend(restore::hold_back(&mut self.job, self.now));

        // Being listed again is not worth a write, so the time is stored only with another change.
        if self.job != *before {
            for (index, attempt) in self.job.attempts.iter_mut().enumerate() {
                attempt.last_seen = attempt.last_seen.max(last_seen(index));
            }
        }
        self.clean_up();
    }

    /// Records a cancel that only the gate knows of: one from while no daemon ran, or from after the
    /// backup that the ledger comes from. No attempt is replaced before its gate has been read, so
    /// such a cancel is never undone.
    fn take_cancel_from_gate(&mut self) {
        let Some(cancelled) = self.spool().and_then(|spool| spool.cancelled.as_ref()) else {
            return;
        };
        let is_named = |attempt: &Attempt| attempt.submission_id.as_ref() == Some(cancelled);
        if self.job.live_attempts().any(is_named) && self.job.control_refused.is_none() {
            let by = self.job.owner.name.clone();
            let requested = control::request(&mut self.job, JobAction::Cancel, &by, self.now);
            self.events.extend(requested.unwrap_or_default());
        }
    }

    fn note(&mut self, event: EventKind) {
        self.events.push(event.at(self.now));
    }

    fn enter(&mut self, state: State, reason: Option<String>) {
        self.events.extend(self.job.enter(state, reason, self.now));
    }

    fn set_stale(&mut self, why: Option<String>) {
        match (&self.job.stale, &why) {
            (None, Some(why)) => self.note(EventKind::Stale { why: why.clone() }),
            (Some(_), None) => self.note(EventKind::NoLongerStale),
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

    /// Returns the attempt's latest claim, if the evidence includes the job's directory.
    fn claim_in_gate(&self, attempt: &Attempt) -> Option<&'a Claim> {
        let (_, claim) = self.spool()?.gate.last_claim_of(attempt.submission_id.as_ref()?)?;
        Some(claim)
    }

    fn is_gate_closed(&self, attempt: &Attempt) -> bool {
        self.spool().is_some_and(|spool| spool.gate.is_closed_from(attempt.gate_index))
    }

    /// Asks for the gate to be closed to the attempt. Returns true once the gate is seen closed.
    fn close_gate(&mut self, attempt: &mut Attempt) -> bool {
        attempt.gate.begin_closing(attempt.record().is_none());
        if self.is_gate_closed(attempt) {
            return true;
        }
        self.append(Entry::Closed);
        false
    }

    fn append(&mut self, entry: Entry) {
        let Some(spool) = self.spool() else { return };
        let action = Action::Append { index: spool.gate.0.len(), entry };
        if !self.actions.contains(&action) {
            self.actions.push(action);
        }
    }

    fn look_again(&mut self, attempt: &Attempt) {
        self.actions.push(Action::LookAgain {
            submitted_to: attempt.submitted_to.clone(),
            members: attempt.members.clone(),
        });
    }

    /// Converts a time of the daemon's monotonic clock, for comparison with a scheduler's or a
    /// node's time.
    fn wall(&self, time: Timestamp) -> Timestamp {
        time.checked_sub(self.evidence.clock_lead).unwrap_or(time)
    }

    fn since(&self, time: Timestamp) -> SignedDuration {
        self.now.duration_since(time)
    }

    /// Returns how long ago the attempt was first found ended or missing.
    fn time_out_of_queue(&self, attempt: &Attempt) -> SignedDuration {
        self.since(attempt.presence.out_since().unwrap_or(self.now))
    }

    fn has_receipt(&self) -> bool {
        self.spool().is_some_and(|spool| spool.receipt.is_some())
    }
}
