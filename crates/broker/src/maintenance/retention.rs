//! Removes jobs from the ledger once they have been over for long enough.
//!
//! Only a job's record says where its files are, so the record goes last. A job whose files cannot
//! be removed stays for the next sweep.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use onequeue_ledger::EndCursor;
use onequeue_model::Job;

use super::Maintenance;
use crate::jobs::spool_directory;
use crate::tasks;

const SWEEP_EVERY: Duration = Duration::from_secs(3600);

/// The hosts that did not answer in this sweep, each as a user's uid and the SSH host, if any.
type Unreached = HashSet<(u32, Option<String>)>;

/// Returns the output files whose names Onequeue chose. No other output file is ever removed.
fn kept_output(job: &Job) -> Vec<PathBuf> {
    let Some(spool) = job.spool().filter(|spool| spool.holds_output) else { return vec![] };
    ["out", "err"].map(|kind| PathBuf::from(format!("{}.{kind}", spool.dir))).into()
}

impl Maintenance {
    pub(crate) async fn enforce_retention(self: Arc<Self>) {
        loop {
            self.sweep().await;
            tasks::passed();
            tokio::time::sleep(SWEEP_EVERY).await;
        }
    }

    async fn sweep(&self) -> Option<()> {
        let days = i64::from(self.clusters.snapshot().config.settings.retention_days);
        let kept = SignedDuration::from_hours(24 * days);
        let cutoff = onequeue_clock::wall().checked_sub(kept).ok()?;
        let mut cursor = EndCursor::at(Timestamp::MIN);
        let mut unreached = Unreached::new();
        loop {
            let read = self.jobs.ledger.read(move |records| records.ended_between(cursor, cutoff));
            let expired = self.jobs.ok_or_log(read.await)?;
            cursor = EndCursor::after(expired.last()?);
            let mut bare = Vec::new();
            for job in &expired {
                if self.remove_output(job, &mut unreached).await {
                    bare.push(job.id);
                }
            }
            let write = self.jobs.ledger.write(move |transaction| {
                bare.into_iter().try_for_each(|id| transaction.remove(id))
            });
            self.jobs.ok_or_log(write.await)?;
        }
    }

    /// Removes the job's output from the spool. Returns true if the job has no files left.
    async fn remove_output(&self, job: &Job, unreached: &mut Unreached) -> bool {
        let files = kept_output(job);
        if files.is_empty() || spool_directory(job).is_none() {
            return true;
        }
        let place = (job.owner.uid, job.spool().and_then(|spool| spool.host.clone()));
        // While this lock is held, a job that is requeued cannot be staged, so it runs only after
        // the removal.
        let turn = self.jobs.directory_locks.take(job.id);
        if turn.is_none()
            || self.jobs.ledger.open_job(job.id).is_some()
            || unreached.contains(&place)
        {
            return false;
        }
        let removed = self.clusters.spool_files(job).remove_files(files.clone()).await;
        if let Err(error) = &removed {
            tracing::warn!(job = job.id.0, ?files, %error, "kept output cannot be removed yet");
            if matches!(error.kind(), ErrorKind::NotConnected | ErrorKind::TimedOut) {
                unreached.insert(place);
            }
        }
        removed.is_ok()
    }
}
