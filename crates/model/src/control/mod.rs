//! What a user tells a job to do. An order is recorded first; the reconciler carries it out.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::advance::Instruction;
use crate::{Event, Job, PendingReason, State, array};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobAction {
    Cancel,
    Hold,
    Release,
    Requeue,
}

impl fmt::Display for JobAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cancel => "cancel",
            Self::Hold => "hold",
            Self::Release => "release",
            Self::Requeue => "requeue",
        })
    }
}

/// What must still be true of a job when an order takes effect. A state filter chooses jobs by the
/// last listing, and a job may have started or stopped since then.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Waiting,
    Running,
}

impl Condition {
    /// The condition for a job in `state` that was chosen by a filter for `states`. A hold or a
    /// release needs none, since neither ends a run.
    pub fn of(verb: JobAction, state: State, states: &[State]) -> Option<Self> {
        match (verb, state) {
            (JobAction::Cancel, State::Pending | State::Held)
                if !states.contains(&State::Running) =>
            {
                Some(Self::Waiting)
            }
            (JobAction::Cancel, State::Running | State::Suspended)
                if !states.contains(&State::Pending) =>
            {
                Some(Self::Running)
            }
            (JobAction::Requeue, State::Running | State::Suspended)
                if !states.iter().any(|state| state.is_final()) =>
            {
                Some(Self::Running)
            }
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub verb: JobAction,
    pub by: String,
    pub at: Timestamp,
    /// The job's restarts when the order was given, by which a requeue is known to have happened.
    pub restarts: u32,
    /// It is for all of the adopted array that the job is a task of.
    #[serde(default)]
    pub whole_array: bool,
    /// When a release that clears an error had its one try.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tried_at: Option<Timestamp>,
    /// The order is dropped if the job turns out not to meet this condition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_if: Option<Condition>,
}

impl Order {
    /// The command that carries the order out at a scheduler.
    pub(crate) fn instruction(&self) -> Instruction {
        match self.only_if {
            Some(Condition::Waiting) => Instruction::CancelWaiting,
            _ => Instruction::Order(self.verb),
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum OrderError {
    #[error("it is already {0}")]
    Needless(State),
    #[error("it is {0}, and only a waiting job can be held, released or moved")]
    NotWaiting(State),
    #[error("it is {0} and has not started, so there is nothing to run again")]
    NotStarted(State),
    #[error("it is being cancelled")]
    BeingCancelled,
    #[error("it is being requeued; try again in a moment")]
    BeingRequeued,
    #[error("it was submitted straight to {0}, which has forgotten it")]
    Forgotten(String),
    #[error("it was submitted straight to {0}, so Onequeue does not have its script")]
    Adopted(String),
}

/// Records an order.
pub fn give(
    job: &mut Job,
    verb: JobAction,
    by: &str,
    now: Timestamp,
) -> Result<Vec<Event>, OrderError> {
    give_if(job, verb, None, by, now)
}

/// Records an order that may depend on a condition.
pub fn give_if(
    job: &mut Job,
    verb: JobAction,
    only_if: Option<Condition>,
    by: &str,
    now: Timestamp,
) -> Result<Vec<Event>, OrderError> {
    if job.array.is_some() {
        return array::order_rest(job, verb, by, now);
    }
    let state = job.state;
    match verb {
        JobAction::Cancel if state.is_final() => return Err(OrderError::Needless(state)),
        JobAction::Cancel => {}
        _ if job.ordered() == Some(JobAction::Cancel) && !state.is_final() => {
            return Err(OrderError::BeingCancelled);
        }
        JobAction::Hold | JobAction::Release if !state.is_waiting() => {
            return Err(OrderError::NotWaiting(state));
        }
        JobAction::Hold | JobAction::Release if job.ordered() == Some(JobAction::Requeue) => {
            return Err(OrderError::BeingRequeued);
        }
        JobAction::Hold | JobAction::Release => {
            if job.order.is_none() && (verb == JobAction::Hold) == (state == State::Held) {
                return Err(OrderError::Needless(state));
            }
        }
        JobAction::Requeue if state.is_waiting() => return Err(OrderError::NotStarted(state)),
        JobAction::Requeue
            if job.is_adopted() && job.attempts.iter().all(|attempt| attempt.gone) =>
        {
            return Err(OrderError::Forgotten(job.submitted_to.clone()));
        }
        JobAction::Requeue => {}
    }
    if let Some(earlier) = job.order.as_mut().filter(|order| order.verb == verb) {
        // The two orders add up to one without a condition, but only for this task of an array.
        if earlier.only_if.take_if(|condition| Some(*condition) != only_if).is_some() {
            earlier.whole_array = false;
        }
        return Ok(Vec::new());
    }
    job.order_refused = None;
    job.order_dropped = None;
    job.backed_up_at.take_if(|_| matches!(verb, JobAction::Release | JobAction::Requeue));
    let mut events = vec![Event::note(now, format!("{by} asked to {verb} it"))];
    if verb == JobAction::Requeue && state.is_final() && !job.is_adopted() {
        events.extend(start_over(job, now));
    } else {
        let (by, restarts) = (by.to_owned(), job.restarts);
        job.order = Some(Order {
            verb,
            by,
            at: now,
            restarts,
            whole_array: false,
            tried_at: None,
            only_if,
        });
    }
    Ok(events)
}

/// Withdraws the copies of a job whose run is over, so that a new one is made.
pub(crate) fn start_over(job: &mut Job, now: Timestamp) -> Option<Event> {
    for attempt in &mut job.attempts {
        attempt.withdrawn = true;
    }
    if let Some(spool) = &mut job.spool {
        spool.cleaned = false;
    }
    job.restarts = job.restarts.saturating_add(1);
    job.cluster = job.routing.only_candidate();
    let routing = &mut job.routing;
    routing.ruled_out.retain(|it| !routing.candidates.contains(&it.cluster));
    (routing.moves, routing.deprioritized, routing.failed_launch_on, job.bar) = Default::default();
    (job.placement.nodes, job.listed) = Default::default();
    job.order = None;
    (job.dispatch_retries, job.relaunches) = (0, 0);
    job.not_before = None;
    job.hold = false;
    job.rejected = false;
    job.unlisted = false;
    job.closed = false;
    job.enter(State::Pending, Some("requeued".to_owned()), now)
}

/// Records that the scheduler refused to carry out the order.
pub fn refused(job: &mut Job, verb: JobAction, why: &str, now: Timestamp) -> Vec<Event> {
    // The gate of a job of ours is shut by now, so its cancel has to be seen through.
    let must_stand = verb == JobAction::Cancel && !job.is_adopted();
    let applies = job.ordered() == Some(verb) || must_stand;
    if !applies || job.order_refused.as_deref() == Some(why) {
        return Vec::new();
    }
    if !must_stand {
        job.order = None;
    }
    job.order_refused = Some(why.to_owned());
    vec![Event::note(now, format!("the {verb} was refused: {why}"))]
}

/// Whether its order is a release that would have it launched again each time that it was sent.
pub fn clears_error(job: &Job) -> bool {
    job.ordered() == Some(JobAction::Release)
        && job.live_attempts().any(|attempt| attempt.pending_reason == PendingReason::FalseStart)
}

/// Records that the scheduler may have taken the order that was given at `given_at`.
pub fn tried(job: &mut Job, given_at: Option<Timestamp>, now: Timestamp) {
    if let Some(order) = job.order.as_mut().filter(|order| Some(order.at) == given_at) {
        order.tried_at = Some(now);
    }
}

/// Whether the last order has had its whole effect, at the scheduler too.
pub fn is_carried_out(job: &Job) -> bool {
    match job.ordered() {
        Some(JobAction::Cancel) => {
            job.state.is_final() && job.attempts.iter().all(|attempt| attempt.is_out())
        }
        order => order.is_none(),
    }
}
