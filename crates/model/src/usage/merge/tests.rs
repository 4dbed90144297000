use super::*;
use crate::usage::Source;
use crate::usage::fixtures::{at, measurement, reading, run};
use crate::{GateStatus, JobId};

fn record(start: i64, end: i64, state: Option<State>) -> AccountedRun {
    let accounted = Some(reading(Source::Sacct, 1, 1));
    let run = Run { job: None, restarts: None, state, accounted, ..run(start, end) };
    AccountedRun { run, ..AccountedRun::default() }
}

fn job(restarts: u32) -> Job {
    let attempts = vec![Attempt { native_id: Some("7".into()), ..Attempt::default() }];
    Job { id: JobId(1), cluster: "a".into(), restarts, attempts, ..Job::default() }
}

fn summary(runs: &[Run]) -> Vec<(Option<u32>, Role, u64, bool)> {
    let each =
        |run: &Run| (run.restarts, run.role, run.period.elapsed_seconds(), run.accounted.is_some());
    let mut all: Vec<_> = runs.iter().map(each).collect();
    all.sort_by_key(|(restarts, ..)| *restarts);
    all
}

#[test]
fn requeued_job_has_the_same_two_runs_in_every_order_of_the_news() {
    let records = [record(100, 110, None), record(112, 117, Some(State::Completed))];
    type News<'a> = &'a dyn Fn(&mut Vec<Run>);
    let news: [News<'_>; 4] = [
        &|runs| _ = add_own(runs, Run { restarts: Some(1), ..run(113, 117) }),
        &|runs| _ = add_measurement(runs, &job(1), &measurement(0, 101, 110), at(200)),
        &|runs| _ = add_records(runs, &records[..1], &[job(1)], |_| true),
        &|runs| _ = add_records(runs, &records, &[job(1)], |_| true),
    ];
    for code in 0..256_usize {
        let order = [code % 4, code / 4 % 4, code / 16 % 4, code / 64];
        if (0..4).all(|index| order.contains(&index)) {
            let mut runs = Vec::new();
            order.iter().for_each(|index| news[*index](&mut runs));
            let expected = [(Some(0), Role::Earlier, 10, true), (Some(1), Role::Last, 5, true)];
            assert_eq!(summary(&runs), expected, "{order:?}");
        }
    }
}

#[test]
fn record_of_another_job_with_the_same_id_stays_apart() {
    let mut runs = vec![run(100, 200)];
    let mut of_other_user = record(100, 200, Some(State::Failed));
    of_other_user.run.owner.name = "bob".into();
    let much_later = record(9000, 9001, Some(State::Failed));
    let ended = Job { ended_at: Some(at(200)), ..job(0) };
    add_records(&mut runs, &[of_other_user, much_later], &[ended], |_| true);
    assert_eq!(runs[0], run(100, 200));
    assert!(runs.len() == 3 && runs[1..].iter().all(|run| run.job.is_none()));
}

#[test]
fn losers_of_a_race_are_no_jobs_though_a_launch_has_its_hours() {
    let mut loser = job(0);
    loser.attempts[0].gate = GateStatus::Withdrawn;
    let launched = record(100, 101, Some(State::Failed));
    let mut cancelled = record(100, 101, Some(State::Cancelled));
    cancelled.run.period.started_at = None;
    let mut runs = Vec::new();
    add_records(&mut runs, &[launched, cancelled], &[loser], |_| true);
    assert_eq!(summary(&runs), [(None, Role::Stopped, 1, true)]);
}

#[test]
fn imported_preemption_is_an_outcome_only_if_no_run_follows() {
    let mut runs = Vec::new();
    add_records(&mut runs, &[record(100, 200, Some(State::Preempted))], &[], |_| true);
    assert_eq!(runs[0].role, Role::Last);
    add_records(&mut runs, &[record(201, 300, Some(State::Completed))], &[], |_| true);
    assert_eq!((runs[0].role, runs[1].role), (Role::Earlier, Role::Last));
}

#[test]
fn measurement_of_a_run_that_goes_on_is_not_stored() {
    let mut runs = Vec::new();
    assert_eq!(add_measurement(&mut runs, &job(1), &measurement(1, 100, 110), at(110)), None);
}
