//! The ledgers in `formats`, one for each released format, must open whole. None is ever changed.
//!
//! A daemon wrote each ledger, and the rarer states were then set by SQL. The tests of `src/stored`
//! compare the records field by field.
#![cfg(test)]

use onequeue_ledger::Ledger;
use onequeue_model::JobId;
use rusqlite::Connection;

#[tokio::test]
async fn every_job_is_read_with_its_request_and_history_and_no_id_is_reissued() {
    let dir = tempfile::tempdir().unwrap();
    let formats = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats");
    for format in std::fs::read_dir(formats).unwrap().map(Result::unwrap) {
        let copy = dir.path().join(format.file_name());
        std::fs::copy(format.path(), &copy).unwrap();
        let sql = "SELECT id, job IS NOT NULL FROM jobs LEFT JOIN requests ON job = id";
        let raw = Connection::open(&copy).unwrap();
        let mut rows = raw.prepare(sql).unwrap();
        let rows = rows.query_map([], |row| Ok((JobId(row.get(0)?), row.get(1)?))).unwrap();
        let stored: Vec<(JobId, bool)> = rows.map(Result::unwrap).collect();
        assert!(stored.len() > 13);

        let ledger = Ledger::open(&copy, 1).await.unwrap();
        let next = ledger.write(|transaction| transaction.new_id(1, 0)).await.unwrap();
        for (id, has_request) in stored {
            let job = ledger.job(id).await.unwrap().unwrap();
            let request = ledger.read(move |records| records.request(id)).await.unwrap();
            let history = ledger.read(move |records| records.history(id)).await.unwrap();
            assert_eq!((job.id, request.is_some()), (id, has_request));
            assert!(!history.is_empty() && id < next);
        }
    }
}

#[tokio::test]
async fn ledger_of_format_5_gains_identities_and_keeps_the_first_of_each_account_and_subject() {
    let dir = tempfile::tempdir().unwrap();
    let copy = dir.path().join("ledger.db");
    std::fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/5.db"), &copy).unwrap();
    let ledger = Ledger::open(&copy, 1).await.unwrap();
    let attempts = [("ann", "a", "1"), ("ann", "a", "2"), ("bob", "a", "1"), ("bob", "b", "1")];
    for (number, (account, issuer, subject)) in attempts.into_iter().enumerate() {
        ledger
            .write(move |transaction| transaction.put_identity(account, issuer, subject, &number))
            .await
            .unwrap();
    }
    assert_eq!(ledger.read(|records| records.identities::<usize>()).await.unwrap(), [0, 3]);
}

#[tokio::test]
async fn jobs_that_ended_under_format_5_gain_their_runs_once() {
    let dir = tempfile::tempdir().unwrap();
    let copy = dir.path().join("ledger.db");
    std::fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/5.db"), &copy).unwrap();
    let ledger = Ledger::open(&copy, 1).await.unwrap();
    while ledger.read(|records| records.has_uncounted_jobs()).await.unwrap() {
        ledger.write(|transaction| transaction.count_older_jobs()).await.unwrap();
    }
    let mut ended = 0;
    for job in ledger.page(JobId(0), JobId(u64::from(u32::MAX))).await.unwrap() {
        let id = job.id;
        let runs = ledger.read(move |records| records.runs_of(&[id])).await.unwrap();
        let states: Vec<_> = runs.iter().map(|stored| stored.run.state).collect();
        let counts = job.state.is_final() && !job.is_array() && !job.rejected;
        assert_eq!(states, Vec::from_iter(counts.then_some(Some(job.state))), "{job:?}");
        ended += usize::from(counts);
    }
    assert!(ended > 3, "{ended}");
}
