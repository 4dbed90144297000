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

/// As with `timeout`.
const TIMED_OUT: u8 = 124;
/// How often the progress is brought up to date.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Keeps a request's address short.
const IDS_AT_ONCE: usize = 500;

/// Waits for each job in turn, and leaves it as it then is.
pub async fn await_all(
    client: &Client,
    jobs: &mut [Job],
    timeout: Option<Duration>,
) -> Result<(), Error> {
    let (began, count, mut progress) = (Instant::now(), jobs.len(), Progress::default());
    for (index, job) in jobs.iter_mut().enumerate() {
        while !job.state.is_final() {
            let left = timeout.map_or(Duration::MAX, |all| all.saturating_sub(began.elapsed()));
            let place =
                if count > 1 { format!("[{} of {count}] ", index + 1) } else { String::new() };
            progress.show(place + &terminal::summary(job));
            *job = client.wait(job.id, left.min(LOOK_EVERY)).await?;
            if left.is_zero() {
                break;
            }
        }
    }
    Ok(())
}

async fn named(client: &Client, ids: &[String]) -> Result<Vec<Job>, Error> {
    let mut jobs = Vec::new();
    for ids in ids.chunks(IDS_AT_ONCE) {
        jobs.extend(
            client.jobs(&JobFilter { id: Some(ids.join(",")), ..JobFilter::default() }).await?,
        );
    }
    // An array answers for its tasks.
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
    let (client, began) = (Client::connect(paths).await?, Instant::now());
    let mut jobs = named(&client, ids).await?;
    loop {
        let left = timeout.map(|all| all.saturating_sub(began.elapsed()));
        await_all(&client, &mut jobs, left).await?;
        // The tasks of a large adopted array get their ids in turn.
        let is_task = |job: &Job| job.adopted && job.array_index.is_some();
        if !jobs.iter().any(is_task) || jobs.iter().any(|job| !job.state.is_final()) {
            break;
        }
        let (known, count): (HashSet<u64>, _) = (jobs.iter().map(|it| it.id).collect(), jobs.len());
        let all = named(&client, ids).await?.into_iter();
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
        terminal::say("note: the time is up; the jobs that have not ended go on");
        return Ok(TIMED_OUT);
    }
    Ok(u8::from(jobs.iter().any(|job| job.state != State::Completed)))
}
