//! Keeps each cluster's trend from its surveys, and in the ledger.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use onequeue_model::layout::ClusterLayout;
use onequeue_model::trend::{Reading, Trend};
use parking_lot::Mutex;

use crate::{Broker, Caller};

const STORE_EVERY: Duration = Duration::from_secs(600);

/// Each with whether the ledger lacks some of it.
pub(crate) struct Trends(Mutex<HashMap<String, (Trend, bool)>>);

impl Trends {
    pub fn new(stored: Vec<(String, Trend)>) -> Self {
        let resume = |(name, mut trend): (String, Trend)| {
            trend.interrupt();
            (name, (trend, false))
        };
        Self(Mutex::new(stored.into_iter().map(resume).collect()))
    }

    pub fn observe(&self, cluster: &str, reading: Option<Reading>) {
        let mut all = self.0.lock();
        let (trend, is_unsaved) = all.entry(cluster.to_owned()).or_default();
        *is_unsaved |= trend.observe(reading, onequeue_clock::wall());
    }
}

impl Broker {
    pub(crate) async fn keep_trends(self: Arc<Self>) {
        loop {
            self.store_trends().await;
            crate::tasks::passed();
            tokio::time::sleep(STORE_EVERY).await;
        }
    }

    /// A failure loses little, since the next news stores all of it.
    pub(crate) async fn store_trends(&self) {
        let unsaved = |(name, (trend, is_unsaved)): (&String, &mut (Trend, bool))| {
            std::mem::take(is_unsaved).then(|| (name.clone(), trend.clone()))
        };
        let trends: Vec<_> = self.trends.0.lock().iter_mut().filter_map(unsaved).collect();
        if !trends.is_empty() {
            let write = self.ledger.write(move |transaction| {
                trends.iter().try_for_each(|(name, trend)| transaction.put_trend(name, trend))
            });
            let _ = write.await;
        }
    }

    /// A cluster's nodes as last surveyed, and its trend. Both are empty if it is closed to the caller.
    pub fn survey_of(&self, caller: &Caller, name: &str) -> (Arc<ClusterLayout>, Trend) {
        if !caller.is_admin && self.usable(&self.site(), caller, name).is_err() {
            return Default::default();
        }
        let trend = self.trends.0.lock().get(name).map(|(trend, _)| trend.clone());
        // A trend counts all users' waiting jobs.
        let trend = trend.filter(|_| caller.knows_of_others_on(name));
        (self.forecasts.layout(name).unwrap_or_default(), trend.unwrap_or_default())
    }
}
