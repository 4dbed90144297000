//! The reconciler's work on jobs' directories: reading gates and receipts, closing gates, and cleaning up.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use onequeue_model::control::JobAction;
use onequeue_model::gate::Entry;
use onequeue_model::lifecycle::{SpoolView, needs_spool};
use onequeue_model::{Job, JobId, Observation};

use super::lanes::storage_of;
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
        let look = async |(job, ids, dirs): (&Job, Vec<JobId>, _)| {
            let files = self.shared.clusters.spool_files(job);
            let views = self.on_storage(job, async move { files.inspect(dirs).await }).await;
            ids.into_iter().zip(views.unwrap_or_default())
        };
        let views = concurrently(by_storage(places).map(look)).await;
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
        let (files, dir, messages) =
            (self.shared.clusters.spool_files(job), spool_directory(job)?, messages.clone());
        // If this fails, the job's history still has the messages.
        self.on_storage(job, async move { files.deliver(dir, run, &messages, file.into()).await })
            .await?
            .ok()
    }

    pub(super) async fn append(&self, job: &Job, index: usize, entry: &Entry) {
        let Some(dir) = spool_directory(job) else { return };
        let (files, cluster) = (self.shared.clusters.spool_files(job), Arc::clone(&self.cluster));
        let (id, entry) = (job.id, entry.clone());
        // A cancel with a condition is dropped if the job starts first.
        let is_cancelled = (job.control.as_ref()).is_some_and(|request| {
            request.action == JobAction::Cancel && request.only_if.is_none()
        });
        let cancelled = job.active_attempt().and_then(|attempt| attempt.submission_id.clone());
        let cancelled = cancelled.filter(|_| is_cancelled && entry == Entry::Closed);
        let append = async move {
            crash::point("closing");
            let appended = match &cancelled {
                Some(attempt) => files.close_for_cancel(dir, index, attempt).await,
                None => files.append(dir, index, entry).await,
            };
            match appended {
                Ok(_) => cluster.wake_reconciler.notify_one(),
                Err(error) => tracing::warn!(job = id.0, %error, "its gate cannot be shut"),
            }
            crash::point("shut");
        };
        self.on_storage(job, append).await;
    }

    pub(super) async fn clean_up(&self, finished: Vec<&Job>) {
        let remove = async |(job, ids, _): (&Job, Vec<JobId>, Vec<()>)| {
            self.on_storage(job, self.clone().remove_directories(ids)).await
        };
        concurrently(by_storage(finished.into_iter().map(|job| (job, ()))).map(remove)).await;
    }

    /// The jobs must have the same storage.
    async fn remove_directories(self, ids: Vec<JobId>) {
        let Jobs { ledger, directory_locks, .. } = &*self.shared.jobs;
        // While this lock is held, a job that is requeued cannot be staged, so it is staged after
        // the removal.
        let take = |id: JobId| {
            let turn = directory_locks.take(id)?;
            let job = ledger.open_job(id).filter(|job| job.state.is_final())?;
            Some((job, turn))
        };
        let jobs: Vec<_> = ids.into_iter().filter_map(take).collect();
        let never_made = jobs.iter().filter(|(job, _)| spool_directory(job).is_none());
        let mut gone: Vec<JobId> = never_made.map(|(job, _)| job.id).collect();
        let dirs: Vec<_> =
            by_storage(jobs.iter().filter_map(|(job, _)| Some((&**job, spool_directory(job)?))))
                .collect();
        for (job, ids, dirs) in dirs {
            let removed = self.shared.clusters.spool_files(job).clean_up(dirs).await;
            gone.extend(ids.into_iter().zip(removed).filter_map(|(id, gone)| gone.then_some(id)));
        }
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

/// Groups items by their jobs' storage. Each group comes with its first job.
fn by_storage<'a, T>(
    things: impl Iterator<Item = (&'a Job, T)>,
) -> impl Iterator<Item = (&'a Job, Vec<JobId>, Vec<T>)> {
    let mut parts = BTreeMap::new();
    for (job, thing) in things {
        let (_, ids, things) =
            parts.entry(storage_of(job)).or_insert_with(|| (job, Vec::new(), Vec::new()));
        ids.push(job.id);
        things.push(thing);
    }
    parts.into_values()
}

/// Runs the futures concurrently, so that slow files or connections add up to one wait.
pub(super) async fn concurrently<F: Future>(tasks: impl IntoIterator<Item = F>) -> Vec<F::Output> {
    let tasks: Vec<F> = tasks.into_iter().collect();
    stream::iter(tasks).buffer_unordered(32).collect().await
}
