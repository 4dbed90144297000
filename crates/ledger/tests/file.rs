//! What is particular to a ledger in a file.
#![cfg(test)]

use onequeue_ledger::{Ledger, LedgerError, Transaction};
use onequeue_model::{Job, JobId};

fn add(transaction: &mut Transaction<'_>) -> Result<JobId, LedgerError> {
    let id = transaction.new_id(1, 0)?;
    transaction.put(Job { id, ..Job::default() }, &[]).map(|()| id)
}

#[tokio::test]
async fn reader_from_outside_holds_up_no_commit() {
    let dir = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(&dir.path().join("db"), 1).await.unwrap();
    ledger.write(add).await.unwrap();
    let outside = rusqlite::Connection::open(dir.path().join("db")).unwrap();
    outside.busy_timeout(std::time::Duration::ZERO).unwrap();
    assert!(outside.execute_batch("BEGIN; SELECT id FROM last_id").is_err());
    assert_eq!(ledger.write(add).await, Ok(JobId(2)));
}

#[tokio::test]
async fn change_that_waits_while_a_read_meets_damage_is_not_written() {
    let dir = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(&dir.path().join("db"), 1).await.unwrap();
    let before = std::fs::read(dir.path().join("db")).unwrap();
    let damage = || LedgerError::Damaged("a page is empty".to_owned());
    let (release, released) = std::sync::mpsc::channel();
    let (_, written, _) = tokio::join!(
        biased;
        ledger.read(move |_| released.recv().map_or(Ok(()), |()| Err(damage()))),
        ledger.write(add),
        async { release.send(()) },
    );
    assert_eq!(written, Err(damage()));
    assert!(std::fs::read(dir.path().join("db")).unwrap() == before);
}
