//! `onequeue wait`

use std::collections::HashSet;
use std::time::{Duration, Instant};

use onequeue_api::{Job, JobFilter};
use onequeue_config::Paths;
use onequeue_model::State;

use crate::client::Client;
use crate::error::Error;
use crate::progress::Progress;
use crate::terminal;

/// The exit code on a timeout, the same as that of the `timeout` command.
const TIMED_OUT: u8 = 124;
/// How often the progress message is updated.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// The most ids in one request, which keeps its URL short.
const IDS_PER_REQUEST: usize = 500;

/// Waits for each job in turn until it ends or the time is up, and updates `jobs` with the latest
/// states.
pub async fn await_all(
    client: &Client,
    jobs: &mut [Job],
    timeout: Option<Duration>,
) -> Result<(), Error> {
    await_showing(client, jobs, timeout, Some(Progress::default())).await
}

/// Like [`await_all`], but may show nothing meanwhile.
pub async fn await_showing(
    client: &Client,
    jobs: &mut [Job],
    timeout: Option<Duration>,
    mut progress: Option<Progress>,
) -> Result<(), Error> {
    let started = Instant::now();
    let count = jobs.len();
    for (index, job) in jobs.iter_mut().enumerate() {
        while !job.state.is_final() {
            let remaining =
                timeout.map_or(Duration::MAX, |total| total.saturating_sub(started.elapsed()));
            let counter =
                if count > 1 { format!("[{} of {count}] ", index + 1) } else { String::new() };
            if let Some(progress) = &mut progress {
                progress.show(counter + &terminal::summary(job));
            }
            *job = client.wait(job.id, remaining.min(REFRESH_INTERVAL)).await?;
            if remaining.is_zero() {
                break;
            }
        }
    }
    Ok(())
}

async fn find_jobs(client: &Client, ids: &[String]) -> Result<Vec<Job>, Error> {
    let mut jobs = Vec::new();
    for ids in ids.chunks(IDS_PER_REQUEST) {
        jobs.extend(
            client.jobs(&JobFilter { id: Some(ids.join(",")), ..JobFilter::default() }).await?,
        );
    }
    // An array's state covers its tasks, so the tasks need no wait of their own.
    let arrays: HashSet<u64> =
        jobs.iter().filter(|job| job.tasks.is_some()).map(|job| job.id).collect();
    jobs.retain(|job| job.array_id.is_none_or(|array| !arrays.contains(&array)));
    Ok(jobs)
}

pub async fn wait(
    paths: Paths,
    ids: &[String],
    timeout: Option<Duration>,
    json: bool,
) -> Result<u8, Error> {
    let client = Client::connect(paths).await?;
    let started = Instant::now();
    let mut jobs = find_jobs(&client, ids).await?;
    loop {
        let remaining = timeout.map(|total| total.saturating_sub(started.elapsed()));
        await_all(&client, &mut jobs, remaining).await?;
        // The tasks of a large adopted array get their ids a batch at a time, so look for new ones.
        let is_task = |job: &Job| job.adopted && job.array_index.is_some();
        if !jobs.iter().any(is_task) || jobs.iter().any(|job| !job.state.is_final()) {
            break;
        }
        let known: HashSet<u64> = jobs.iter().map(|job| job.id).collect();
        let count = jobs.len();
        let all = find_jobs(&client, ids).await?.into_iter();
        jobs.extend(all.filter(|job| is_task(job) && !known.contains(&job.id)));
        if jobs.len() == count {
            break;
        }
    }
    if json {
        terminal::print_json(&jobs)?;
    } else {
        jobs.iter().try_for_each(|job| terminal::print_line(&terminal::summary(job)))?;
    }
    if jobs.iter().any(|job| !job.state.is_final()) {
        terminal::say("note: the time is up; the unfinished jobs were not cancelled");
        return Ok(TIMED_OUT);
    }
    Ok(u8::from(jobs.iter().any(|job| job.state != State::Completed)))
}
