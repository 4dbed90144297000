//! The jobs that are not closed, in memory. They are indexed and counted, so that other users' and
//! other clusters' jobs add nothing to the cost of a submit or a poll.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use onequeue_model::usage::tally::Tally;
use onequeue_model::{Job, JobId, array};
use tokio::sync::watch;

type ById = BTreeMap<JobId, Arc<Job>>;

/// A cluster's unfinished jobs, less the records that stand for whole arrays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub running: u32,
    pub waiting: u32,
}

#[derive(Default)]
pub(crate) struct OpenJobs {
    all: ById,
    by_cluster: HashMap<String, ById>,
    /// The jobs that are known by a native id.
    by_number: HashMap<u64, JobId>,
    backlogs: HashMap<String, Backlog>,
    /// By the owner's uid.
    weights: HashMap<u32, u32>,
    /// By uid, the count of the commits that changed a job of that user's.
    commits: HashMap<u32, watch::Sender<u64>>,
    /// By cluster, what has become of open jobs since the daemon's start.
    pub tallies: BTreeMap<String, Tally>,
}

impl OpenJobs {
    pub fn get(&self, id: JobId) -> Option<Arc<Job>> {
        self.all.get(&id).cloned()
    }

    pub fn numbered(&self, number: u64) -> Option<Arc<Job>> {
        self.get(self.by_number.get(&number).copied().unwrap_or(JobId(number)))
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.all.values()
    }

    /// Returns the jobs from this id on.
    pub fn from(&self, first: JobId) -> impl Iterator<Item = &Arc<Job>> {
        self.all.range(first..).map(|(_, job)| job)
    }

    pub fn on(&self, cluster: &str) -> impl Iterator<Item = &Arc<Job>> {
        self.by_cluster.get(cluster).into_iter().flat_map(ById::values)
    }

    pub fn backlog(&self, cluster: &str) -> Backlog {
        self.backlogs.get(cluster).copied().unwrap_or_default()
    }

    pub fn backlog_of(&self, cluster: &str, uid: u32) -> Backlog {
        let mut own = Self::default();
        let jobs = self.on(cluster).filter(|job| job.owner.uid == uid);
        jobs.for_each(|job| own.count(job, u32::saturating_add));
        own.backlog(cluster)
    }

    pub fn weight_of(&self, uid: u32) -> u32 {
        self.weights.get(&uid).copied().unwrap_or(0)
    }

    pub fn heavier_than(&self, limit: u32) -> impl Iterator<Item = u32> {
        self.weights.iter().filter(move |(_, weight)| **weight > limit).map(|(uid, _)| *uid)
    }

    pub fn commits_of(&mut self, uid: u32) -> watch::Receiver<u64> {
        self.commits.entry(uid).or_default().subscribe()
    }

    pub fn announce(&mut self, uid: u32) {
        self.commits.entry(uid).or_default().send_modify(|count| *count += 1);
    }

    /// Replaces the job's earlier version. A closed job is only removed.
    pub fn put(&mut self, job: Arc<Job>) {
        if let Some(before) = self.all.remove(&job.id) {
            self.count(&before, u32::saturating_sub);
            self.tallies.entry(job.cluster.clone()).or_default().count(&before, &job);
            before.taken_number().and_then(|number| self.by_number.remove(&number));
            for name in before.clusters() {
                self.by_cluster.get_mut(name).and_then(|jobs| jobs.remove(&job.id));
            }
        }
        if !job.closed {
            self.count(&job, u32::saturating_add);
            self.by_number.extend(job.taken_number().map(|number| (number, job.id)));
            for name in job.clusters() {
                self.by_cluster.entry(name.clone()).or_default().insert(job.id, Arc::clone(&job));
            }
            self.all.insert(job.id, job);
        }
    }

    fn count(&mut self, job: &Job, change: fn(u32, u32) -> u32) {
        let weight = self.weights.entry(job.owner.uid).or_default();
        *weight = change(*weight, array::weight(job));
        if !job.state.is_final() && !job.is_array() {
            let Backlog { running, waiting } =
                self.backlogs.entry(job.cluster.clone()).or_default();
            let count = if job.state.is_waiting() { waiting } else { running };
            *count = change(*count, 1);
        }
    }
}
