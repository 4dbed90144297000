//! An array is one job that stands for its tasks. Each task is a job too, whose id follows the
//! array's id by the task's position. A task is *expanded*, which gives it a record of its own,
//! only when that is needed.

pub(crate) mod indices;

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::control::{ControlError, JobAction};
use crate::pattern::Patterns;
use crate::routing::is_placed;
use crate::{Attempt, Event, EventKind, Indices, Job, JobId, JobKind, State};

/// The most tasks of one array that wait with a record of their own.
pub const WINDOW: u32 = 500;
/// A task's native index is its index modulo this, which Slurm's default `MaxArraySize` allows.
pub const BLOCK: u32 = 1000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Array {
    pub indices: Indices,
    /// The most tasks that may be at the schedulers at once.
    pub limit: Option<u32>,
    pub patterns: Patterns,
    /// The tasks that have no record, their common state, and the reason for that state.
    pub unexpanded: Indices,
    pub unexpanded_state: State,
    pub unexpanded_reason: Option<String>,
    /// How many of the expanded tasks are in each state.
    pub state_counts: BTreeMap<State, u32>,
    pub highest_exit_code: Option<i32>,
    pub first_start: Option<Timestamp>,
}

impl Array {
    pub fn new(indices: Indices, limit: Option<u32>, patterns: Patterns, state: State) -> Self {
        Self {
            unexpanded: indices.clone(),
            indices,
            limit,
            patterns,
            unexpanded_state: state,
            ..Self::default()
        }
    }

    /// Returns the number of tasks in each state, without the states that have none.
    pub fn states(&self) -> BTreeMap<State, u32> {
        let mut states = self.state_counts.clone();
        *states.entry(self.unexpanded_state).or_default() += self.unexpanded.len();
        states.retain(|_, count| *count > 0);
        states
    }

    /// Counts a task's record, in place of the state that it was stored with `before`.
    /// `candidates` are the whole array's.
    fn count(&mut self, task: &Job, before: Option<State>, candidates: &[String]) {
        match before {
            Some(state) => {
                self.state_counts.entry(state).and_modify(|count| *count = count.saturating_sub(1));
            }
            None => task.array_index().into_iter().for_each(|index| self.unexpanded.remove(index)),
        }
        *self.state_counts.entry(task.state).or_default() += 1;
        self.highest_exit_code = self.highest_exit_code.max(task.exit_code);
        self.first_start = self.first_start.or(task.started_at);
        // All tasks ask for the same, but one may have lost a cluster that the others still have.
        let refuses = |name: &String| {
            task.routing.ruled_out.iter().any(|entry| entry.cluster == *name && entry.is_refusal())
        };
        if task.rejected && candidates.iter().all(refuses) && self.unexpanded_state.is_waiting() {
            self.unexpanded_state = State::Failed;
            self.unexpanded_reason = task.reason.clone();
        }
    }

    /// The variables that describe the array to each of its tasks.
    pub fn variables(&self) -> Vec<(String, String)> {
        let count = ("SLURM_ARRAY_TASK_COUNT".to_owned(), self.indices.len().to_string());
        [count].into_iter().chain(self.range("SLURM_ARRAY_TASK_", ["MIN", "MAX", "STEP"])).collect()
    }

    /// The same for a script that asks for its array in Grid Engine's way.
    pub fn grid_engine_variables(&self) -> Vec<(String, String)> {
        self.range("SGE_TASK_", ["FIRST", "LAST", "STEPSIZE"])
    }

    fn range(&self, prefix: &str, names: [&str; 3]) -> Vec<(String, String)> {
        let indices = &self.indices;
        let values = [indices.iter().next(), indices.iter().next_back(), Some(indices.step())];
        let variable =
            |(name, n): (&str, Option<u32>)| Some((format!("{prefix}{name}"), n?.to_string()));
        names.into_iter().zip(values).filter_map(variable).collect()
    }
}

/// Returns how many jobs this one counts as against its owner's limit. An array counts the tasks
/// that are next to be expanded.
pub fn weight(job: &Job) -> u32 {
    if job.is_adopted() || job.state.is_final() {
        return 0;
    }
    let records = job.array().map_or(1, |array| {
        let recorded = array.state_counts.get(&State::Pending).copied().unwrap_or(0);
        let unexpanded =
            if array.unexpanded_state.is_waiting() { array.unexpanded.len() } else { 0 };
        unexpanded.min(WINDOW.saturating_sub(recorded))
    });
    records.saturating_mul(job.extra_weight.saturating_add(1))
}

/// Returns the number of expanded tasks, if the job is an array.
pub fn records(job: &Job) -> u32 {
    job.array().map_or(0, |array| array.state_counts.values().sum())
}

/// Returns the last id that belongs to the job: its last task's id, or its own.
pub fn last_id(job: &Job) -> JobId {
    JobId(job.id.0 + job.array().map_or(0, |array| u64::from(array.indices.len())))
}

pub fn task_id(parent: &Job, index: u32) -> Option<JobId> {
    Some(JobId(parent.id.0 + 1 + u64::from(parent.array()?.indices.position(index)?)))
}

/// Returns the task with this id, if that task has no record yet.
pub fn unexpanded_task(parent: &Job, id: JobId) -> Option<Job> {
    let array = parent.array()?;
    let index = array.indices.at(id.0.checked_sub(parent.id.0 + 1)?.try_into().ok()?)?;
    array.unexpanded.position(index)?;
    let mut spool = parent.spool()?.clone();
    let ended = array.unexpanded_state.is_final();
    // The directory's name ends in the native index, so that one pattern names all of a block.
    spool.dir = format!("{}.{}_{}", spool.dir, index / BLOCK, index % BLOCK);
    spool.cleaned = ended;
    let mut task = Job {
        id,
        numbering: parent.numbering,
        name: parent.name.clone(),
        comment: parent.comment.clone(),
        mail: parent.mail.clone(),
        owner: parent.owner.clone(),
        submitted_to: parent.routing.candidates.first().cloned().unwrap_or_default(),
        cluster: parent.routing.only_candidate(),
        state: array.unexpanded_state,
        reason: array.unexpanded_reason.clone().or_else(|| {
            Some(match array.unexpanded_state {
                State::Held => "its array is held until it is released".to_owned(),
                _ => "it waits for its turn in its array".to_owned(),
            })
        }),
        submitted_at: parent.submitted_at,
        ended_at: if ended { parent.ended_at } else { None },
        placement: parent.placement.clone(),
        asked: parent.asked.clone(),
        workdir: parent.workdir.clone(),
        kind: JobKind::Task { spool, array_id: parent.id, index },
        dependency: parent.dependency.clone(),
        routing: parent.routing.clone(),
        hold: array.unexpanded_state == State::Held,
        extra_weight: parent.extra_weight,
        closed: ended,
        ..Job::default()
    };
    array.patterns.name_files(&mut task);
    Some(task)
}

/// The tasks that should get their records now.
pub fn due_tasks(parent: &Job) -> Vec<JobId> {
    let Some(array) = parent.array().filter(|array| array.unexpanded_state == State::Pending)
    else {
        return Vec::new();
    };
    let waiting = array.state_counts.get(&State::Pending).copied().unwrap_or(0);
    // The window is refilled in large parts, which make large native arrays.
    if waiting > WINDOW / 2
        || parent.dependency.as_ref().is_some_and(|dependency| !dependency.is_per_task())
    {
        return Vec::new();
    }
    let indices = array.unexpanded.iter().take((WINDOW - waiting) as usize);
    indices.filter_map(|index| task_id(parent, index)).collect()
}

/// Returns the event with which a task gets its record, unless the task no longer waits.
pub fn task_expanded(task: &Job, now: Timestamp) -> Option<Event> {
    let event = EventKind::TaskExpanded { state: task.state };
    task.state.is_waiting().then(|| event.at(now))
}

/// Counts a task's new state in its array. `before` is the task's stored state, if it had a record.
pub fn count_task(parent: &mut Job, task: &Job, before: Option<State>) {
    if let JobKind::Array { array, .. } = &mut parent.kind {
        array.count(task, before, &parent.routing.candidates);
    }
}

/// Gives the array the state that its tasks add up to.
pub fn sum_up(parent: &mut Job, now: Timestamp) -> Option<Event> {
    let array = parent.array()?;
    let states = array.states();
    let open = || states.keys().filter(|state| !state.is_final());
    let state = match open().next() {
        None => states
            .keys()
            .copied()
            .find(|state| *state != State::Completed)
            .unwrap_or(State::Completed),
        Some(_) if open().all(|state| *state == State::Held) => State::Held,
        Some(_) if array.first_start.is_some() => State::Running,
        Some(_) => State::Pending,
    };
    let counts: Vec<String> = states.iter().map(|(state, n)| format!("{n} {state}")).collect();
    let rest = array.unexpanded_reason.as_ref().filter(|_| !array.unexpanded.is_empty());
    let rest = rest.map(|why| format!("; {why}")).unwrap_or_default();
    let exit_code = if state == State::Completed { Some(0) } else { array.highest_exit_code };
    let started_at = array.first_start;
    let event = parent.enter(state, Some(format!("tasks: {}{rest}", counts.join(", "))), now);
    parent.exit_code =
        exit_code.filter(|code| state == State::Completed || state.is_final() && *code != 0);
    parent.started_at = started_at;
    parent.closed = state.is_final();
    event
}

/// Puts the tasks that have no record in a state.
pub(crate) fn set_unexpanded_state(
    parent: &mut Job,
    state: State,
    why: Option<String>,
    now: Timestamp,
) -> Option<Event> {
    let array = parent.array_mut()?;
    array.unexpanded_state = state;
    array.unexpanded_reason = why;
    sum_up(parent, now)
}

/// Carries a control request out on the unexpanded tasks. Each expanded task gets a request of its
/// own.
pub(crate) fn control_unexpanded(
    parent: &mut Job,
    action: JobAction,
    by: &str,
    now: Timestamp,
) -> Result<Vec<Event>, ControlError> {
    let rest = parent
        .array()
        .filter(|array| !array.unexpanded.is_empty())
        .map(|array| array.unexpanded_state);
    let (state, why) = match (action, rest) {
        (JobAction::Cancel, Some(State::Pending | State::Held)) => {
            (State::Cancelled, Some(crate::restore::cancel_reason(parent, by)))
        }
        (JobAction::Hold, Some(State::Pending)) => (State::Held, Some(format!("held by {by}"))),
        (JobAction::Release, Some(State::Held)) => (State::Pending, None),
        (JobAction::Requeue, Some(rest)) if rest.is_final() => (State::Pending, None),
        _ => return Err(ControlError::Needless(parent.state)),
    };
    if state == State::Pending {
        parent.backed_up_at = None;
    }
    let asked = EventKind::ControlRequested { action, by: by.to_owned() }.at(now);
    Ok([asked].into_iter().chain(set_unexpanded_state(parent, state, why, now)).collect())
}

/// Keeps each array within its limit, counted over all clusters.
pub struct Slots(BTreeMap<JobId, u32>);

fn has_slot(task: &Job) -> bool {
    // A task that leaves its whole array unstarted had no turn of its own, and has to wait for one.
    let is_leaving = |attempt: &Attempt| {
        attempt.in_whole_array && attempt.unwanted.is_some() && attempt.claim().is_none()
    };
    let is_queued = task.live_attempts().any(|attempt| !is_leaving(attempt));
    !task.state.is_final() && (is_queued || !task.routing.targets.is_empty())
}

/// Whether the task's scheduler keeps it within its array's limit.
fn is_limited_natively(task: &Job) -> bool {
    let routing = &task.routing;
    task.live_attempts().any(|attempt| attempt.in_whole_array && attempt.unwanted.is_none())
        || (routing.with_whole_array && !routing.targets.is_empty())
}

impl Slots {
    /// `jobs` holds every unfinished array and task.
    pub fn new<'a>(jobs: impl Iterator<Item = &'a Job> + Clone) -> Self {
        let limit = |parent: &Job| Some((parent.id, parent.array()?.limit?));
        let mut slots = Self(jobs.clone().filter_map(limit).collect());
        jobs.for_each(|job| slots.note(None, job));
        slots
    }

    /// Whether the job may be routed. A held task may not, so that it keeps no other task waiting.
    pub fn admit(&self, job: &Job) -> bool {
        let is_full = |parent| self.0.get(&parent) == Some(&0);
        let may_stay = |parent| match self.0.contains_key(&parent) {
            true if is_limited_natively(job) => !job.routing.targets.is_empty(),
            is_limited => has_slot(job) && !(job.hold && is_limited),
        };
        job.array_id().is_none_or(|parent| may_stay(parent) || (!job.hold && !is_full(parent)))
    }

    /// Returns the task without its slot, if the task was held after it got one.
    pub fn pass_over(&self, task: &Job) -> Option<Job> {
        let is_limited = task.array_id().is_some_and(|parent| self.0.contains_key(&parent));
        let has_turn =
            (is_placed(task) || !task.routing.targets.is_empty()) && !is_limited_natively(task);
        (is_limited && has_turn && task.state == State::Held && task.control.is_none()).then(|| {
            let mut task = task.clone();
            task.routing.targets.clear();
            for attempt in task.live_attempts_mut() {
                attempt.unwanted.get_or_insert_with(|| "a held task gives up its turn".to_owned());
            }
            task
        })
    }

    pub fn note(&mut self, before: Option<&Job>, job: &Job) {
        if let Some(free) = job.array_id().and_then(|parent| self.0.get_mut(&parent)) {
            *free = free.saturating_sub(u32::from(has_slot(job) && !before.is_some_and(has_slot)));
        }
    }
}
