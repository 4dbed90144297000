//! The ledger as the other components share it, with the locks that keep their work on a job apart.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use onequeue_ledger::{Ledger, LedgerError};
use onequeue_model::{
    Attempt, ErrorKind, Event, FileName, Job, JobId, Owner, RequestError, SubmissionId, dispatch,
};
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout_at};

use crate::env::RandomId;
use crate::keyed_lock::KeyedLock;
use crate::spool_key::SpoolKey;

pub struct Jobs {
    pub ledger: Ledger,
    pub(crate) random_id: RandomId,
    /// Held for a job while its directory is staged or removed.
    pub directory_locks: KeyedLock<JobId>,
    /// Held for an attempt while its submit command runs. No listing says anything about it until then.
    pub submits_in_flight: KeyedLock<SubmissionId>,
    /// The last background change could not be stored, and the log already says so.
    has_logged_failure: AtomicBool,
    spool_key: OnceCell<SpoolKey>,
}

impl Jobs {
    pub(crate) fn new(ledger: Ledger, random_id: RandomId) -> Self {
        Self {
            ledger,
            random_id,
            directory_locks: KeyedLock::default(),
            submits_in_flight: KeyedLock::default(),
            has_logged_failure: AtomicBool::default(),
            spool_key: OnceCell::new(),
        }
    }

    pub(crate) async fn spool_key(&self) -> Result<&SpoolKey, LedgerError> {
        self.spool_key.get_or_try_init(|| SpoolKey::of(&self.ledger)).await
    }

    /// Changes some jobs in one commit. A failure is only logged, since no request is waiting for
    /// the change.
    pub(crate) async fn update_each(
        &self,
        ids: Vec<JobId>,
        change: impl Fn(&mut Job, Timestamp) -> Vec<Event> + Send + 'static,
    ) {
        let write = self.ledger.write(move |transaction| {
            let change = |job: &mut Job, now| ((), change(job, now));
            ids.into_iter().try_for_each(|id| transaction.update(id, change).map(drop))
        });
        self.ok_or_log(write.await);
    }

    /// Returns the value of a background change. The first of a series of failures is logged.
    pub fn ok_or_log<T>(&self, result: Result<T, LedgerError>) -> Option<T> {
        let was_logged = self.has_logged_failure.swap(result.is_err(), Ordering::Relaxed);
        if let (Err(error), false) = (&result, was_logged) {
            tracing::error!("{error}");
        }
        result.ok()
    }

    /// Returns the job as soon as it is `ready`, or as it is at the deadline.
    pub(crate) async fn wait_until(
        &self,
        id: JobId,
        deadline: Instant,
        ready: impl Fn(&Job) -> bool,
    ) -> Result<Arc<Job>, RequestError> {
        let mut commits = self.ledger.commits();
        loop {
            commits.mark_unchanged();
            let job = self.ledger.job(id).await?.ok_or_else(|| no_such_job(id))?;
            if ready(&job) || !matches!(timeout_at(deadline, commits.changed()).await, Ok(Ok(()))) {
                return Ok(job);
            }
        }
    }

    /// Ends the back-off of a user's jobs that a cluster has deferred.
    pub(crate) async fn retry_now(&self, owner: &Owner, cluster: &str) {
        let is_put_off = |job: &Job| {
            job.owner.uid == owner.uid
                && job.routing.deprioritized.iter().any(|name| name == cluster)
        };
        let ids = self.ledger.open_jobs(is_put_off).iter().map(|job| job.id).collect();
        let retry = |job: &mut Job, _| {
            dispatch::end_back_off(job);
            Vec::new()
        };
        self.update_each(ids, retry).await;
    }
}

pub(crate) fn no_such_job(name: impl std::fmt::Display) -> RequestError {
    let hint = "'onequeue jobs --all' lists the jobs; name a scheduler's own id as CLUSTER:ID; \
                a personal daemon knows only your own jobs unless 'adopt: all' is set";
    ErrorKind::NotFound.because(format!("there is no job {name}"), hint)
}

/// Returns the job's directory, or `None` while the job has not been given a spool.
pub fn spool_directory(job: &Job) -> Option<PathBuf> {
    job.spool().map(|spool| PathBuf::from(&spool.dir)).filter(|dir| dir.is_absolute())
}

/// Returns the path of one of the job's files, or `None` if the name includes a node that is not
/// known yet.
pub fn output_path(job: &Job, file: &FileName) -> Option<String> {
    let lone_node = job.placement.nodes.as_deref().filter(|nodes| !nodes.contains(['[', ',']));
    let host = if file.has_host() { job.host().or(lone_node)? } else { "" };
    let path = job.path(file, host);
    Some(last_run(job).map(|attempt| attempt.path_there(job, &path)).unwrap_or(path))
}

/// Returns the attempt whose cluster has the job's output.
pub fn last_run(job: &Job) -> Option<&Attempt> {
    job.attempts.iter().rfind(|attempt| attempt.claim().is_some()).or(job.main_attempt())
}
