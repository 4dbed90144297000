//! Watches for the receipt of a job that somebody waits for, so that its end need not wait for a poll.

use std::convert::Infallible;
use std::time::Duration;

use onequeue_model::JobId;
use onequeue_model::advance::SpoolView;

use crate::Broker;
use crate::stage::directory;

/// For each user. Any more are left to the polls.
pub(crate) const AT_ONCE: usize = 32;
const LOOK_EVERY: Duration = Duration::from_millis(300);

impl Broker {
    /// Has the job's cluster polled, if there is a receipt. A look over SSH would cost as much as that.
    async fn look_out(&self, id: JobId) -> Option<()> {
        let job = self
            .ledger
            .open_job(id)
            .filter(|job| job.spool.as_ref().is_some_and(|it| it.host.is_none()))?;
        let place = (directory(&job)?, job.active_attempt()?.token.clone()?);
        let views = self.spool_runner(&job).inspect(vec![place]).await;
        let has_ended = matches!(&views[..], [SpoolView::Read(it)] if it.receipt.is_some());
        (has_ended && !job.state.is_final()).then(|| self.site().attend_to(&job))
    }

    pub(crate) async fn keep_lookout(&self, uid: u32, id: JobId) -> Infallible {
        let _seat = self.lookouts.wait_for(uid).await;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            if self.look_out(id).await.is_some() {
                return std::future::pending().await;
            }
        }
    }
}
