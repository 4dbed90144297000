//! Adds finished jobs to a ledger, for the benchmarks. Each is a copy of the ledger's first job, with
//! its own id, name and times. Every tenth is that job's owner's, and the others are spread over 3,000 users.
//!
//! Usage: many_jobs LEDGER COUNT

use std::error::Error;
use std::path::Path;

use jiff::SignedDuration;
use onequeue_ledger::{Ledger, Transaction};
use onequeue_model::{Job, JobId, Owner, SubmissionId};

const USERS: u64 = 3000;
const BATCH: u64 = 10_000;
const PERIOD_SECONDS: u64 = 80 * 86_400;

fn copy_of(first: &Job, id: JobId, age: SignedDuration) -> Job {
    let mut job = Job {
        id,
        name: format!("run-{}", fastrand::u32(..100_000)),
        closed: true,
        ..first.clone()
    };
    if !id.0.is_multiple_of(10) {
        let user = fastrand::u64(..USERS);
        job.owner = Owner { uid: 10_000 + user as u32, name: format!("user{user}") };
    }
    job.submitted_at -= age;
    job.started_at = job.started_at.map(|at| at - age);
    job.ended_at = job.ended_at.map(|at| at - age);
    for attempt in &mut job.attempts {
        attempt.native_id = Some(id.to_string());
        attempt.submission_id = Some(SubmissionId::from_random(fastrand::u128(..)));
    }
    job
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, path, count] = &arguments[..] else {
        return Err("usage: many_jobs LEDGER COUNT".into());
    };
    let (ledger, count) = (Ledger::open(Path::new(path), 1).await?, count.parse::<u64>()?);
    let first =
        ledger.page(JobId(0), JobId(u64::MAX)).await?.into_iter().next().ok_or("it has no job")?;
    let request = ledger.request(&first).await?.ok_or("its first job has no request")?;
    let last_id = ledger.read(|records| records.last_id()).await?;
    for start in (0..count).step_by(BATCH as usize) {
        let (first, request) = (first.clone(), request.clone());
        let add = move |transaction: &mut Transaction<'_>| {
            (start..count.min(start + BATCH)).try_for_each(|number| {
                let id = transaction.new_id(1, 0)?;
                let age = SignedDuration::from_secs(
                    ((count - number) * PERIOD_SECONDS / count).cast_signed(),
                );
                transaction.put(copy_of(&first, id, age), &[])?;
                transaction.put_request(id, &request)
            })
        };
        ledger.write(add).await?;
    }
    ledger.close().await;
    let history = "INSERT INTO events SELECT id, seq, at_ms, state, message FROM jobs, events WHERE id > ? AND job = ?";
    rusqlite::Connection::open(path)?.execute(history, [last_id, first.id.0])?;
    Ok(())
}
