//! Jobs of a ledger that was restored from a backup.
//!
//! Any of these jobs may have run since the backup, and its directory may have been removed. So no
//! job gets a new attempt until its gate shows that nothing happened, or a user releases or
//! requeues the job.

use jiff::Timestamp;

use crate::array::{self, Array};
use crate::control::JobAction;
use crate::{Attempt, Event, EventKind, Job, NativeId, State, admission, early_submit};

fn reason(taken_at: Timestamp) -> String {
    format!(
        "it comes from a backup of {taken_at:.0}, and may have run since, or still run under another \
         id; release it if it has not"
    )
}

/// Marks a job that the backup has as open.
pub fn mark(job: &mut Job, taken_at: Timestamp, now: Timestamp) -> Vec<Event> {
    let has_unexpanded =
        |array: &Array| array.unexpanded_state.is_waiting() && !array.unexpanded.is_empty();
    if job.is_adopted() || !job.array().is_none_or(has_unexpanded) {
        return Vec::new();
    }
    job.backed_up_at = Some(taken_at);
    let held = match job.array() {
        Some(_) => array::set_unexpanded_state(job, State::Held, Some(reason(taken_at)), now),
        None => hold_back(job, now),
    };
    let note = EventKind::Restored { taken_at }.at(now);
    [note].into_iter().chain(held).collect()
}

/// Returns the records to store, in order, for a job that the backup lacks. `jobs` are the job or its
/// tasks as the spool has them, which is as of their latest submits. From there on they are restored
/// jobs like any other.
pub fn from_spool(
    array: Option<Job>,
    mut jobs: Vec<Job>,
    taken_at: Timestamp,
    now: Timestamp,
) -> Vec<(Job, Vec<Event>)> {
    let array = array.map(without_task_records);
    if let Some(array) = &array {
        jobs.extend(tasks_without_directory(array, &jobs));
    }
    let task_count = jobs.len();
    let restored = |mut job: Job| {
        job.rewind_to(now);
        // The ledger no longer has the app's launch.
        job.app = None;
        let mut events =
            vec![admission::submitted(&job, job.submitted_at), EventKind::FoundInSpool.at(now)];
        // An array is held back only for the tasks that the spool does not account for.
        if job.array().is_none_or(|array| array.indices.len() as usize > task_count) {
            events.extend(mark(&mut job, taken_at, now).into_iter().skip(1));
        }
        (job, events)
    };
    array.into_iter().chain(jobs).map(restored).collect()
}

/// Returns the array as it is before any task has been stored.
fn without_task_records(mut parent: Job) -> Job {
    if let Some(array) = parent.array_mut() {
        let waiting = Some(array.unexpanded_state).filter(|state| state.is_waiting());
        let state = waiting.unwrap_or(State::Pending);
        *array = Array::new(array.indices.clone(), array.limit, array.patterns.clone(), state);
    }
    parent
}

/// Returns the tasks that went to Slurm in one submit with those that were `found`, and whose
/// directories have been removed since. Slurm's records tell how they ended.
fn tasks_without_directory(parent: &Job, found: &[Job]) -> Vec<Job> {
    let with_whole_array = found.iter().find_map(|task| {
        let attempt = task.attempts.first().filter(|attempt| attempt.in_whole_array)?;
        let native_array = NativeId::from(attempt.native_id.as_deref()?).array()?;
        (task.attempts.len() == 1).then_some((task, attempt, native_array))
    });
    let Some((sibling, attempt, native_array)) = with_whole_array else { return Vec::new() };
    let task = |id| {
        let task = array::unexpanded_task(parent, id)?;
        let index = task.array_index()?;
        let native_id = Some(native_array.task(index).into());
        Some(Job {
            attempts: vec![Attempt { native_id, native_index: Some(index), ..attempt.clone() }],
            submitted_to: sibling.submitted_to.clone(),
            cluster: sibling.cluster.clone(),
            ..task
        })
    };
    let is_missing = |id: &_| found.iter().all(|task| task.id != *id);
    early_submit::task_ids(parent).filter(is_missing).filter_map(task).collect()
}

/// Holds a restored job that would otherwise get a new attempt.
pub(crate) fn hold_back(job: &mut Job, now: Timestamp) -> Option<Event> {
    let taken_at = job.backed_up_at?;
    if job.state.is_final()
        || job.active_attempt().is_some()
        || job.requested_action() == Some(JobAction::Cancel)
    {
        return None;
    }
    job.hold = true;
    job.control = None;
    job.stale = None;
    job.routing.targets.clear();
    job.enter(State::Held, Some(reason(taken_at)), now)
}

/// Returns the reason for a job that is cancelled with no run that this ledger knows of.
pub(crate) fn cancel_reason(job: &Job, by: &str) -> String {
    match job.backed_up_at {
        Some(_) => format!("cancelled by {by} after a restore; it may have run before that"),
        None => format!("cancelled by {by} while it waited"),
    }
}
