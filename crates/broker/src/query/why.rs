//! Explains a job's state in plain words: why it waits, why it went to its cluster, or how it
//! ended.

use onequeue_api as api;
use onequeue_model::routing::{Route, Start};
use onequeue_model::text::{counted, sentence};
use onequeue_model::{Job, RequestError, State};

use super::Query;
use super::view::job_view;
use crate::access::Caller;
use crate::clusters::{Recency, SiteSnapshot};
use crate::jobs::last_run;

fn headline(shown: &api::Job) -> String {
    let is = shown.state.predicate();
    let place = shown.cluster.as_ref().map(|cluster| format!(" on {cluster}")).unwrap_or_default();
    let known = if shown.stale { ", as last known" } else { "" };
    let reason = shown.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    format!("job {} {is}{place}{known}{reason}", shown.display_id)
}

/// Explains how the job came to its cluster.
fn routing_explanation(job: &Job) -> Vec<String> {
    let routing = &job.routing;
    if job.is_adopted() {
        return vec![format!(
            "it was submitted straight to {}, so Onequeue did not route it",
            job.submitted_to
        )];
    }
    let rule = match routing.route {
        Route::FirstFit => "the first that can start it at once, or else the last",
        Route::Earliest => "the one that should start it soonest",
        Route::Race => "the first of its attempts to start wins",
    };
    let mut lines = vec![format!("its clusters come from {}", routing.source)];
    if routing.candidates.len() > 1 || routing.statuses.len() > 1 {
        lines.push(format!("its route is {}: {rule}", routing.route));
        let each: Vec<String> = routing
            .statuses
            .iter()
            .map(|status| format!("{} {}", status.cluster, status.description))
            .collect();
        lines.extend(
            (!each.is_empty()).then(|| format!("when it was last routed, {}", each.join("; "))),
        );
    }
    if let Some(attempt) =
        job.main_attempt().filter(|attempt| attempt.cluster != attempt.submitted_to)
    {
        lines.push(format!(
            "it was sent to {}, whose Slurm federation gave it to {}",
            attempt.submitted_to, attempt.cluster
        ));
    }
    if let Some(attempt) = last_run(job)
        && let Some(dir) = &attempt.remote_workdir
    {
        lines.push(format!(
            "since {} has no {}, its directory is {dir}",
            attempt.submitted_to, job.workdir
        ));
    }
    let left = job.attempts.iter().filter(|attempt| attempt.is_withdrawn());
    lines.extend(left.filter_map(|attempt| {
        Some(format!("it left {}: {}", attempt.submitted_to, attempt.unwanted.as_ref()?))
    }));
    lines
}

fn hint(job: &Job, shown: &api::Job) -> Option<String> {
    let id = job.label();
    Some(match job.state {
        _ if job.is_array() => format!(
            "'onequeue jobs {id}' lists its tasks, and 'onequeue why {id}_INDEX' explains one"
        ),
        State::Held => format!("'onequeue release {id}' lets it start"),
        State::Pending if job.is_adopted() || job.dependency.is_some() => return None,
        State::Pending => format!("'onequeue move {id} -M CLUSTER' sends it elsewhere"),
        State::Timeout => "ask for more time with -t".to_owned(),
        State::OutOfMemory => "ask for more memory with --mem".to_owned(),
        State::Preempted | State::NodeFail => format!("'onequeue requeue {id}' runs it again"),
        State::Failed | State::Lost if shown.started_at.is_some() => {
            format!("'onequeue logs {id}' shows its output")
        }
        State::Failed | State::Lost => format!("'onequeue show {id}' has its history"),
        _ => return None,
    })
}

impl Query {
    pub async fn why(
        &self,
        caller: &Caller,
        name: &str,
        recency: Recency,
    ) -> Result<api::Why, RequestError> {
        let site = self.clusters.await_first_polls().await;
        let job = self.resolve_one(caller, name).await?;
        let shown = job_view(&site, &job);
        let mut lines = vec![headline(&shown)];
        if job.state.is_waiting() {
            lines.extend(self.blockers(&site, &job));
            lines.extend(self.ahead(&site, caller, &job, recency).await);
        }
        lines.extend(self.coming_drains(&site, &job));
        lines.extend(self.preemption(caller, &job).await?);
        lines.extend(
            job.array()
                .into_iter()
                .filter_map(|array| array.limit)
                .map(|limit| format!("at most {} may run at once", counted(limit, "task"))),
        );
        lines.extend(
            (job.restarts > 0)
                .then(|| format!("it has been requeued {}", counted(job.restarts, "time"))),
        );
        let advice = match job.state.is_final() || job.is_array() {
            true => self.usage(caller, &job, recency).await?.advice,
            false => api::Advice::default(),
        };
        lines.extend(advice.sentences);
        lines.extend(routing_explanation(&job));
        lines.extend(self.missing_race_attempts(&site, &job));

        let routing = &job.routing;
        // An app's reasons can quote the values of its form.
        let is_private = job.app.is_some() && !caller.controls(&job);
        let ruled_out = routing.ruled_out.iter().map(|ruled_out| match is_private {
            true => (
                ruled_out.cluster.clone(),
                "does not suit this launch; its owner can see why".into(),
            ),
            false => (ruled_out.cluster.clone(), ruled_out.in_full()),
        });
        let was_asked = |name: &String| {
            routing.candidates.contains(name)
                || routing.ruled_out.iter().any(|ruled_out| ruled_out.cluster == *name)
        };
        let others =
            site.config.clusters.keys().filter(|name| !job.is_adopted() && !was_asked(name));
        let others = others.map(|name| (name.clone(), format!("is not in {}", routing.source)));
        Ok(api::Why {
            explanation: lines.iter().map(|line| sentence(line)).collect(),
            ruled_out: ruled_out
                .chain(others)
                .map(|(cluster, reason)| api::RuledOut { cluster, reason })
                .collect(),
            hint: hint(&job, &shown),
            job: shown,
        })
    }

    /// Names the next drain of each cluster that the job runs on or waits for, and says what that
    /// drain means for the job.
    fn coming_drains(&self, site: &SiteSnapshot, job: &Job) -> Vec<String> {
        let names = match job.state {
            state if state.is_final() => &[],
            state if state.is_waiting() && !job.is_adopted() => &job.routing.candidates[..],
            _ => std::slice::from_ref(&job.cluster),
        };
        let explain = |name: &String| {
            let drain = site.clusters.get(name)?.spec.drains.next(onequeue_clock::wall())?;
            let announced = format!("{name} {}", drain.announcement());
            if !job.state.is_waiting() {
                return Some(format!("cluster {announced}; a drain does not stop a running job"));
            }
            let ahead = self.clusters.drain_ahead(site, &job.routing, name);
            let Some(ahead) = ahead.filter(|_| !job.is_adopted()) else {
                return Some(format!("cluster {announced}"));
            };
            let advice = "still takes a job whose time limit (-t) ends before the drain";
            let is_queued = job.live_attempts().any(|attempt| attempt.submitted_to == *name);
            let is_told = job.reason.as_ref().is_some_and(|reason| reason.contains(&announced));
            Some(if is_queued {
                format!("cluster {name} {ahead}; the job is queued there already, and may start")
            } else if is_told {
                format!("cluster {name} {advice}")
            } else {
                format!("cluster {name} {ahead}; the cluster {advice}")
            })
        };
        names.iter().filter_map(explain).collect()
    }

    /// Explains why a raced job has no attempt on some of its clusters.
    fn missing_race_attempts(&self, site: &SiteSnapshot, job: &Job) -> Vec<String> {
        let Some(own) = job.main_attempt().filter(|_| job.routing.route == Route::Race) else {
            return Vec::new();
        };
        self.clusters.with_snapshots(site, |snapshots| {
            let missing = |name: &String| {
                let snapshot = snapshots.get(name.as_str())?;
                let first = &own.submitted_to;
                let raced = snapshot.load.as_ref().map_or(0, |load| load.raced);
                let why = match job.state {
                    _ if snapshot.gate_storage != snapshots.get(first.as_str())?.gate_storage => format!(
                        "attempts must share a start gate, and its storage or spool is not {first}'s"
                    ),
                    State::Held => "a held job has only one".to_owned(),
                    State::Pending if raced >= site.policy().race_limit => {
                        "as many raced jobs wait there as 'race_limit' allows".to_owned()
                    }
                    _ => return None,
                };
                Some(format!("it has no attempt on {name}: {why}"))
            };
            let has_none =
                |name: &&String| job.attempts.iter().all(|attempt| attempt.submitted_to != **name);
            job.routing.candidates.iter().filter(has_none).filter_map(missing).collect()
        })
    }

    /// Explains the scheduler's pending reason, and names the job's clusters that cannot start it
    /// at present.
    fn blockers(&self, site: &SiteSnapshot, job: &Job) -> Vec<String> {
        let meaning = job.active_attempt().filter(|_| job.stale.is_none()).and_then(|attempt| {
            site.clusters
                .get(&attempt.submitted_to)?
                .cluster
                .adapter
                .messages()?
                .explain(job.reason.as_deref()?)
        });
        let mut lines: Vec<String> =
            meaning.map(|meaning| format!("that means that {meaning}")).into_iter().collect();
        self.clusters.with_snapshots(site, |snapshots| {
            for (name, snapshot) in job
                .routing
                .candidates
                .iter()
                .filter_map(|name| snapshots.get_key_value(name.as_str()))
            {
                match (
                    &snapshot.unavailability,
                    snapshot.start(job.routing.resources_on(name), onequeue_clock::wall()),
                ) {
                    (Some(unavailability), _) if job.active_attempt().is_some() => {
                        lines.push(format!("for now, {name} {unavailability}"))
                    }
                    (None, Start::Blocked(why)) => lines.push(format!("for now, {name} {why}")),
                    _ => {}
                }
            }
        });
        lines
    }
}
