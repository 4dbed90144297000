//! What the ledger keeps, and what it does not.
#![cfg(test)]

use onequeue_ledger::{Ledger, LedgerError, Transaction};
use onequeue_model::{Attempt, Job, JobId, JobKind, Spool, State};

fn add(transaction: &mut Transaction<'_>) -> Result<JobId, LedgerError> {
    let id = transaction.new_id(1, 0)?;
    transaction.put(Job { id, ..Job::default() }, &[]).map(|()| id)
}

#[tokio::test]
async fn change_that_fails_leaves_nothing_in_memory_or_on_disk() {
    let dir = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(&dir.path().join("db"), 1).unwrap();
    let failed = ledger.write(|transaction| add(transaction).and(Err::<(), _>(LedgerError::Full)));
    assert_eq!(failed.await, Err(LedgerError::Full));
    assert_eq!(ledger.job(JobId(1)).await, Ok(None));

    let id = ledger.write(add).await.unwrap();
    drop(ledger);
    let reopened = Ledger::open(&dir.path().join("db"), 1).unwrap().open_jobs(|_| true);
    assert_eq!(reopened.iter().map(|job| job.id).collect::<Vec<_>>(), [id]);
}

#[tokio::test]
async fn reader_from_outside_holds_up_no_commit() {
    let dir = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(&dir.path().join("db"), 1).unwrap();
    ledger.write(add).await.unwrap();
    let outside = rusqlite::Connection::open(dir.path().join("db")).unwrap();
    outside.busy_timeout(std::time::Duration::ZERO).unwrap();
    assert!(outside.execute_batch("BEGIN; SELECT id FROM last_id").is_err());
    assert_eq!(ledger.write(add).await, Ok(JobId(2)));
}

#[tokio::test]
async fn changes_that_wait_together_share_a_commit() {
    let dir = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(&dir.path().join("db"), 1).unwrap();
    let (release, released) = std::sync::mpsc::channel();
    // The branches are polled in order, so all is queued while the read holds the ledger's thread.
    let (_, a, b, c, _) = tokio::join!(
        biased;
        ledger.read(move |_| Ok(released.recv())),
        ledger.write(add),
        ledger.write(add),
        ledger.write(add),
        async { release.send(()) },
    );
    assert_eq!([a, b, c], [1, 2, 3].map(|id| Ok(JobId(id))));
    assert_eq!(*ledger.commits().borrow(), 1);
}

#[tokio::test]
async fn change_that_waits_while_a_read_meets_damage_is_not_written() {
    let dir = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(&dir.path().join("db"), 1).unwrap();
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

#[tokio::test]
async fn native_id_of_an_array_finds_its_tasks_and_no_others() {
    let dir = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(&dir.path().join("db"), 1).unwrap();
    for (id, native_id) in
        (1..).zip(["7[1].a", "7[2].a", "7[1].b", "71[1].a", "7_1", "7+1", "7.a", "7.a_1"])
    {
        let cluster = "c".to_owned();
        let native_id = Some(native_id.to_owned());
        let attempt =
            Attempt { submitted_to: cluster.clone(), cluster, native_id, ..Attempt::default() };
        let job = Job { id: JobId(id), attempts: vec![attempt], ..Job::default() };
        ledger.write(|transaction| transaction.put(job, &[])).await.unwrap();
    }
    for (array, tasks) in [("7[].a", &[1, 2][..]), ("7", &[5, 6]), ("7.a", &[7])] {
        let found = ledger.read(|records| records.by_native_id("c", array)).await.unwrap();
        assert_eq!(found.iter().map(|job| job.id.0).collect::<Vec<_>>(), tasks);
    }
}

#[tokio::test]
async fn jobs_of_a_cluster_and_the_counts_follow_each_change_and_are_the_same_after_a_restart() {
    let dir = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(&dir.path().join("db"), 1).unwrap();
    let seen = |ledger: &Ledger| {
        let ids = |names: &[&str]| -> Vec<u64> {
            ledger.open_jobs_on(names, |_| true).iter().map(|job| job.id.0).collect()
        };
        let [a, b] = ["a", "b"]
            .map(|name| ledger.backlog(name))
            .map(|backlog| (backlog.waiting, backlog.running));
        (ids(&["a"]), ids(&["b"]), ids(&["b", "a"]), a, b, ledger.weight_of(0))
    };
    let mut raced =
        Job { id: JobId(2), kind: JobKind::own(Spool::default(), None), ..Job::default() };
    raced.routing.targets = vec!["a".into(), "b".into()];
    let on = |id, name: &str, state| Job {
        id: JobId(id),
        kind: raced.kind.clone(),
        submitted_to: name.into(),
        cluster: name.into(),
        state,
        ..Job::default()
    };
    for (job, expected) in [
        (on(1, "a", State::Pending), (vec![1], vec![], vec![1], (1, 0), (0, 0), 1)),
        (raced.clone(), (vec![1, 2], vec![2], vec![1, 2], (1, 0), (0, 0), 2)),
        (on(2, "b", State::Running), (vec![1], vec![2], vec![1, 2], (1, 0), (0, 1), 2)),
        (on(2, "b", State::Failed), (vec![1], vec![2], vec![1, 2], (1, 0), (0, 0), 1)),
        (
            Job { closed: true, ..on(2, "b", State::Failed) },
            (vec![1], vec![], vec![1], (1, 0), (0, 0), 1),
        ),
    ] {
        ledger.write(|transaction| transaction.put(job, &[])).await.unwrap();
        assert_eq!(seen(&ledger), expected);
        std::fs::copy(dir.path().join("db"), dir.path().join("copy")).unwrap();
        assert_eq!(seen(&Ledger::open(&dir.path().join("copy"), 1).unwrap()), expected);
    }
}
