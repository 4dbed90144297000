//! The reconciler's work on jobs' directories: reading gates and receipts, closing gates, and cleaning up.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use onequeue_model::control::JobAction;
use onequeue_model::gate::Entry;
use onequeue_model::lifecycle::{SpoolView, needs_spool};
use onequeue_model::{Job, JobId, Observation};
use onequeue_spool::JobFiles;

use super::{Decision, Reconciler};
use crate::clusters::with_ssh_advice;
use crate::crash;
use crate::jobs::{Jobs, output_path, spool_directory};

impl Reconciler {
    pub(super) async fn inspect(
        &self,
        jobs: &[Arc<Job>],
        observations: &[Vec<Observation<'_>>],
        unchecked: &HashSet<JobId>,
    ) -> HashMap<JobId, SpoolView> {
        let wanted = jobs
            .iter()
            .zip(observations)
            .filter(|(job, seen)| needs_spool(job, seen) || unchecked.contains(&job.id));
        let place =
            |job: &Job| Some((spool_directory(job)?, job.active_attempt()?.submission_id.clone()?));
        let places = wanted.filter_map(|(job, _)| Some((&**job, place(job)?)));
        let look = async |(runner, ids, dirs): (Arc<dyn JobFiles>, Vec<JobId>, _)| {
            ids.into_iter().zip(runner.inspect(dirs).await)
        };
        let views = concurrently(self.by_runner(places).map(look)).await;
        let mut views: HashMap<_, _> = views.into_iter().flatten().collect();
        for view in views.values_mut() {
            match view {
                SpoolView::Read(contents) => {
                    contents.stated_end = self
                        .cluster
                        .adapter
                        .messages()
                        .and_then(|messages| messages.stated_end(&contents.messages))
                }
                SpoolView::Unreadable(why) => {
                    *why = with_ssh_advice(std::mem::take(why), &self.cluster.name)
                }
                SpoolView::Missing => {}
            }
        }
        views
    }

    /// Groups items by the runner that reaches their jobs' directories.
    fn by_runner<'a, T>(
        &self,
        things: impl Iterator<Item = (&'a Job, T)>,
    ) -> impl Iterator<Item = (Arc<dyn JobFiles>, Vec<JobId>, Vec<T>)> {
        let mut parts = BTreeMap::new();
        for (job, thing) in things {
            let key = (job.owner.uid, job.spool().map(|spool| &spool.host));
            let (_, ids, things) = parts
                .entry(key)
                .or_insert_with(|| (self.shared.clusters.spool_files(job), Vec::new(), Vec::new()));
            ids.push(job.id);
            things.push(thing);
        }
        parts.into_values()
    }

    /// Appends the scheduler's last messages to the job's error file, where the user would find
    /// them without the wrapper. This happens before anybody is told that the job has ended.
    pub(super) async fn deliver_messages(
        &self,
        Decision { before, step, messages, .. }: &Decision,
    ) -> Option<()> {
        let job = &step.job;
        if messages.is_empty() || before.state.is_final() || !job.state.is_final() {
            return None;
        }
        let attempt = job.main_attempt().filter(|attempt| attempt.current_claim().is_some())?;
        let run = format!("{}.{}", attempt.submission_id.as_ref()?, attempt.restarts);
        let file = output_path(job, job.stderr.as_ref().or(job.stdout.as_ref())?)?;
        // If this fails, the job's history still has the messages.
        self.shared
            .clusters
            .spool_files(job)
            .deliver(spool_directory(job)?, run, messages, file.into())
            .await
            .ok()
    }

    pub(super) async fn append(&self, job: &Job, index: usize, entry: &Entry) {
        let Some(dir) = spool_directory(job) else { return };
        crash::point("closing");
        let files = self.shared.clusters.spool_files(job);
        // A cancel with a condition is dropped if the job starts first.
        let is_cancelled = (job.control.as_ref()).is_some_and(|request| {
            request.action == JobAction::Cancel && request.only_if.is_none()
        });
        let appended = match job.active_attempt().and_then(|attempt| attempt.submission_id.as_ref())
        {
            Some(attempt) if is_cancelled && *entry == Entry::Closed => {
                files.close_for_cancel(dir, index, attempt).await
            }
            _ => files.append(dir, index, entry.clone()).await,
        };
        match appended {
            Ok(_) => self.cluster.wake_reconciler.notify_one(),
            Err(error) => tracing::warn!(job = job.id.0, %error, "its gate cannot be shut"),
        }
        crash::point("shut");
    }

    pub(super) async fn clean_up(&self, ids: Vec<JobId>) {
        let Jobs { ledger, directory_locks, .. } = &*self.shared.jobs;
        // While this lock is held, a job that is requeued cannot be staged, so it is staged after
        // the removal.
        let take = |id: JobId| {
            let turn = directory_locks.take(id)?;
            let job = ledger.open_job(id).filter(|job| job.state.is_final())?;
            Some((job, turn))
        };
        let jobs: Vec<_> = ids.into_iter().filter_map(take).collect();
        let dirs = jobs.iter().filter_map(|(job, _)| Some((&**job, spool_directory(job)?)));
        let remove = async |(runner, ids, dirs): (Arc<dyn JobFiles>, Vec<JobId>, _)| {
            ids.into_iter().zip(runner.clean_up(dirs).await)
        };
        let removed = concurrently(self.by_runner(dirs).map(remove)).await.into_iter().flatten();
        let never_made =
            jobs.iter().filter(|(job, _)| spool_directory(job).is_none()).map(|(job, _)| job.id);
        let gone: Vec<JobId> =
            removed.filter_map(|(id, gone)| gone.then_some(id)).chain(never_made).collect();
        if gone.is_empty() {
            return;
        }
        let mark = |job: &mut Job, _| {
            onequeue_model::lifecycle::record_directory_removed(job);
            ((), Vec::new())
        };
        let write = ledger.write(move |transaction| {
            gone.into_iter().try_for_each(|id| transaction.update(id, mark).map(drop))
        });
        if self.shared.jobs.ok_or_log(write.await).is_some() {
            self.cluster.wake_reconciler.notify_one();
        }
    }
}

/// Runs the futures concurrently, so that one user's slow files or connection delay the others only
/// once, and not once for each job.
pub(super) async fn concurrently<F: Future>(tasks: impl IntoIterator<Item = F>) -> Vec<F::Output> {
    let tasks: Vec<F> = tasks.into_iter().collect();
    stream::iter(tasks).buffer_unordered(32).collect().await
}
