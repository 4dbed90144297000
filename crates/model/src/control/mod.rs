//! Control requests: cancel, hold, release and requeue. A request is stored first, and the
//! reconciler then carries it out.

pub mod exclusion;
mod update;

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
pub use update::Update;

use crate::lifecycle::CommandKind;
use crate::{Event, EventKind, GateStatus, Job, PendingReason, State, array};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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

/// What must still be true of a job when a request takes effect. A state filter chooses jobs by the
/// last listing, and a job may have started or stopped since then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Waiting,
    Running,
}

impl Condition {
    /// The condition for a job in `state` that was chosen by a filter for `states`. A hold or a
    /// release needs none, since neither ends a run.
    pub fn of(action: JobAction, state: State, states: &[State]) -> Option<Self> {
        match (action, state) {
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ControlRequest {
    pub action: JobAction,
    pub by: String,
    pub at: Timestamp,
    /// The job's restarts at the time of the request. A higher count shows that a requeue has
    /// happened.
    pub restarts: u32,
    /// The request is for all of the adopted array that the job is a task of.
    pub whole_array: bool,
    /// When a release that clears a launch failure was sent. Such a release is tried only once.
    pub tried_at: Option<Timestamp>,
    /// The request is dropped if the job turns out not to meet this condition.
    pub only_if: Option<Condition>,
}

impl ControlRequest {
    /// Returns the command that carries the request out at a scheduler.
    pub(crate) fn command_kind(&self) -> CommandKind {
        match self.only_if {
            Some(Condition::Waiting) => CommandKind::CancelWaiting,
            _ => CommandKind::Apply(self.action),
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ControlError {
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
    #[error("it has left its cluster's queue, where someone may have cancelled it")]
    LeftQueue,
    #[error("it was submitted straight to {0}, which has forgotten it")]
    Forgotten(String),
    #[error("it was submitted straight to {0}, so Onequeue does not have its script")]
    Adopted(String),
}

/// Records a request.
pub fn request(
    job: &mut Job,
    action: JobAction,
    by: &str,
    now: Timestamp,
) -> Result<Vec<Event>, ControlError> {
    request_if(job, action, None, by, now)
}

/// Records a request that may depend on a condition.
pub fn request_if(
    job: &mut Job,
    action: JobAction,
    only_if: Option<Condition>,
    by: &str,
    now: Timestamp,
) -> Result<Vec<Event>, ControlError> {
    if job.is_array() {
        return array::control_unexpanded(job, action, by, now);
    }
    let state = job.state;
    let is_held_for_failure = state == State::Held && has_failed_launch(job);
    match action {
        JobAction::Cancel if state.is_final() => return Err(ControlError::Needless(state)),
        JobAction::Cancel => {}
        _ if job.requested_action() == Some(JobAction::Cancel) && !state.is_final() => {
            return Err(ControlError::BeingCancelled);
        }
        JobAction::Hold | JobAction::Release if !state.is_waiting() => {
            return Err(ControlError::NotWaiting(state));
        }
        JobAction::Hold | JobAction::Release
            if job.requested_action() == Some(JobAction::Requeue) =>
        {
            return Err(ControlError::BeingRequeued);
        }
        // The scheduler's hold after a failed launch does not follow the job to another cluster.
        JobAction::Hold if is_held_for_failure && !job.hold => job.hold = true,
        JobAction::Release if is_held_for_failure => job.hold = false,
        JobAction::Hold | JobAction::Release => {
            if job.control.is_none() && (action == JobAction::Hold) == (state == State::Held) {
                return Err(ControlError::Needless(state));
            }
        }
        JobAction::Requeue if state.is_waiting() => return Err(ControlError::NotStarted(state)),
        JobAction::Requeue
            if job.is_adopted() && job.attempts.iter().all(|attempt| attempt.is_gone()) =>
        {
            return Err(ControlError::Forgotten(job.submitted_to.clone()));
        }
        JobAction::Requeue => {}
    }
    if let Some(earlier) = job.control.as_mut().filter(|request| request.action == action) {
        // Two requests with different conditions add up to one without a condition, but only for
        // this task.
        if earlier.only_if.take_if(|condition| Some(*condition) != only_if).is_some() {
            earlier.whole_array = false;
        }
        return Ok(Vec::new());
    }
    job.control_refused = None;
    job.control_dropped = None;
    if matches!(action, JobAction::Release | JobAction::Requeue) {
        job.backed_up_at = None;
    }
    if action == JobAction::Cancel {
        // The other host may be gone for good, so the job's end is taken from its directory.
        job.attempts.iter_mut().for_each(|attempt| attempt.queue_host = None);
    }
    let mut events = vec![EventKind::ControlRequested { action, by: by.to_owned() }.at(now)];
    if action == JobAction::Requeue && state.is_final() && !job.is_adopted() {
        events.extend(start_over(job, now));
    } else {
        job.control = Some(ControlRequest {
            action,
            by: by.to_owned(),
            at: now,
            restarts: job.restarts,
            whole_array: false,
            tried_at: None,
            only_if,
        });
    }
    Ok(events)
}

/// Lets one command carry out the job's request for all of the adopted array that the job is a task
/// of. An earlier request for another action, or with another condition, is not widened.
pub fn widen_to_array(job: &mut Job, action: JobAction, only_if: Option<Condition>) {
    if let Some(request) = &mut job.control
        && request.action == action
        && request.only_if == only_if
    {
        request.whole_array = true;
    }
}

/// Withdraws the attempts of a job whose run is over, so that a new one is made.
pub(crate) fn start_over(job: &mut Job, now: Timestamp) -> Option<Event> {
    for attempt in &mut job.attempts {
        attempt.gate = GateStatus::Withdrawn;
    }
    if let Some(spool) = job.spool_mut() {
        spool.cleaned = false;
    }
    job.restarts = job.restarts.saturating_add(1);
    job.cluster = job.routing.only_candidate();
    let routing = &mut job.routing;
    routing.ruled_out.retain(|entry| !routing.candidates.contains(&entry.cluster));
    routing.moves = 0;
    routing.deprioritized.clear();
    routing.failed_launch_on.clear();
    job.exclusion = None;
    job.placement.nodes = None;
    job.listed = Default::default();
    job.control = None;
    job.dispatch_retries = 0;
    job.relaunches = 0;
    job.not_before = None;
    job.hold = false;
    job.rejected = false;
    job.unlisted = false;
    job.closed = false;
    job.enter(State::Pending, Some("requeued".to_owned()), now)
}

/// Records that the scheduler refused to carry out the request.
pub fn refused(job: &mut Job, action: JobAction, why: &str, now: Timestamp) -> Vec<Event> {
    // The gate of Onequeue's own job is closed by now, so the cancel cannot be taken back.
    let must_stand = action == JobAction::Cancel && !job.is_adopted();
    let applies = job.requested_action() == Some(action) || must_stand;
    if !applies || job.control_refused.as_deref() == Some(why) {
        return Vec::new();
    }
    if !must_stand {
        job.control = None;
    }
    job.control_refused = Some(why.to_owned());
    vec![EventKind::ControlRefused { action, why: why.to_owned() }.at(now)]
}

/// Whether the job's request is a release that would launch the job again each time that it is
/// sent.
pub fn clears_error(job: &Job) -> bool {
    job.requested_action() == Some(JobAction::Release) && has_failed_launch(job)
}

fn has_failed_launch(job: &Job) -> bool {
    job.live_attempts().any(|attempt| attempt.pending_reason == PendingReason::LaunchFailure)
}

/// Records that the scheduler may have taken the request that was made at `given_at`.
pub fn tried(job: &mut Job, given_at: Option<Timestamp>, now: Timestamp) {
    if let Some(request) = job.control.as_mut().filter(|request| Some(request.at) == given_at) {
        request.tried_at = Some(now);
    }
}

/// Whether the last request has had its whole effect, at the scheduler too.
pub fn is_carried_out(job: &Job) -> bool {
    match job.requested_action() {
        Some(JobAction::Cancel) => {
            job.state.is_final() && job.attempts.iter().all(|attempt| attempt.is_out())
        }
        action => action.is_none(),
    }
}
