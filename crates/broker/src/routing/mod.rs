//! The router: one task that releases dependent jobs, creates arrays' tasks, and places and moves
//! all waiting jobs.

mod dependencies;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use onequeue_model::array::{self, Slots};
use onequeue_model::{Event, Job, JobId, early_submit, routing};
use tokio::time::{Instant, sleep};

use crate::clusters::{Clusters, SiteSnapshot};
use crate::jobs::Jobs;
use crate::tasks;

/// How often waiting jobs are reconsidered when nothing has changed but the time.
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub struct Router {
    jobs: Arc<Jobs>,
    clusters: Arc<Clusters>,
}

/// A job as it was, the job as it should be, and the events to add to its history.
type Change = (Arc<Job>, Job, Vec<Event>);

impl Router {
    pub fn new(jobs: &Arc<Jobs>, clusters: &Arc<Clusters>) -> Self {
        Self { jobs: Arc::clone(jobs), clusters: Arc::clone(clusters) }
    }

    pub(crate) fn start(self: &Arc<Self>) {
        self.clusters.tasks.spawn("router", self, Self::run);
    }

    pub async fn run(self: Arc<Self>) {
        let mut commits = self.jobs.ledger.commits();
        while !self.clusters.is_stopped() {
            commits.mark_unchanged();
            let began = Instant::now();
            let jobs = self.jobs.ledger.open_jobs(|job| {
                let in_array = job.is_array() || job.array_id().is_some();
                !job.is_adopted() && !job.state.is_final() && (in_array || job.state.is_waiting())
            });
            let mut took = began.elapsed();
            took += self.review_dependencies(&jobs).await;
            self.make_tasks(&jobs).await;
            took += self.place_jobs(&self.clusters.snapshot(), &jobs).await;
            tasks::passed();
            // However many jobs wait, routing takes at most a tenth of a core.
            sleep(9 * took).await;
            tokio::select! {
                _ = commits.changed() => {}
                () = self.clusters.changed.notified() => {}
                () = sleep(LOOK_EVERY), if !jobs.is_empty() => {}
            }
        }
    }

    async fn make_tasks(&self, jobs: &[Arc<Job>]) {
        let ids: Vec<JobId> = jobs.iter().flat_map(|job| array::due_tasks(job)).collect();
        let make = |task: &mut Job, now| array::task_expanded(task, now).into_iter().collect();
        if !ids.is_empty() {
            self.jobs.update_each(ids, make).await;
        }
    }

    /// Chooses or changes the target clusters of the jobs. Returns how long the decisions took.
    async fn place_jobs(&self, site: &SiteSnapshot, jobs: &[Arc<Job>]) -> Duration {
        let booking = self.clusters.loads.booking.read().await;
        let began = Instant::now();
        let policy = site.policy();
        let now = onequeue_clock::now();
        let mut slots = Slots::new(jobs.iter().map(|job| &**job));
        let changes: Vec<Change> = self.clusters.with_snapshots(site, |snapshots| {
            let place_job = |job: &Arc<Job>| {
                if let Some(changed) = slots.pass_over(job) {
                    return Some((Arc::clone(job), changed, Vec::new()));
                }
                let (changed, events) =
                    routing::place(slots.admit(job).then_some(job)?, snapshots, &policy, now)?;
                slots.note(Some(job), &changed);
                Some((Arc::clone(job), changed, events))
            };
            jobs.iter().filter_map(place_job).collect()
        });
        let took = began.elapsed();
        self.store(changes).await;
        drop(booking);
        site.wake_dispatchers(jobs.iter().map(|job| &**job));
        took
    }

    /// Stores the changes. One whose job has changed since is discarded, and the next pass decides
    /// again.
    pub async fn store(&self, changes: Vec<Change>) {
        if changes.is_empty() {
            return;
        }
        let has_work = |job: &&Job| {
            job.state.is_final()
                || job.live_attempts().any(|attempt| attempt.unwanted.is_some())
                || early_submit::is_parked(&job.listed)
        };
        let jobs = changes.iter().map(|(_, job, _)| job).filter(has_work);
        let vias: BTreeSet<String> = jobs.map(|job| job.submitted_to.clone()).collect();
        let write = self.jobs.ledger.write(move |transaction| {
            let replace = |(before, job, events): Change| {
                transaction.replace(&before, job, &events).map(drop)
            };
            changes.into_iter().try_for_each(replace)
        });
        self.jobs.ok_or_log(write.await);
        vias.iter().for_each(|via| self.clusters.snapshot().wake_reconciler(via));
    }
}
