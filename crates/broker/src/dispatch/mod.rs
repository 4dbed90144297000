//! Submits jobs to the schedulers. Each user's jobs go to a cluster one submit at a time, oldest
//! first.
//!
//! The steps are: stage the directory, record the intent, open the start gate, submit, and record
//! the answer. The daemon may die between any two. The reconciler then either finds the attempt in
//! the queue or closes the gate to it.

mod batch;
mod stage_in;
mod submit;
mod submit_limit;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use onequeue_auth::Users;
use onequeue_model::dispatch::{self, Submitted};
use onequeue_model::{JobId, Owner, Poll};
use tokio::sync::{Notify, Semaphore};

use self::batch::batches;
use self::stage_in::StageError;
use crate::clusters::{Cluster, Clusters};
use crate::jobs::Jobs;
use crate::keyed_lock::KeyedLock;
use crate::tasks;

/// The most submits that one scheduler gets at once. Users take turns.
const SUBMITS_AT_ONCE: usize = 8;
/// The most tasks in one native array. The wrapper script holds the settings of each.
const BATCH: usize = 100;
/// The pause after a cluster has said that it takes no more for now.
const PAUSE_WHEN_FULL: Duration = Duration::from_secs(1);

pub struct Dispatch {
    users: Arc<Users>,
    jobs: Arc<Jobs>,
    clusters: Arc<Clusters>,
    /// The jobs and arrays whose submitters are still waiting for a scheduler's verdict.
    pub awaited_submits: KeyedLock<JobId>,
}

impl Dispatch {
    pub(crate) fn new(users: &Arc<Users>, jobs: &Arc<Jobs>, clusters: &Arc<Clusters>) -> Self {
        Self {
            users: Arc::clone(users),
            jobs: Arc::clone(jobs),
            clusters: Arc::clone(clusters),
            awaited_submits: KeyedLock::default(),
        }
    }

    /// Starts the cluster's dispatcher. It ends by itself when the cluster is stopped, since a submit
    /// that is under way should finish.
    pub(crate) fn start(self: &Arc<Self>, cluster: &Arc<Cluster>) {
        tokio::spawn(self.clusters.supervised("dispatcher", self, cluster, Self::run));
    }

    pub async fn run(self: Arc<Self>, cluster: Arc<Cluster>) {
        let mut lanes = HashMap::new();
        let submits = Arc::new(Semaphore::new(SUBMITS_AT_ONCE));
        cluster.wake_dispatcher.notify_one();
        while !cluster.is_stopped() {
            cluster.wake_dispatcher.notified().await;
            let now = onequeue_clock::now();
            for job in self
                .jobs
                .ledger
                .open_jobs_on(&[&cluster.name], |job| dispatch::is_due(job, &cluster.name, now))
            {
                let start = || {
                    let woken = Arc::new(Notify::new());
                    let cluster = Arc::clone(&cluster);
                    let owner = job.owner.clone();
                    let submits = Arc::clone(&submits);
                    let signal = Arc::clone(&woken);
                    let lane = move |this: Arc<Self>, cluster| {
                        this.dispatch_for(
                            cluster,
                            owner.clone(),
                            Arc::clone(&signal),
                            Arc::clone(&submits),
                        )
                    };
                    tokio::spawn(self.clusters.supervised("submitter", &self, &cluster, lane));
                    woken
                };
                lanes.entry(job.owner.uid).or_insert_with(start).notify_one();
            }
            tasks::passed();
        }
        lanes.values().for_each(|woken| woken.notify_one());
    }

    async fn dispatch_for(
        self: Arc<Self>,
        cluster: Arc<Cluster>,
        owner: Owner,
        woken: Arc<Notify>,
        submits: Arc<Semaphore>,
    ) {
        let mut size = BATCH;
        let mut refused_array = None;
        // After a panic, this repeats the pass that was cut short.
        woken.notify_one();
        while !cluster.is_stopped() {
            woken.notified().await;
            let site = self.clusters.snapshot();
            let now = onequeue_clock::now();
            let scheduler =
                site.clusters.get(&cluster.name).and_then(|managed| managed.description(&owner));
            let due = self.jobs.ledger.open_jobs_on(&[&cluster.name], |job| {
                job.owner.uid == owner.uid && dispatch::is_due(job, &cluster.name, now)
            });
            refused_array.take_if(|array| due.iter().all(|job| job.array_id() != Some(*array)));
            if let Poll::Unreachable(why) = cluster.poll_for(&owner)
                && cluster.access.polls_each
            {
                self.record_stage_error(&cluster, &due, StageError::Unreached(why)).await;
            }
            for ids in batches(&due, scheduler.as_ref(), size) {
                if cluster.is_stopped() || !matches!(cluster.poll_for(&owner), Poll::Answered(_)) {
                    break;
                }
                match self.make_attempts(&cluster, &ids, refused_array, &submits).await {
                    // A limit on queued jobs may leave room for fewer tasks.
                    Some(Submitted::Deferred(_) | Submitted::Postponed(_)) => {
                        let is_first = !self.has_job_on(&cluster, &owner, &Poll::NotAsked);
                        size = if is_first { 1 } else { (ids.len() / 2).max(1) };
                        tokio::time::sleep(PAUSE_WHEN_FULL / u32::try_from(ids.len()).unwrap_or(1))
                            .await;
                        woken.notify_one();
                        break;
                    }
                    // There is no room for even one task, so the array's other tasks need not be
                    // tried one by one.
                    Some(Submitted::Rejected(_)) if size == 1 => {
                        let job = due.iter().find(|job| ids.contains(&job.id));
                        refused_array = job.and_then(|job| job.array_id());
                        size = BATCH;
                        woken.notify_one();
                        break;
                    }
                    _ => size = BATCH.min(size * 2),
                }
            }
            tasks::passed();
        }
    }
}
