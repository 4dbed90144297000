//! The ledgers in `formats`, one for each released format, must open whole. None is ever changed.
//!
//! A daemon wrote each; the rarer states were then set by SQL.
#![cfg(test)]

use onequeue_ledger::Ledger;
use onequeue_model::JobId;
use rusqlite::Connection;
use serde_json::{Value, json};

/// A field that was renamed would be dropped without a word, since all have defaults.
fn assert_kept(stored: &Value, read: &Value, path: &str) {
    match stored {
        Value::Object(map) => {
            map.iter().for_each(|(key, it)| assert_kept(it, &read[key], &format!("{path}.{key}")));
        }
        Value::Array(items) if items.len() == read.as_array().map_or(0, Vec::len) => {
            items.iter().enumerate().for_each(|(at, it)| assert_kept(it, &read[at], path));
        }
        _ => assert_eq!(stored, read, "{path}"),
    }
}

#[tokio::test]
async fn every_field_of_every_job_and_request_is_read_and_no_id_is_reissued() {
    let (dir, formats) =
        (tempfile::tempdir().unwrap(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats"));
    for format in std::fs::read_dir(formats).unwrap().map(Result::unwrap) {
        let copy = dir.path().join(format.file_name());
        std::fs::copy(format.path(), &copy).unwrap();
        let sql = "SELECT id, json_array(json(jobs.body), json(requests.body))
                   FROM jobs LEFT JOIN requests ON job = id";
        let raw = Connection::open(&copy).unwrap();
        let mut rows = raw.prepare(sql).unwrap();
        let rows = rows.query_map([], |row| Ok((JobId(row.get(0)?), row.get(1)?))).unwrap();
        let stored: Vec<(JobId, String)> = rows.map(Result::unwrap).collect();
        assert!(stored.len() > 13);

        let ledger = Ledger::open(&copy, 1).unwrap();
        let next = ledger.write(|it| it.new_id(1, 0)).await.unwrap();
        for (id, stored) in stored {
            let read =
                ledger.read(move |it| Ok((json!([it.job(id)?, it.request(id)?]), it.history(id)?)));
            let (read, history) = read.await.unwrap();
            assert_kept(&serde_json::from_str(&stored).unwrap(), &read, &id.to_string());
            assert!(!history.is_empty() && id < next);
        }
    }
}

#[tokio::test]
async fn ledger_of_format_5_gains_identities_and_keeps_the_first_of_each_account_and_subject() {
    let dir = tempfile::tempdir().unwrap();
    let copy = dir.path().join("ledger.db");
    std::fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/5.db"), &copy).unwrap();
    let ledger = Ledger::open(&copy, 1).unwrap();
    let attempts = [("ann", "a", "1"), ("ann", "a", "2"), ("bob", "a", "1"), ("bob", "b", "1")];
    for (number, (account, issuer, subject)) in attempts.into_iter().enumerate() {
        ledger.write(move |it| it.put_identity(account, issuer, subject, &number)).await.unwrap();
    }
    assert_eq!(ledger.read(|it| it.identities::<usize>()).await.unwrap(), [0, 3]);
}
