use jiff::{SignedDuration, Timestamp};

use crate::advance::{Account, Action, Evidence, Instruction, Rules, Step, advance};
use crate::order::{self, Condition, JobAction};
use crate::{
    Attempt, Ending, Job, NativeState, Observation, Record, Row, Seen, Sending, State, scope,
};

const RULES: Rules = Rules { evidence_wait: SignedDuration::from_secs(60) };

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// The adopted task `7_2`, with a conditional cancel that was given at 10 s.
fn ordered(state: State, only_if: Condition) -> Job {
    let attempt = Attempt {
        native_id: Some("7_2".into()),
        members: vec![String::new()],
        sending: Sending::Accepted,
        ..Attempt::default()
    };
    let mut job = Job { state, attempts: vec![attempt], ..Job::default() };
    order::give_if(&mut job, JobAction::Cancel, Some(only_if), "ann", at(10)).unwrap();
    job
}

fn listed(job: &Job, state: NativeState, second: i64) -> Step {
    let row = Row { native_id: "7_2".into(), state, ..Row::default() };
    let seen =
        Seen { member: "", row: &row, asked_at: at(second), live_on: vec![("", at(second))] };
    let evidence = Evidence::new(vec![Observation::Seen(seen)], &|_, _| String::new());
    advance(job, &evidence, &RULES, at(20))
}

fn commands(step: &Step) -> Vec<(Instruction, &str)> {
    let tells = step.actions.iter().filter_map(|action| match action {
        Action::Tell(tell) => Some((tell.what.clone(), tell.native_id.as_str())),
        _ => None,
    });
    tells.collect()
}

#[test]
fn cancel_of_a_running_job_waits_for_a_new_listing_and_spares_a_requeued_one() {
    let job = ordered(State::Running, Condition::Running);
    assert_eq!(commands(&listed(&job, NativeState::Running, 9)), []);
    let confirmed = listed(&job, NativeState::Running, 11);
    assert_eq!(commands(&confirmed), [(Instruction::Order(JobAction::Cancel), "7_2")]);
    let requeued = listed(&job, NativeState::Pending, 11);
    assert_eq!((commands(&requeued), &requeued.job.order), (vec![], &None));
}

#[test]
fn plain_cancel_of_one_task_does_not_widen_a_cancel_of_the_arrays_waiting_tasks() {
    let mut job = ordered(State::Pending, Condition::Waiting);
    job.order.as_mut().unwrap().whole_array = true;
    let before = listed(&job, NativeState::Pending, 11);
    assert_eq!(commands(&before), [(Instruction::CancelWaiting, "7")]);
    order::give(&mut job, JobAction::Cancel, "ann", at(12)).unwrap();
    let after = listed(&job, NativeState::Running, 13);
    assert_eq!(commands(&after), [(Instruction::Order(JobAction::Cancel), "7_2")]);
}

#[test]
fn job_that_ran_between_two_listings_keeps_its_own_outcome() {
    let mut job =
        listed(&ordered(State::Pending, Condition::Waiting), NativeState::Pending, 11).job;
    (job.attempts[0].last_seen, job.attempts[0].gone) = (Some(at(11)), true);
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
        account: Account::Answered(Some(record)),
        ..Evidence::new(vec![absent], &|_, _| String::new())
    };
    assert_eq!(advance(&job, &evidence, &RULES, at(20)).job.state, State::Completed);
}

#[test]
fn waiting_job_that_starts_on_a_cluster_it_is_being_taken_off_is_let_run() {
    let mut job = ordered(State::Pending, Condition::Waiting);
    job.order = None;
    job.attempts[0].reach = vec![String::new(), "other".into()];
    let here = [String::new()];
    scope::take(&mut job, &here, "ann", at(10));
    assert_eq!(listed(&job, NativeState::Running, 11).job.ordered(), Some(JobAction::Cancel));
    scope::spare_if_started(&mut job, &here);
    assert_eq!(listed(&job, NativeState::Running, 11).job.ordered(), None);
}
