//! Is a report true, and is a job `lost` only where no evidence can exist?

use onequeue_model::{Ending, State};

use super::starts::{has_completed, has_failed};
use super::{Case, Report, Rule, Verdict};
use crate::scenario::{Condition, Request};
use crate::time::Millis;
use crate::totals::Counter;
use crate::world::{Actor, Cause, ClusterId, Run, Stop};

pub(super) fn check_report(case: &Case<'_>, report: &Report) -> Verdict {
    if report.is_adopted {
        return check_adopted(case, report);
    }
    let before = case.dealings.report.as_ref();
    if let Some(other) = before.filter(|before| before.id != report.id && !before.is_turned_away) {
        return case
            .violates(Rule::RunTwice, format!("one idempotency key also made job {}", other.id));
    }
    // A restore can bring back a refusal after which the user had submitted the job anew.
    if report.is_turned_away && !case.history.runs.is_empty() && case.dealings.restored_at.is_none()
    {
        return case.violates(Rule::WrongOutcome, "its submit was refused, though it has started");
    }
    if report.reason.is_none() && (report.state.is_final() || report.state == State::Pending) {
        return case.violates(Rule::Unexplained, format!("it is {} with no reason", report.state));
    }
    if case.history.was_submitted_held && !case.was_ever_held() {
        return case
            .violates(Rule::HeldUnasked, "it was submitted as held, and nobody had held it");
    }
    let outcome = |report: &Report| (report.id, report.state, report.exit_code);
    if report.is_turned_away || before.is_some_and(|before| outcome(before) == outcome(report)) {
        return Ok(None);
    }
    let taken_back = match before.filter(|before| before.id == report.id) {
        Some(before) if before.state.is_final() && before.state != State::Lost => {
            check_taking_back(case, before)?
        }
        _ => None,
    };
    let verdict = match report.state {
        State::Lost => check_lost(case)?,
        state if state.is_final() => check_outcome(case, report)?,
        _ => None,
    };
    Ok(verdict.or(taken_back))
}

/// An adopted job has no gate and no receipt, so its outcome is only as good as its scheduler's word.
fn check_adopted(case: &Case<'_>, report: &Report) -> Verdict {
    if case.plan.is_some() {
        return match case.dealings.restored_at {
            Some(_) => Ok(None),
            None if case.dealings.adopted_as.contains(&report.id) => Ok(None),
            None if case.scripts_of_job().any(|script| case.world.is_on_a_sibling(script)) => {
                Ok(Some(Counter::LeftOnSibling))
            }
            None => case.violates(
                Rule::RunTwice,
                "Onequeue has adopted one of its own attempts as a second job",
            ),
        };
    }
    if report.state == State::Completed
        && case.history.runs.iter().all(|run| run.exit_code != Some(0))
    {
        // Without a submission id, a requeued job that got the same id looks like this one.
        if case.history.submits.iter().any(|(at, cluster)| case.world.has_forgotten(*cluster, *at))
        {
            return Ok(Some(Counter::IdReissued));
        }
        return case.violates(
            Rule::WrongOutcome,
            "it was reported as completed, but no run exited with 0",
        );
    }
    Ok(None)
}

fn check_taking_back(case: &Case<'_>, before: &Report) -> Verdict {
    if case.requeues_asked() > 0 {
        return Ok(None);
    }
    let is_undone =
        |stop: &Stop| !matches!(stop.cause, Cause::Cancel(_)) && case.is_forgotten(stop);
    if before.state != State::Completed && case.history.stops.iter().any(is_undone) {
        return Ok(Some(Counter::ForgottenStop));
    }
    // Only the receipt and the log could have shown that a requeue came after a forgotten cancel.
    if before.state == State::Cancelled
        && case.history.stops.iter().any(|stop| case.is_forgotten(stop))
        && let Some(excuse) = case.why_no_receipt()
    {
        return Ok(Some(excuse));
    }
    case.violates(Rule::WrongOutcome, format!("its outcome {} was taken back", before.state))
}

/// The last run, if that came to its own end and nobody has asked for another.
fn decisive_run<'a>(case: &'a Case<'_>) -> Option<&'a Run> {
    let run = case.history.runs.last()?;
    let is_own_end =
        run.ended_at.is_some() && !run.was_signalled && case.stops_in_time(run).next().is_none();
    let is_in_doubt = why_not_final(case, run).is_some();
    (is_own_end && !is_in_doubt && case.requeues_asked() <= case.dealings.requeues_spent)
        .then_some(run)
}

/// Why the wrapper could not tell that a run which nothing had stopped was the job's end.
fn why_not_final(case: &Case<'_>, run: &Run) -> Option<Counter> {
    match run.is_final {
        false if case.mimics_a_stop() => Some(Counter::OwnSignal),
        false if case.world.has_forgotten(run.cluster, run.launched_at) => {
            Some(Counter::ForgottenByController)
        }
        false if case.history.stops_of(run).any(|stop| case.is_forgotten(stop)) => {
            Some(Counter::ForgottenByController)
        }
        _ => None,
    }
}

/// Whether a restored ledger gives an outcome that was judged when the backup was taken.
fn repeats_the_backup(case: &Case<'_>, state: State) -> bool {
    let dealings = case.dealings;
    dealings.restored_at.is_some()
        && dealings.report.is_none()
        && dealings.outcomes.contains(&state)
}

fn check_outcome(case: &Case<'_>, report: &Report) -> Verdict {
    let history = case.history;
    let last = history.runs.last();
    let said = format!("it was reported as {} with {:?}", report.state, report.exit_code);
    let wrong = |why: &str| match case.why_no_receipt() {
        Some(excuse) if is_schedulers_word(case, report) => Ok(Some(excuse)),
        _ => case.violates(Rule::WrongOutcome, format!("{said}, but {why}")),
    };
    let is_restored = case.dealings.restored_at.is_some();
    let was_cancelled = case.was_sent(is_cancel)
        || history.stops.iter().any(|stop| stop.cause == Cause::Cancel(Actor::Daemon));
    if report.state == State::Cancelled && is_restored && was_cancelled {
        // The job may have run, or the ledger may have lost the reason for the daemon's cancel.
        return Ok(Some(Counter::LedgerRestored));
    }
    if repeats_the_backup(case, report.state) {
        return Ok(None);
    }
    // The ledger may know only an earlier attempt, and the gate no longer tells of the later one.
    let is_gate_gone = history.was_cleaned_up || history.purged_at.is_some();
    if is_restored && is_gate_gone && history.submits.len() > 1 && is_schedulers_word(case, report)
    {
        return Ok(Some(Counter::LedgerRestored));
    }
    if let Some(run) = last.filter(|run| run.ended_at.is_none())
        && history.stops_of(run).next().is_none()
        && !case.world.has_forgotten(run.cluster, run.launched_at)
    {
        return case
            .violates(Rule::WrongOutcome, format!("{said}, but its script is still running"));
    }
    if let Some(run) = decisive_run(case) {
        let state = if run.exit_code == Some(0) { State::Completed } else { State::Failed };
        return match (report.state, report.exit_code) == (state, run.exit_code) {
            true => Ok(None),
            false => wrong(&format!("its script exited by itself with {:?}", run.exit_code)),
        };
    }
    let was_stopped_by =
        |cause| history.stops.iter().any(|stop| stop.cause == cause && !stop.requeues);
    let is_true = match (report.state, report.exit_code) {
        (State::Completed, code) => {
            code == Some(0) && last.is_some_and(|run| run.exit_code == code && !run.was_signalled)
        }
        // Grid Engine records a launch that was stopped before the script only as killed.
        (State::Failed, None)
            if history.stops.last().is_some_and(|stop| {
                stop.launch.is_some() && !case.world.clusters[stop.cluster].is_slurm()
            }) =>
        {
            return Ok(Some(Counter::UnrecordedStop));
        }
        (State::Failed, None) => case.was_refused() || history.launch_failed_at.is_some(),
        (State::Failed, code) => {
            return check_failure(case, code).map_or_else(|| wrong("no run exited so"), Ok);
        }
        (State::Cancelled, _) => {
            case.was_sent(is_cancel)
                || was_stopped_by(Cause::Cancel(Actor::User))
                || was_stopped_by(Cause::ForgottenByOrigin)
                // The daemon removes a native requeue that it cannot tell from a forgotten end.
                || (case.was_requeued_natively() && was_stopped_by(Cause::Cancel(Actor::Daemon)))
                || is_dependency_hopeless(case)
        }
        (State::Timeout, _) => was_stopped_by(Cause::TimeLimit),
        (State::OutOfMemory, _) => was_stopped_by(Cause::Memory),
        (State::Preempted, _) => was_stopped_by(Cause::Preemption),
        (State::NodeFail, _) => was_stopped_by(Cause::NodeFailure),
        _ => false,
    };
    match is_true {
        true => Ok(None),
        false if report.state == State::Cancelled && history.was_hit_under_reissued_id => {
            Ok(Some(Counter::IdReissued))
        }
        false if is_forgotten_requeue(case, report) => Ok(Some(Counter::ForgottenByController)),
        false => wrong("nothing like that happened"),
    }
}

/// Whether the report gives the end of a run whose requeue no listing had shown before the controller
/// forgot it. Accounting records that end just as it does a final one.
fn is_forgotten_requeue(case: &Case<'_>, report: &Report) -> bool {
    let requeues: Vec<&Stop> = case.history.stops.iter().filter(|stop| stop.requeues).collect();
    let is_reported = |stop: &Stop| {
        matches!(
            (stop.cause, report.state),
            (Cause::Preemption, State::Preempted) | (Cause::NodeFailure, State::NodeFail)
        )
    };
    (report.restarts as usize) < requeues.len()
        && requeues.last().is_some_and(|stop| is_reported(stop) && case.is_forgotten(stop))
}

/// Whether the report repeats what a scheduler has said of the script.
fn is_schedulers_word(case: &Case<'_>, report: &Report) -> bool {
    // Grid Engine lists a job as being deleted, though it records no cancel.
    let is_cancel = |stop: &Stop| matches!(stop.cause, Cause::Cancel(_));
    let is_listed_cancel =
        report.state == State::Cancelled && case.history.stops.iter().any(is_cancel);
    let is_refusal =
        (report.state, report.exit_code) == (State::Failed, None) && case.was_refused();
    is_listed_cancel
        || is_refusal
        || case.history.records.iter().any(|record| {
            let is_same_code = report.exit_code.is_none() || report.exit_code == record.exit_code;
            report.state == Ending::from(record.end).into()
                && (report.state != State::Failed || is_same_code)
        })
}

/// Returns `None` unless the exit code is that of the last run, or of a wrapper killed at the gate.
fn check_failure(case: &Case<'_>, code: Option<i32>) -> Option<Option<Counter>> {
    let last = case.history.runs.last();
    let was_killed_at_gate = case.history.claimed_at > last.map(|run| run.started_at);
    if was_killed_at_gate && matches!(code, Some(137 | 143)) {
        return Some(None);
    }
    // After a requeue, the job can end with the failure of its next launch.
    let is_requeue = |stop: &Stop| stop.requeues && stop.cause != Cause::ForgottenLaunch;
    let was_relaunched = |run: &Run| {
        case.history.stops_of(run).any(is_requeue) && case.history.launch_failed_at > run.ended_at
    };
    if matches!(code, Some(1 | 74 | 117)) && last.is_some_and(was_relaunched) {
        return Some(None);
    }
    let run = last.filter(|run| run.exit_code == code && code != Some(0))?;
    if !run.was_signalled {
        return Some(None);
    }
    if case.world.has_forgotten(run.cluster, run.launched_at) {
        return Some(Some(Counter::ForgottenByController));
    }
    // The truth is the stop. `failed` will do only where nothing records that.
    case.history.stops_of(run).find_map(|stop| why_unrecorded(case, stop)).map(Some)
}

fn is_cancel(request: Request) -> bool {
    matches!(
        request,
        Request::Cancel
            | Request::CancelIfPending
            | Request::CancelIfRunning
            | Request::CancelOn(_)
    )
}

fn is_dependency_hopeless(case: &Case<'_>) -> bool {
    match case.plan.and_then(|plan| plan.dependency) {
        Some((Condition::AfterOk, _)) => case.parents.iter().any(|parent| has_failed(parent)),
        Some((Condition::AfterNotOk, _)) => case.parents.iter().all(|parent| has_completed(parent)),
        _ => false,
    }
}

/// Why the scheduler may be unable to tell of a stop, if it may.
fn why_unrecorded(case: &Case<'_>, stop: &Stop) -> Option<Counter> {
    let cluster = &case.world.clusters[stop.cluster];
    let was_forgotten_later =
        case.world.crashes.iter().any(|crash| crash.cluster == stop.cluster && crash.at >= stop.at);
    if matches!(stop.cause, Cause::ForgottenLaunch | Cause::ForgottenByOrigin)
        || was_forgotten_later
    {
        return Some(Counter::ForgottenByController);
    }
    if stop.launch.is_none() && !case.history.is_cancel_recorded {
        return Some(Counter::UnrecordedCancel);
    }
    (!cluster.is_slurm() || lacks_accounting(case, stop.cluster)).then_some(Counter::UnrecordedStop)
}

/// Without accounting, a record is gone once the scheduler no longer lists the job.
fn lacks_accounting(case: &Case<'_>, cluster: ClusterId) -> bool {
    !case.world.clusters[cluster].setup.has_accounting || case.world.is_accounting_behind(cluster)
}

fn check_lost(case: &Case<'_>) -> Verdict {
    let history = case.history;
    if let Some(excuse) = case.why_no_receipt() {
        return Ok(Some(excuse));
    }
    if repeats_the_backup(case, State::Lost) {
        return Ok(None);
    }
    if let Some(run) = decisive_run(case) {
        let detail =
            format!("its script exited by itself with {:?}, and left a receipt", run.exit_code);
        return case.violates(Rule::NeedlesslyLost, detail);
    }
    if let Some(excuse) = history.stops.iter().rev().find_map(|stop| why_unrecorded(case, stop)) {
        return Ok(Some(excuse));
    }
    if history.submits.last().is_some_and(|(at, cluster)| case.world.has_forgotten(*cluster, *at)) {
        return Ok(Some(Counter::ForgottenByController));
    }
    if let Some(excuse) = history.runs.last().and_then(|run| why_not_final(case, run)) {
        return Ok(Some(excuse));
    }
    let has_no_record = |(_, cluster): &(Millis, ClusterId)| lacks_accounting(case, *cluster);
    if history.launch_failed_at.is_some() && history.submits.last().is_some_and(has_no_record) {
        return Ok(Some(Counter::UnrecordedStop));
    }
    let has_jumped_since = |(at, _): &(Millis, ClusterId)| case.world.clock_jumped_at > Some(*at);
    if history.submits.last().is_some_and(has_jumped_since) {
        return Ok(Some(Counter::ClockJumped));
    }
    // Accounting is searched by id.
    if history.claimed_at.is_none()
        && case.dealings.report.as_ref().is_some_and(|report| !report.has_native_id)
    {
        return Ok(Some(Counter::IdNeverSeen));
    }
    case.violates(Rule::NeedlesslyLost, "nothing took away the evidence of its end")
}
