//! The recorded steps of making a copy: the intent, then the scheduler's answer.

use jiff::{SignedDuration, Timestamp};

use crate::gate::{Entry, Gate};
use crate::route::{self, Route, RuledOut};
use crate::{Event, FileName, Job, JobCopy, Problem, Sending, State, Token};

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
    let makes_way = |copy: &JobCopy| match copy.withdrawn {
        true => copy.current_claim().is_none() || copy.is_out(),
        false => {
            let leaving = copy.closing || copy.unwanted.is_some() || copy.is_out();
            job.routing.route == Route::Race && !job.hold && copy.claim.is_none() && !leaving
        }
    };
    job.routing.targets.iter().any(|target| target == cluster)
        && job.state.is_waiting()
        && job.order.is_none()
        && job.backed_up_at.is_none()
        && job.not_before.is_none_or(|time| time <= now)
        && job.copies.iter().all(makes_way)
}

/// Records the intent to submit `copy`, if it is still due. Returns the `open` that belongs at the
/// end of `gate`.
pub fn intend(job: &mut Job, copy: JobCopy, gate: &Gate, now: Timestamp) -> Option<Entry> {
    let has_claim = |rival: &JobCopy| rival.token.iter().any(|it| gate.last_claim_of(it).is_some());
    if !is_due(job, &copy.via, now) || job.live_copies().any(has_claim) {
        return None;
    }
    job.routing.targets.retain(|target| *target != copy.via);
    job.obstacle = None;
    if job.active_copy().is_none() {
        (job.via, job.cluster) = (copy.via.clone(), copy.via.clone());
        job.reason = Some(format!("being submitted to {}", job.via));
    }
    let (cluster, earlier_restarts) = (copy.via.clone(), job.restarts);
    job.copies.push(JobCopy { cluster, sent_at: now, earlier_restarts, ..copy });
    let mut tokens = Vec::new();
    for live in job.copies.iter_mut().filter(|copy| !copy.withdrawn) {
        live.gate_index = gate.0.len();
        tokens.extend(live.token.clone());
    }
    Some(Entry::Open(tokens))
}

/// Records the result of a copy's submit.
pub fn answered(job: &mut Job, token: &Token, result: &Submitted, now: Timestamp) -> Vec<Event> {
    let alone = job.live_copies().all(|copy| copy.token.as_ref() == Some(token));
    let Some(copy) = job.copies.iter_mut().find(|copy| copy.token.as_ref() == Some(token)) else {
        return Vec::new();
    };
    copy.sent_at = now;
    // Its claim can come before its submit returns, and is the better evidence.
    if copy.sending != Sending::Intended {
        return Vec::new();
    }
    let (cluster, wanted) = (copy.via.clone(), !copy.withdrawn && copy.unwanted.is_none());
    match result {
        Submitted::Accepted { native_id } => {
            let task = copy.native_index.map(|index| format!("_{index}")).unwrap_or_default();
            (copy.sending, copy.last_seen) = (Sending::Accepted, Some(now));
            copy.native_id = Some(format!("{native_id}{task}"));
            let event = Event::note(now, format!("accepted as {}", copy.label()));
            if wanted {
                job.routing.fallback.clear();
                job.routing.shunned.retain(|name| *name != cluster);
            }
            if wanted && alone {
                (job.reason, job.stale) = (Some(format!("queued on {cluster}")), None);
            }
            vec![event]
        }
        Submitted::Unknown { why, refusal } => {
            copy.sending = Sending::Unknown { why: why.clone(), refusal: *refusal };
            let reason = format!("finding out whether {cluster} has it; the submit said: {why}");
            if wanted && alone {
                job.reason = Some(reason.clone());
            }
            vec![Event::note(now, reason)]
        }
        Submitted::Rejected(why) | Submitted::Deferred(why) => {
            let for_now = matches!(result, Submitted::Deferred(_));
            copy.sending = Sending::Refused { why: why.clone(), for_now };
            if wanted && alone {
                job.reason = Some(format!("{cluster} did not take it: {why}"));
            }
            Vec::new()
        }
        Submitted::NotSent(why) | Submitted::Postponed(why) => {
            job.copies.retain(|copy| copy.token.as_ref() != Some(token));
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
    job.obstacle = is_out_of_choices(job).then(|| why.to_owned());
    events
}

fn is_out_of_choices(job: &Job) -> bool {
    job.routing.candidates.iter().all(|name| job.routing.shunned.contains(name))
}

fn put_off(job: &mut Job, cluster: &str, why: &str, now: Timestamp) -> Vec<Event> {
    let is_news = !job.routing.shunned.iter().any(|name| name == cluster);
    job.routing.targets.retain(|target| target != cluster);
    job.routing.shun(cluster);
    // Where there is another cluster to try, that is done at once.
    if is_out_of_choices(job) || job.active_copy().is_some() {
        job.setbacks = job.setbacks.max(1);
        back_off(job, now);
    }
    if job.active_copy().is_none() {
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
    let turned = match (job.obstacle.clone(), &job.routing.ruled_out[..]) {
        (_, [only]) if job.rejected && only.asks.is_none() => {
            let message = format!("{} {}", only.cluster, only.why);
            (Problem::new(message, only.hint.clone().unwrap_or_default()), Vec::new())
        }
        (_, ruled_out) if job.rejected => (route::refusal(ruled_out), Vec::new()),
        (Some(why), _) if job.copies.iter().all(|copy| copy.withdrawn && copy.is_refused()) => {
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
    let seconds = (1_i64 << job.setbacks.min(8)) - 1;
    job.setbacks = job.setbacks.saturating_add(1);
    job.not_before = now.checked_add(SignedDuration::from_secs(seconds)).ok();
}
