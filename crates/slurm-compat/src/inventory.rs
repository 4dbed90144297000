//! Caches a cluster's nodes, partitions and associations. The cluster is asked only when a command
//! or a form needs them.

use std::sync::Arc;

use jiff::SignedDuration;
use onequeue_adapters::AdapterError;
use onequeue_adapters::capabilities::InventoryText;
use onequeue_broker::Broker;
use onequeue_broker::access::Caller;
use onequeue_broker::clusters::{Cluster, ManagedCluster, OnDemand};
use onequeue_model::Poll;
use onequeue_shims::inventory::Inventory;
use onequeue_shims::sacctmgr::{self, Association};

const ASSOCIATIONS_TIME_TO_LIVE: SignedDuration = SignedDuration::from_secs(60);

/// A cluster's name, and when its tasks were started. The tasks restart when the way to reach the
/// cluster changes, so older entries are then no longer used.
type ClusterKey = (String, tokio::time::Instant);

fn key_of(cluster: &Cluster) -> ClusterKey {
    (cluster.name.clone(), cluster.created)
}

pub struct Inventories {
    broker: Arc<Broker>,
    /// The key has the uid that asks if the cluster is polled separately for each user.
    inventories: OnDemand<(ClusterKey, Option<u32>), Inventory>,
    /// The key has the uid that asks, and the name of the user that is asked about.
    associations: OnDemand<(ClusterKey, u32, String), Vec<Association>>,
}

impl Inventories {
    pub fn new(broker: &Arc<Broker>) -> Self {
        Self {
            broker: Arc::clone(broker),
            inventories: OnDemand::default(),
            associations: OnDemand::default(),
        }
    }

    /// Returns an inventory that is no older than the cluster's last poll. If the cluster does not
    /// answer, this returns what was last known.
    pub async fn inventory(
        &self,
        caller: &Caller,
        ManagedCluster { cluster, .. }: &ManagedCluster,
    ) -> Arc<Inventory> {
        let viewer = if cluster.access.has_poller() { None } else { Some(caller.owner().uid) };
        let as_of = cluster.poll_status(viewer, |status| match &status.poll {
            Poll::Answered(listing) => Some(listing.asked_at),
            _ => None,
        });
        let adapter = cluster.adapter_as(viewer);
        let last_layout = self.broker.clusters.loads.layout(&cluster.name).unwrap_or_default();
        let ask = || async move {
            let InventoryText { nodes, partitions, config } = match adapter.inventory() {
                Some(inventory) => inventory.show().await?,
                None => InventoryText::default(),
            };
            // If the adapter prints no partitions in Slurm's format, they are made from the layout.
            let layout = if partitions.is_empty() {
                adapter.nodes(false).await?
            } else {
                Default::default()
            };
            Ok(Inventory::new(&nodes, &partitions, &config, &layout))
        };
        self.inventories
            .get(&self.broker.clusters.snapshot(), (key_of(cluster), viewer), as_of, ask)
            .await
            .unwrap_or_else(|_| Arc::new(Inventory::new("", "", "", &last_layout)))
    }

    /// Returns the associations of `user` on this cluster, as far as Slurm shows them to `uid`.
    pub async fn associations(
        &self,
        ManagedCluster { spec, cluster }: &ManagedCluster,
        uid: u32,
        user: &str,
    ) -> Result<Vec<Association>, AdapterError> {
        let site = &self.broker.clusters.snapshot();
        let adapter = cluster.adapter_as(Some(uid));
        let name = user.to_owned();
        let ask = || async move {
            let Some(inventory) = adapter.inventory() else { return Ok(Vec::new()) };
            Ok(Association::parse(&inventory.associations(&name, sacctmgr::FORMAT).await?))
        };
        let as_of = onequeue_clock::now().checked_sub(ASSOCIATIONS_TIME_TO_LIVE).ok();
        let all = self
            .associations
            .get(site, (key_of(cluster), uid, user.to_owned()), as_of, ask)
            .await?;
        // One accounting database can serve several clusters, and knows each by its native name.
        let native_name = spec.description.as_ref().map(|scheduler| &scheduler.name);
        let own = all.iter().filter(|association| Some(&association.cluster) == native_name);
        Ok(own
            .map(|association| Association { cluster: cluster.name.clone(), ..association.clone() })
            .collect())
    }
}

/// Whether the cluster has Slurm's accounts and associations.
pub fn has_associations(ManagedCluster { spec, cluster }: &ManagedCluster) -> bool {
    spec.description.as_ref().is_some_and(|description| description.has_accounting)
        && cluster.adapter.inventory().is_some_and(|inventory| inventory.has_associations())
}
