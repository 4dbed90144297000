//! Lists all users' jobs on a cluster whose polls list only the daemon's own user's. This happens
//! only when a command or a routing decision needs it, and they all share one answer.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use onequeue_adapters::{Adapter, AdapterError, ListQuery};
use onequeue_model::Listing;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::snapshot::SiteSnapshot;

/// An answer is reused for this long, or for ten times as long as it took if that is longer.
const REUSED_FOR: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Answer {
    pub listing: Result<Arc<Listing>, AdapterError>,
    pub asked_at: Timestamp,
    pub took: Duration,
    pub came_at: Instant,
}

pub struct WholeQueue {
    /// This is not the poller's adapter, since an adapter may keep state from one listing to the
    /// next.
    adapter: Arc<dyn Adapter>,
    asking: tokio::sync::Mutex<()>,
    last: Mutex<Option<Answer>>,
}

impl WholeQueue {
    pub fn new(adapter: Arc<dyn Adapter>) -> Self {
        Self { adapter, asking: tokio::sync::Mutex::default(), last: Mutex::default() }
    }

    /// Returns the last answer without asking the scheduler.
    pub fn last(&self) -> Option<Answer> {
        self.last.lock().clone()
    }

    /// Returns a recent answer that was requested no earlier than `not_before`.
    pub async fn get(&self, site: &SiteSnapshot, not_before: Option<Timestamp>) -> Answer {
        let _turn = self.asking.lock().await;
        let serves = |last: &Answer| {
            let lasts = REUSED_FOR.max(10 * last.took).min(site.poll_interval());
            last.came_at.elapsed() < lasts && Some(last.asked_at) >= not_before
        };
        if let Some(last) = self.last().filter(serves) {
            return last;
        }
        let asked_at = onequeue_clock::now();
        let began = Instant::now();
        let listing = self.adapter.list(ListQuery::ALL).await.map(Arc::new);
        let answer = Answer { listing, asked_at, took: began.elapsed(), came_at: Instant::now() };
        self.last.lock().insert(answer).clone()
    }
}
