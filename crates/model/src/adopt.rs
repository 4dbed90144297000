//! Jobs that were submitted straight to a scheduler.

use jiff::Timestamp;

use crate::advance::{Evidence, Rules, advance};
use crate::{Attempt, Event, Job, Observation, Owner, Seen, Sending};

/// Where a row was found, and whose it is.
pub struct Find<'a> {
    /// The cluster that it was submitted to, and that scheduler's own name.
    pub home: &'a str,
    pub origin: &'a str,
    /// That cluster's host, if it is reached by SSH.
    pub host: Option<String>,
    /// The user here whom the row's account stands for.
    pub owner: Owner,
}

/// The job for a row that belongs to no known copy.
pub fn adopt(
    Find { home, origin, host, owner }: Find<'_>,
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
        native_id: Some(row.native_id.clone()),
        account: Some(row.owner.clone()).filter(|account| *account != owner),
        host,
        sending: Sending::Accepted,
        restarts: row.restarts,
        ..Attempt::default()
    };
    let job = Job {
        owner,
        submitted_to: home.to_owned(),
        cluster: home.to_owned(),
        submitted_at: row.submitted_at,
        workdir: row.workdir.clone(),
        array_index: row.array_index,
        attempts: vec![attempt],
        ..Job::default()
    };
    let found = Event::note(now, format!("adopted: found as {home}:{}", row.native_id));
    let step = advance(&job, &Evidence::new(vec![Observation::Seen(seen)], cluster_of), rules, now);
    (step.job, [vec![found], step.events].concat())
}
