//! Jobs that were submitted straight to a scheduler.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::lifecycle::{Evidence, Rules, advance};
use crate::{
    Attempt, Event, EventKind, Job, JobId, JobKind, NativeId, NativeState, Numbering, Observation,
    Owner, Row, Seen, State, SubmitStatus,
};

/// Where a row was found, and whose job it is.
pub struct Discovery<'a> {
    /// The cluster that the job was submitted to, and that scheduler's own name.
    pub home: &'a str,
    pub origin: &'a str,
    /// The cluster's host, if that host is reached by SSH.
    pub host: Option<String>,
    /// The local user whom the row's login stands for.
    pub owner: Owner,
}

/// Whether a row is only what is left of one of Onequeue's own jobs, which has had the same native
/// id. The gate stops such a row's launch. A held row is never launched, so somebody has to see it.
pub fn is_leftover_of(row: &Row, job: &Job) -> bool {
    let is_attempt = job.attempts.iter().any(|attempt| attempt.submission_id == row.submission_id);
    !job.is_adopted()
        && match row.state {
            // The job may have dropped a refused attempt, and with that its submission id.
            NativeState::Ended(_) | NativeState::Finishing => true,
            NativeState::Held => false,
            _ => is_attempt,
        }
}

/// Returns the job for a row that belongs to no known attempt.
pub fn adopt(
    Discovery { home, origin, host, owner }: Discovery<'_>,
    seen: Seen<'_>,
    cluster_of: &dyn Fn(&str, &str) -> String,
    rules: &Rules,
    now: Timestamp,
) -> (Job, Vec<Event>) {
    let row = seen.row;
    let attempt = Attempt {
        submitted_to: home.to_owned(),
        cluster: home.to_owned(),
        members: vec![origin.to_owned()],
        native_id: Some(row.native_id.to_string()),
        login: Some(row.owner.clone()).filter(|login| *login != owner),
        host,
        submit: SubmitStatus::Accepted,
        restarts: row.restarts,
        ..Attempt::default()
    };
    let job = Job {
        owner,
        submitted_to: home.to_owned(),
        cluster: home.to_owned(),
        submitted_at: row.submitted_at,
        workdir: row.workdir.clone(),
        kind: JobKind::adopted(row.array_index),
        attempts: vec![attempt],
        ..Job::default()
    };
    let found = EventKind::Adopted { attempt: format!("{home}:{}", row.native_id) }.at(now);
    let transition =
        advance(&job, &Evidence::new(vec![Observation::Seen(seen)], cluster_of), rules, now);
    (transition.job, [vec![found], transition.events].concat())
}

/// What the drop-in `sbatch` notes in the spool of a job that it has submitted without the daemon. It
/// is stored as JSON, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DirectSubmit {
    pub cluster: String,
    /// The id that Slurm gave the job or the array.
    pub number: u64,
    /// Empty unless the job is an array.
    pub indices: Vec<u32>,
    pub name: String,
    pub workdir: String,
    /// Slurm took the job between these two times.
    pub began_at: Timestamp,
    pub answered_at: Timestamp,
}

/// Returns the job of a note, or each of its tasks. Listings and accounting then tell the jobs' states,
/// as for any adopted job. `origin` is the scheduler's own name.
pub fn from_note(
    note: &DirectSubmit,
    origin: &str,
    owner: &Owner,
    now: Timestamp,
) -> Vec<(Job, Vec<Event>)> {
    let cluster = &note.cluster;
    let whole = NativeId::from(note.number.to_string());
    let job = |index: Option<u32>| {
        let attempt = Attempt {
            submitted_to: cluster.clone(),
            cluster: cluster.clone(),
            members: vec![origin.to_owned()],
            native_id: Some(index.map_or(whole.clone(), |index| whole.task(index)).into()),
            submit: SubmitStatus::Accepted,
            sent_at: note.answered_at.min(now),
            is_listed_without_submission_id: true,
            ..Attempt::default()
        };
        let event = EventKind::SubmittedWithoutDaemon { attempt: attempt.label() }.at(now);
        let job = Job {
            name: note.name.clone(),
            owner: owner.clone(),
            submitted_to: cluster.clone(),
            cluster: cluster.clone(),
            state: State::Pending,
            reason: Some(format!("finding out what became of it on {cluster}")),
            submitted_at: note.began_at.min(now),
            workdir: note.workdir.clone(),
            kind: JobKind::adopted(index),
            attempts: vec![attempt],
            ..Job::default()
        };
        (job, vec![event])
    };
    match &note.indices[..] {
        [] => vec![job(None)],
        indices => indices.iter().copied().map(Some).map(job).collect(),
    }
}

/// Gives an adopted job its id. For a task, `first` is the id that stands for its native array.
pub fn with_id(mut job: Job, id: JobId, first: Option<JobId>, numbering: Numbering) -> Job {
    job.id = id;
    job.numbering = numbering;
    if let JobKind::AdoptedTask { first_task, .. } = &mut job.kind {
        *first_task = first;
    }
    job
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lifecycle::fixtures::{accepted_attempt, own_job};
    use crate::{Ending, SubmissionId};

    #[test]
    fn leftover_of_an_own_job_is_no_job_unless_it_is_held_or_another_submit() {
        let job = own_job(accepted_attempt());
        let is_leftover = |submission_id: &Option<SubmissionId>, state| {
            is_leftover_of(
                &Row { submission_id: submission_id.clone(), state, ..Row::default() },
                &job,
            )
        };
        let own = accepted_attempt().submission_id;
        assert!(is_leftover(&own, NativeState::Ended(Ending::Timeout)));
        assert!(is_leftover(&own, NativeState::Finishing));
        assert!(is_leftover(&own, NativeState::Pending));
        assert!(!is_leftover(&own, NativeState::Held));
        assert!(!is_leftover(&Some(SubmissionId::from_random(u128::MAX)), NativeState::Pending));
    }
}
