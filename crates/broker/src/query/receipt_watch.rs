//! Watches for the receipt of a job that somebody is waiting for, so that its end is noticed before
//! the next regular poll.

use std::convert::Infallible;
use std::time::Duration;

use onequeue_model::JobId;
use onequeue_model::lifecycle::SpoolView;

use super::Query;
use crate::jobs::spool_directory;

/// The limit for each user. The ends of any further jobs are found by the regular polls.
pub const MAX_RECEIPT_WATCHES: usize = 32;
const LOOK_EVERY: Duration = Duration::from_millis(300);

impl Query {
    /// Polls the job's cluster at once if its receipt exists. This is skipped over SSH, where the
    /// check costs as much as a poll.
    async fn poll_if_receipt_exists(&self, id: JobId) -> Option<()> {
        let job = self
            .jobs
            .ledger
            .open_job(id)
            .filter(|job| job.spool().is_some_and(|spool| spool.host.is_none()))?;
        let place = (spool_directory(&job)?, job.active_attempt()?.submission_id.clone()?);
        let views = self.clusters.spool_files(&job).inspect(vec![place]).await;
        let has_ended =
            matches!(&views[..], [SpoolView::Read(contents)] if contents.receipt.is_some());
        (has_ended && !job.state.is_final()).then(|| self.clusters.snapshot().wake_for(&job))
    }

    pub(crate) async fn watch_receipt(&self, uid: u32, id: JobId) -> Infallible {
        let _seat = self.receipt_watches.wait_for(uid).await;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            if self.poll_if_receipt_exists(id).await.is_some() {
                return std::future::pending().await;
            }
        }
    }
}
