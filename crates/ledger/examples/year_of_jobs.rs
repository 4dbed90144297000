//! Writes a ledger with a year of made-up accounting records, for the benchmark of reports.
//!
//! Usage: year_of_jobs LEDGER COUNT

use std::error::Error;
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use onequeue_ledger::Ledger;
use onequeue_ledger::usage::Import;
use onequeue_model::usage::merge::AccountedRun;
use onequeue_model::usage::{Allocation, Period, Reading, Run, Source, Tres, Used};
use onequeue_model::{Owner, State};

const YEAR_SECONDS: u64 = 365 * 86_400;
const USERS: u64 = 3000;
const BATCH: u64 = 1000;

/// Each user has one of 300 accounts, and uses four partitions. One job in 16 runs for up to two days.
fn record(number: u64, cluster: &str, ended_at: Timestamp) -> AccountedRun {
    let random = number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16;
    let (user, cpus) = (random % USERS, 1 << ((random >> 12) % 6));
    let seconds = 1 + (random >> 20) % if number.is_multiple_of(16) { 172_800 } else { 3600 };
    let started_at = ended_at - SignedDuration::from_secs(seconds.cast_signed());
    let used = Used {
        cpu_ms: Some(seconds * cpus * (random % 1000)),
        peak_bytes: Some((random % 2000) << 20),
        ..Used::default()
    };
    let run = Run {
        label: number.to_string(),
        cluster: cluster.to_owned(),
        native_id: Some(number.to_string()),
        owner: Owner { name: format!("user{user}"), uid: 10_000 + user as u32 },
        state: Some(if number.is_multiple_of(9) { State::Failed } else { State::Completed }),
        submitted_at: started_at - SignedDuration::from_mins(5),
        period: Period { started_at: Some(started_at), ended_at, suspended_seconds: 0 },
        allocation: Allocation {
            partition: Some(format!("partition{}", (random >> 40) % 4)),
            account: Some(format!("account{}", user % 300)),
            given: [(Tres::CPUS, Some(cpus)), (Tres::MEMORY, Some(2000))].into_iter().collect(),
            ..Allocation::default()
        },
        accounted: Some(Reading::new(Source::Sacct, used)),
        ..Run::default()
    };
    AccountedRun { run, steps: Vec::new(), submission_id: None }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, path, count] = &arguments[..] else {
        return Err("usage: year_of_jobs LEDGER COUNT".into());
    };
    let (ledger, count) = (Ledger::open(Path::new(path), 1).await?, count.parse::<u64>()?);
    let start = onequeue_clock::wall() - SignedDuration::from_secs(YEAR_SECONDS.cast_signed());
    let end_of = |number| start + SignedDuration::from_secs((number * YEAR_SECONDS / count) as i64);
    for first in (0..count).step_by(BATCH as usize) {
        let cluster = format!("cluster{}", first / BATCH % 5);
        let numbers = first..count.min(first + BATCH);
        let records = numbers.map(|number| record(number, &cluster, end_of(number))).collect();
        let import = Import { cluster, related: Vec::new(), records };
        ledger.write(|transaction| transaction.put_records(import)).await?;
    }
    Ok(())
}
