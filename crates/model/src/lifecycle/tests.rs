//! Listings that contradict each other, or the job's directory.

use super::fixtures::{accepted_attempt, at, claim, claimed_gate, open_gate, own_job};
use super::*;
use crate::gate::EXIT_NO_CLAIM;
use crate::routing::Route;
use crate::{Absence, Ending, Presence, Row, Run, Seen, SubmitStatus, dispatch};

const CANCELLED: NativeState = NativeState::Ended(Ending::Cancelled);

/// A job and its directory, whose gate gets the entries that the daemon asks for.
struct Followed {
    job: Job,
    directory: SpoolContents,
    accounting: AccountingAnswer,
    actions: Vec<Action>,
}

impl Followed {
    fn new(attempt: Attempt, gate: Gate) -> Self {
        let attempt = Attempt { members: vec!["alpha".into(), "beta".into()], ..attempt };
        Self {
            job: own_job(attempt),
            directory: SpoolContents { gate, ..SpoolContents::default() },
            accounting: AccountingAnswer::Answered(None),
            actions: Vec::new(),
        }
    }

    fn observe(&mut self, second: i64, observation: Observation<'_>) -> State {
        let evidence = Evidence {
            spool: Some(SpoolView::Read(self.directory.clone())),
            accounting: self.accounting.clone(),
            lists_ended_for: SignedDuration::from_secs(300),
            controllers: [at(-1)].into_iter().collect(),
            ..Evidence::new(vec![observation], &|_, _| String::new())
        };
        let rules = Rules { evidence_wait: SignedDuration::from_secs(120) };
        let Transition { job, actions, .. } = advance(&self.job, &evidence, &rules, at(second));
        for action in &actions {
            match action {
                Action::Append { entry, .. } => self.directory.gate.0.push(entry.clone()),
                _ => self.actions.push(action.clone()),
            }
        }
        self.job = job;
        self.job.state
    }

    fn list(&mut self, second: i64, row: Row) -> State {
        let row = Row { native_id: "7".into(), ..row };
        let asked_at = at(second);
        let live_on = row.state.is_live().then_some(("alpha", asked_at)).into_iter().collect();
        self.observe(
            second,
            Observation::Seen(Seen { member: "alpha", row: &row, asked_at, live_on }),
        )
    }

    fn miss(&mut self, second: i64) -> State {
        let (oldest, newest) = (at(second), at(second));
        self.observe(
            second,
            Observation::Absent { oldest, newest, array_listed: false, id_reused: false },
        )
    }

    fn has_cancelled(&self) -> bool {
        let cancel = CommandKind::Apply(JobAction::Cancel);
        self.actions
            .iter()
            .any(|action| matches!(action, Action::Command(sent) if sent.kind == cancel))
    }
}

fn waiting(state: NativeState) -> Row {
    Row { state, ..Row::default() }
}

fn started(state: NativeState) -> Row {
    Row { state, started_at: Some(at(1)), ..Row::default() }
}

fn receipt(exit_code: i32, is_final: bool) -> Option<Receipt> {
    let is_final = u8::from(is_final);
    Receipt::parse(&format!(
        "onequeue-receipt 1\nexit={exit_code}\nended=3\nsignals=\nfinal={is_final}\nend\n"
    ))
}

#[test]
fn cancel_of_a_waiting_job_stands_though_a_sibling_still_lists_the_job() {
    let mut followed = Followed::new(accepted_attempt(), open_gate());
    followed.list(2, waiting(CANCELLED));
    assert_eq!(followed.list(3, waiting(NativeState::Pending)), State::Cancelled);
    followed.list(4, waiting(NativeState::Pending));
    assert!(followed.has_cancelled());
}

#[test]
fn cancel_that_a_crash_has_undone_does_not_end_a_job_that_has_started_since() {
    let mut followed = Followed::new(accepted_attempt(), claimed_gate());
    assert_eq!(followed.list(2, waiting(CANCELLED)), State::Ending);
    assert_eq!(followed.list(3, started(NativeState::Running)), State::Running);
}

#[test]
fn requeued_job_is_left_alone_while_a_sibling_lists_it_as_before_its_run() {
    let attempt = Attempt { run: Some(Run::new(claim(), None)), ..accepted_attempt() };
    let mut followed = Followed::new(attempt, claimed_gate());
    followed.directory.receipt = receipt(143, false);
    followed.list(10, Row { restarts: 1, ..waiting(NativeState::Pending) });
    for second in 20..23 {
        let lagging = Row { from_sibling: true, ..waiting(NativeState::Pending) };
        assert_eq!(followed.list(second, lagging), State::Pending);
    }
    assert_eq!(followed.directory.gate, claimed_gate());
}

#[test]
fn kill_for_memory_is_the_outcome_though_a_cancel_came_just_after_it() {
    let mut followed = Followed::new(accepted_attempt(), claimed_gate());
    followed.directory.receipt = receipt(137, true);
    followed.directory.stated_end = Some(Record::of(Ending::OutOfMemory));
    assert_eq!(followed.list(4, started(CANCELLED)), State::OutOfMemory);
}

#[test]
fn preemption_in_accounting_is_not_the_end_of_a_job_that_was_last_listed_as_being_requeued() {
    let mut followed = Followed::new(accepted_attempt(), claimed_gate());
    followed.list(2, started(NativeState::Running));
    followed.directory.receipt = receipt(143, false);
    followed.list(3, Row { restarts: 1, ..started(NativeState::Finishing) });
    followed.list(4, Row { restarts: 1, ..started(NativeState::Finishing) });
    let preempted = Record { started_at: Some(at(1)), ..Record::of(Ending::Preempted) };
    followed.accounting = AccountingAnswer::Answered(Some(preempted));
    assert!((10..20).all(|second| followed.miss(second) != State::Preempted));
}

#[test]
fn ended_job_stays_open_while_a_crash_could_undo_the_cancel_of_its_leftover() {
    let mut followed = Followed::new(accepted_attempt(), claimed_gate());
    followed.directory.receipt = receipt(0, true);
    followed.list(10, waiting(NativeState::Pending));
    followed.list(11, waiting(NativeState::Pending));
    assert!(followed.has_cancelled());
    followed.miss(12);
    assert_eq!(followed.miss(13), State::Completed);
    record_directory_removed(&mut followed.job);
    followed.miss(14);
    assert!(!followed.job.closed);
    followed.miss(22);
    assert!(followed.job.closed);
}

#[test]
fn final_receipt_decides_though_the_job_was_last_listed_as_being_requeued() {
    let mut followed = Followed::new(accepted_attempt(), claimed_gate());
    followed.list(2, started(NativeState::Running));
    followed.list(3, Row { restarts: 1, ..started(NativeState::Finishing) });
    followed.directory.receipt = receipt(3, true);
    let states: Vec<State> = (500..505).map(|second| followed.miss(second)).collect();
    assert_eq!((states.last(), followed.job.exit_code), (Some(&State::Failed), Some(3)));
}

#[test]
fn refusal_is_not_believed_without_a_gate_until_the_attempt_is_missing() {
    let submit = SubmitStatus::Refused { why: "no".to_owned(), for_now: false };
    let job = own_job(Attempt { submit, ..accepted_attempt() });
    let is_believed = |job: &Job| {
        let evidence = Evidence {
            spool: Some(SpoolView::Missing),
            lists_ended_for: SignedDuration::from_secs(300),
            ..Evidence::new(vec![Observation::CouldNotTell(None)], &|_, _| String::new())
        };
        let rules = Rules { evidence_wait: SignedDuration::ZERO };
        advance(job, &evidence, &rules, at(2)).job.live_attempts().next().is_none()
    };
    assert!(!is_believed(&job));
    let mut missing = job.clone();
    missing.attempts[0].presence = Presence::Gone(Default::default());
    assert!(is_believed(&missing));
    // By now the scheduler would have forgotten a run.
    missing.attempts[0].presence =
        Presence::Gone(Absence { out_since: at(400), ..Absence::default() });
    assert!(!is_believed(&missing));
}

#[test]
fn run_is_not_cancelled_because_a_sibling_holds_the_job_after_a_failed_launch() {
    let mut followed = Followed::new(accepted_attempt(), claimed_gate());
    let pending_reason = PendingReason::LaunchFailure;
    for second in 2..5 {
        followed.list(second, Row { restarts: 1, pending_reason, ..waiting(NativeState::Held) });
    }
    assert_eq!(followed.list(30, started(NativeState::Running)), State::Running);
    assert!(!followed.has_cancelled());
}

#[test]
fn forgotten_job_is_not_submitted_again_while_its_requeued_run_may_be_going() {
    let mut followed = Followed::new(accepted_attempt(), claimed_gate());
    followed.list(2, started(NativeState::Running));
    followed.list(3, Row { restarts: 1, ..started(NativeState::Finishing) });
    followed.job.attempts[0].controllers = ControllerStarts::default();
    assert!((5..60).all(|second| followed.miss(second) == State::Ending));
    assert_eq!(followed.miss(70), State::Pending);
}

#[test]
fn failed_launch_that_a_crash_has_undone_does_not_end_a_job_that_has_started_since() {
    for (launch_failed, exit_code) in [(true, None), (false, Some(1)), (false, Some(EXIT_NO_CLAIM))]
    {
        let mut followed = Followed::new(accepted_attempt(), claimed_gate());
        let failed =
            Row { launch_failed, exit_code, ..started(NativeState::Ended(Ending::Failed)) };
        assert_eq!(followed.list(2, failed), State::Ending);
        assert_eq!(followed.list(3, started(NativeState::Running)), State::Running);
    }
}

#[test]
fn cancel_of_a_requeued_job_stands_though_a_sibling_still_lists_the_job() {
    let mut followed = Followed::new(accepted_attempt(), claimed_gate());
    followed.list(2, started(NativeState::Running));
    followed.directory.receipt = receipt(143, false);
    followed.list(4, Row { restarts: 1, ..waiting(CANCELLED) });
    let lagging = Row { restarts: 1, ..waiting(NativeState::Pending) };
    assert_eq!(followed.list(5, lagging), State::Cancelled);
}

#[test]
fn final_receipt_ends_a_job_whose_sibling_has_forgotten_both_its_requeue_and_its_run() {
    let mut gate = claimed_gate();
    gate.0.push(Entry::Claim(Claim { restart: 1, ..claim() }));
    let mut followed = Followed::new(Attempt { restarts: 1, ..accepted_attempt() }, gate);
    followed.directory.receipt = receipt(0, true);
    for second in 20..23 {
        followed.list(second, Row { from_sibling: true, ..waiting(NativeState::Pending) });
    }
    assert!(followed.has_cancelled());
    followed.miss(24);
    assert_eq!(followed.miss(25), State::Completed);
}

#[test]
fn race_whose_gate_is_gone_gets_no_competitor_beside_a_submit_that_was_never_answered() {
    let mut job = own_job(Attempt { submit: SubmitStatus::Intended, ..accepted_attempt() });
    job.routing.route = Route::Race;
    job.routing.targets = vec!["dev".to_owned()];
    let competitor = || Attempt { submitted_to: "dev".to_owned(), ..Attempt::default() };
    assert!(dispatch::intend(&mut job, competitor(), &Gate::default(), at(2)).is_none());
    assert!(dispatch::intend(&mut job, competitor(), &open_gate(), at(2)).is_some());
}

fn failed_with(exit_code: i32) -> Row {
    Row { exit_code: Some(exit_code), ..started(NativeState::Ended(Ending::Failed)) }
}

#[test]
fn kill_for_memory_is_the_outcome_though_a_sibling_lists_a_failed_launch() {
    let mut followed = Followed::new(accepted_attempt(), claimed_gate());
    followed.directory.receipt = receipt(137, false);
    followed.directory.stated_end = Some(Record::of(Ending::OutOfMemory));
    let states: Vec<State> = [4, 200].map(|second| followed.list(second, failed_with(1))).into();
    assert_eq!(states.last(), Some(&State::OutOfMemory));
}

#[test]
fn launch_that_fails_after_a_preemption_is_the_outcome_and_not_the_preempted_run() {
    let controllers = [at(-1)].into_iter().collect();
    let mut followed = Followed::new(Attempt { controllers, ..accepted_attempt() }, claimed_gate());
    followed.directory.receipt = receipt(143, false);
    followed.directory.stated_end =
        Some(Record { may_requeue: true, ..Record::of(Ending::Preempted) });
    followed.list(4, failed_with(EXIT_NO_CLAIM));
    followed.list(200, failed_with(EXIT_NO_CLAIM));
    assert_eq!((followed.job.state, followed.job.exit_code), (State::Failed, None));
    assert!(followed.job.reason.unwrap().contains("did not start the script"));
}

#[test]
fn launch_that_cannot_claim_the_gate_long_after_a_run_is_the_outcome_though_no_requeue_was_seen() {
    for receipt in [None, receipt(0, false)] {
        let mut followed = Followed::new(accepted_attempt(), claimed_gate());
        followed.directory.receipt = receipt;
        let relaunched = Row { started_at: Some(at(20)), ..failed_with(EXIT_NO_CLAIM) };
        assert_eq!((followed.list(21, relaunched), followed.job.exit_code), (State::Failed, None));
    }
}

#[test]
fn script_may_exit_with_the_code_of_a_failed_launch() {
    for code in [1, EXIT_NO_CLAIM] {
        let mut followed = Followed::new(accepted_attempt(), claimed_gate());
        followed.directory.receipt = receipt(code, false);
        assert_eq!(followed.list(4, failed_with(code)), State::Failed);
        assert_eq!(followed.job.exit_code, Some(code));
    }
}

#[test]
fn held_task_that_is_taken_off_its_cluster_does_not_claim_to_be_routed() {
    let unwanted = Attempt { unwanted: Some("it is moved".to_owned()), ..accepted_attempt() };
    let mut followed = Followed::new(unwanted, open_gate());
    let (spool, array_id) = (Default::default(), crate::JobId(1));
    followed.job.kind = crate::JobKind::Task { spool, array_id, index: 0 };
    followed.job.hold = true;
    followed.job.state = State::Held;
    let states = [2, 3].map(|second| followed.list(second, waiting(NativeState::Held)));
    assert_eq!(states, [State::Held; 2]);
    let reason = "it is held, and has been taken off its cluster: it is moved";
    assert_eq!(followed.job.reason.as_deref(), Some(reason));
}

#[test]
fn hold_after_a_failed_launch_is_not_passed_on_to_the_next_attempt() {
    for was_held in [false, true] {
        let mut followed = Followed::new(accepted_attempt(), open_gate());
        followed.job.hold = was_held;
        let pending_reason = PendingReason::LaunchFailure;
        followed.list(2, Row { pending_reason, ..waiting(NativeState::Held) });
        assert!(!followed.job.hold);
    }
}

#[test]
fn race_is_held_by_a_hold_on_its_last_queued_attempt_unless_a_failed_launch_caused_that() {
    let is_held_after = |pending_reason| {
        let mut job = own_job(accepted_attempt());
        job.routing.route = Route::Race;
        let submission_id = Some(crate::SubmissionId::from_random(u128::MAX));
        job.attempts.push(Attempt { submission_id, ..accepted_attempt() });
        for attempt in &mut job.attempts {
            attempt.unwanted = Some("it is moved".to_owned());
        }
        let named = job.attempts.iter().filter_map(|attempt| attempt.submission_id.clone());
        let gate = Gate(vec![Entry::Open(named.collect()), Entry::Closed]);
        let row = Row { native_id: "7".into(), pending_reason, ..waiting(NativeState::Held) };
        let (asked_at, live_on) = (at(2), vec![("alpha", at(2))]);
        let observations = vec![
            Observation::Seen(Seen { member: "alpha", row: &row, asked_at, live_on }),
            Observation::Absent {
                oldest: at(2),
                newest: at(2),
                array_listed: false,
                id_reused: false,
            },
        ];
        let evidence = Evidence {
            spool: Some(SpoolView::Read(SpoolContents { gate, ..SpoolContents::default() })),
            ..Evidence::new(observations, &|_, _| String::new())
        };
        advance(&job, &evidence, &Rules { evidence_wait: SignedDuration::ZERO }, at(2)).job.hold
    };
    assert!(is_held_after(PendingReason::OwnOptions));
    assert!(!is_held_after(PendingReason::LaunchFailure));
}

#[test]
fn user_can_hold_a_job_that_its_scheduler_holds_after_a_failed_launch() {
    let mut followed = Followed::new(accepted_attempt(), open_gate());
    let failed = Row { pending_reason: PendingReason::LaunchFailure, ..waiting(NativeState::Held) };
    followed.list(2, failed.clone());
    for (second, action) in [(3, JobAction::Hold), (5, JobAction::Release)] {
        crate::control::request(&mut followed.job, action, "ann", at(second)).unwrap();
        followed.list(second + 1, failed.clone());
        assert_eq!(followed.job.hold, action == JobAction::Hold);
    }
}
