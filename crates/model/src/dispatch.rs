//! The recorded steps of making a copy: the intent, then the scheduler's answer.

use jiff::{SignedDuration, Timestamp};

use crate::gate::{Entry, Gate};
use crate::route::{self, Route, RuledOut};
use crate::{Attempt, Event, FileName, Job, Problem, Sending, State, SubmissionId};

/// The result of a submit. Only one that was never made is sure to have queued nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Submitted {
    /// For a native array, with the array's id.
    Accepted { native_id: String },
    /// The scheduler seems to have said no.
    Rejected(String),
    /// The scheduler seems unable to take the job now, and will later.
    Deferred(String),
    /// The submit could not be made.
    NotSent(String),
    /// The submit was not made, for a reason that will pass.
    Postponed(String),
    /// The job may have landed.
    Unknown {
        why: String,
        /// Something in front of the scheduler seems to have said no.
        refusal: bool,
    },
}

/// Whether a copy is due on the cluster. Never while an earlier run may still be going.
pub fn is_due(job: &Job, cluster: &str, now: Timestamp) -> bool {
    let makes_way = |attempt: &Attempt| match attempt.withdrawn {
        true => attempt.current_claim().is_none() || attempt.is_out(),
        false => {
            let leaving = attempt.closing || attempt.unwanted.is_some() || attempt.is_out();
            job.routing.route == Route::Race && !job.hold && attempt.claim.is_none() && !leaving
        }
    };
    job.routing.targets.iter().any(|target| target == cluster)
        && job.state.is_waiting()
        && job.order.is_none()
        && job.backed_up_at.is_none()
        && job.not_before.is_none_or(|time| time <= now)
        && job.attempts.iter().all(makes_way)
}

/// Records the intent to submit `attempt`, if it is still due. Returns the `open` that belongs at the
/// end of `gate`.
pub fn intend(job: &mut Job, attempt: Attempt, gate: &Gate, now: Timestamp) -> Option<Entry> {
    let has_claim = |rival: &Attempt| rival.token.iter().any(|it| gate.last_claim_of(it).is_some());
    if !is_due(job, &attempt.submitted_to, now) || job.live_attempts().any(has_claim) {
        return None;
    }
    job.routing.targets.retain(|target| *target != attempt.submitted_to);
    job.dispatch_error = None;
    if job.active_attempt().is_none() {
        (job.submitted_to, job.cluster) =
            (attempt.submitted_to.clone(), attempt.submitted_to.clone());
        job.reason = Some(format!("being submitted to {}", job.submitted_to));
    }
    let (cluster, earlier_restarts) = (attempt.submitted_to.clone(), job.restarts);
    job.attempts.push(Attempt { cluster, sent_at: now, earlier_restarts, ..attempt });
    let mut tokens = Vec::new();
    for live in job.attempts.iter_mut().filter(|attempt| !attempt.withdrawn) {
        live.gate_index = gate.0.len();
        tokens.extend(live.token.clone());
    }
    Some(Entry::Open(tokens))
}

/// Records the result of a copy's submit.
pub fn answered(
    job: &mut Job,
    token: &SubmissionId,
    result: &Submitted,
    now: Timestamp,
) -> Vec<Event> {
    let alone = job.live_attempts().all(|attempt| attempt.token.as_ref() == Some(token));
    let Some(attempt) =
        job.attempts.iter_mut().find(|attempt| attempt.token.as_ref() == Some(token))
    else {
        return Vec::new();
    };
    attempt.sent_at = now;
    // Its claim can come before its submit returns, and is the better evidence.
    if attempt.sending != Sending::Intended {
        return Vec::new();
    }
    let (cluster, wanted) =
        (attempt.submitted_to.clone(), !attempt.withdrawn && attempt.unwanted.is_none());
    match result {
        Submitted::Accepted { native_id } => {
            let task = attempt.native_index.map(|index| format!("_{index}")).unwrap_or_default();
            (attempt.sending, attempt.last_seen) = (Sending::Accepted, Some(now));
            attempt.native_id = Some(format!("{native_id}{task}"));
            let event = Event::note(now, format!("accepted as {}", attempt.label()));
            if wanted {
                job.routing.fallback.clear();
                job.routing.deprioritized.retain(|name| *name != cluster);
            }
            if wanted && alone {
                (job.reason, job.stale) = (Some(format!("queued on {cluster}")), None);
            }
            vec![event]
        }
        Submitted::Unknown { why, refusal } => {
            attempt.sending = Sending::Unknown { why: why.clone(), refusal: *refusal };
            let reason = format!("finding out whether {cluster} has it; the submit said: {why}");
            if wanted && alone {
                job.reason = Some(reason.clone());
            }
            vec![Event::note(now, reason)]
        }
        Submitted::Rejected(why) | Submitted::Deferred(why) => {
            let for_now = matches!(result, Submitted::Deferred(_));
            attempt.sending = Sending::Refused { why: why.clone(), for_now };
            if wanted && alone {
                job.reason = Some(format!("{cluster} did not take it: {why}"));
            }
            Vec::new()
        }
        Submitted::NotSent(why) | Submitted::Postponed(why) => {
            job.attempts.retain(|attempt| attempt.token.as_ref() != Some(token));
            match result {
                _ if !wanted => Vec::new(),
                Submitted::Postponed(_) => deferred(job, &cluster, why, now),
                _ => hindered(job, &cluster, why, now),
            }
        }
    }
}

pub(crate) fn deferred(job: &mut Job, cluster: &str, why: &str, now: Timestamp) -> Vec<Event> {
    put_off(job, cluster, &format!("{cluster} cannot take it yet: {why}"), now)
}

pub(crate) fn rejection(cluster: &str, why: &str) -> RuledOut {
    let hint = Some("correct the job's options; nothing was queued".to_owned());
    RuledOut { hint, ..RuledOut::new(cluster, format!("rejected the job: {why}")) }
}

/// Records that a copy could not be prepared. Nothing was sent, and the job is routed again.
pub fn obstructed(job: &mut Job, cluster: &str, why: &str, now: Timestamp) -> Vec<Event> {
    if is_due(job, cluster, now) { hindered(job, cluster, why, now) } else { Vec::new() }
}

/// Records that the cluster is out of its owner's reach for now, which is no reason to refuse it.
pub fn unreached(job: &mut Job, cluster: &str, why: &str, now: Timestamp) -> Vec<Event> {
    let why = format!("{cluster} cannot be reached: {why}");
    if is_due(job, cluster, now) { put_off(job, cluster, &why, now) } else { Vec::new() }
}

fn hindered(job: &mut Job, cluster: &str, why: &str, now: Timestamp) -> Vec<Event> {
    let events = put_off(job, cluster, why, now);
    job.dispatch_error = is_out_of_choices(job).then(|| why.to_owned());
    events
}

fn is_out_of_choices(job: &Job) -> bool {
    job.routing.candidates.iter().all(|name| job.routing.deprioritized.contains(name))
}

fn put_off(job: &mut Job, cluster: &str, why: &str, now: Timestamp) -> Vec<Event> {
    let is_news = !job.routing.deprioritized.iter().any(|name| name == cluster);
    job.routing.targets.retain(|target| target != cluster);
    job.routing.deprioritize(cluster);
    // Where there is another cluster to try, that is done at once.
    if is_out_of_choices(job) || job.active_attempt().is_some() {
        job.dispatch_retries = job.dispatch_retries.max(1);
        back_off(job, now);
    }
    if job.active_attempt().is_none() {
        job.reason = Some(why.to_owned());
    }
    is_news.then(|| Event::note(now, why)).into_iter().collect()
}

/// Gives a job that has no copy its directory in another spool.
pub fn relocate(job: &mut Job, dir: &str, host: Option<String>) {
    let Some(spool) = &mut job.spool else { return };
    spool.host = host;
    let kept = |dir: &str, kind| Some(FileName::plain(format!("{dir}.{kind}")));
    for (file, kind) in [(&mut job.stdout, "out"), (&mut job.stderr, "err")] {
        if spool.holds_output && *file == kept(&spool.dir, kind) {
            *file = kept(dir, kind);
        }
    }
    dir.clone_into(&mut spool.dir);
}

/// Ends a job that could not be placed while its submitter still waits to hear, who then gets an
/// error and no id. Returns the cause, if that is so.
pub fn turn_away(job: &mut Job, now: Timestamp) -> Option<(Problem, Vec<Event>)> {
    let turned = match (job.dispatch_error.clone(), &job.routing.ruled_out[..]) {
        (_, [only]) if job.rejected && only.asks.is_none() => {
            let message = format!("{} {}", only.cluster, only.why);
            (Problem::new(message, only.hint.clone().unwrap_or_default()), Vec::new())
        }
        (_, ruled_out) if job.rejected => (route::refusal(ruled_out), Vec::new()),
        (Some(why), _)
            if job.attempts.iter().all(|attempt| attempt.withdrawn && attempt.is_refused()) =>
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
    Some(turned)
}

pub(crate) const LONGEST_BACK_OFF: SignedDuration = SignedDuration::from_secs(1 << 8);

/// The first retry is at once; the wait then doubles, up to about four minutes.
pub(crate) fn back_off(job: &mut Job, now: Timestamp) {
    let seconds = (1_i64 << job.dispatch_retries.min(8)) - 1;
    job.dispatch_retries = job.dispatch_retries.saturating_add(1);
    job.not_before = now.checked_add(SignedDuration::from_secs(seconds)).ok();
}
