use jiff::Timestamp;

use super::Violation::*;
use super::*;
use crate::gate::Claim;
use crate::{GateStatus, JobId, JobKind, Run, SubmissionId, SubmitStatus};

fn queued(number: u128) -> Attempt {
    let submission_id = Some(SubmissionId::from_random(number << 32));
    Attempt { submission_id, submit: SubmitStatus::Accepted, ..Attempt::default() }
}

fn started(number: u128) -> Attempt {
    let claim = Claim {
        task_id: None,
        submission_id: SubmissionId::from_random(number << 32),
        native_id: Default::default(),
        restart: 0,
        at: Timestamp::UNIX_EPOCH,
        host: "n1".into(),
    };
    Attempt { run: Some(Run::new(claim, None)), ..queued(number) }
}

fn withdrawn(attempt: Attempt) -> Attempt {
    Attempt { gate: GateStatus::Withdrawn, ..attempt }
}

fn job(state: State, attempts: &[Attempt]) -> Job {
    Job {
        state,
        reason: Some("for a test".into()),
        attempts: attempts.to_vec(),
        kind: JobKind::own(Default::default(), None),
        ..Job::default()
    }
}

#[test]
fn job_that_breaks_a_rule_is_reported_with_that_rule() {
    let mut raced = job(State::Running, &[started(1), started(2)]);
    raced.routing.route = Route::Race;
    let mut targeted = job(State::Running, &[started(1)]);
    targeted.routing.targets.push("alpha".into());
    let unsent = Attempt { submit: SubmitStatus::Intended, ..started(1) };
    for (job, violation) in [
        (Job { closed: true, ..job(State::Running, &[]) }, UnfinishedJobHasEnd),
        (Job { reason: None, ..job(State::Failed, &[]) }, UnexplainedEnd),
        (Job { stale: Some("down".into()), ..job(State::Failed, &[]) }, FinishedJobIsStale),
        (Job { exit_code: Some(1), ..job(State::Completed, &[]) }, CompletedWithError),
        (targeted, StartedJobHasTargets),
        (
            Job {
                kind: JobKind::own(Default::default(), Some(Default::default())),
                ..job(State::Pending, &[queued(1)])
            },
            ArrayHasAttempts,
        ),
        (Job::default(), AdoptedJobAttempts),
        (job(State::Pending, &[withdrawn(queued(1)), queued(1)]), SubmissionIdNotUnique),
        (job(State::Pending, &[queued(1), queued(2)]), SeveralLiveAttempts),
        (raced, SeveralClaims),
        (job(State::Running, &[unsent]), ClaimMismatch),
    ] {
        assert_eq!(check_job(&job), Err(violation));
    }
}

#[test]
fn change_that_breaks_a_rule_is_reported_with_that_rule() {
    let running = || job(State::Running, &[started(1)]);
    let failed = || job(State::Failed, &[withdrawn(queued(1))]);
    let resubmitted = job(State::Pending, &[withdrawn(started(1)), queued(2)]);
    for (before, after, violation) in [
        (running(), Job { id: JobId(2), ..running() }, IdentityChanged),
        (failed(), Job { state: State::Pending, ..failed() }, OutcomeChanged),
        (running(), job(State::Failed, &[started(1)]), FinishedWhileQueued),
        (running(), job(State::Running, &[]), AcceptedAttemptForgotten),
        (failed(), job(State::Failed, &[queued(1)]), WithdrawalUndone),
        (running(), job(State::Running, &[queued(1)]), ClaimForgotten),
        (running(), resubmitted, SubmittedWhileRunning),
    ] {
        assert_eq!(check_transition(&before, &after), Err(violation));
    }
    let requeued = Job { state: State::Pending, restarts: 1, ..failed() };
    assert_eq!(check_transition(&failed(), &requeued), Ok(()));
}
