//! Removes jobs from the ledger once they have been over for long enough.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use onequeue_model::Job;

use crate::Broker;
use crate::stage::directory;

const SWEEP_EVERY: Duration = Duration::from_secs(3600);

/// The output files that Onequeue named, which are the only ones that it removes.
fn kept_output(job: &Job) -> Vec<PathBuf> {
    let Some(spool) = job.spool.as_ref().filter(|spool| spool.holds_output) else { return vec![] };
    ["out", "err"].map(|kind| PathBuf::from(format!("{}.{kind}", spool.dir))).into()
}

impl Broker {
    pub(crate) async fn enforce_retention(self: Arc<Self>) {
        loop {
            while self.sweep().await.is_some_and(|removed| removed > 0) {}
            tokio::time::sleep(SWEEP_EVERY).await;
        }
    }

    async fn sweep(&self) -> Option<usize> {
        let site = self.site();
        let kept = SignedDuration::from_hours(24 * i64::from(site.config.settings.retention_days));
        let cutoff = Timestamp::now().checked_sub(kept).ok()?;
        let write = self.ledger.write(move |transaction| {
            let expired = transaction.records.expired(cutoff)?;
            expired.iter().try_for_each(|job| transaction.remove(job.id))?;
            Ok(expired)
        });
        let removed = write.await.inspect_err(|error| tracing::warn!("{error}")).ok()?;
        let kept = removed.iter().map(|job| (job, kept_output(job)));
        for (job, files) in
            kept.filter(|(job, files)| !files.is_empty() && directory(job).is_some())
        {
            if let Err(error) = self.spool_runner(job).remove_files(files.clone()).await {
                tracing::warn!(?files, %error, "kept output cannot be removed");
            }
        }
        Some(removed.len())
    }
}
