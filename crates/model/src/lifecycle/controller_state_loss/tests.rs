use super::*;
use crate::gate::Claim;
use crate::lifecycle::fixtures::{accepted_attempt, at, claimed_gate, own_job};
use crate::lifecycle::{Action, Evidence, Rules, SpoolContents, SpoolView, advance};
use crate::{Job, JobKind, Presence, Row, Run, SubmissionId, SubmitStatus};

const RUNNING: NativeState = NativeState::Running;
const PENDING: NativeState = NativeState::Pending;
const COMPLETED: NativeState = NativeState::Ended(Ending::Completed);

/// The state of a job whose script exited with 0 at 10 s, and the last entry of its gate, after
/// listings that are each a time, a state and a restart count.
fn after(finality: Option<bool>, listings: &[(i64, NativeState, u32)]) -> (State, &'static str) {
    after_restart(i64::MAX, finality, listings)
}

/// The same if the controller restarted at some time. The daemon learns of a restart only by the
/// third pass over a listing, and the receipt is there from 10 s on.
fn after_restart(
    restart: i64,
    finality: Option<bool>,
    listings: &[(i64, NativeState, u32)],
) -> (State, &'static str) {
    after_logged(None, restart, finality, listings)
}

/// The same if the run's log states an end.
fn after_logged(
    stated: Option<Ending>,
    restart: i64,
    finality: Option<bool>,
    listings: &[(i64, NativeState, u32)],
) -> (State, &'static str) {
    let mut gate = claimed_gate();
    let mut job = own_job(accepted_attempt());
    let receipt = Receipt {
        is_by_signal: false,
        exit_code: 0,
        ended_at: at(10),
        signals: Vec::new(),
        error: None,
        cancels_by_term: true,
        finality,
    };
    let mut last_seen = None;
    let mut described_at = 0;
    let passes = listings.iter().flat_map(|listing| (0..5).map(|pass| (pass, listing.clone())));
    for (pass, (second, state, restarts)) in passes {
        described_at = if pass == 2 { second + 1 } else { described_at };
        let row = Row { native_id: "7".into(), state, restarts, ..Row::default() };
        let seen = Seen { member: "", row: &row, asked_at: at(second), live_on: Vec::new() };
        let gate_now = gate.clone();
        let receipt = (second >= 10).then(|| receipt.clone());
        let stated_end = stated.filter(|_| second >= 10).map(Record::of);
        let contents = SpoolContents { gate: gate_now, receipt, stated_end, ..Default::default() };
        let evidence = Evidence {
            spool: Some(SpoolView::Read(contents)),
            last_seen: vec![last_seen.replace(at(second))],
            controllers: (restart < described_at).then(|| at(restart)).into_iter().collect(),
            controllers_as_of: Some(at(described_at)),
            ..Evidence::new(vec![Observation::Seen(seen)], &|_, _| String::new())
        };
        let step =
            advance(&job, &evidence, &Rules { evidence_wait: SignedDuration::ZERO }, at(second));
        job = step.job;
        for action in step.actions {
            if let Action::Append { entry, .. } = action {
                gate.0.push(entry);
            }
        }
    }
    let last = match gate.0.last().unwrap() {
        Entry::Open(_) => "open",
        Entry::Claim(_) => "claim",
        Entry::Closed => "shut",
    };
    (job.state, last)
}

#[test]
fn ended_run_that_is_listed_as_running_is_given_up_after_a_minute() {
    let first = (20, RUNNING, 0);
    assert_eq!(after(Some(true), &[first.clone(), (79, RUNNING, 0)]), (State::Ending, "claim"));
    assert_eq!(after(Some(true), &[first.clone(), (81, RUNNING, 0)]), (State::Ending, "shut"));
    assert_eq!(after(Some(false), &[first, (81, RUNNING, 0)]), (State::Running, "claim"));
}

#[test]
fn requeue_after_a_final_receipt_is_blocked_whenever_it_comes() {
    for second in [11, 900] {
        assert_eq!(after(Some(true), &[(second, PENDING, 1)]), (State::Ending, "shut"));
        assert_eq!(after(Some(false), &[(second, PENDING, 1)]), (State::Pending, "claim"));
        assert_eq!(after(None, &[(second, PENDING, 1)]), (State::Pending, "claim"));
    }
}

#[test]
fn requeue_is_let_through_only_if_it_follows_closely_on_a_listing_of_the_end() {
    let ended = (12, COMPLETED, 0);
    assert_eq!(after(Some(true), &[ended.clone(), (17, PENDING, 1)]), (State::Pending, "open"));
    assert_eq!(after(Some(true), &[ended.clone(), (40, PENDING, 1)]), (State::Completed, "shut"));
    // A controller that is slow to hear of the end may preempt the job.
    let running = (9, RUNNING, 0);
    assert_eq!(after(Some(true), &[running, (14, PENDING, 1)]), (State::Ending, "shut"));
    let late = [(28, RUNNING, 0), (31, PENDING, 1)];
    assert_eq!(after(Some(true), &late), (State::Ending, "shut"));
    let revived = [ended, (14, RUNNING, 0), (17, PENDING, 1)];
    assert_eq!(after(Some(true), &revived), (State::Completed, "shut"));
}

#[test]
fn requeue_is_blocked_however_close_to_the_end_if_the_controller_has_restarted_since_the_end() {
    let listings = [(5, RUNNING, 0), (9, RUNNING, 0), (11, COMPLETED, 0), (17, PENDING, 1)];
    assert_eq!(after_restart(3, Some(true), &listings), (State::Pending, "open"));
    assert_eq!(after_restart(13, Some(true), &listings), (State::Completed, "shut"));
}

#[test]
fn cancel_that_a_controller_forgot_stands_though_the_daemon_saw_no_outage() {
    let cancelled =
        |restart, listings| after_logged(Some(Ending::Cancelled), restart, Some(false), listings);
    let requeued = [(9, RUNNING, 0), (14, PENDING, 1)];
    assert_eq!(cancelled(12, &requeued), (State::Ending, "shut"));
    assert_eq!(cancelled(12, &[(9, RUNNING, 0), (14, RUNNING, 0)]), (State::Ending, "shut"));
    // With no restart, someone has requeued the cancelled job.
    assert_eq!(cancelled(i64::MAX, &requeued), (State::Pending, "claim"));
}

#[test]
fn final_receipt_overrules_a_later_cancel_or_time_limit_but_not_a_kill_for_memory() {
    let ended = |finality, ending| after(finality, &[(20, NativeState::Ended(ending), 0)]).0;
    for ending in [Ending::Cancelled, Ending::Timeout, Ending::NodeFail, Ending::Failed] {
        assert_eq!(
            (ended(Some(true), ending), ended(Some(false), ending)),
            (State::Completed, ending.into())
        );
    }
    assert_eq!(ended(Some(true), Ending::OutOfMemory), State::OutOfMemory);
}

#[test]
fn listing_from_before_the_claim_shows_no_absence() {
    let submission_id = SubmissionId::from_random(1);
    let claim = Claim {
        task_id: None,
        submission_id: submission_id.clone(),
        native_id: "7".into(),
        restart: 0,
        at: at(10),
        host: "n1".into(),
    };
    let attempt = Attempt {
        submission_id: Some(submission_id),
        submit: SubmitStatus::Accepted,
        run: Some(Run::new(claim, None)),
        ..Attempt::default()
    };
    let job = Job {
        state: State::Running,
        kind: JobKind::own(Default::default(), None),
        attempts: vec![attempt],
        ..Job::default()
    };
    let presence_after = |asked_at| {
        let absent = Observation::Absent {
            oldest: asked_at,
            newest: asked_at,
            array_listed: false,
            id_reused: false,
        };
        let cluster_of = |name: &str, _: &str| name.to_owned();
        let rules = Rules { evidence_wait: SignedDuration::from_secs(120) };
        advance(&job, &Evidence::new(vec![absent], &cluster_of), &rules, at(12))
            .job
            .attempts
            .remove(0)
            .presence
    };
    assert_eq!(presence_after(at(9)), Presence::Queued);
    assert!(matches!(presence_after(at(11)), Presence::Missing(_)));
}
