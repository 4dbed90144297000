use jiff::SignedDuration;

use crate::control::{self, Condition, JobAction, exclusion};
use crate::lifecycle::fixtures::at;
use crate::lifecycle::{
    AccountingAnswer, Action, CommandKind, Evidence, Rules, Transition, advance,
};
use crate::{
    Absence, Attempt, Ending, Job, NativeState, Observation, Presence, Record, Row, Seen, State,
    SubmitStatus,
};

const RULES: Rules = Rules { evidence_wait: SignedDuration::from_secs(60) };

/// The adopted task `7_2`, with a conditional cancel that was given at 10 s.
fn with_cancel(state: State, only_if: Condition) -> Job {
    let attempt = Attempt {
        native_id: Some("7_2".into()),
        members: vec![String::new()],
        submit: SubmitStatus::Accepted,
        ..Attempt::default()
    };
    let mut job = Job { state, attempts: vec![attempt], ..Job::default() };
    control::request_if(&mut job, JobAction::Cancel, Some(only_if), "ann", at(10)).unwrap();
    job
}

fn listed(job: &Job, state: NativeState, second: i64) -> Transition {
    let row = Row { native_id: "7_2".into(), state, ..Row::default() };
    let seen =
        Seen { member: "", row: &row, asked_at: at(second), live_on: vec![("", at(second))] };
    let evidence = Evidence::new(vec![Observation::Seen(seen)], &|_, _| String::new());
    advance(job, &evidence, &RULES, at(20))
}

fn commands(step: &Transition) -> Vec<(CommandKind, &str)> {
    let commands = step.actions.iter().filter_map(|action| match action {
        Action::Command(command) => Some((command.kind.clone(), command.native_id.as_str())),
        _ => None,
    });
    commands.collect()
}

#[test]
fn cancel_of_a_running_job_waits_for_a_new_listing_and_spares_a_requeued_one() {
    let job = with_cancel(State::Running, Condition::Running);
    assert_eq!(commands(&listed(&job, NativeState::Running, 9)), []);
    let confirmed = listed(&job, NativeState::Running, 11);
    assert_eq!(commands(&confirmed), [(CommandKind::Apply(JobAction::Cancel), "7_2")]);
    let requeued = listed(&job, NativeState::Pending, 11);
    assert_eq!((commands(&requeued), &requeued.job.control), (vec![], &None));
}

#[test]
fn plain_cancel_of_one_task_does_not_widen_a_cancel_of_the_arrays_waiting_tasks() {
    let mut job = with_cancel(State::Pending, Condition::Waiting);
    job.control.as_mut().unwrap().whole_array = true;
    let before = listed(&job, NativeState::Pending, 11);
    assert_eq!(commands(&before), [(CommandKind::CancelWaiting, "7")]);
    control::request(&mut job, JobAction::Cancel, "ann", at(12)).unwrap();
    let after = listed(&job, NativeState::Running, 13);
    assert_eq!(commands(&after), [(CommandKind::Apply(JobAction::Cancel), "7_2")]);
}

#[test]
fn job_that_ran_between_two_listings_keeps_its_own_outcome() {
    let mut job =
        listed(&with_cancel(State::Pending, Condition::Waiting), NativeState::Pending, 11).job;
    job.attempts[0].last_seen = Some(at(11));
    job.attempts[0].presence =
        Presence::Gone(Absence { since: at(15), out_since: at(15), record: None });
    let record = Record {
        started_at: Some(at(12)),
        exit_code: Some(0),
        hides_cancel: true,
        ..Record::of(Ending::Completed)
    };
    let absent = Observation::Absent {
        oldest: at(15),
        newest: at(15),
        array_listed: false,
        id_reused: false,
    };
    let evidence = Evidence {
        accounting: AccountingAnswer::Answered(Some(record)),
        ..Evidence::new(vec![absent], &|_, _| String::new())
    };
    assert_eq!(advance(&job, &evidence, &RULES, at(20)).job.state, State::Completed);
}

#[test]
fn waiting_job_that_starts_on_a_cluster_it_is_being_taken_off_is_let_run() {
    let mut job = with_cancel(State::Pending, Condition::Waiting);
    job.control = None;
    job.attempts[0].eligible = vec![String::new(), "other".into()];
    let here = [String::new()];
    exclusion::exclude(&mut job, &here, "ann", at(10));
    assert_eq!(
        listed(&job, NativeState::Running, 11).job.requested_action(),
        Some(JobAction::Cancel)
    );
    exclusion::spare_if_started(&mut job, &here);
    assert_eq!(listed(&job, NativeState::Running, 11).job.requested_action(), None);
}
