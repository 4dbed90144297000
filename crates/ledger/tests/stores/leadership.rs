//! What is particular to a ledger in PostgreSQL: only its leader can write.

use onequeue_clock::Lease;
use onequeue_ledger::LedgerError;
use onequeue_model::JobId;

use crate::{Store, add};

#[tokio::test]
#[ignore = "needs the lab"]
async fn leader_whose_term_is_over_commits_nothing_though_it_believes_in_its_lease() {
    let (store, lease) = (Store::postgres(), Lease::default());
    let old = store.lead("a", lease.clone()).await;
    store.join("a").await.resign().await.unwrap();
    assert_eq!((old.write(add).await, lease.is_held()), (Err(LedgerError::Deposed), false));
    assert_eq!(store.lead("b", Lease::default()).await.write(add).await, Ok(JobId(1)));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the lab"]
async fn leader_that_stalls_in_a_transaction_holds_up_no_takeover_and_commits_nothing() {
    let (store, lease) = (Store::postgres(), Lease::default());
    let old = store.lead("a", lease.clone()).await;
    let ((stalls, stalled), (wake, woken)) =
        (tokio::sync::oneshot::channel(), std::sync::mpsc::channel());
    let write = old.write(move |transaction| {
        let id = add(transaction)?;
        transaction.records.last_id()?;
        stalls.send(()).unwrap();
        woken.recv().map(|()| id).or(Err(LedgerError::Closed))
    });
    let take_over = async {
        stalled.await.unwrap();
        let new = store.lead("b", Lease::default()).await;
        wake.send(()).unwrap();
        new
    };
    let (written, new) = tokio::join!(write, take_over);
    assert!(
        matches!(written, Err(LedgerError::Disconnected(_))) && !lease.is_held(),
        "{written:?}"
    );
    assert_eq!(new.write(add).await, Ok(JobId(1)));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn takeover_fails_after_a_new_heartbeat_and_for_all_but_one_of_those_who_try() {
    let store = Store::postgres();
    let _ledger = store.lead("a", Lease::default()).await;
    let (a, b, c) = (store.join("a").await, store.join("b").await, store.join("c").await);
    let seen = b.heartbeat().await.unwrap().leader;
    a.heartbeat().await.unwrap();
    assert!(b.take_over(seen.as_ref(), Lease::default()).await.unwrap().is_none());

    let seen = b.heartbeat().await.unwrap().leader;
    let (by_b, by_c) = tokio::join!(
        b.take_over(seen.as_ref(), Lease::default()),
        c.take_over(seen.as_ref(), Lease::default())
    );
    assert_ne!(by_b.unwrap().is_some(), by_c.unwrap().is_some());
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn daemon_of_an_older_version_does_not_stand() {
    let store = Store::postgres();
    store.open().await;
    store.sql("UPDATE ledger SET format = format + 1");
    assert_eq!(
        store.join("b").await.heartbeat().await.unwrap().obstacle,
        Some(LedgerError::TooNew)
    );
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn both_stores_have_the_same_columns_and_named_indexes() {
    let store = Store::postgres();
    let file = store.backup_of(&store.open().await).await;
    let in_file = "SELECT group_concat(line, char(10) ORDER BY line) FROM (
        SELECT t.name || ' ' || c.cid || ' ' || c.name AS line FROM sqlite_schema t, pragma_table_info(t.name) c
        WHERE t.type = 'table' AND t.name NOT IN ('backup', 'sqlite_sequence')
        UNION SELECT name FROM sqlite_schema WHERE type = 'index' AND sql IS NOT NULL)";
    let in_database = r#"SELECT line COLLATE "C" FROM (
        SELECT table_name || ' ' || ordinal_position - 1 || ' ' || column_name AS line FROM information_schema.columns
        WHERE table_schema = 'public' AND table_name NOT IN ('ledger', 'terms', 'daemons')
        UNION SELECT indexname FROM pg_indexes WHERE schemaname = 'public' AND indexname !~ 'key$|one_leader'
    ) lines ORDER BY 1"#;
    assert_eq!(
        store.sql(in_database),
        file.query_row(in_file, [], |row| row.get::<_, String>(0)).unwrap()
    );
}
