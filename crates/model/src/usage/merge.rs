//! Makes one [`Run`] of what three parties say about it, in whichever order they do.
//!
//! | Party | It knows a run by | It has the last word on |
//! |---|---|---|
//! | The ledger | The job and its count of restarts | The outcome, the id and the name |
//! | The wrapper | The same | Nothing |
//! | Accounting | The cluster, the native id and the times | The times and the allocation |
//!
//! Each function gets the stored runs that may be the same run, changes one or adds one, and returns
//! that run's index.

use jiff::{SignedDuration, Timestamp};

use super::{Measurement, Period, Role, Run, Step, Tres};
use crate::{Attempt, Job, State, SubmissionId};

/// How far the times that different parties give for one event may lie apart.
const SLACK: SignedDuration = SignedDuration::from_secs(60);

/// Accounting's record of a run that has ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AccountedRun {
    pub run: Run,
    pub steps: Vec<Step>,
    /// Present if Onequeue submitted the job, and accounting shows that.
    pub submission_id: Option<SubmissionId>,
}

fn is_between(time: Timestamp, from: Timestamp, to: Timestamp) -> bool {
    from.duration_since(time) <= SLACK && time.duration_since(to) <= SLACK
}

fn may_be_requeued(record: &Run) -> bool {
    matches!(record.state, None | Some(State::Preempted | State::NodeFail))
}

/// Returns how far apart the ledger's run and accounting's began, or `None` if they are different runs.
fn distance(own: &Run, record: &Run) -> Option<SignedDuration> {
    let place = |run: &Run| (run.cluster.clone(), run.native_id.clone(), run.owner.name.clone());
    let end = record.period.ended_at;
    let distance = match (own.period.started_at, record.period.started_at) {
        // A run that began after a requeue is the next one.
        (Some(start), Some(_)) if start > end && may_be_requeued(record) => return None,
        (Some(start), Some(recorded)) if is_between(start, recorded, end) => {
            start.duration_since(recorded)
        }
        (None, None) if is_between(end, own.submitted_at, own.period.ended_at) => {
            end.duration_since(own.period.ended_at)
        }
        _ => return None,
    };
    (place(own) == place(record)).then(|| distance.abs())
}

fn combine(own: Run, record: &Run) -> Run {
    Run {
        // Accounting can tell why a run was requeued. Any other end is only how the requeue looked to it.
        state: own.state.or(record.state.filter(|_| may_be_requeued(record))),
        period: record.period,
        allocation: record.allocation.clone().or(&own.allocation),
        accounted: record.accounted,
        fields: record.fields.clone(),
        ..own
    }
}

fn put(runs: &mut Vec<Run>, index: Option<usize>, run: Run) -> usize {
    match index.and_then(|index| runs.get_mut(index)) {
        Some(place) => *place = run,
        None => runs.push(run),
    }
    index.unwrap_or(runs.len() - 1)
}

fn position(runs: &[Run], job: Option<crate::JobId>, restarts: Option<u32>) -> Option<usize> {
    runs.iter().position(|run| run.job == job && run.restarts == restarts)
}

/// Adds what the ledger knows of a run.
pub fn add_own(runs: &mut Vec<Run>, mut own: Run) -> usize {
    let unclaimed = runs.iter().enumerate().filter(|(_, run)| run.restarts.is_none());
    let nearest = unclaimed.filter_map(|(index, run)| Some((distance(&own, run)?, index))).min();
    let index = position(runs, own.job, own.restarts).or(nearest.map(|(_, index)| index));
    if let Some(known) = index.and_then(|index| runs.get(index)) {
        own.measured = known.measured;
        own.allocation = own.allocation.or(&known.allocation);
        if known.accounted.is_some() {
            own = combine(own, known);
        }
    }
    put(runs, index, own)
}

/// Puts a measurement into its run.
pub fn apply(run: &mut Run, measurement: &Measurement) {
    run.measured = Some(measurement.reading);
    let given = std::mem::take(&mut run.allocation.given);
    run.allocation.given = given.or(&[(Tres::MEMORY, measurement.memory_mb)].into_iter().collect());
}

/// Adds a measurement of one of the job's runs. Returns `None` if that run has not ended.
pub fn add_measurement(
    runs: &mut Vec<Run>,
    job: &Job,
    measurement: &Measurement,
    now: Timestamp,
) -> Option<usize> {
    let restarts = Some(measurement.restarts);
    let index = match position(runs, Some(job.id), restarts) {
        Some(index) => index,
        // No poll saw this run.
        None if measurement.restarts < job.restarts => {
            let ended_at = measurement.measured_at.max(job.submitted_at).min(now);
            let started_at = Some(measurement.started_at.max(job.submitted_at).min(ended_at));
            let running = Job { state: State::Running, started_at, exit_code: None, ..job.clone() };
            let run = Run::current_of(&running, ended_at)?;
            add_own(runs, Run { restarts, role: Role::Earlier, ..run })
        }
        None => return None,
    };
    let run = runs.get_mut(index).filter(|run| run.period.started_at.is_some())?;
    apply(run, measurement);
    // The ledger only knows when it noticed a requeue.
    if run.state.is_none() && run.accounted.is_none() && !measurement.reading.is_partial {
        let Period { started_at, ended_at, .. } = &mut run.period;
        *ended_at = measurement.measured_at.min(*ended_at).max(started_at.unwrap_or_default());
    }
    Some(index)
}

/// Returns the attempt that a record is of, among jobs that have had its native id.
fn attempt_of<'a>(record: &AccountedRun, jobs: &'a [Job]) -> Option<(&'a Job, &'a Attempt)> {
    let AccountedRun { run, submission_id, .. } = record;
    let is_meant = |(job, attempt): &(&Job, &Attempt)| {
        let is_same = match (submission_id, &attempt.submission_id) {
            (Some(recorded), Some(own)) => recorded == own,
            _ => {
                let end = job.ended_at.unwrap_or(Timestamp::MAX);
                is_between(run.submitted_at, job.submitted_at, end)
            }
        };
        is_same && attempt.native_id == run.native_id && job.owner.name == run.owner.name
    };
    let attempts = |job: &'a Job| job.attempts.iter().map(move |attempt| (job, attempt));
    jobs.iter().flat_map(attempts).rfind(is_meant)
}

/// Returns the run for a record that matches no stored one, or `None` if the record adds nothing.
fn new_run(record: &AccountedRun, jobs: &[Job]) -> Option<Run> {
    let run = record.run.clone();
    let has_run = run.period.started_at.is_some();
    match attempt_of(record, jobs) {
        Some(_) if !has_run => None,
        Some((job, attempt)) => {
            let was_stopped = attempt.is_withdrawn() && attempt.claim().is_none();
            let role = if was_stopped { Role::Stopped } else { Role::Earlier };
            Some(Run { job: Some(job.id), label: job.label(), name: job.name.clone(), role, ..run })
        }
        // An attempt that was refused or withdrawn is not a job.
        None if !has_run && (record.submission_id.is_some() || run.state.is_none()) => None,
        None => Some(Run { role: run.state.map_or(Role::Earlier, |_| Role::Last), ..run }),
    }
}

/// Adds accounting's records of one native id, and returns the index for each. `jobs` are the ledger's
/// jobs that have had that id. A record is added as a new run only if `may_add` allows it.
pub fn add_records(
    runs: &mut Vec<Run>,
    records: &[AccountedRun],
    jobs: &[Job],
    may_add: impl Fn(&Run) -> bool,
) -> Vec<Option<usize>> {
    let mut pairs = Vec::new();
    for (which, AccountedRun { run: record, .. }) in records.iter().enumerate() {
        for (index, run) in runs.iter().enumerate() {
            let is_read_again = run.period.started_at == record.period.started_at
                && run.cluster == record.cluster
                && run.owner.name == record.owner.name
                && (run.period.started_at.is_some() || run.period == record.period);
            let rank = match run.accounted {
                Some(_) => is_read_again.then_some(SignedDuration::MIN),
                None => distance(run, record),
            };
            let ends_apart = run.period.ended_at.duration_since(record.period.ended_at).abs();
            pairs.extend(rank.map(|rank| (rank, ends_apart, which, index)));
        }
    }
    pairs.sort_unstable();
    let mut places = vec![None; records.len()];
    for (_, _, which, index) in pairs {
        if places[which].is_none() && !places.contains(&Some(index)) {
            places[which] = Some(index);
            runs[index] = combine(runs[index].clone(), &records[which].run);
        }
    }
    for (record, place) in records.iter().zip(&mut places).filter(|(_, place)| place.is_none()) {
        *place = new_run(record, jobs).filter(&may_add).map(|run| put(runs, None, run));
    }
    // Slurm gives a job a new submit time when it requeues the job.
    let submits: Vec<_> = runs.iter().map(|run| (run.submitted_at, run.period.ended_at)).collect();
    for run in runs.iter_mut().filter(|run| run.job.is_none() && may_be_requeued(run)) {
        let end = run.period.ended_at;
        if submits.iter().any(|(submit, later)| *later > end && is_between(*submit, end, end)) {
            run.role = Role::Earlier;
        }
    }
    places
}

#[cfg(test)]
mod tests;
