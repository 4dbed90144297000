//! A cancel for some of a job's clusters only, which leaves the job to its other clusters.

use jiff::Timestamp;

use crate::routing::RuledOut;
use crate::scope::{by_way_of, eligible, viable};
use crate::{Attempt, Event, EventKind, Job};

/// A request to take a waiting job off some clusters. If the job starts on one of them first, the
/// job is cancelled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exclusion {
    pub clusters: Vec<String>,
    pub by: String,
    /// The clusters for which the request meant only a waiting job. A job that starts there keeps
    /// running.
    pub only_while_waiting: Vec<String>,
}

/// How much of a job lies on some clusters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overlap {
    Nothing,
    /// The job waits for some of these clusters, and for others too.
    Part,
    /// The job runs on one of these clusters, or can run nowhere else.
    All,
}

pub fn overlap(job: &Job, clusters: &[String]) -> Overlap {
    let mut places = viable(job);
    if places.is_empty() {
        places.push(job.cluster.clone());
    }
    match places.iter().filter(|name| clusters.contains(name)).count() {
        0 => Overlap::Nothing,
        count if count < places.len() => Overlap::Part,
        _ => Overlap::All,
    }
}

/// Takes the clusters from a job whose overlap with them is [`Overlap::Part`].
pub fn exclude(job: &mut Job, clusters: &[String], by: &str, now: Timestamp) -> Vec<Event> {
    let taken: Vec<String> =
        viable(job).into_iter().filter(|cluster| clusters.contains(cluster)).collect();
    let is_taken =
        |candidate: &&String| by_way_of(job, candidate).iter().all(|name| clusters.contains(name));
    let candidates: Vec<String> = job.routing.candidates.iter().filter(is_taken).cloned().collect();
    job.routing.fallback.retain(|name| !clusters.contains(name));
    for cluster in candidates {
        let why = format!("was taken from it by {by}");
        job.give_up_attempt_on(&cluster, &format!("{cluster} {why}"));
        job.rule_out(RuledOut::new(&cluster, why));
    }
    job.routing.excluded.extend(taken.iter().cloned());
    let event = EventKind::Excluded { clusters: taken.clone(), by: by.to_owned() }.at(now);
    job.control_dropped = None;
    if job.active_attempt().is_some() {
        job.control_refused = None;
        let exclusion = job.exclusion.get_or_insert_default();
        exclusion.clusters.extend(taken);
        by.clone_into(&mut exclusion.by);
    }
    vec![event]
}

/// Lets the job run if it starts on one of these clusters before it has been taken off them.
pub fn spare_if_started(job: &mut Job, clusters: &[String]) {
    if let Some(exclusion) = &mut job.exclusion {
        exclusion.only_while_waiting.extend_from_slice(clusters);
    }
}

/// Whether the job is off the clusters, in the schedulers' queues too.
pub fn is_taken_off(job: &Job, clusters: &[String]) -> bool {
    let lingers = |attempt: &Attempt| {
        attempt.is_withdrawn() && !attempt.is_out() && clusters.contains(&attempt.cluster)
    };
    job.exclusion.is_none() && !job.attempts.iter().any(lingers)
}

/// Records that the scheduler would not take the job off the clusters.
pub fn refused(job: &mut Job, why: &str, now: Timestamp) -> Vec<Event> {
    let Some(exclusion) = job.exclusion.take() else { return Vec::new() };
    job.routing.excluded.retain(|name| !exclusion.clusters.contains(name));
    job.control_refused = Some(why.to_owned());
    vec![EventKind::ExclusionRefused { clusters: exclusion.clusters, why: why.to_owned() }.at(now)]
}

impl Exclusion {
    pub(crate) fn touches(&self, attempt: &Attempt) -> bool {
        eligible(attempt).iter().any(|name| self.clusters.contains(name))
    }
}
