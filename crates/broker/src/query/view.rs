//! Converts a stored job to the form that the API shows.

use onequeue_api as api;
use onequeue_clock::whole_seconds;
use onequeue_model::{Attempt, FileName, HistoryEntry, Job, Poll, SubmitStatus, TimeLimit, scope};

use crate::adoption::left_out;
use crate::clusters::SiteSnapshot;
use crate::jobs::output_path;

fn attempt(job: &Job, attempt: &Attempt) -> api::Attempt {
    let native = attempt.native_state.as_ref().and_then(|state| state.as_state());
    let state = match (&attempt.submit, native) {
        (_, Some(state)) if !attempt.is_gone() && !state.is_final() => state.as_str(),
        _ if attempt.is_withdrawn() && attempt.claim().is_none() => "withdrawn",
        (_, Some(state)) if state.is_final() => state.as_str(),
        _ if !attempt.is_withdrawn() && job.state.is_final() => job.state.as_str(),
        (SubmitStatus::Intended, _) => "submitting",
        (SubmitStatus::Accepted, None) if !attempt.is_gone() => job.state.as_str(),
        _ => "unknown",
    };
    let cluster = attempt.cluster.clone();
    let native_id = attempt.native_id.clone();
    api::Attempt { cluster, native_id, state: state.to_owned() }
}

fn display_id(job: &Job) -> String {
    const LONGEST: usize = 24;
    let Some(array) = job.array() else { return job.label() };
    let indices = array.indices.to_string();
    let limit = array.limit.map(|limit| format!("%{limit}"));
    let cut = if indices.len() > LONGEST { "..." } else { "" };
    format!("{}_[{indices:.LONGEST$}{cut}{}]", job.number(), limit.unwrap_or_default())
}

/// Returns why an unfinished job's state is only the last known one, if it is.
fn staleness(site: &SiteSnapshot, job: &Job) -> Option<String> {
    let unheard = |name: &&String| {
        site.clusters.get(*name).is_some_and(|managed| {
            !*managed.cluster.warm.borrow()
                || matches!(managed.cluster.poll_for(&job.owner), Poll::NotAsked)
        })
    };
    let placed = job.active_attempt().is_some_and(|attempt| attempt.native_state.is_some());
    let first_poll = Some(&job.cluster).filter(|_| placed && !job.state.is_final()).filter(unheard);
    job.stale.clone().or(first_poll.map(|name| format!("{name} has not answered yet")))
}

pub fn job_view(site: &SiteSnapshot, job: &Job) -> api::Job {
    let seen = |attempt: &Attempt| {
        let listed = site
            .clusters
            .get(&job.submitted_to)
            .and_then(|managed| managed.cluster.last_seen(job.id, attempt));
        listed.max(attempt.last_seen).map(onequeue_clock::to_wall)
    };
    let stale = staleness(site, job);
    let control_note = job.requested_action().filter(|_| !job.state.is_final()).map(|action| {
        match &job.control_refused {
            Some(why) => format!("the {action} was refused and is tried again: {why}"),
            None => format!("a {action} is under way"),
        }
    });
    let bar = job
        .exclusion
        .as_ref()
        .map(|bar| format!("it is being taken off {}", bar.clusters.join(", ")));
    let moving = job.live_attempts().any(|attempt| attempt.unwanted.is_some());
    let reason = job.reason.as_ref().filter(|_| stale.is_none() || moving);
    let more = Some(left_out(site, job)).filter(|n| *n > 0 && job.state.is_waiting());
    let more = more.map(|n| format!("its array has {n} more waiting, which get ids in their turn"));
    let reasons: Vec<&str> =
        [stale.as_ref(), reason, control_note.as_ref(), bar.as_ref(), more.as_ref()]
            .into_iter()
            .flatten()
            .chain(
                job.main_attempt()
                    .iter()
                    .flat_map(|attempt| &attempt.stage_out)
                    .flat_map(|stage_out| &stage_out.faults),
            )
            .map(String::as_str)
            .collect();
    api::Job {
        id: job.number(),
        name: job.name.clone(),
        user: job.owner.name.clone(),
        state: job.state,
        reason: (!reasons.is_empty()).then(|| reasons.join("; ")),
        cluster: Some(job.cluster.clone()).filter(|name| !name.is_empty()),
        native_id: job.native_id().map(str::to_owned),
        partition: job.placement.partition.clone(),
        exit_code: job.exit_code,
        stale: stale.is_some(),
        last_seen: job
            .live_attempts()
            .chain(job.main_attempt())
            .filter_map(seen)
            .max()
            .map(whole_seconds),
        submitted_at: whole_seconds(job.submitted_at),
        started_at: job.started_at.map(whole_seconds),
        ended_at: job.ended_at.map(whole_seconds),
        restarts: job.restarts,
        viable: scope::viable(job),
        copies: job
            .attempts
            .iter()
            .filter(|attempt| !attempt.is_refused())
            .map(|shown| attempt(job, shown))
            .collect(),
        adopted: job.is_adopted(),
        display_id: display_id(job),
        array_id: job.array_id().map(|_| job.group_number()),
        array_index: job.array_index(),
        tasks: job.array().map(|array| array.states()),
    }
}

pub fn job_detail(site: &SiteSnapshot, stored: &Job, history: Vec<HistoryEntry>) -> api::JobDetail {
    let shown =
        |file: &FileName| output_path(stored, file).unwrap_or_else(|| stored.path(file, "%N"));
    let event =
        |HistoryEntry { at, state, message }| api::Event { at: whole_seconds(at), state, message };
    api::JobDetail {
        job: job_view(site, stored),
        app: stored.app.clone(),
        comment: stored.comment.clone(),
        nodes: stored.placement.nodes.clone(),
        cpus: stored.placement.cpus,
        time_limit_minutes: match stored.placement.time_limit {
            Some(TimeLimit::Minutes(minutes)) => Some(minutes),
            _ => None,
        },
        workdir: stored.workdir.clone(),
        stdout: stored.stdout.as_ref().map(shown),
        stderr: stored.stderr.as_ref().or(stored.stdout.as_ref()).map(shown),
        used: api::JobUsage::default(),
        history: history.into_iter().map(event).collect(),
    }
}
