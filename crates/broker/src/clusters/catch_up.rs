//! Short waits for a cluster's next listing, for callers that must not act on an old one.

use std::sync::Arc;

use onequeue_adapters::AdapterError;
use onequeue_model::{Owner, Poll};
use tokio::time::timeout;

use super::Clusters;
use super::cluster::Cluster;
use super::snapshot::{ManagedCluster, SiteSnapshot};

impl Clusters {
    /// Polls these clusters, and waits briefly until the new listings have been applied to their
    /// jobs.
    pub async fn catch_up(&self, site: &SiteSnapshot, names: impl Iterator<Item = &String>) {
        let (now, deadline) =
            (onequeue_clock::now(), tokio::time::Instant::now() + 2 * site.short_timeout());
        let clusters: Vec<_> = names.flat_map(|name| site.related(name)).collect();
        clusters.iter().for_each(|cluster| cluster.expect_change());
        for cluster in clusters.iter().filter(|cluster| matches!(cluster.poll(), Poll::Answered(_)))
        {
            let mut reconciled = cluster.reconciled.subscribe();
            let _ =
                tokio::time::timeout_at(deadline, reconciled.wait_for(|as_of| *as_of >= now)).await;
        }
    }

    /// Returns a snapshot, after waiting briefly for the first poll of any cluster that has just
    /// been started.
    pub async fn await_first_polls(&self) -> Arc<SiteSnapshot> {
        // Two rounds are needed, since a cluster's first answer can reveal its federation's other
        // members.
        for _ in 0..2 {
            let site = self.snapshot();
            for ManagedCluster { cluster, .. } in site.clusters.values() {
                let mut warm = cluster.warm.subscribe();
                let deadline = cluster.created + site.short_timeout();
                let _ = tokio::time::timeout_at(deadline, warm.wait_for(|warm| *warm)).await;
            }
        }
        self.snapshot()
    }

    /// Returns a listing of all users' jobs that is no older than the latest submit to the cluster,
    /// as far as one can be had in time.
    pub async fn fresh_listing(&self, cluster: &Cluster, owner: &Owner) -> Poll {
        let jobs = self.jobs.ledger.open_jobs_on(&[&cluster.name], |job| job.state.is_waiting());
        let attempts = jobs.iter().flat_map(|job| job.live_attempts());
        let latest = attempts
            .filter(|attempt| attempt.submitted_to == cluster.name)
            .map(|attempt| attempt.sent_at)
            .max();
        let mut polled = self.loads.polled.subscribe();
        let is_behind = || matches!(cluster.poll_for(owner), Poll::Answered(listing) if Some(listing.asked_at) < latest);
        let catch_up = async { while is_behind() && polled.changed().await.is_ok() {} };
        let site = self.snapshot();
        let _ = timeout(2 * site.short_timeout(), catch_up).await;
        match cluster.poll_for(owner) {
            Poll::Answered(listing) if listing.is_own_only => {
                let whole = cluster.whole_queue.get(&site, latest).await.listing;
                whole.map_or_else(|AdapterError(why)| Poll::Unreachable(why), Poll::Answered)
            }
            poll => poll,
        }
    }
}
