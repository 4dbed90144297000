//! May a script start, and may it run on or be stopped?

use onequeue_model::State;

use super::{CROSSING, Case, Dealings, Rule, Verdict, Violation};
use crate::scenario::{Condition, Request};
use crate::time::{Millis, SECOND};
use crate::totals::Counter;
use crate::world::{AccountingRecord, Actor, Cause, Run, Stop};

/// A daemon that nothing hinders for this long has seen and done all that it can.
const REACTION_TIME: Millis = 70 * SECOND;
/// A command waits this long for a controller that has crashed.
const COMMAND_TIME: Millis = 15 * SECOND;

#[derive(Default)]
pub(super) struct Start {
    pub excuses: Vec<Counter>,
    pub spends_requeue: bool,
}

pub(super) fn check_start(case: &Case<'_>, number: usize) -> Result<Start, Violation> {
    let mut start = Start::default();
    // What a scheduler does with a job that has no gate is not Onequeue's promise.
    if case.plan.is_none() {
        return Ok(start);
    }
    let run = &case.history.runs[number];
    match number.checked_sub(1) {
        Some(earlier) => start = check_second_run(case, &case.history.runs[earlier], run)?,
        None => check_dependency(case)?,
    }
    if start.excuses.is_empty() {
        start.excuses.extend(check_against_report(case)?);
        start.excuses.extend(check_against_native_cancel(case, run)?);
    }
    check_against_hold(case, run)?;
    Ok(start)
}

fn check_second_run(case: &Case<'_>, earlier: &Run, run: &Run) -> Result<Start, Violation> {
    let excused = |excuse| Ok(Start { excuses: vec![excuse], spends_requeue: false });
    let is_restored = case.dealings.restored_at.is_some();
    if earlier.ended_at.is_none() {
        return match case.history.purged_at {
            Some(_) if case.requeues_asked() > 0 => excused(Counter::DirectoryPurged),
            _ if is_restored && case.requeues_asked() > 0 => excused(Counter::LedgerRestored),
            // The user has had the scheduler launch a job whose first launch it had forgotten.
            _ if case.was_requeued_natively()
                && case.history.submits.len() == 1
                && case.world.has_forgotten(earlier.cluster, earlier.launched_at) =>
            {
                excused(Counter::ForgottenStop)
            }
            _ => case.violates(Rule::RunTwice, "it started while its earlier run was still going"),
        };
    }
    if case.stops_in_time(earlier).any(|stop| stop.requeues && stop.cause != Cause::ForgottenLaunch)
    {
        return Ok(Start::default());
    }
    if case.requeues_asked() > case.dealings.requeues_spent {
        return Ok(Start { excuses: Vec::new(), spends_requeue: true });
    }
    let is_undone = |stop: &Stop| match stop.cause {
        Cause::ForgottenLaunch => true,
        Cause::Cancel(Actor::Daemon) => false,
        // Only the daemon can tell from the log that the run was cancelled, and the node logs no
        // cancel that comes after the script's exit.
        Cause::Cancel(Actor::User) => {
            let end = earlier.ended_at.unwrap_or(stop.at);
            case.is_forgotten(stop)
                && (is_restored
                    || !earlier.was_signalled
                    || case.world.longest_calm(end, run.started_at) < REACTION_TIME)
        }
        _ => case.is_forgotten(stop),
    };
    if case.stops_in_time(earlier).any(is_undone) {
        return excused(Counter::ForgottenStop);
    }
    let ran_out_of_memory = case.history.stops_of(earlier).any(|stop| stop.cause == Cause::Memory);
    if (case.mimics_a_stop() || ran_out_of_memory) && !earlier.is_final {
        return excused(Counter::OwnSignal);
    }
    let was_unseen = case.history.read_stale_at.is_some()
        || case.world.has_forgotten(earlier.cluster, earlier.launched_at);
    if case.history.purged_at.is_some() && was_unseen {
        return excused(Counter::DirectoryPurged);
    }
    case.violates(Rule::RunTwice, "it started again, and nobody had requeued its earlier run")
}

fn check_dependency(case: &Case<'_>) -> Result<(), Violation> {
    let Some((condition, _)) = case.plan.and_then(|plan| plan.dependency) else { return Ok(()) };
    // The parents' reports are checked by themselves, so they can stand for the truth here.
    let have_ended = case.parents.iter().all(|parent| !parent.outcomes.is_empty());
    let is_met = match condition {
        Condition::AfterOk => case.parents.iter().all(|parent| has_completed(parent)),
        Condition::AfterNotOk => have_ended && case.parents.iter().any(|parent| has_failed(parent)),
        Condition::AfterAny => have_ended,
    };
    if is_met {
        return Ok(());
    }
    case.violates(
        Rule::DependencyBroken,
        format!("it started, though {} is not met", condition.as_str()),
    )
}

pub(super) fn has_completed(parent: &Dealings) -> bool {
    parent.outcomes.contains(&State::Completed)
}

pub(super) fn has_failed(parent: &Dealings) -> bool {
    parent.outcomes.iter().any(|state| !matches!(state, State::Completed | State::Lost))
}

fn check_against_report(case: &Case<'_>) -> Verdict {
    let Some(report) = &case.dealings.report else { return Ok(None) };
    match report.state {
        // A backup may hold only an earlier, refused submit of a script that was accepted later.
        _ if report.is_turned_away && case.dealings.restored_at.is_none() => {
            case.violates(Rule::RunTwice, "it started, though its submit was refused")
        }
        state if !state.is_final() || case.was_requeued_natively() => Ok(None),
        _ if case.dealings.restored_at.is_some() => Ok(Some(Counter::LedgerRestored)),
        state => case
            .violates(Rule::WrongOutcome, format!("it started after it was reported as {state}")),
    }
}

/// A native cancel binds Onequeue if it hit the job's only attempt, which Onequeue knew to be queued.
fn check_against_native_cancel(case: &Case<'_>, run: &Run) -> Verdict {
    let history = case.history;
    let is_cancel =
        |stop: &&Stop| stop.cause == Cause::Cancel(Actor::User) && stop.at < run.launched_at;
    let Some(cancel) = history.stops.iter().find(is_cancel) else { return Ok(None) };
    let earlier: Vec<_> = history.submits.iter().filter(|(at, _)| *at <= cancel.at).collect();
    let [&(submitted_at, _)] = earlier[..] else { return Ok(None) };
    let is_resubmitted = history.submits.len() > 1;
    let leeway = if case.plan.is_some_and(|plan| plan.has_choice) { COMMAND_TIME } else { 0 };
    let may_have_moved = case.plan.is_some_and(|plan| plan.is_race)
        || history.closed_at.is_some_and(|at| at <= cancel.at + leeway);
    if !is_resubmitted
        || may_have_moved
        // The scheduler itself went on with the job.
        || history.outlived_a_cancel
        || case.was_sent(|request| matches!(request, Request::MoveTo(_) | Request::CancelOn(_) | Request::Hold))
        || case.requeues_asked() > 0
        || case.dealings.queued_at.is_none_or(|at| at > cancel.at)
    {
        return Ok(None);
    }
    // Grid Engine records only the failure of a launch that a cancel has crossed.
    let is_failed_launch = |record: &AccountingRecord| {
        record.exit_code != Some(137) && (record.ended_at - cancel.at).abs() < CROSSING
    };
    if cancel.launch.is_some()
        && history.runs.iter().all(|run| Some(run.launch) != cancel.launch)
        && history.records.iter().any(is_failed_launch)
        && !case.world.clusters[cancel.cluster].is_slurm()
    {
        return Ok(Some(Counter::UnrecordedStop));
    }
    // A job that has other clusters is moved off one that the daemon cannot reach.
    let was_unreachable = |closed_at| case.world.longest_calm(cancel.at, closed_at) < COMMAND_TIME;
    if case.plan.is_some_and(|plan| plan.has_choice)
        && history.closed_at.is_some_and(was_unreachable)
    {
        return Ok(Some(Counter::UnrecordedCancel));
    }
    // The backup may be from before the scheduler had accepted the job.
    if case.dealings.restored_at.is_some() && !history.is_cancel_recorded {
        return Ok(Some(Counter::LedgerRestored));
    }
    let has_crashed =
        case.world.crashes.iter().any(|crash| crash.at >= submitted_at - COMMAND_TIME * 12);
    if has_crashed && (case.is_forgotten(cancel) || !history.is_cancel_recorded) {
        return Ok(Some(Counter::UnrecordedCancel));
    }
    case.violates(Rule::RequestIgnored, "it was submitted again after the scheduler's own cancel")
}

fn check_against_hold(case: &Case<'_>, run: &Run) -> Result<(), Violation> {
    let requests = &case.dealings.requests;
    let last_hold = requests.iter().rfind(|sent| sent.request == Request::Hold && sent.is_done);
    let from_submit = case.plan.is_some_and(|plan| plan.is_held).then_some(0);
    let Some(held_at) = last_hold.map(|hold| hold.at).or(from_submit) else { return Ok(()) };
    let is_lifted = case.was_sent(|request| matches!(request, Request::Release | Request::Requeue))
        || case.history.released_at.is_some()
        // A sibling that has been cut off from the job's origin knows of no hold.
        || case.history.outlived_a_cancel
        || case.requeues_asked() > 0;
    // A controller that crashes can forget a hold, and so can a backup of the ledger.
    let is_forgotten = last_hold.is_some()
        && (case.dealings.restored_at.is_some()
            || case.world.crashes.iter().any(|crash| crash.at >= held_at));
    if is_lifted
        || is_forgotten
        || last_hold.is_some_and(|hold| Some(run.launched_at) <= hold.recorded_at)
    {
        return Ok(());
    }
    case.violates(Rule::RequestIgnored, "it started while it was held")
}

pub(super) fn check_end(case: &Case<'_>, run: &Run) -> Verdict {
    let ended_at = run.ended_at.unwrap_or(case.world.now);
    if !run.was_signalled {
        let cancels = case.dealings.requests.iter().filter(|sent| sent.request == Request::Cancel);
        let Some(cancelled_at) = cancels.filter_map(|sent| sent.recorded_at).min() else {
            return Ok(None);
        };
        let is_undone = case.requeues_asked() > 0 || case.dealings.restored_at.is_some();
        if !is_undone
            && case.world.longest_calm(cancelled_at.max(run.started_at), ended_at) > REACTION_TIME
        {
            return case
                .violates(Rule::RequestIgnored, "it ran on to its own end long after its cancel");
        }
        return Ok(None);
    }
    let Some(stop) =
        case.history.stops_of(run).find(|stop| stop.cause == Cause::Cancel(Actor::Daemon))
    else {
        return Ok(None);
    };
    let may_end_a_run = |request| {
        matches!(
            request,
            Request::Cancel | Request::CancelIfRunning | Request::CancelOn(_) | Request::Requeue
        )
    };
    // The daemon also repeats a cancel that a controller has forgotten.
    let is_repeated = |earlier: &Stop| {
        matches!(earlier.cause, Cause::Cancel(Actor::User) | Cause::ForgottenLaunch)
    };
    if case.was_sent(may_end_a_run) || case.history.stops.iter().any(is_repeated) {
        return Ok(None);
    }
    if case.history.was_hit_under_reissued_id {
        return Ok(Some(Counter::IdReissued));
    }
    case.violates(
        Rule::StoppedUnasked,
        format!("the daemon cancelled launch {:?}, which nobody had asked for", stop.launch),
    )
}
