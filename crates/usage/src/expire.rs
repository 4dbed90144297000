//! Removes runs once their jobs have left the ledger. The totals keep them.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use onequeue_broker::tasks;
use onequeue_ledger::{LedgerError, PAGE};

use crate::Usage;
use crate::collect::GIVE_UP;

const SWEEP_EVERY: Duration = Duration::from_secs(600);

impl Usage {
    /// Returns the end of the oldest runs that are kept.
    pub(crate) fn cutoff(&self) -> Timestamp {
        let days = self.broker.clusters.with_settings(|settings| settings.retention_days);
        let kept = SignedDuration::from_hours(24 * i64::from(days));
        onequeue_clock::wall().checked_sub(kept).unwrap_or(Timestamp::MIN)
    }

    pub(crate) async fn expire_runs(&self) -> Result<(), LedgerError> {
        let cutoff = self.cutoff();
        let awaited_since = onequeue_clock::wall().checked_sub(GIVE_UP).unwrap_or_default();
        let ids = self.ledger.read(move |records| records.expired_run_ids(cutoff)).await?;
        for page in ids.chunks(PAGE).map(<[_]>::to_vec) {
            self.ledger
                .write(move |transaction| transaction.expire_runs(&page, awaited_since))
                .await?;
        }
        Ok(())
    }

    /// Stores the runs of the jobs that ended under a version which kept none.
    async fn count_older_jobs(&self) -> Result<(), LedgerError> {
        while self.ledger.read(|records| records.has_uncounted_jobs()).await? {
            self.ledger.write(|transaction| transaction.count_older_jobs()).await?;
        }
        Ok(())
    }

    pub(crate) async fn keep_runs_current(self: Arc<Self>) {
        loop {
            self.broker.jobs.ok_or_log(self.count_older_jobs().await);
            self.broker.jobs.ok_or_log(self.expire_runs().await);
            tasks::passed();
            tokio::time::sleep(SWEEP_EVERY).await;
        }
    }
}
