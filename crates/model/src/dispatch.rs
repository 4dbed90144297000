//! The recorded steps of making a copy: the intent, then the scheduler's answer.

use jiff::{SignedDuration, Timestamp};

use crate::{Event, Job, JobCopy, Sending, State, Token};

/// The result of a submit: accepted, unknown, or certainly not landed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Submitted {
    Accepted {
        native_id: String,
    },
    /// The scheduler itself said no.
    Rejected(String),
    /// The scheduler cannot take the job now, and will later.
    Deferred(String),
    /// The submit could not be made.
    NotSent(String),
    /// The job may have landed.
    Unknown {
        why: String,
        /// Something in front of the scheduler seems to have said no.
        refusal: bool,
    },
}

/// Whether a new copy is due. Never while an earlier run may still be going.
pub fn is_due(job: &Job, now: Timestamp) -> bool {
    !job.is_adopted()
        && job.state.is_waiting()
        && job.order.is_none()
        && job.not_before.is_none_or(|time| time <= now)
        && job.copies.iter().all(|c| c.withdrawn && (c.current_claim().is_none() || c.is_out()))
}

/// Records the intent to submit a copy, if one is still due.
pub fn intend(
    job: &mut Job,
    token: &Token,
    members: Vec<String>,
    gate_index: usize,
    now: Timestamp,
) -> bool {
    if !is_due(job, now) {
        return false;
    }
    job.obstacle = None;
    job.reason = Some(format!("being submitted to {}", job.home));
    job.copies.push(JobCopy {
        token: Some(token.clone()),
        cluster: job.home.clone(),
        members,
        sent_at: now,
        earlier_restarts: job.restarts,
        gate_index,
        ..JobCopy::default()
    });
    true
}

/// Records the result of a copy's submit.
pub fn answered(job: &mut Job, token: &Token, result: &Submitted, now: Timestamp) -> Vec<Event> {
    let Some(copy) = job.copies.iter_mut().find(|copy| copy.token.as_ref() == Some(token)) else {
        return Vec::new();
    };
    copy.sent_at = now;
    // Its claim can come before its submit returns, and is the better evidence.
    if copy.sending != Sending::Intended {
        return Vec::new();
    }
    let stands_for_job = !copy.withdrawn;
    match result {
        Submitted::Accepted { native_id } => {
            copy.sending = Sending::Accepted;
            copy.native_id = Some(native_id.clone());
            let event = Event::note(now, format!("accepted as {}", copy.label()));
            job.last_seen = Some(now);
            if stands_for_job {
                job.reason = Some(format!("queued on {}", job.home));
                job.stale = None;
            }
            vec![event]
        }
        Submitted::Unknown { why, refusal } => {
            copy.sending = Sending::Unknown { why: why.clone(), refusal: *refusal };
            let reason = format!("finding out whether {} has it; the submit said: {why}", job.home);
            if stands_for_job {
                job.reason = Some(reason.clone());
            }
            vec![Event::note(now, reason)]
        }
        Submitted::Deferred(why) | Submitted::NotSent(why) => {
            job.copies.retain(|copy| copy.token.as_ref() != Some(token));
            let events = obstructed(job, why, now);
            job.obstacle.take_if(|_| matches!(result, Submitted::Deferred(_)));
            events
        }
        Submitted::Rejected(why) => {
            copy.withdrawn = true;
            copy.gone = true;
            if stands_for_job { reject(job, why, now).into_iter().collect() } else { Vec::new() }
        }
    }
}

/// Records that a copy could not be prepared. Nothing was sent, and it is tried again.
pub fn obstructed(job: &mut Job, why: &str, now: Timestamp) -> Vec<Event> {
    if !is_due(job, now) {
        return Vec::new();
    }
    back_off(job, now);
    let news = job.obstacle.as_deref() != Some(why);
    job.obstacle = Some(why.to_owned());
    job.reason = job.obstacle.clone();
    news.then(|| Event::note(now, why)).into_iter().collect()
}

/// Ends a job that could not be placed while its submitter still waits to hear, who then gets an
/// error and no id. Returns the cause, if that is so.
pub fn turn_away(job: &mut Job, now: Timestamp) -> Option<(String, Vec<Event>)> {
    let mut events = Vec::new();
    if job.copies.is_empty() && job.obstacle.is_some() {
        events.extend(job.enter(State::Failed, job.obstacle.clone(), now));
    } else if !job.rejected {
        return None;
    }
    job.unlisted = true;
    Some((job.reason.clone().unwrap_or_default(), events))
}

pub(crate) fn reject(job: &mut Job, why: &str, now: Timestamp) -> Option<Event> {
    job.rejected = true;
    job.order = None;
    job.enter(State::Failed, Some(format!("{} rejected the job: {why}", job.home)), now)
}

/// The first retry is at once; the wait then doubles, up to about four minutes.
pub(crate) fn back_off(job: &mut Job, now: Timestamp) {
    let seconds = (1_i64 << job.setbacks.min(8)) - 1;
    job.setbacks = job.setbacks.saturating_add(1);
    job.not_before = now.checked_add(SignedDuration::from_secs(seconds)).ok();
}
