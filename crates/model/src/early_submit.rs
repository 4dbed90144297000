//! The jobs that go to Slurm at their submit although they may not start yet: one that waits for a
//! dependency, and an array as a whole. They get Slurm's id and verdict at once, as they do from
//! Slurm's own sbatch.
//!
//! Onequeue still decides a dependency. Until it is met, Slurm has the job with a start time that
//! never comes. A hold would not do, since the job's owner could release that by mistake.

use std::sync::Arc;

use jiff::Timestamp;

use crate::control::{self, JobAction};
use crate::routing::{self, ClusterSnapshots, Policy};
use crate::{Attribute, Attributes, Event, Job, JobId, Row, array};

/// The start time of an attempt that waits for its dependency: the year 2100, in seconds since 1970.
pub const PARKED_UNTIL: i64 = 4_102_444_800;

/// Whether these attributes of a listed job have that start time.
pub fn is_parked(listed: &Attributes) -> bool {
    listed.get(Attribute::Eligible).and_then(|time| time.parse().ok()) == Some(PARKED_UNTIL)
}

/// The reason of a job for which [`has_lost_dependency`] holds.
pub const LOST_DEPENDENCY: &str = "it was submitted with a dependency that this ledger has no record \
    of, as after a restore; release it once the jobs that it waits for have ended";

/// Whether an adopted job is one that Onequeue submitted to wait for a dependency. Nothing would ever
/// let it start, so it counts as held, and a release lets it start.
pub fn has_lost_dependency(job: &Job, row: &Row) -> bool {
    job.is_adopted() && row.submission_id.is_some() && is_parked(&row.attributes)
}

/// Chooses a cluster for a job as if it had no dependency.
pub fn place(
    job: &Job,
    snapshots: &mut ClusterSnapshots<'_>,
    policy: &Policy,
    now: Timestamp,
) -> Option<(Job, Vec<Event>)> {
    let free = Job { dependency: None, ..job.clone() };
    let (mut placed, events) = routing::place(&free, snapshots, policy, now)?;
    if job.dependency.is_some() {
        placed.dependency.clone_from(&job.dependency);
        placed.reason.clone_from(&job.reason);
    }
    (!placed.routing.targets.is_empty()).then_some((placed, events))
}

/// Whether one native array, with indices below `max_array_size`, can hold all of the job's tasks
/// under their own indices.
pub fn fits_native_array(job: &Job, max_array_size: u32) -> bool {
    /// The wrapper has the settings of each task, and Slurm takes a script of up to 4 MiB.
    const MAX_WRAPPER_BYTES: usize = 3 << 20;
    let Some(array) = job.array() else { return false };
    let patterns = array.patterns.all().map(|pattern| pattern.len() + job.workdir.len());
    let task_bytes = 1500 + 2 * (job.name.len() + job.workdir.len()) + patterns.sum::<usize>();
    array.indices.iter().next_back() < Some(max_array_size.min(array::BLOCK))
        && task_bytes * array.indices.len() as usize <= MAX_WRAPPER_BYTES
}

/// Returns the ids of all tasks of an array.
pub fn task_ids(parent: &Job) -> impl Iterator<Item = JobId> + use<> {
    (parent.id.0 + 1..=array::last_id(parent).0).map(JobId)
}

/// Makes a new task due on the cluster together with all its siblings, whatever their limit.
pub fn send_with_array(task: &mut Job, cluster: &str, now: Timestamp) -> Vec<Event> {
    task.routing.targets = vec![cluster.to_owned()];
    task.routing.with_whole_array = true;
    array::task_expanded(task, now).into_iter().collect()
}

/// Whether these tasks, which are submitted together, are their whole array. That holds without a
/// task that a user has just changed, if the others still need the scheduler to enforce the limit.
pub fn is_whole_array(parent: &Job, tasks: &[Arc<Job>]) -> bool {
    parent.array().is_some_and(|array| {
        let enough = array.limit.map_or(u32::MAX, |limit| limit.saturating_add(1));
        tasks.iter().all(|task| task.routing.with_whole_array)
            && tasks.len() >= enough.min(array.indices.len()) as usize
    })
}

/// Records that the scheduler would not let a job start whose dependency is met, as a site's submit
/// plugin may decide. The job is then submitted anew, unless it is adopted.
pub fn refused(job: &mut Job, why: &str, now: Timestamp) -> Vec<Event> {
    if job.is_adopted() {
        return control::refused(job, JobAction::Release, why, now);
    }
    if job.state.is_waiting() && is_parked(&job.listed) {
        for attempt in job.live_attempts_mut() {
            attempt
                .unwanted
                .get_or_insert_with(|| format!("its start time was not changed: {why}"));
        }
    }
    Vec::new()
}
