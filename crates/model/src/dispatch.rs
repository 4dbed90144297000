//! The stored steps of making an attempt: the intent, then the scheduler's answer.

use jiff::{SignedDuration, Timestamp};

use crate::control::{self, JobAction};
use crate::gate::{Entry, Gate};
use crate::routing::{self, Route, RuledOut};
use crate::{
    Attempt, Event, EventKind, FileName, Job, NativeState, Problem, State, SubmissionId,
    SubmitStatus,
};

/// The result of a submit. Only a submit that was never made is sure to have queued nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Submitted {
    /// The scheduler queued the job. For a native array, the id is the array's.
    Accepted { native_id: String },
    /// The scheduler seems to have said no.
    Rejected(String),
    /// The scheduler seems unable to take the job now, and will later.
    Deferred(String),
    /// The submit could not be made.
    NotSent(String),
    /// The submit was not made, for a reason that will pass.
    Postponed(String),
    /// The job may have been queued.
    Unknown {
        why: String,
        /// Something in front of the scheduler seems to have said no.
        refusal: bool,
    },
}

/// Whether an attempt is due on the cluster. None is due while an earlier run may still be going.
pub fn is_due(job: &Job, cluster: &str, now: Timestamp) -> bool {
    // Slurm counts a restart while the run before it is still being stopped.
    let is_stopping = |attempt: &Attempt| {
        attempt.claim().is_some() && attempt.native_state == Some(NativeState::Finishing)
    };
    let makes_way = |attempt: &Attempt| match attempt.is_withdrawn() {
        true => attempt.is_out() || (attempt.current_claim().is_none() && !is_stopping(attempt)),
        false => {
            let leaving =
                attempt.gate.is_closing() || attempt.unwanted.is_some() || attempt.is_out();
            job.routing.route == Route::Race && !job.hold && attempt.claim().is_none() && !leaving
        }
    };
    job.routing.targets.iter().any(|target| target == cluster)
        && job.state.is_waiting()
        && job.control.is_none()
        && job.backed_up_at.is_none()
        && job.not_before.is_none_or(|time| time <= now)
        && job.attempts.iter().all(makes_way)
}

/// Whether a submit that was prepared for `other` is right for the job. A native array is held or
/// not as a whole.
pub fn is_submitted_like(job: &Job, other: &Job, as_array: bool) -> bool {
    job.routing.excluded == other.routing.excluded && (job.hold == other.hold || !as_array)
}

/// Records the intent to submit `attempt`, if it is still due. Returns the `open` that belongs at
/// the end of `gate`.
pub fn intend(job: &mut Job, attempt: Attempt, gate: &Gate, now: Timestamp) -> Option<Entry> {
    let has_claim = |competitor: &Attempt| {
        competitor.submission_id.iter().any(|id| gate.last_claim_of(id).is_some())
    };
    // If the directory was deleted and staged anew, the gate no longer shows whether that competitor
    // has started.
    let has_lost_gate =
        |competitor: &Attempt| !competitor.submission_id.iter().any(|id| gate.names(id));
    if !is_due(job, &attempt.submitted_to, now)
        || job.live_attempts().any(|other| has_claim(other) || has_lost_gate(other))
    {
        return None;
    }
    job.routing.targets.retain(|target| *target != attempt.submitted_to);
    job.routing.with_whole_array = false;
    job.dispatch_error = None;
    if job.active_attempt().is_none() {
        job.submitted_to.clone_from(&attempt.submitted_to);
        job.cluster.clone_from(&attempt.submitted_to);
        job.reason = Some(format!("being submitted to {}", job.submitted_to));
    }
    let cluster = attempt.submitted_to.clone();
    let earlier_restarts = job.restarts;
    job.attempts.push(Attempt { cluster, sent_at: now, earlier_restarts, ..attempt });
    let mut submission_ids = Vec::new();
    for live in job.live_attempts_mut() {
        live.gate_index = gate.0.len();
        submission_ids.extend(live.submission_id.clone());
    }
    Some(Entry::Open(submission_ids))
}

/// Records the result of an attempt's submit.
pub fn answered(
    job: &mut Job,
    submission_id: &SubmissionId,
    result: &Submitted,
    now: Timestamp,
) -> Vec<Event> {
    let alone =
        job.live_attempts().all(|attempt| attempt.submission_id.as_ref() == Some(submission_id));
    let Some(attempt) = job
        .attempts
        .iter_mut()
        .find(|attempt| attempt.submission_id.as_ref() == Some(submission_id))
    else {
        return Vec::new();
    };
    attempt.sent_at = now;
    // The attempt's claim can come before its submit returns, and is the better evidence.
    if attempt.submit != SubmitStatus::Intended {
        return Vec::new();
    }
    let cluster = attempt.submitted_to.clone();
    let wanted = !attempt.is_withdrawn() && attempt.unwanted.is_none();
    match result {
        Submitted::Accepted { native_id } => {
            let task = attempt.native_index.map(|index| format!("_{index}")).unwrap_or_default();
            attempt.submit = SubmitStatus::Accepted;
            attempt.last_seen = Some(now);
            attempt.native_id = Some(format!("{native_id}{task}"));
            let event = EventKind::SubmitAccepted { attempt: attempt.label() }.at(now);
            if wanted {
                job.routing.fallback.clear();
                job.routing.deprioritized.retain(|name| *name != cluster);
            }
            if wanted && alone {
                job.reason = Some(format!("queued on {cluster}"));
                job.stale = None;
            }
            vec![event]
        }
        Submitted::Unknown { why, refusal } => {
            attempt.submit = SubmitStatus::Unknown { why: why.clone(), refusal: *refusal };
            let event = EventKind::SubmitUnknown { cluster, why: why.clone() };
            if wanted && alone {
                job.reason = Some(event.to_string());
            }
            vec![event.at(now)]
        }
        Submitted::Rejected(why) | Submitted::Deferred(why) => {
            let for_now = matches!(result, Submitted::Deferred(_));
            attempt.submit = SubmitStatus::Refused { why: why.clone(), for_now };
            if wanted && alone {
                job.reason = Some(format!("{cluster} did not take it: {why}"));
            }
            Vec::new()
        }
        Submitted::NotSent(why) | Submitted::Postponed(why) => {
            job.attempts.retain(|attempt| attempt.submission_id.as_ref() != Some(submission_id));
            match result {
                _ if !wanted => Vec::new(),
                Submitted::Postponed(_) => deferred(job, &cluster, why, now),
                _ => record_failure(job, &cluster, why, now),
            }
        }
    }
}

pub(crate) fn deferred(job: &mut Job, cluster: &str, why: &str, now: Timestamp) -> Vec<Event> {
    postpone(job, cluster, &format!("{cluster} cannot take it yet: {why}"), now)
}

pub(crate) fn rejection(cluster: &str, why: &str) -> RuledOut {
    let hint = Some("correct the job's options; nothing was queued".to_owned());
    RuledOut { hint, ..RuledOut::new(cluster, format!("rejected the job: {why}")) }
}

/// Records that an attempt could not be prepared. Nothing was sent, and the job is routed again.
pub fn preparation_failed(job: &mut Job, cluster: &str, why: &str, now: Timestamp) -> Vec<Event> {
    if is_due(job, cluster, now) { record_failure(job, cluster, why, now) } else { Vec::new() }
}

/// Records that the job's owner cannot reach the cluster for now, which is no reason to reject the
/// job.
pub fn cluster_unreachable(job: &mut Job, cluster: &str, why: &str, now: Timestamp) -> Vec<Event> {
    let why = format!("{cluster} cannot be reached: {why}");
    if is_due(job, cluster, now) { postpone(job, cluster, &why, now) } else { Vec::new() }
}

fn record_failure(job: &mut Job, cluster: &str, why: &str, now: Timestamp) -> Vec<Event> {
    let events = postpone(job, cluster, why, now);
    job.dispatch_error = is_out_of_choices(job).then(|| why.to_owned());
    events
}

fn is_out_of_choices(job: &Job) -> bool {
    job.routing.candidates.iter().all(|name| job.routing.deprioritized.contains(name))
}

fn postpone(job: &mut Job, cluster: &str, why: &str, now: Timestamp) -> Vec<Event> {
    let is_news = !job.routing.deprioritized.iter().any(|name| name == cluster);
    job.routing.targets.retain(|target| target != cluster);
    job.routing.deprioritize(cluster);
    // If there is another cluster to try, that cluster is tried at once.
    if is_out_of_choices(job) || job.active_attempt().is_some() {
        job.dispatch_retries = job.dispatch_retries.max(1);
        back_off(job, now);
    }
    if job.active_attempt().is_none() {
        job.reason = Some(why.to_owned());
    }
    if is_news {
        vec![EventKind::SubmitPostponed { reason: why.to_owned() }.at(now)]
    } else {
        Vec::new()
    }
}

/// Moves the directory of a job without a live attempt to another spool.
pub fn relocate(job: &mut Job, dir: &str, host: Option<String>) {
    let Some(spool) = job.spool_mut() else { return };
    spool.host = host;
    let old_dir = std::mem::replace(&mut spool.dir, dir.to_owned());
    if !spool.holds_output {
        return;
    }
    let beside = |dir: &str, extension| Some(FileName::plain(format!("{dir}.{extension}")));
    for (file, extension) in [(&mut job.stdout, "out"), (&mut job.stderr, "err")] {
        if *file == beside(&old_dir, extension) {
            *file = beside(dir, extension);
        }
    }
}

/// Ends a job that could not be placed while its submitter still waits, so that the submitter gets
/// an error and no id. Returns the cause, or `None` if the job stands.
pub fn reject(job: &mut Job, now: Timestamp) -> Option<(Problem, Vec<Event>)> {
    let rejection = match (job.dispatch_error.clone(), &job.routing.ruled_out[..]) {
        (_, [only]) if job.rejected && only.asks.is_none() => {
            let message = format!("{} {}", only.cluster, only.why);
            (Problem::new(message, only.hint.clone().unwrap_or_default()), Vec::new())
        }
        (_, ruled_out) if job.rejected => (routing::refusal(ruled_out), Vec::new()),
        (Some(why), _)
            if job
                .attempts
                .iter()
                .all(|attempt| attempt.is_withdrawn() && attempt.is_refused()) =>
        {
            let hint = "check that it is there, with its space and permissions; nothing was queued";
            (
                Problem::new(&why, hint),
                job.enter(State::Failed, Some(why), now).into_iter().collect(),
            )
        }
        _ => return None,
    };
    job.unlisted = true;
    Some(rejection)
}

/// Cancels an array or one of its tasks, and takes it out of the listings, after [`reject`] has
/// ended another of the array's tasks.
pub fn reject_with_array(job: &mut Job, by: &str, now: Timestamp) -> Vec<Event> {
    job.unlisted = true;
    control::request(job, JobAction::Cancel, by, now).unwrap_or_default()
}

/// Ends the wait before the job's next attempt, for when the cause of the wait has passed.
pub fn end_back_off(job: &mut Job) {
    job.not_before = None;
}

pub(crate) const LONGEST_BACK_OFF: SignedDuration = SignedDuration::from_secs(1 << 8);

/// The first retry is at once; the wait then doubles, up to about four minutes.
pub(crate) fn back_off(job: &mut Job, now: Timestamp) {
    let seconds = (1_i64 << job.dispatch_retries.min(8)) - 1;
    job.dispatch_retries = job.dispatch_retries.saturating_add(1);
    job.not_before = now.checked_add(SignedDuration::from_secs(seconds)).ok();
}
