//! Jobs that were submitted straight to a scheduler.

use jiff::Timestamp;

use crate::advance::{Evidence, Rules, advance};
use crate::{Event, Job, JobCopy, JobId, Seen, Sending, Sighting};

/// The job for a row that belongs to no known copy. `home` is the cluster that it was submitted
/// to, and `origin` that scheduler's own name.
pub fn adopt(
    id: JobId,
    home: &str,
    origin: &str,
    seen: Seen<'_>,
    cluster_of: &dyn Fn(&str, &str) -> String,
    rules: &Rules,
    now: Timestamp,
) -> (Job, Vec<Event>) {
    let row = seen.row;
    let copy = JobCopy {
        via: home.to_owned(),
        cluster: home.to_owned(),
        members: vec![origin.to_owned()],
        native_id: Some(row.native_id.clone()),
        sending: Sending::Accepted,
        restarts: row.restarts,
        ..JobCopy::default()
    };
    let job = Job {
        id,
        owner: row.owner.clone(),
        via: home.to_owned(),
        cluster: home.to_owned(),
        submitted_at: row.submitted_at,
        workdir: row.workdir.clone(),
        array_index: row.array_index,
        copies: vec![copy],
        ..Job::default()
    };
    let found = Event::note(now, format!("adopted: found as {home}:{}", row.native_id));
    let step = advance(&job, &Evidence::new(vec![Sighting::Seen(seen)], cluster_of), rules, now);
    (step.job, [vec![found], step.events].concat())
}
