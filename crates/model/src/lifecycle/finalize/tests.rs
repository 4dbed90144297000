use super::*;
use crate::gate::Entry;
use crate::lifecycle::fixtures::{accepted_attempt, at, claim, claimed_gate, own_job};
use crate::lifecycle::{Evidence, Rules, SpoolContents, advance};
use crate::{Job, Observation, Receipt, Row, Run, Seen};

/// A job that started at 1 s, was last listed at 4 s with this restart count, and is missing from
/// 20 s on, after a restart of its controller. Its run left a receipt that is not final.
fn vanished(restarts: u32, exit_code: i32, accounted: Option<Record>) -> Job {
    let signals = Vec::new();
    let error = None;
    let finality = Some(false);
    let receipt = Receipt {
        is_by_signal: false,
        exit_code,
        ended_at: at(3),
        signals,
        error,
        cancels_by_term: true,
        finality,
    };
    vanished_with(Some(receipt), restarts, accounted)
}

fn vanished_with(receipt: Option<Receipt>, restarts: u32, accounted: Option<Record>) -> Job {
    let mut gate = claimed_gate();
    let run = Some(Run::new(claim(), None));
    let mut job = own_job(Attempt { run, last_seen: Some(at(4)), restarts, ..accepted_attempt() });
    for now in (20..40).map(at) {
        let absent =
            Observation::Absent { oldest: now, newest: now, array_listed: false, id_reused: false };
        let receipt = receipt.clone();
        let contents = SpoolContents { gate: gate.clone(), receipt, ..Default::default() };
        let evidence = Evidence {
            spool: Some(SpoolView::Read(contents)),
            accounting: AccountingAnswer::Answered(accounted.clone()),
            lists_ended_for: SignedDuration::from_secs(300),
            controllers: [at(15)].into_iter().collect(),
            ..Evidence::new(vec![absent], &|_, _| String::new())
        };
        let rules = Rules { evidence_wait: SignedDuration::from_secs(10) };
        let step = advance(&job, &evidence, &rules, now);
        job = step.job;
        if step.actions.iter().any(|action| matches!(action, Action::Append { .. })) {
            gate.0.push(Entry::Closed);
        }
    }
    job
}

fn run_from(second: i64, ending: Ending) -> Option<Record> {
    let started_at = Some(at(second));
    let ended_at = Some(at(second + 2));
    Some(Record { started_at, ended_at, ..Record::of(ending) })
}

#[test]
fn job_that_was_requeued_and_then_forgotten_is_sent_again_whatever_stopped_its_earlier_run() {
    for ending in [Ending::Preempted, Ending::NodeFail] {
        let job = vanished(1, 143, run_from(1, ending));
        assert_eq!(
            (job.state, job.attempts[0].is_withdrawn()),
            (State::Pending, true),
            "{ending:?}"
        );
    }
}

#[test]
fn preemption_in_accounting_is_the_end_of_a_job_that_was_not_requeued_after_it() {
    assert_eq!(vanished(0, 143, run_from(1, Ending::Preempted)).state, State::Preempted);
    assert_eq!(vanished(1, 143, run_from(10, Ending::Preempted)).state, State::Preempted);
}

#[test]
fn job_that_was_killed_and_has_no_record_says_that_the_cause_is_unknown() {
    let job = vanished(0, outcome::KILLED, None);
    assert_eq!((job.state, job.exit_code), (State::Failed, Some(outcome::KILLED)));
    assert!(job.reason.unwrap().ends_with("has no record of why"));
}

#[test]
fn stop_in_the_log_overrules_a_success_only_if_the_controller_has_restarted_since_the_run() {
    // `has_restarted` is none if the controller has not been asked since the end.
    let ended = |stated: Record, has_restarted: Option<bool>| {
        let gate = claimed_gate();
        let job = own_job(accepted_attempt());
        let receipt =
            Receipt::parse("onequeue-receipt 1\nexit=0\nended=3\nsignals=TERM\nfinal=0\nend\n");
        let contents =
            SpoolContents { gate, receipt, stated_end: Some(stated), ..Default::default() };
        let state = NativeState::Ended(Ending::Completed);
        let row = Row { native_id: "7".into(), state, ..Row::default() };
        let seen = Seen { member: "", row: &row, asked_at: at(9), live_on: Vec::new() };
        let evidence = Evidence {
            spool: Some(SpoolView::Read(contents)),
            controllers: has_restarted
                .filter(|restarted| *restarted)
                .map(|_| at(5))
                .into_iter()
                .collect(),
            controllers_as_of: Some(at(if has_restarted.is_some() { 10 } else { 2 })),
            ..Evidence::new(vec![Observation::Seen(seen)], &|_, _| String::new())
        };
        let wait = if has_restarted == Some(true) { 0 } else { 60 };
        let rules = Rules { evidence_wait: SignedDuration::from_secs(wait) };
        advance(&job, &evidence, &rules, at(9)).job.state
    };
    assert_eq!(ended(Record::of(Ending::Cancelled), Some(true)), State::Cancelled);
    assert_eq!(ended(Record::of(Ending::Timeout), Some(true)), State::Timeout);
    assert_eq!(
        ended(Record { may_requeue: true, ..Record::of(Ending::Preempted) }, Some(true)),
        State::Lost
    );
    // Slurm writes the same line for a TERM that `scancel --signal` sends.
    assert_eq!(ended(Record::of(Ending::Cancelled), Some(false)), State::Completed);
    assert_eq!(ended(Record::of(Ending::Cancelled), None), State::Ending);
}

#[test]
fn exit_code_of_a_later_launch_that_the_node_refused_is_not_taken_for_the_scripts() {
    let ended = |start, code| {
        let record = run_from(start, Ending::Failed)
            .map(|record| Record { exit_code: Some(code), ..record });
        let job = vanished_with(None, 0, record);
        (job.state, job.exit_code)
    };
    assert_eq!(ended(6, 1), (State::Lost, None));
    // A wrapper that exits with 1 leaves a receipt, so the times do not matter.
    assert_eq!(ended(1, 1), (State::Lost, None));
    // A node whose clock is behind loses no other code.
    assert_eq!(ended(6, 3), (State::Failed, Some(3)));
}

#[test]
fn job_without_its_directory_is_not_sent_again_if_an_earlier_launch_was_listed_as_running() {
    let is_sent_again = |failed_launch_at| {
        let mut job = own_job(accepted_attempt());
        let failed = NativeState::Ended(Ending::Failed);
        for (state, start, second) in [(NativeState::Running, 1, 2), (failed, failed_launch_at, 40)]
        {
            let (started_at, exit_code) = (Some(at(start)), (second > 2).then_some(117));
            let row = Row { native_id: "7".into(), state, started_at, exit_code, ..Row::default() };
            let seen = Seen { member: "", row: &row, asked_at: at(second), live_on: Vec::new() };
            let evidence = Evidence {
                spool: Some(SpoolView::Missing),
                accounting: AccountingAnswer::NotKept,
                ..Evidence::new(vec![Observation::Seen(seen)], &|_, _| String::new())
            };
            job = advance(
                &job,
                &evidence,
                &Rules { evidence_wait: SignedDuration::ZERO },
                at(second),
            )
            .job;
        }
        job.state == State::Pending
    };
    assert_eq!([is_sent_again(1), is_sent_again(30)], [true, false]);
}
