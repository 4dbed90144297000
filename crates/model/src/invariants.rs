//! The rules that every stored job, and every change of a job, must keep.
//!
//! The checks need nothing but the job, so a test or a simulation can run them after each commit.
//! Whether a job's state is true of the clusters is for the caller to check.

use std::collections::BTreeSet;

use crate::routing::Route;
use crate::{Attempt, Job, State};

/// A rule that was broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("an unfinished job has an end time or an exit code, or is closed")]
    UnfinishedJobHasEnd,
    #[error("a finished job has no reason")]
    UnexplainedEnd,
    #[error("a finished job is marked as stale")]
    FinishedJobIsStale,
    #[error("a completed job has an exit code other than 0")]
    CompletedWithError,
    #[error("a job that no longer waits is still to be submitted somewhere")]
    StartedJobHasTargets,
    #[error("an array has attempts of its own")]
    ArrayHasAttempts,
    #[error("an adopted job does not have exactly one attempt, live and without a submission id")]
    AdoptedJobAttempts,
    #[error("an attempt lacks a submission id, or shares it with another attempt")]
    SubmissionIdNotUnique,
    #[error("a job that is not raced has several live attempts")]
    SeveralLiveAttempts,
    #[error("several live attempts have passed the start gate")]
    SeveralClaims,
    #[error("an attempt has another attempt's claim, or a claim without an accepted submit")]
    ClaimMismatch,
    #[error("a job's id, owner, submit time or kind has changed")]
    IdentityChanged,
    #[error("a job's outcome has changed without a requeue")]
    OutcomeChanged,
    #[error("a job has finished while one of its live attempts may still be queued")]
    FinishedWhileQueued,
    #[error(
        "an attempt that a scheduler had accepted is forgotten, or no longer counts as accepted"
    )]
    AcceptedAttemptForgotten,
    #[error("a withdrawn attempt is live again")]
    WithdrawalUndone,
    #[error("an attempt has lost its claim")]
    ClaimForgotten,
    #[error("a job has a new attempt while an earlier run may still be going")]
    SubmittedWhileRunning,
}

fn require(holds: bool, otherwise: Violation) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// Returns the first rule that the job breaks.
pub fn check_job(job: &Job) -> Result<(), Violation> {
    check_state(job)?;
    check_attempts(job)
}

fn check_state(job: &Job) -> Result<(), Violation> {
    if job.state.is_final() {
        require(job.reason.is_some(), Violation::UnexplainedEnd)?;
        require(job.stale.is_none(), Violation::FinishedJobIsStale)?;
    } else {
        let has_end = job.ended_at.is_some() || job.exit_code.is_some() || job.closed;
        require(!has_end, Violation::UnfinishedJobHasEnd)?;
    }
    if job.state == State::Completed {
        require(job.exit_code.is_none_or(|code| code == 0), Violation::CompletedWithError)?;
    }
    let may_have_targets = job.state.is_waiting();
    require(may_have_targets || job.routing.targets.is_empty(), Violation::StartedJobHasTargets)
}

fn check_attempts(job: &Job) -> Result<(), Violation> {
    if job.is_array() {
        return require(job.attempts.is_empty(), Violation::ArrayHasAttempts);
    }
    if job.is_adopted() {
        let is_sound = matches!(&job.attempts[..], [only] if only.submission_id.is_none() && !only.is_withdrawn());
        return require(is_sound, Violation::AdoptedJobAttempts);
    }
    let ids: BTreeSet<_> = job.attempts.iter().flat_map(|attempt| &attempt.submission_id).collect();
    require(ids.len() == job.attempts.len(), Violation::SubmissionIdNotUnique)?;
    let is_raced = job.routing.route == Route::Race;
    require(is_raced || job.live_attempts().count() <= 1, Violation::SeveralLiveAttempts)?;
    let claims = job.live_attempts().filter(|attempt| attempt.claim().is_some()).count();
    require(claims <= 1, Violation::SeveralClaims)?;
    for attempt in &job.attempts {
        if let Some(claim) = attempt.claim() {
            let is_own = attempt.submission_id.as_ref() == Some(&claim.submission_id);
            require(is_own && attempt.is_accepted(), Violation::ClaimMismatch)?;
        }
    }
    Ok(())
}

/// Returns the first rule that `after` breaks, by itself or as the successor of `before`.
pub fn check_transition(before: &Job, after: &Job) -> Result<(), Violation> {
    check_job(after)?;
    require(has_same_identity(before, after), Violation::IdentityChanged)?;
    check_outcome(before, after)?;
    for earlier in &before.attempts {
        check_attempt_transition(earlier, same_attempt(after, earlier))?;
    }
    if after.attempts.iter().any(|attempt| same_attempt(before, attempt).is_none()) {
        let may_run = |attempt: &Attempt| attempt.current_claim().is_some() && !attempt.is_out();
        require(!after.attempts.iter().any(may_run), Violation::SubmittedWhileRunning)?;
    }
    Ok(())
}

fn has_same_identity(before: &Job, after: &Job) -> bool {
    before.id == after.id
        && before.owner == after.owner
        && before.submitted_at == after.submitted_at
        && before.is_adopted() == after.is_adopted()
        && before.is_array() == after.is_array()
        && before.array_id() == after.array_id()
        && before.array_index() == after.array_index()
}

fn check_outcome(before: &Job, after: &Job) -> Result<(), Violation> {
    if !before.state.is_final() {
        let all_out = after.live_attempts().all(Attempt::is_out);
        return require(!after.state.is_final() || all_out, Violation::FinishedWhileQueued);
    }
    // Later evidence corrects a lost job. An array follows its tasks, and an adopted job follows
    // its scheduler.
    let may_change = before.state == State::Lost
        || before.is_array()
        || before.is_adopted()
        || after.restarts > before.restarts;
    let is_same = before.state == after.state && before.exit_code == after.exit_code;
    require(is_same || may_change, Violation::OutcomeChanged)
}

fn same_attempt<'a>(job: &'a Job, wanted: &Attempt) -> Option<&'a Attempt> {
    job.attempts.iter().find(|attempt| attempt.submission_id == wanted.submission_id)
}

fn check_attempt_transition(before: &Attempt, after: Option<&Attempt>) -> Result<(), Violation> {
    if before.is_accepted() {
        let is_accepted = after.is_some_and(|after| after.is_accepted());
        require(is_accepted, Violation::AcceptedAttemptForgotten)?;
    }
    let Some(after) = after else { return Ok(()) };
    require(!before.is_withdrawn() || after.is_withdrawn(), Violation::WithdrawalUndone)?;
    require(before.claim().is_none() || after.claim().is_some(), Violation::ClaimForgotten)
}

#[cfg(test)]
mod tests;
