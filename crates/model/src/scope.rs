//! Which clusters a job is on or may go to, and a cancel for some of them only.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::route::RuledOut;
use crate::{Attempt, Event, Job};

/// The order to take a waiting job off some clusters. If it starts on one first, it is cancelled.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bar {
    pub clusters: Vec<String>,
    pub by: String,
    /// Those of the clusters for which only a waiting job was meant. A start there is let run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub only_while_waiting: Vec<String>,
}

/// How much of a job lies on some clusters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    Nothing,
    /// It waits for them, and for others too.
    Part,
    /// It runs on one of them, or can run nowhere else.
    All,
}

fn reach(attempt: &Attempt) -> &[String] {
    if attempt.reach.is_empty() { std::slice::from_ref(&attempt.cluster) } else { &attempt.reach }
}

/// Where the job may start by way of one of its candidates.
fn by_way_of(job: &Job, candidate: &String) -> Vec<String> {
    match (
        job.live_attempts().find(|attempt| attempt.submitted_to == *candidate),
        job.routing.members.get(candidate),
    ) {
        (Some(attempt), _) => reach(attempt).to_vec(),
        (None, Some(members)) => {
            members.iter().filter(|it| !job.routing.excluded.contains(it)).cloned().collect()
        }
        (None, None) => vec![candidate.clone()],
    }
}

/// The clusters where the job may still run.
pub fn viable(job: &Job) -> Vec<String> {
    let mut clusters: Vec<String> = match job.active_attempt() {
        _ if job.state.is_final() => return Vec::new(),
        _ if !job.state.is_waiting() && job.array.is_none() => return vec![job.cluster.clone()],
        Some(attempt) if job.is_adopted() => reach(attempt).to_vec(),
        _ => job.routing.candidates.iter().flat_map(|it| by_way_of(job, it)).collect(),
    };
    clusters.retain(|name| job.bar.as_ref().is_none_or(|bar| !bar.clusters.contains(name)));
    clusters
}

/// Whether a list of the jobs of some clusters has this one. A job is listed under the clusters
/// whose queues it is in, or under all that it waits for while it is in none.
pub fn is_listed_under(job: &Job, is_meant: impl Fn(&str) -> bool) -> bool {
    let mut queues =
        job.live_attempts().filter(|_| job.state.is_waiting()).flat_map(|attempt| &attempt.reach);
    is_meant(&job.cluster)
        || queues.any(|name| is_meant(name))
        || (job.cluster.is_empty() && viable(job).iter().any(|name| is_meant(name)))
}

/// The clusters whose rules say who may see the job: those that have or had a copy of it, and until
/// it has started also those that it was meant for. A name may come more than once.
pub fn exposed_on(job: &Job) -> impl Iterator<Item = &str> {
    let routing = &job.routing;
    let attempts = job
        .attempts
        .iter()
        .flat_map(|attempt| reach(attempt).iter().chain([&attempt.submitted_to, &attempt.cluster]));
    let meant = routing.candidates.iter().chain(routing.members.values().flatten());
    let has_started = job.started_at.is_some() && !job.state.is_waiting() && job.array.is_none();
    let names = attempts.chain(meant.filter(move |_| !has_started)).chain([&job.cluster]);
    names.map(String::as_str).filter(|name| !name.is_empty())
}

pub fn share(job: &Job, clusters: &[String]) -> Share {
    let mut places = viable(job);
    if places.is_empty() {
        places.push(job.cluster.clone());
    }
    match places.iter().filter(|name| clusters.contains(name)).count() {
        0 => Share::Nothing,
        count if count < places.len() => Share::Part,
        _ => Share::All,
    }
}

/// Takes the clusters from a job that has [`Share::Part`] there.
pub fn take(job: &mut Job, clusters: &[String], by: &str, now: Timestamp) -> Vec<Event> {
    let taken: Vec<String> = viable(job).into_iter().filter(|it| clusters.contains(it)).collect();
    let is_taken = |it: &&String| by_way_of(job, it).iter().all(|name| clusters.contains(name));
    let candidates: Vec<String> = job.routing.candidates.iter().filter(is_taken).cloned().collect();
    job.routing.fallback.retain(|name| !clusters.contains(name));
    for cluster in candidates {
        let why = format!("was taken from it by {by}");
        job.give_up_attempt_on(&cluster, &format!("{cluster} {why}"));
        job.rule_out(RuledOut::new(&cluster, why));
    }
    job.routing.excluded.extend(taken.iter().cloned());
    let event = Event::note(now, format!("{by} took it off {}", taken.join(", ")));
    job.order_dropped = None;
    if job.active_attempt().is_some() {
        job.order_refused = None;
        let bar = job.bar.get_or_insert_default();
        bar.clusters.extend(taken);
        by.clone_into(&mut bar.by);
    }
    vec![event]
}

/// Lets the job run if it starts on one of these clusters before it has been taken off them.
pub fn spare_if_started(job: &mut Job, clusters: &[String]) {
    if let Some(bar) = &mut job.bar {
        bar.only_while_waiting.extend_from_slice(clusters);
    }
}

/// Whether the job is off the clusters, in the schedulers' queues too.
pub fn is_taken_off(job: &Job, clusters: &[String]) -> bool {
    let lingers = |it: &Attempt| it.withdrawn && !it.is_out() && clusters.contains(&it.cluster);
    job.bar.is_none() && !job.attempts.iter().any(lingers)
}

/// Records that the scheduler would not take the job off the clusters.
pub fn refused(job: &mut Job, why: &str, now: Timestamp) -> Vec<Event> {
    let Some(bar) = job.bar.take() else { return Vec::new() };
    job.routing.excluded.retain(|name| !bar.clusters.contains(name));
    job.order_refused = Some(why.to_owned());
    vec![Event::note(now, format!("it cannot be taken off {}: {why}", bar.clusters.join(", ")))]
}

impl Bar {
    pub(crate) fn touches(&self, attempt: &Attempt) -> bool {
        reach(attempt).iter().any(|name| self.clusters.contains(name))
    }
}
