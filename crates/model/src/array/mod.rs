//! An array is one job that stands for its tasks. Each task is a job too, with the id that follows
//! the array's by its position, but it gets a record only when it is needed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::order::{JobAction, OrderError};
use crate::pattern::Patterns;
use crate::route::is_placed;
use crate::{Event, Indices, Job, JobId, State};

/// The most tasks of one array that wait with a record of their own.
pub const WINDOW: u32 = 500;
/// A task's native index is its own modulo this, which Slurm's default `MaxArraySize` allows.
pub const BLOCK: u32 = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Array {
    pub indices: Indices,
    /// The most tasks that may be at the schedulers at once.
    pub limit: Option<u32>,
    pub patterns: Patterns,
    /// The tasks that have no record, their common state, and its reason.
    #[serde(rename = "unmade")]
    pub unexpanded: Indices,
    pub rest: State,
    pub rest_reason: Option<String>,
    /// How many of the other tasks are in each state.
    pub tally: BTreeMap<State, u32>,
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
            rest: state,
            ..Self::default()
        }
    }

    /// How many tasks are in each state that any is in.
    pub fn states(&self) -> BTreeMap<State, u32> {
        let mut states = self.tally.clone();
        *states.entry(self.rest).or_default() += self.unexpanded.len();
        states.retain(|_, count| *count > 0);
        states
    }

    /// Counts a task's record, in place of the state that it was stored with `before`.
    /// `candidates` are the whole array's.
    pub fn count(&mut self, task: &Job, before: Option<State>, candidates: &[String]) {
        match before {
            Some(state) => drop(self.tally.entry(state).and_modify(|n| *n = n.saturating_sub(1))),
            None => task.array_index.into_iter().for_each(|index| self.unexpanded.remove(index)),
        }
        *self.tally.entry(task.state).or_default() += 1;
        self.highest_exit_code = self.highest_exit_code.max(task.exit_code);
        self.first_start = self.first_start.or(task.started_at);
        // All tasks ask for the same, but one may have lost a cluster that the others still have.
        let refuses = |name: &String| {
            task.routing.ruled_out.iter().any(|it| it.cluster == *name && it.is_refusal())
        };
        if task.rejected && candidates.iter().all(refuses) && self.rest.is_waiting() {
            (self.rest, self.rest_reason) = (State::Failed, task.reason.clone());
        }
    }

    /// The variables that describe the array to each of its tasks.
    pub fn variables(&self) -> Vec<(String, String)> {
        let (least, greatest) = (self.indices.iter().next(), self.indices.iter().next_back());
        let (count, step) = (Some(self.indices.len()), Some(self.indices.step()));
        let values = [("COUNT", count), ("MIN", least), ("MAX", greatest), ("STEP", step)];
        let variable = |(name, n): (&str, Option<u32>)| {
            Some((format!("SLURM_ARRAY_TASK_{name}"), n?.to_string()))
        };
        values.into_iter().filter_map(variable).collect()
    }
}

/// How many jobs it counts as against its owner's limit. An array counts the tasks that are next to
/// get their records.
pub fn weight(job: &Job) -> u32 {
    if job.is_adopted() || job.state.is_final() {
        return 0;
    }
    let records = job.array.as_ref().map_or(1, |array| {
        let recorded = array.tally.get(&State::Pending).copied().unwrap_or(0);
        let unexpanded = if array.rest.is_waiting() { array.unexpanded.len() } else { 0 };
        unexpanded.min(WINDOW.saturating_sub(recorded))
    });
    records.saturating_mul(job.extra_weight.saturating_add(1))
}

/// How many of its tasks have a record, if the job is an array.
pub fn records(job: &Job) -> u32 {
    job.array.as_ref().map_or(0, |array| array.tally.values().sum())
}

/// The last id that belongs to the job: that of its last task, or its own.
pub fn last_id(job: &Job) -> JobId {
    JobId(job.id.0 + job.array.as_ref().map_or(0, |array| u64::from(array.indices.len())))
}

pub fn task_id(whole: &Job, index: u32) -> Option<JobId> {
    Some(JobId(whole.id.0 + 1 + u64::from(whole.array.as_ref()?.indices.position(index)?)))
}

/// The task of that id, if it has no record yet.
pub fn unexpanded_task(whole: &Job, id: JobId) -> Option<Job> {
    let array = whole.array.as_ref()?;
    let index = array.indices.at(id.0.checked_sub(whole.id.0 + 1)?.try_into().ok()?)?;
    array.unexpanded.position(index)?;
    let (mut spool, ended) = (whole.spool.clone()?, array.rest.is_final());
    // The directory's name ends in the native index, so that one pattern names all of a block.
    spool.dir = format!("{}.{}_{}", spool.dir, index / BLOCK, index % BLOCK);
    spool.cleaned = ended;
    let mut task = Job {
        id,
        name: whole.name.clone(),
        comment: whole.comment.clone(),
        owner: whole.owner.clone(),
        submitted_to: whole.routing.candidates.first().cloned().unwrap_or_default(),
        cluster: whole.routing.only_candidate(),
        state: array.rest,
        reason: array.rest_reason.clone().or(Some("it waits for its turn in its array".to_owned())),
        submitted_at: whole.submitted_at,
        ended_at: whole.ended_at.filter(|_| ended),
        placement: whole.placement.clone(),
        asked: whole.asked.clone(),
        workdir: whole.workdir.clone(),
        array_index: Some(index),
        array_id: Some(whole.id),
        dependency: whole.dependency.clone(),
        routing: whole.routing.clone(),
        spool: Some(spool),
        hold: array.rest == State::Held,
        extra_weight: whole.extra_weight,
        closed: ended,
        ..Job::default()
    };
    array.patterns.name_files(&mut task);
    Some(task)
}

/// The tasks that should get their records now.
pub fn due_tasks(whole: &Job) -> Vec<JobId> {
    let Some(array) = whole.array.as_ref().filter(|it| it.rest == State::Pending) else {
        return Vec::new();
    };
    let waiting = array.tally.get(&State::Pending).copied().unwrap_or(0);
    // The window is refilled in large parts, which make large native arrays.
    if waiting > WINDOW / 2 || whole.dependency.as_ref().is_some_and(|it| !it.is_per_task()) {
        return Vec::new();
    }
    let indices = array.unexpanded.iter().take((WINDOW - waiting) as usize);
    indices.filter_map(|index| task_id(whole, index)).collect()
}

/// Gives the array the state that its tasks add up to.
pub fn sum_up(whole: &mut Job, now: Timestamp) -> Option<Event> {
    let array = whole.array.as_ref()?;
    let states = array.states();
    let open = || states.keys().filter(|state| !state.is_final());
    let state = match open().next() {
        None => {
            states.keys().copied().find(|it| *it != State::Completed).unwrap_or(State::Completed)
        }
        Some(_) if open().all(|state| *state == State::Held) => State::Held,
        Some(_) if array.first_start.is_some() => State::Running,
        Some(_) => State::Pending,
    };
    let counts: Vec<String> = states.iter().map(|(state, n)| format!("{n} {state}")).collect();
    let rest = array.rest_reason.as_ref().filter(|_| !array.unexpanded.is_empty());
    let rest = rest.map(|why| format!("; {why}")).unwrap_or_default();
    let exit_code = if state == State::Completed { Some(0) } else { array.highest_exit_code };
    let started_at = array.first_start;
    let event = whole.enter(state, Some(format!("tasks: {}{rest}", counts.join(", "))), now);
    whole.exit_code =
        exit_code.filter(|code| state == State::Completed || state.is_final() && *code != 0);
    (whole.started_at, whole.closed) = (started_at, state.is_final());
    event
}

/// Puts the tasks that have no record in a state.
pub(crate) fn set_rest(
    whole: &mut Job,
    state: State,
    why: Option<String>,
    now: Timestamp,
) -> Option<Event> {
    let array = whole.array.as_mut()?;
    (array.rest, array.rest_reason) = (state, why);
    sum_up(whole, now)
}

/// Carries an order out on the tasks that have no record. The others get it one by one.
pub(crate) fn order_rest(
    whole: &mut Job,
    verb: JobAction,
    by: &str,
    now: Timestamp,
) -> Result<Vec<Event>, OrderError> {
    let rest = whole.array.as_ref().filter(|it| !it.unexpanded.is_empty()).map(|it| it.rest);
    let (state, why) = match (verb, rest) {
        (JobAction::Cancel, Some(State::Pending | State::Held)) => {
            (State::Cancelled, Some(crate::restore::cancel_reason(whole, by)))
        }
        (JobAction::Hold, Some(State::Pending)) => (State::Held, Some(format!("held by {by}"))),
        (JobAction::Release, Some(State::Held)) => (State::Pending, None),
        (JobAction::Requeue, Some(rest)) if rest.is_final() => (State::Pending, None),
        _ => return Err(OrderError::Needless(whole.state)),
    };
    whole.backed_up_at.take_if(|_| state == State::Pending);
    let asked = Event::note(now, format!("{by} asked to {verb} it"));
    Ok([asked].into_iter().chain(set_rest(whole, state, why, now)).collect())
}

/// Keeps each array within its limit, counted over all clusters.
pub struct Slots(BTreeMap<JobId, u32>);

fn has_slot(task: &Job) -> bool {
    !task.state.is_final() && (task.active_attempt().is_some() || !task.routing.targets.is_empty())
}

impl Slots {
    /// `jobs` holds every unfinished array and task.
    pub fn new<'a>(jobs: impl Iterator<Item = &'a Job> + Clone) -> Self {
        let limit = |whole: &Job| Some((whole.id, whole.array.as_ref()?.limit?));
        let mut slots = Self(jobs.clone().filter_map(limit).collect());
        jobs.for_each(|job| slots.note(None, job));
        slots
    }

    /// Whether the job may be routed. A held task is not, so that it keeps no other waiting.
    pub fn admit(&self, job: &Job) -> bool {
        let is_full = |whole| self.0.get(&whole) == Some(&0);
        let may_stay = |whole| has_slot(job) && !(job.hold && self.0.contains_key(&whole));
        job.array_id.is_none_or(|whole| may_stay(whole) || (!job.hold && !is_full(whole)))
    }

    /// The task without its turn, if it was held after it got one.
    pub fn pass_over(&self, task: &Job) -> Option<Job> {
        let is_limited = task.array_id.is_some_and(|whole| self.0.contains_key(&whole));
        let has_turn = is_placed(task) || !task.routing.targets.is_empty();
        (is_limited && has_turn && task.state == State::Held && task.order.is_none()).then(|| {
            let mut task = task.clone();
            task.routing.targets.clear();
            for attempt in task.attempts.iter_mut().filter(|attempt| !attempt.withdrawn) {
                attempt.unwanted.get_or_insert_with(|| "a held task gives up its turn".to_owned());
            }
            task
        })
    }

    pub fn note(&mut self, before: Option<&Job>, job: &Job) {
        if let Some(free) = job.array_id.and_then(|whole| self.0.get_mut(&whole)) {
            *free = free.saturating_sub(u32::from(has_slot(job) && !before.is_some_and(has_slot)));
        }
    }
}
