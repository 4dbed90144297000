//! Which clusters a job is on, or may go to.

use crate::{Attempt, Job};

pub(crate) fn eligible(attempt: &Attempt) -> &[String] {
    if attempt.eligible.is_empty() {
        std::slice::from_ref(&attempt.cluster)
    } else {
        &attempt.eligible
    }
}

/// Returns the clusters where the job may start if it is submitted to `candidate`.
pub(crate) fn by_way_of(job: &Job, candidate: &String) -> Vec<String> {
    match (
        job.live_attempts().find(|attempt| attempt.submitted_to == *candidate),
        job.routing.members.get(candidate),
    ) {
        (Some(attempt), _) => eligible(attempt).to_vec(),
        (None, Some(members)) => members
            .iter()
            .filter(|member| !job.routing.excluded.contains(member))
            .cloned()
            .collect(),
        (None, None) => vec![candidate.clone()],
    }
}

/// The clusters where the job may still run.
pub fn viable(job: &Job) -> Vec<String> {
    let mut clusters: Vec<String> = match job.active_attempt() {
        _ if job.state.is_final() => return Vec::new(),
        _ if !job.state.is_waiting() && !job.is_array() => return vec![job.cluster.clone()],
        Some(attempt) if job.is_adopted() => eligible(attempt).to_vec(),
        _ => {
            job.routing.candidates.iter().flat_map(|candidate| by_way_of(job, candidate)).collect()
        }
    };
    clusters.retain(|name| {
        job.exclusion.as_ref().is_none_or(|exclusion| !exclusion.clusters.contains(name))
    });
    clusters
}

/// Whether a list of the jobs of some clusters has this one. A job is listed under the clusters
/// whose queues it is in, or under all that it waits for while it is in none.
pub fn is_listed_under(job: &Job, is_meant: impl Fn(&str) -> bool) -> bool {
    let mut queues = job.live_attempts().flat_map(|attempt| &attempt.eligible);
    is_meant(&job.cluster)
        || (job.state.is_waiting() && queues.any(|name| is_meant(name)))
        || (job.cluster.is_empty() && viable(job).iter().any(|name| is_meant(name)))
}

/// Returns the clusters whose rules say who may see the job: the clusters that have or had an
/// attempt, and, until the job has started, its candidates too. A name can repeat.
pub fn exposed_on(job: &Job) -> impl Iterator<Item = &str> {
    let routing = &job.routing;
    let attempts = job.attempts.iter().flat_map(|attempt| {
        eligible(attempt).iter().chain([&attempt.submitted_to, &attempt.cluster])
    });
    let meant = routing.candidates.iter().chain(routing.members.values().flatten());
    let has_started = job.started_at.is_some() && !job.state.is_waiting() && !job.is_array();
    let names = attempts.chain(meant.filter(move |_| !has_started)).chain([&job.cluster]);
    names.map(String::as_str).filter(|name| !name.is_empty())
}
