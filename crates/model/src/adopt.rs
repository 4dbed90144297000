//! Jobs that were submitted straight to a scheduler.

use jiff::Timestamp;

use crate::lifecycle::{Evidence, Rules, advance};
use crate::{
    Attempt, Event, EventKind, Job, JobId, JobKind, Observation, Owner, Seen, SubmitStatus,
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

/// Gives an adopted job its id. For a task, `first` is the id that stands for its native array.
pub fn with_id(mut job: Job, id: JobId, first: Option<JobId>) -> Job {
    job.id = id;
    if let JobKind::AdoptedTask { first_task, .. } = &mut job.kind {
        *first_task = first;
    }
    job
}
