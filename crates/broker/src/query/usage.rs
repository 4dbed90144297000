//! Says what one job or one array has used.

use std::sync::Arc;

use jiff::SignedDuration;
use onequeue_adapters::AdapterError;
use onequeue_api as api;
use onequeue_ledger::usage::{RunDetails, StoredRun};
use onequeue_model::lifecycle::SpoolView;
use onequeue_model::usage::advice::{Context, advise};
use onequeue_model::usage::{Measurement, Role, Run, merge};
use onequeue_model::{Attribute, Job, RequestError, array};

use super::Query;
use super::usage_view::{self, Missing};
use crate::access::Caller;
use crate::clusters::{Recency, SiteSnapshot};
use crate::jobs::spool_directory;

/// An array's figures cover at most this many runs.
const MAX_RUNS_OF_ARRAY: usize = 10_000;
/// For how long an answer about a running job is used: from its directory, and from its scheduler.
const FILE_AGE: SignedDuration = SignedDuration::from_secs(1);
const SCHEDULER_AGE: SignedDuration = SignedDuration::from_secs(30);

fn has_accounting(site: &SiteSnapshot, run: &Run) -> bool {
    let description =
        site.clusters.get(&run.cluster).and_then(|managed| managed.description(&run.owner));
    description.is_some_and(|scheduler| scheduler.has_accounting)
}

fn why_missing(site: &SiteSnapshot, stored: &StoredRun) -> Missing {
    match has_accounting(site, &stored.run) {
        false => Missing::NoAccounting,
        true if stored.awaits_accounting() => Missing::Awaited,
        true => Missing::NotRecorded,
    }
}

fn context_of(job: &Job) -> Context<'static> {
    let tasks = job.listed.get(Attribute::Tasks).or(job.asked.get(Attribute::Tasks));
    Context {
        is_array: job.is_array(),
        is_complete: true,
        has_one_task: tasks.is_none_or(|count| count == "1") && !job.routing.resources.exclusive,
        has_memory_per_cpu: job.routing.resources.memory_per_cpu_mb.is_some(),
        earlier: &[],
        samples: &[],
    }
}

impl Query {
    /// Returns the latest measurement of a running job. The readers of a job share one answer.
    async fn measure(
        &self,
        site: &SiteSnapshot,
        job: &Job,
        recency: Recency,
    ) -> Option<Measurement> {
        let run = Run::current_of(job, onequeue_clock::wall())?;
        let attempt = job.active_attempt()?;
        let managed = site.clusters.get(&job.cluster)?;
        // The wrapper sees only its own node.
        let is_in_sight = run.allocation.node_count() == 1 || managed.spec.scheduler.is_embedded();
        let place = spool_directory(job).zip(attempt.submission_id.clone()).filter(|_| is_in_sight);
        let age = if place.is_some() { FILE_AGE } else { SCHEDULER_AGE };
        let files = self.clusters.spool_files(job);
        let cluster = Arc::clone(&managed.cluster);
        let restarts = job.restarts;
        let ask = || async move {
            if let Some(place) = place {
                let Some(SpoolView::Read(contents)) = files.inspect(vec![place]).await.pop() else {
                    return Err(AdapterError("its directory cannot be read".to_owned()));
                };
                return Ok(contents
                    .measurements
                    .into_iter()
                    .find(|read| read.restarts == restarts));
            }
            let adapter = cluster.adapter_as(Some(run.owner.uid));
            let Some((records, native_id)) = adapter.usage_records().zip(run.native_id) else {
                return Ok(None);
            };
            Ok(records.usage_so_far(&native_id).await?.map(|reading| Measurement {
                restarts,
                started_at: run.period.started_at.unwrap_or_default(),
                measured_at: run.period.ended_at,
                reading,
                memory_mb: None,
                samples: Vec::new(),
            }))
        };
        // A page that refreshes itself calls no scheduler, and a cluster that is down is not waited for.
        let may_ask = job.stale.is_none() && (age == FILE_AGE || matches!(recency, Recency::Fresh));
        let as_of = onequeue_clock::now().checked_sub(age).ok().filter(|_| may_ask);
        let answer =
            self.live_usage.get_within(recency.wait(site), (job.id, restarts), as_of, ask).await;
        Option::clone(&*answer.ok()?)
    }

    async fn usage_of_array(
        &self,
        caller: &Caller,
        job: &Job,
    ) -> Result<api::JobUsage, RequestError> {
        let tasks = job.id..=array::last_id(job);
        let ledger = &self.jobs.ledger;
        let ids = ledger.read(move |records| records.run_ids_of(tasks, MAX_RUNS_OF_ARRAY)).await?;
        let is_shown = |run: &Run| {
            run.role == Role::Last
                && run.period.started_at.is_some()
                && (caller.controls(job)
                    || (caller.sees_others_on(&run.cluster)
                        && caller.sees_finished_on(&run.cluster)))
        };
        let mut runs = Vec::new();
        let take = |page: Vec<StoredRun>| {
            runs.extend(page.into_iter().map(|stored| stored.run).filter(is_shown));
            true
        };
        ledger.each_page_of_runs(&ids, take).await?;
        let is_complete = job.state.is_final() && ids.len() < MAX_RUNS_OF_ARRAY;
        let context = Context { is_complete, ..context_of(job) };
        Ok(usage_view::of_array(&runs, advise(&runs, context), is_complete))
    }

    /// The caller must be one who sees the job.
    pub async fn usage(
        &self,
        caller: &Caller,
        job: &Job,
        recency: Recency,
    ) -> Result<api::JobUsage, RequestError> {
        if job.is_array() {
            return self.usage_of_array(caller, job).await;
        }
        let site = self.clusters.snapshot();
        let id = job.id;
        let read = self.jobs.ledger.read(move |records| {
            let runs = records.runs_of(&[id])?;
            let last = runs.iter().rfind(|stored| stored.run.role == Role::Last);
            let details = last.map(|stored| records.run_details(stored.id)).transpose()?;
            Ok((runs, details.unwrap_or_default()))
        });
        let (mut runs, RunDetails { steps, mut samples }) = read.await?;
        runs.retain(|StoredRun { run, .. }| {
            run.role != Role::Stopped
                && (caller.controls(job) || caller.sees_finished_on(&run.cluster))
        });
        let last = runs.iter().rfind(|stored| stored.run.role == Role::Last);
        let earlier = runs.iter().map(|stored| &stored.run).filter(|run| run.role == Role::Earlier);
        let earlier: Vec<Run> = earlier.cloned().collect();
        let context = Context { earlier: &earlier, samples: &samples, ..context_of(job) };
        let advice = last.map(|stored| advise(std::slice::from_ref(&stored.run), context));
        let usage = match (last, Run::current_of(job, onequeue_clock::wall())) {
            (Some(stored), _) => usage_view::usage(&stored.run, why_missing(&site, stored)),
            (None, Some(run)) if !caller.controls(job) => usage_view::usage(&run, Missing::Private),
            (None, Some(mut run)) => {
                let elapsed_seconds = Some(run.period.elapsed_seconds());
                if let Some(measurement) = self.measure(&site, job, recency).await {
                    merge::apply(&mut run, &measurement);
                    // The efficiency is that of the time which was measured.
                    run.period.ended_at = run.period.ended_at.min(measurement.measured_at);
                    samples = measurement.samples;
                }
                api::Usage { elapsed_seconds, ..usage_view::usage(&run, Missing::Running) }
            }
            (None, None) => usage_view::of_waiting(job),
        };
        let ran = runs.iter().filter(|stored| stored.run.period.started_at.is_some());
        Ok(api::JobUsage {
            usage,
            runs: ran
                .map(|stored| usage_view::run(&stored.run, why_missing(&site, stored)))
                .collect(),
            steps: usage_view::steps(&steps),
            samples: samples.iter().map(usage_view::sample).collect(),
            spread: None,
            advice: usage_view::advice(advice.unwrap_or_default()),
        })
    }
}
