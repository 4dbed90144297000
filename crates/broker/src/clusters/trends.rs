//! Records each cluster's recent use for the portal's plots, and stores it in the ledger now and
//! then.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use onequeue_model::trend::{Reading, Trend};
use parking_lot::Mutex;

use super::Clusters;
use crate::tasks;

const STORE_EVERY: Duration = Duration::from_secs(600);

/// Each cluster's trend, with a flag that is true if it has changed since it was last stored.
pub struct Trends(Mutex<HashMap<String, (Trend, bool)>>);

impl Trends {
    pub fn new(stored: Vec<(String, Trend)>) -> Self {
        let resume = |(name, mut trend): (String, Trend)| {
            trend.interrupt();
            (name, (trend, false))
        };
        Self(Mutex::new(stored.into_iter().map(resume).collect()))
    }

    pub fn get(&self, cluster: &str) -> Option<Trend> {
        self.0.lock().get(cluster).map(|(trend, _)| trend.clone())
    }

    pub fn observe(&self, cluster: &str, reading: Option<Reading>) {
        let mut all = self.0.lock();
        let (trend, is_unsaved) = all.entry(cluster.to_owned()).or_default();
        *is_unsaved |= trend.observe(reading, onequeue_clock::wall());
    }
}

impl Clusters {
    pub(crate) async fn keep_trends(self: Arc<Self>) {
        loop {
            self.store_trends().await;
            tasks::passed();
            tokio::time::sleep(STORE_EVERY).await;
        }
    }

    /// A failed write loses little, since the next write stores the whole trend.
    pub(crate) async fn store_trends(&self) {
        let unsaved = |(name, (trend, is_unsaved)): (&String, &mut (Trend, bool))| {
            std::mem::take(is_unsaved).then(|| (name.clone(), trend.clone()))
        };
        let trends: Vec<_> = self.trends.0.lock().iter_mut().filter_map(unsaved).collect();
        if !trends.is_empty() {
            let write = self.jobs.ledger.write(move |transaction| {
                trends.iter().try_for_each(|(name, trend)| transaction.put_trend(name, trend))
            });
            let _ = write.await;
        }
    }
}
