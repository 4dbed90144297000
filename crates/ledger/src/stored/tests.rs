//! The fixtures are records as format 6 wrote them while the domain types were still the stored
//! ones. Between them they have every field at a value other than its default, and every enum
//! variant. The last line of each file is what that code made of a record without fields.
//! Never change a line: add one for a new field.

use onequeue_model::trend::Trend;
use onequeue_model::{Job, Request};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Json;

const JOBS: &str = include_str!("fixtures/jobs.jsonl");
const REQUESTS: &str = include_str!("fixtures/requests.jsonl");
const TRENDS: &str = include_str!("fixtures/trends.jsonl");

fn records(fixture: &str) -> Vec<Value> {
    fixture.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn load<T>(record: &Value) -> T
where
    Json<T>: DeserializeOwned,
{
    serde_json::from_str::<Json<T>>(&record.to_string()).unwrap().0
}

/// Returns what the ledger writes after it has read `record`.
fn rewritten<T>(record: &Value) -> Value
where
    Json<T>: DeserializeOwned,
    for<'a> Json<&'a T>: Serialize,
{
    serde_json::from_str(&serde_json::to_string(&Json(&load::<T>(record))).unwrap()).unwrap()
}

#[test]
fn every_field_and_variant_is_written_back_as_it_was_read() {
    for job in records(JOBS) {
        assert_eq!(rewritten::<Job>(&job), job);
    }
    for request in records(REQUESTS) {
        assert_eq!(rewritten::<Request>(&request), request);
    }
    for trend in records(TRENDS) {
        assert_eq!(rewritten::<Trend>(&trend), trend);
    }
}

#[test]
fn missing_fields_get_the_defaults_that_they_always_had() {
    assert_eq!(Some(rewritten::<Job>(&json!({ "copies": [{}] }))), records(JOBS).pop());
    assert_eq!(Some(rewritten::<Request>(&json!({}))), records(REQUESTS).pop());
    assert_eq!(Some(rewritten::<Trend>(&json!({}))), records(TRENDS).pop());
}

/// A round trip would not notice two stored names that had changed places.
#[test]
fn stored_names_that_differ_from_the_domains_reach_the_right_fields() {
    let record = &records(JOBS)[0];
    let job: Job = load(record);
    let attempt = &job.attempts[0];
    for (path, loaded) in [
        ("/via", json!(job.submitted_to)),
        ("/obstacle", json!(job.dispatch_error)),
        ("/setbacks", json!(job.dispatch_retries)),
        ("/routing/barred", json!(job.routing.excluded)),
        ("/routing/abroad", json!(job.routing.needs_staging)),
        ("/routing/shunned", json!(job.routing.deprioritized)),
        ("/routing/stumbled", json!(job.routing.failed_launch_on)),
        ("/copies/0/via", json!(attempt.submitted_to)),
        ("/copies/0/stand_in", json!(attempt.remote_workdir)),
        ("/copies/0/false_start", json!(attempt.launch_failed)),
    ] {
        assert_eq!(record.pointer(path), Some(&loaded), "{path}");
    }
}

#[test]
fn first_fit_is_read_in_both_of_its_spellings() {
    let job = rewritten::<Job>(&json!({ "routing": { "route": "first_fit" } }));
    assert_eq!(job["routing"]["route"], "first-fit");
}

#[test]
fn every_record_of_the_format_5_ledger_keeps_its_fields() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("5.db");
    std::fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/5.db"), &path).unwrap();
    let connection = rusqlite::Connection::open(path).unwrap();
    let rows = |table: &str| -> Vec<Value> {
        let sql = format!("SELECT body FROM {table}");
        let rows = crate::Records(&connection).bodies(&sql, []).unwrap();
        assert!(!rows.is_empty(), "{table}");
        rows
    };
    for mut job in rows("jobs") {
        let written = rewritten::<Job>(&job);
        for attempt in job["copies"].as_array_mut().unwrap() {
            // Format 5 lacks these two fields, which are now always written.
            attempt["controllers"] = json!(0);
            if attempt["record"].is_object() {
                attempt["record"]["launch_failed"] = json!(false);
            }
        }
        assert_eq!(written, job);
    }
    for request in rows("requests") {
        assert_eq!(rewritten::<Request>(&request), request);
    }
    for trend in rows("trends") {
        assert_eq!(rewritten::<Trend>(&trend), trend);
    }
}
