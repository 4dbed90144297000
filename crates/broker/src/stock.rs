//! What a cluster has to offer a user: nodes, partitions and accounts. It is asked on demand.

use std::sync::Arc;

use jiff::SignedDuration;
use onequeue_adapters::{AdapterError, Shown};
use onequeue_config::Scheduler;
use onequeue_model::Poll;
use onequeue_shims::inventory::Inventory;
use onequeue_shims::sacctmgr::{self, Association};

use crate::site::{Followed, Site};
use crate::{Broker, Caller};

const ACCOUNTS_KEPT: SignedDuration = SignedDuration::from_secs(60);

impl Broker {
    /// As last known, if the cluster does not answer.
    pub(crate) async fn inventory(
        &self,
        caller: &Caller,
        Followed { cluster, .. }: &Followed,
    ) -> Arc<Inventory> {
        let viewer = Some(caller.owner().uid).filter(|_| !cluster.access.has_poller());
        let as_of = cluster.heard_as(viewer, |heard| match &heard.poll {
            Poll::Answered(listing) => Some(listing.asked_at),
            _ => None,
        });
        let (adapter, layout) =
            (cluster.adapter_as(viewer), self.forecasts.layout(&cluster.name).unwrap_or_default());
        let ask = || async move {
            let Shown { nodes, partitions, config } = adapter.show().await?;
            let layout = if partitions.is_empty() {
                adapter.survey(false).await?
            } else {
                Default::default()
            };
            Ok(Inventory::new(&nodes, &partitions, &config, &layout))
        };
        cluster
            .inventory
            .get(&self.site(), viewer, as_of, ask)
            .await
            .unwrap_or_else(|_| Arc::new(Inventory::new("", "", "", &layout)))
    }
}

impl Followed {
    pub fn keeps_accounts(&self) -> bool {
        self.plan.description.as_ref().is_some_and(|it| it.has_accounting)
            && matches!(self.plan.scheduler, Scheduler::Slurm(_))
    }

    /// Those of `user` on this cluster, as far as they are shown to `uid`.
    pub async fn associations(
        &self,
        site: &Site,
        uid: u32,
        user: &str,
    ) -> Result<Vec<Association>, AdapterError> {
        let Self { plan, cluster } = self;
        let (adapter, name) = (cluster.adapter_as(Some(uid)), user.to_owned());
        let ask = || async move {
            Ok(Association::parse(&adapter.associations(&name, sacctmgr::FORMAT).await?))
        };
        let as_of = onequeue_clock::now().checked_sub(ACCOUNTS_KEPT).ok();
        let all = cluster.associations.get(site, (uid, user.to_owned()), as_of, ask).await?;
        let own_name = plan.description.as_ref().map(|it| &it.name);
        let own = all.iter().filter(|it| Some(&it.cluster) == own_name);
        Ok(own.map(|it| Association { cluster: cluster.name.clone(), ..it.clone() }).collect())
    }
}
