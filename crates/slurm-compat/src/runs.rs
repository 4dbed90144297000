//! Gives jobs their runs and steps, and finds the jobs that only a cluster's accounting knows.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use onequeue_adapters::AdapterError;
use onequeue_adapters::capabilities::{RunningStep, UsageQuery};
use onequeue_broker::clusters::ManagedCluster;
use onequeue_broker::query::ClusterScope;
use onequeue_ledger::usage::{RunId, StoredRun};
use onequeue_ledger::{LedgerError, PAGE, Records};
use onequeue_model::usage::merge::AccountedRun;
use onequeue_model::usage::{Role, Run};
use onequeue_model::{Job, JobId, Poll, RequestError};
use onequeue_shims::sacct::Detail;
use onequeue_shims::{Output, SelectedJob};
use tokio::time::sleep;

use crate::invocation::Invocation;

/// For how long after a run's end a command waits for accounting's record of it.
const RECORD_WAIT: Duration = Duration::from_secs(20);
/// A read of this many runs' steps takes some milliseconds.
const RUNS_AT_ONCE: usize = 100;

fn with_steps(
    records: &Records<'_>,
    stored: StoredRun,
    detail: Detail,
) -> Result<AccountedRun, LedgerError> {
    let steps =
        if detail >= Detail::Steps { records.run_details(stored.id)?.steps } else { Vec::new() };
    Ok(AccountedRun { run: stored.run, steps, submission_id: None })
}

impl Invocation<'_> {
    /// Whether accounting is about to be asked for the run, which has just ended or has just been found.
    fn is_awaited(&self, stored: &StoredRun) -> bool {
        let Run { cluster, owner, period, .. } = &stored.run;
        let scheduler =
            self.site.clusters.get(cluster).and_then(|managed| managed.description(owner));
        let is_new = stored.due_at == Some(Timestamp::UNIX_EPOCH)
            || onequeue_clock::wall().duration_since(period.ended_at).unsigned_abs() < RECORD_WAIT;
        // Where accounting lags, the wrapper's figures do until it has the record.
        let is_needed = |lag: u32| lag == 0 || stored.run.measured.is_none();
        stored.awaits_accounting()
            && is_new
            && scheduler.is_some_and(|scheduler| {
                scheduler.has_accounting && is_needed(scheduler.accounting_lag_seconds)
            })
    }

    /// The wait causes no call of a scheduler, since the ledger's runs are collected anyway.
    async fn stored_runs(
        &self,
        jobs: Arc<[JobId]>,
        detail: Detail,
    ) -> Result<Vec<AccountedRun>, LedgerError> {
        let ledger = &self.broker.jobs.ledger;
        loop {
            let jobs = Arc::clone(&jobs);
            let stored = ledger.read(move |records| records.runs_of(&jobs)).await?;
            let may_wait = detail == Detail::Usage && self.began.elapsed() < RECORD_WAIT;
            if !(may_wait && stored.iter().any(|stored| self.is_awaited(stored))) {
                let read = move |records: &Records<'_>| {
                    stored.into_iter().map(|stored| with_steps(records, stored, detail)).collect()
                };
                return ledger.read(read).await;
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Gives each of the ledger's jobs its runs, the one that is under way included.
    pub async fn add_runs(
        &self,
        jobs: &mut [SelectedJob],
        detail: Detail,
    ) -> Result<(), RequestError> {
        let now = onequeue_clock::wall();
        for some in jobs.chunks_mut(RUNS_AT_ONCE).filter(|_| detail > Detail::Jobs) {
            let has_runs = |job: &&Job| job.state.is_final() || job.restarts > 0;
            let ids =
                some.iter().filter(|one| one.is_stored()).map(|one| &*one.job).filter(has_runs);
            let ids: Arc<[JobId]> = ids.map(|job| job.id).collect();
            let mut by_job = HashMap::<_, Vec<_>>::new();
            if !ids.is_empty() {
                for record in self.stored_runs(ids, detail).await? {
                    by_job.entry(record.run.job).or_default().push(record);
                }
            }
            for selected in some.iter_mut().filter(|one| one.runs.is_empty()) {
                let job = &selected.job;
                let ended = by_job
                    .get(&Some(job.id))
                    .filter(|_| selected.is_stored())
                    .into_iter()
                    .flatten();
                let is_shown = |record: &&AccountedRun| {
                    record.run.role != Role::Stopped
                        && (self.caller.controls(job)
                            || self.caller.sees_finished_on(&record.run.cluster))
                };
                let current = Run::current_of(job, now)
                    .map(|run| AccountedRun { run, ..AccountedRun::default() });
                selected.runs = ended.filter(is_shown).cloned().chain(current).collect();
            }
        }
        Ok(())
    }

    /// Returns the steps that run on a cluster. It is asked at most once between two of its polls.
    async fn steps_on(
        &self,
        ManagedCluster { cluster, .. }: &ManagedCluster,
    ) -> Result<Arc<Vec<RunningStep>>, AdapterError> {
        let viewer = cluster.poll_uid(self.caller.owner());
        let adapter = cluster.adapter_as(viewer);
        if adapter.usage_records().is_none() {
            return Ok(Arc::default());
        }
        let as_of = cluster.poll_status(viewer, |status| match &status.poll {
            Poll::Answered(listing) => Ok(Some(listing.asked_at)),
            Poll::Unreachable(why) => Err(AdapterError(why.clone())),
            Poll::NotAsked => Ok(None),
        })?;
        // The cache would hide a failure behind the last good answer, so the failure is the answer.
        let ask = || async move {
            Ok(match adapter.usage_records() {
                Some(scheduler) => scheduler.running_steps().await.map(Arc::new),
                None => Ok(Arc::default()),
            })
        };
        let key = (cluster.name.clone(), viewer);
        Result::clone(&*self.slurm.running_steps.get(&self.site, key, as_of, ask).await?)
    }

    /// Gives the running jobs on Slurm the steps that they are running now, and warns of each
    /// cluster that does not list them.
    pub async fn add_running_steps(&self, jobs: &mut [SelectedJob], output: &mut Output) {
        let mut by_cluster = BTreeMap::<_, Vec<&mut AccountedRun>>::new();
        for record in jobs.iter_mut().filter_map(|selected| selected.runs.last_mut()) {
            if record.run.role == Role::Current {
                by_cluster.entry(record.run.cluster.clone()).or_default().push(record);
            }
        }
        for (name, records) in by_cluster {
            let Some(managed) = self.site.clusters.get(&name) else { continue };
            let running = self.steps_on(managed).await.unwrap_or_else(|AdapterError(why)| {
                output.say(format_args!(
                    "{}: warning: the steps that run on {name} cannot be listed: {}",
                    self.command,
                    onequeue_shims::harmless(&why)
                ));
                Arc::default()
            });
            let mut by_id = HashMap::<_, Vec<_>>::new();
            running
                .iter()
                .for_each(|one| by_id.entry(&one.native_id).or_default().push(one.step.clone()));
            for record in records {
                let steps = record.run.native_id.as_ref().and_then(|id| by_id.get(id));
                record.steps = steps.cloned().unwrap_or_default();
            }
        }
    }

    /// Asks accounting about other users' finished jobs, of which a personal daemon keeps nothing.
    pub async fn add_others_runs(&self, jobs: &mut [SelectedJob], output: &mut Output) {
        for (name, managed) in &self.site.clusters {
            let is_wanted = |one: &&mut SelectedJob| {
                !one.is_stored()
                    && one.runs.is_empty()
                    && one.job.cluster == *name
                    && one.job.started_at.is_some()
            };
            let wanted: Vec<_> = jobs.iter_mut().filter(is_wanted).take(10 * PAGE).collect();
            let query = |one: &&mut SelectedJob| {
                let since = one.job.submitted_at.checked_sub(SignedDuration::from_mins(1)).ok()?;
                Some(UsageQuery {
                    native_id: one.job.native_id()?.to_owned(),
                    started_after: since,
                    ended_after: since,
                })
            };
            let queries: Vec<_> = wanted.iter().filter_map(query).collect();
            let has_accounting =
                managed.spec.description.as_ref().is_some_and(|scheduler| scheduler.has_accounting);
            let Some(accounting) = managed
                .cluster
                .adapter
                .usage_records()
                .filter(|_| has_accounting && !queries.is_empty())
            else {
                continue;
            };
            let records = accounting.runs_of(&queries).await.unwrap_or_else(|why| {
                output.say(format_args!(
                    "{}: warning: other users' usage on {name} cannot be read: {why}",
                    self.command
                ));
                Vec::new()
            });
            let by_run: HashMap<_, _> = records
                .iter()
                .map(|record| {
                    ((record.run.native_id.as_deref(), record.run.period.started_at), record)
                })
                .collect();
            for one in wanted {
                one.runs.extend(
                    by_run.get(&(one.job.native_id(), one.job.started_at)).copied().cloned(),
                );
            }
        }
    }

    /// Returns the jobs of these runs, which only accounting knows, as far as the caller may see them.
    pub async fn imported_jobs(
        &self,
        ids: &[RunId],
        scope: &ClusterScope,
        detail: Detail,
    ) -> Result<Vec<SelectedJob>, RequestError> {
        let mut jobs = Vec::new();
        for ids in ids.chunks(RUNS_AT_ONCE).map(<[RunId]>::to_vec) {
            let read = self.broker.jobs.ledger.read(move |records| {
                let stored =
                    records.runs(&ids)?.into_iter().filter(|stored| stored.run.job.is_none());
                stored
                    .map(|stored| with_steps(records, stored, detail))
                    .collect::<Result<Vec<_>, _>>()
            });
            let select = |record: AccountedRun| {
                let job = Arc::new(record.run.to_job(None));
                SelectedJob { runs: vec![record], ..SelectedJob::unstored(job) }
            };
            jobs.extend(
                read.await?.into_iter().map(select).filter(|one| self.may_list(scope, &one.job)),
            );
        }
        Ok(jobs)
    }

    /// Returns the jobs with this native number that only accounting knows.
    pub async fn imported_jobs_numbered(
        &self,
        number: u64,
        scope: &ClusterScope,
    ) -> Result<Vec<SelectedJob>, RequestError> {
        let clusters: Vec<String> =
            self.site.clusters.keys().filter(|name| scope.has(name)).cloned().collect();
        let read = self.broker.jobs.ledger.read(move |records| {
            clusters
                .iter()
                .map(|name| records.imported_run_ids_of(name, number))
                .collect::<Result<Vec<_>, _>>()
        });
        let ids = read.await?.concat();
        onequeue_broker::access::check_named(ids.len())?;
        self.imported_jobs(&ids, scope, Detail::Usage).await
    }

    /// Warns of the finished jobs since a time that an answer lacks.
    pub async fn warn_of_gaps(
        &self,
        scope: &ClusterScope,
        since: Timestamp,
        output: &mut Output,
    ) -> Result<(), RequestError> {
        let mut gaps = self.slurm.usage.gaps(scope, since).await?;
        let coverages = self.broker.jobs.ledger.read(|records| records.coverages()).await?;
        for (name, coverage) in coverages.iter().filter(|(name, _)| scope.has(name)) {
            if let Some((_, last)) = coverage.expired.filter(|(_, last)| since <= *last) {
                let day = last.strftime("%Y-%m-%d");
                gaps.push(format!(
                    "the jobs that ended on {name} up to {day} are no longer kept; 'onequeue report' has their totals"
                ));
            }
        }
        gaps.iter().for_each(|gap| output.say(format_args!("{}: warning: {gap}", self.command)));
        Ok(())
    }
}
