//! The fixtures are records as format 6 wrote them while the domain types were still the stored
//! ones. Between them they have every field at a value other than its default, and every enum
//! variant. The last line of each file is what that code made of a record without fields.
//! Never change a line: add one for a new field.

use jiff::Timestamp;
use onequeue_model::trend::Trend;
use onequeue_model::{
    Absence, Attempt, ControllerMemory, Ending, GateStatus, Job, JobKind, Presence, Record, Request,
};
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
        ("/order_refused", json!(job.control_refused)),
        ("/order_dropped", json!(job.control_dropped)),
        ("/copies/0/token", json!(attempt.submission_id)),
        ("/copies/0/reach", json!(attempt.eligible)),
        ("/copies/0/via", json!(attempt.submitted_to)),
        ("/copies/0/stand_in", json!(attempt.remote_workdir)),
        ("/copies/0/false_start", json!(attempt.launch_failed)),
    ] {
        assert_eq!(record.pointer(path), Some(&loaded), "{path}");
    }
}

fn attempt(record: Value) -> Attempt {
    load::<Job>(&json!({ "copies": [record] })).attempts.remove(0)
}

#[test]
fn every_combination_of_the_gates_flags_has_a_status() {
    for (closing, given_up, status) in [
        (false, false, GateStatus::Open),
        (true, false, GateStatus::Closing),
        (true, true, GateStatus::ClosingEarly),
        (false, true, GateStatus::ClaimedFirst),
    ] {
        let mut record = json!({ "closing": closing, "given_up": given_up });
        assert_eq!(attempt(record.clone()).gate, status);
        record["withdrawn"] = json!(true);
        assert_eq!(attempt(record).gate, GateStatus::Withdrawn);
    }
}

#[test]
fn flags_about_a_run_count_only_beside_a_claim() {
    let claim = &records(JOBS)[0]["copies"][0]["claim"];
    for (run_forgotten, cancel_forgotten, memory) in [
        (false, false, ControllerMemory::Intact),
        (true, false, ControllerMemory::ForgotRun),
        (true, true, ControllerMemory::ForgotCancel),
        (false, true, ControllerMemory::RestartedAfterForgottenCancel),
    ] {
        let mut record =
            json!({ "run_forgotten": run_forgotten, "cancel_forgotten": cancel_forgotten });
        assert_eq!(attempt(record.clone()).run, None);
        record["claim"] = claim.clone();
        assert_eq!(attempt(record).run.unwrap().memory, memory);
    }
}

#[test]
fn end_or_absence_that_lacks_its_times_is_kept() {
    let time = Timestamp::from_second(5).unwrap();
    let absence = |time| Absence { since: time, out_since: time, record: None };
    let ended =
        Presence::Ended { record: Record::of(Ending::Failed), out_since: Timestamp::UNIX_EPOCH };
    for (record, presence) in [
        (json!({ "gone": true }), Presence::Gone(absence(Timestamp::UNIX_EPOCH))),
        (json!({ "gone": true, "out_since": time }), Presence::Gone(absence(time))),
        (json!({ "absent_since": time }), Presence::Missing(absence(time))),
        (json!({ "record": { "ending": "failed", "may_requeue": false } }), ended),
        (json!({ "out_since": time }), Presence::Queued),
    ] {
        assert_eq!(attempt(record).presence, presence);
    }
}

#[test]
fn job_with_the_fields_of_two_kinds_is_adopted_only_if_it_has_no_directory() {
    let kind = |record| load::<Job>(&record).kind;
    assert_eq!(kind(json!({ "array": {}, "array_id": 1, "first_task": 1 })), JobKind::Adopted);
    assert_eq!(kind(json!({ "array_id": 1, "array_index": 2 })), JobKind::adopted(Some(2)));
    let single = kind(json!({ "spool": {}, "array_index": 2, "first_task": 1 }));
    assert!(matches!(single, JobKind::Single { .. }));
    let array = kind(json!({ "spool": {}, "array": {}, "array_id": 1, "array_index": 2 }));
    assert!(matches!(array, JobKind::Array { .. }));
}

#[test]
fn array_weighs_as_much_as_a_job_without_the_arrays_part() {
    let mut record = records(JOBS).remove(2);
    let bytes = super::record_bytes(&load(&record));
    assert!(record["array"].take().is_object());
    assert_eq!(bytes, record.to_string().len());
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
        let rows = crate::Records(&connection).0.bodies(&sql, &[]).unwrap();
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
            // These two flags mean nothing on a withdrawn attempt, and are dropped.
            if attempt["withdrawn"] == true {
                attempt["closing"] = json!(false);
                attempt["given_up"] = json!(false);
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
