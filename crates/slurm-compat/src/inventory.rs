//! What a cluster has to offer a user: nodes, partitions and accounts. It is asked on demand.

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

const ACCOUNTS_KEPT: SignedDuration = SignedDuration::from_secs(60);

/// A cluster's name, and when its tasks were started. A cluster that is reached in a new way starts anew.
type ClusterKey = (String, tokio::time::Instant);

fn key_of(cluster: &Cluster) -> ClusterKey {
    (cluster.name.clone(), cluster.created)
}

pub struct Inventories {
    broker: Arc<Broker>,
    /// By the uid that asks, where each user polls.
    inventories: OnDemand<(ClusterKey, Option<u32>), Inventory>,
    /// By the uid that asks, and the user that is asked about.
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

    /// As last known, if the cluster does not answer.
    pub async fn inventory(
        &self,
        caller: &Caller,
        ManagedCluster { cluster, .. }: &ManagedCluster,
    ) -> Arc<Inventory> {
        let viewer = Some(caller.owner().uid).filter(|_| !cluster.access.has_poller());
        let as_of = cluster.poll_status(viewer, |status| match &status.poll {
            Poll::Answered(listing) => Some(listing.asked_at),
            _ => None,
        });
        let (adapter, layout) = (
            cluster.adapter_as(viewer),
            self.broker.clusters.loads.layout(&cluster.name).unwrap_or_default(),
        );
        let ask = || async move {
            let InventoryText { nodes, partitions, config } = match adapter.inventory() {
                Some(inventory) => inventory.show().await?,
                None => InventoryText::default(),
            };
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
            .unwrap_or_else(|_| Arc::new(Inventory::new("", "", "", &layout)))
    }

    /// Those of `user` on this cluster, as far as they are shown to `uid`.
    pub async fn associations(
        &self,
        ManagedCluster { spec, cluster }: &ManagedCluster,
        uid: u32,
        user: &str,
    ) -> Result<Vec<Association>, AdapterError> {
        let site = &self.broker.clusters.snapshot();
        let (adapter, name) = (cluster.adapter_as(Some(uid)), user.to_owned());
        let ask = || async move {
            let Some(inventory) = adapter.inventory() else { return Ok(Vec::new()) };
            Ok(Association::parse(&inventory.associations(&name, sacctmgr::FORMAT).await?))
        };
        let as_of = onequeue_clock::now().checked_sub(ACCOUNTS_KEPT).ok();
        let all = self
            .associations
            .get(site, (key_of(cluster), uid, user.to_owned()), as_of, ask)
            .await?;
        let own_name = spec.description.as_ref().map(|it| &it.name);
        let own = all.iter().filter(|it| Some(&it.cluster) == own_name);
        Ok(own.map(|it| Association { cluster: cluster.name.clone(), ..it.clone() }).collect())
    }
}

/// Whether the cluster has Slurm's accounts and associations.
pub fn has_associations(ManagedCluster { spec, cluster }: &ManagedCluster) -> bool {
    spec.description.as_ref().is_some_and(|description| description.has_accounting)
        && cluster.adapter.inventory().is_some_and(|inventory| inventory.has_associations())
}
