//! What a ledger keeps, and what it does not. Each test runs on SQLite and on PostgreSQL.

use jiff::Timestamp;
use onequeue_ledger::{Ledger, LedgerError, Transaction};
use onequeue_model::control::JobAction;
use onequeue_model::job_search::{Entry, Kind, Matches, Search, Sort};
use onequeue_model::{
    Attempt, Bytes, EventKind, Job, JobId, JobKind, Owner, Request, Spool, State,
};

use crate::{Store, add};

macro_rules! on_both_stores {
    ($($test:ident,)*) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $test() {
                super::$test(crate::Store::sqlite()).await;
            }
        )*}

        mod postgres {$(
            #[tokio::test]
            #[ignore = "needs the lab"]
            async fn $test() {
                super::$test(crate::Store::postgres()).await;
            }
        )*}
    };
}

on_both_stores! {
    change_that_fails_leaves_nothing_in_memory_or_on_disk,
    changes_that_wait_together_share_a_commit,
    native_id_of_an_array_finds_its_tasks_and_no_others,
    jobs_of_a_cluster_and_the_counts_follow_each_change_and_are_the_same_after_a_restart,
    equal_scripts_and_environments_are_stored_once_until_their_last_job_is_removed,
    any_text_is_stored_and_found_as_it_is,
    every_search_finds_what_a_scan_of_all_jobs_would,
    search_and_its_owners_signal_follow_a_change_and_others_are_left_alone,
}

async fn change_that_fails_leaves_nothing_in_memory_or_on_disk(store: Store) {
    let ledger = store.open().await;
    let failed = ledger.write(|transaction| add(transaction).and(Err::<(), _>(LedgerError::Full)));
    assert_eq!(failed.await, Err(LedgerError::Full));
    assert_eq!(ledger.job(JobId(1)).await, Ok(None));

    let id = ledger.write(add).await.unwrap();
    ledger.close().await;
    let reopened = store.open().await.open_jobs(|_| true);
    assert_eq!(reopened.iter().map(|job| job.id).collect::<Vec<_>>(), [id]);
}

async fn changes_that_wait_together_share_a_commit(store: Store) {
    let ledger = store.open().await;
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

async fn native_id_of_an_array_finds_its_tasks_and_no_others(store: Store) {
    let ledger = store.open().await;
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

async fn jobs_of_a_cluster_and_the_counts_follow_each_change_and_are_the_same_after_a_restart(
    store: Store,
) {
    let mut ledger = store.open().await;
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
        ledger.close().await;
        ledger = store.open().await;
        assert_eq!(seen(&ledger), expected);
    }
}

async fn equal_scripts_and_environments_are_stored_once_until_their_last_job_is_removed(
    store: Store,
) {
    let ledger = store.open().await;
    let request = |script: &[u8]| Request {
        script: Bytes(script.to_vec()),
        environment: [("SECRET".to_owned(), Bytes(b"\xff\0".to_vec()))].into(),
        ..Request::default()
    };
    for (id, script) in [(1, b"one"), (2, b"one"), (3, b"two"), (3, b"new")] {
        let put = move |transaction: &mut Transaction<'_>| {
            transaction.put(Job { id: JobId(id), closed: true, ..Job::default() }, &[])?;
            transaction.put_request(JobId(id), &request(script))
        };
        ledger.write(put).await.unwrap();
    }
    for (removed, texts) in [(1, 3), (3, 2), (2, 0)] {
        assert_eq!(
            ledger.read(|records| records.request(JobId(2))).await,
            Ok(Some(request(b"one")))
        );
        ledger.write(move |transaction| transaction.remove(JobId(removed))).await.unwrap();
        let copy = store.backup_of(&ledger).await;
        assert_eq!(copy.query_row("SELECT count(*) FROM texts", [], |row| row.get(0)), Ok(texts));
    }
}

async fn any_text_is_stored_and_found_as_it_is(store: Store) {
    let ledger = store.open().await;
    let text = "a\0b\x01\x01'?1$1\u{1f680}";
    let mut job = Job { id: JobId(1), name: text.to_owned(), ..Job::default() };
    job.placement.partition = Some((0..5000).map(|number| format!("{number:x}")).collect());
    let cancelled =
        Job { state: State::Cancelled, ended_at: Some(Timestamp::UNIX_EPOCH), ..job.clone() };
    let event = EventKind::ControlRequested { action: JobAction::Cancel, by: text.to_owned() }
        .at(Timestamp::UNIX_EPOCH);
    let put = move |transaction: &mut Transaction<'_>| {
        transaction.put(job, &[])?;
        transaction.put(cancelled, &[event])?;
        transaction.put_key(JobId(1), 0, text, text)
    };
    ledger.write(put).await.unwrap();
    assert!(
        ledger.read(|records| records.history(JobId(1))).await.unwrap()[0].message.contains(text)
    );
    assert_eq!(
        ledger.read(move |records| records.by_key(0, text)).await,
        Ok(Some((JobId(1), text.to_owned())))
    );
    assert_eq!(ledger.read(move |records| records.by_native_id(text, text)).await, Ok(Vec::new()));
    let search = Search { text: "\0B".to_owned(), take: 1, ..Search::default() };
    assert_eq!(ledger.search(&search).await.unwrap().ids, [JobId(1)]);
}

async fn every_search_finds_what_a_scan_of_all_jobs_would(store: Store) {
    let ledger = store.open().await;
    let job = |id: u64| Job {
        id: JobId(id),
        name: format!("run-{}", id * 7919 % 100),
        owner: Owner { uid: id as u32 % 2, name: format!("user{}", id % 2) },
        state: State::ALL[id as usize % 13],
        stale: id.is_multiple_of(50).then(String::new),
        ended_at: Timestamp::from_second((id * 31 % 200) as i64)
            .ok()
            .filter(|_| !id.is_multiple_of(7)),
        unlisted: id == 9,
        ..Job::default()
    };
    ledger
        .write(move |transaction| (1..=900).try_for_each(|id| transaction.put(job(id), &[])))
        .await
        .unwrap();
    let scopes = [(None, None), (Some(0), None), (None, Some("user1".to_owned()))];
    for ((uid, user), kind) in scopes
        .iter()
        .flat_map(|scope| [Kind::Any, Kind::Waiting, Kind::Stale].map(|kind| (scope.clone(), kind)))
    {
        for (sort, ascending) in [Sort::Id, Sort::Ended, Sort::Name]
            .into_iter()
            .flat_map(|sort| [(sort, true), (sort, false)])
        {
            for (text, since, skip) in [("", None, 140), ("RUN-5", None, 0), ("", Some(100), 3)] {
                let ended_since = since.map(|second| Timestamp::from_second(second).unwrap());
                let (user, text) = (user.clone(), text.to_owned());
                let search = Search {
                    uid,
                    user,
                    kind,
                    text,
                    ended_since,
                    sort,
                    ascending,
                    skip,
                    take: 20,
                    ..Search::default()
                };
                let mut all = Matches::new(&search, false);
                all.add((1..=900).filter_map(|id| Entry::of(&job(id))).collect());
                let (all, found) = (all.finish(), ledger.search(&search).await.unwrap());
                assert_eq!(found.ids, all.ids, "{search:?}");
                assert!(
                    if found.has_more { found.total < all.total } else { found.total == all.total },
                    "{search:?}"
                );
            }
        }
    }
}

async fn search_and_its_owners_signal_follow_a_change_and_others_are_left_alone(store: Store) {
    let ledger = store.open().await;
    let search = Search { uid: Some(0), take: 9, ..Search::default() };
    let (own, others) = (ledger.commits_of(0), ledger.commits_of(1));
    for expected in [&[JobId(1)][..], &[JobId(2), JobId(1)]] {
        ledger.write(add).await.unwrap();
        assert_eq!(ledger.search(&search).await.unwrap().ids, expected);
    }
    assert_eq!((own.has_changed().unwrap(), others.has_changed().unwrap()), (true, false));
}
