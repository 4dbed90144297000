//! Keeps one user's slow storage or SSH connection from delaying the jobs of others.
//!
//! A cluster's main pass waits only briefly for any work on jobs' files. Storage that takes longer gets
//! a lane: a task that makes the same passes over that storage's jobs alone, and waits as long as it
//! has to. The main pass leaves those jobs out until the lane has ended.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use onequeue_model::Job;
use parking_lot::Mutex;

/// How long the main pass waits for a piece of file work.
pub const PATIENCE: Duration = Duration::from_millis(300);
/// A lane ends when none of its passes has been slow for this long.
pub const LANE_LASTS: Duration = Duration::from_secs(60);

/// The way to a job's files: its owner's uid, and the SSH host if there is one.
pub type Storage = (u32, Option<String>);

/// An adopted job has no files.
pub fn storage_of(job: &Job) -> Option<Storage> {
    job.spool().map(|spool| (job.owner.uid, spool.host.clone()))
}

#[derive(Default)]
struct Lane {
    has_task: bool,
    /// The time of the listings that its last pass has applied.
    reconciled: Option<Timestamp>,
}

#[derive(Default)]
pub struct Lanes(Mutex<BTreeMap<Storage, Lane>>);

impl Lanes {
    pub fn has(&self, job: &Job) -> bool {
        let lanes = self.0.lock();
        !lanes.is_empty() && storage_of(job).is_some_and(|storage| lanes.contains_key(&storage))
    }

    /// Waits briefly for work on the job's files. If that takes longer, it goes on unobserved, and the
    /// storage gets a lane.
    pub async fn briefly<T: Send + 'static>(
        &self,
        job: &Job,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        if self.has(job) {
            return None;
        }
        match tokio::time::timeout(PATIENCE, tokio::spawn(work)).await {
            Ok(Err(error)) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            Ok(done) => done.ok(),
            Err(_) => {
                self.0.lock().entry(storage_of(job)?).or_default();
                None
            }
        }
    }

    /// Returns the lanes whose tasks the caller must start.
    pub fn take_new(&self) -> Vec<Storage> {
        let mut lanes = self.0.lock();
        let new = lanes.iter_mut().filter_map(|(storage, lane)| {
            (!std::mem::replace(&mut lane.has_task, true)).then(|| storage.clone())
        });
        new.collect()
    }

    pub fn note_pass(&self, storage: &Storage, reconciled: Timestamp) {
        self.0.lock().entry(storage.clone()).and_modify(|lane| lane.reconciled = Some(reconciled));
    }

    pub fn end(&self, storage: &Storage) {
        self.0.lock().remove(storage);
    }

    /// Returns the time up to which all jobs are reconciled, given that of the main pass. That is
    /// `None` while a lane is in its first pass.
    pub fn reconciled(&self, main: Timestamp) -> Option<Timestamp> {
        self.0.lock().values().try_fold(main, |oldest, lane| Some(oldest.min(lane.reconciled?)))
    }
}
