//! `onequeue jobs`

use std::collections::BTreeMap;

use jiff::Timestamp;
use onequeue_api::{Job, JobFilter};
use onequeue_config::Paths;

use crate::client::Client;
use crate::error::Error;
use crate::table::{self, Fit};
use crate::terminal;

const COLUMNS: [(&str, Fit); 8] = [
    ("ID", Fit::Whole),
    ("NAME", Fit::Cut(8, 32)),
    ("USER", Fit::Optional),
    ("CLUSTER", Fit::Cut(8, 24)),
    ("NATIVE", Fit::Optional),
    ("STATE", Fit::Whole),
    ("TIME", Fit::Whole),
    ("REASON", Fit::Cut(14, 400)),
];

/// Returns how long the job has run. A stale job is known to have run only until it was last seen.
pub fn run_time(job: &Job, now: Timestamp) -> Option<String> {
    let until = job.ended_at.or(job.last_seen.filter(|_| job.stale)).unwrap_or(now);
    Some(terminal::duration(until.duration_since(job.started_at?).as_secs()))
}

pub async fn jobs(paths: Paths, filter: JobFilter, json: bool) -> Result<u8, Error> {
    let jobs = Client::connect(paths).await?.jobs(&filter).await?;
    if json {
        return terminal::print_json(&jobs).map(|()| 0);
    }
    let now = Timestamp::now();
    let dash = || "-".to_owned();
    let row = |job: &Job| {
        [
            job.display_id.clone(),
            job.name.clone(),
            job.user.clone(),
            terminal::clusters_of(job),
            job.native_id.clone().unwrap_or_else(dash),
            terminal::state(job),
            run_time(job, now).unwrap_or_else(dash),
            job.reason.clone().unwrap_or_default(),
        ]
    };
    terminal::print(&table::render(COLUMNS, jobs.iter().map(row), terminal::width()))?;

    if let Some(last) = jobs.last().filter(|_| filter.limit == jobs.len().try_into().ok()) {
        terminal::say(&format!("note: add --after {} for the next page", last.id));
    }
    let stale = jobs.iter().filter(|job| job.stale);
    let last_seen: BTreeMap<_, _> =
        stale.filter_map(|job| Some((job.cluster.as_ref()?, job.last_seen?))).collect();
    for (cluster, time) in last_seen {
        let time = terminal::local_time(time);
        terminal::say(&format!(
            "note: the stale jobs on {cluster} are shown as last seen, at {time}"
        ));
    }
    Ok(0)
}
