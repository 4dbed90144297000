//! `sinfo`

use std::sync::Arc;

use futures_util::future::join_all;
use onequeue_broker::clusters::Role;
use onequeue_broker::query::ClusterScope;
use onequeue_model::Poll;
use onequeue_model::routing::Unavailability;
use onequeue_shims::inventory::Inventory;
use onequeue_shims::{Output, harmless, sinfo};

use crate::invocation::Invocation;

impl Invocation<'_> {
    /// Returns the name and inventory of each cluster in `scope` that the caller may use. A scope of
    /// all clusters means the caller's home, if there is one. Fails if there is no such cluster.
    pub(super) async fn inventories(
        &self,
        scope: &ClusterScope,
    ) -> Result<Vec<(&str, Arc<Inventory>)>, Output> {
        let mut clusters: Vec<_> =
            self.site.clusters.iter().filter(|(name, _)| scope.has(name)).collect();
        let may_use = |name: &str| self.site.objection(&self.caller.user, name).is_none();
        if let Some((name, _)) = clusters.first()
            && !clusters.iter().any(|(name, _)| may_use(name))
        {
            let command = self.command;
            return Err(Output::failure(format_args!(
                "{command}: error: you may not use the cluster {name}; 'onequeue clusters' says why"
            )));
        }
        // A retired cluster, and a second file for one controller, are shown only if they were
        // named.
        let is_named = scope.clusters.is_some();
        // Without `-M`, a client must see only the nodes and partitions that its `sbatch` can ask for.
        let home = self.with_members(&self.home_clusters());
        if !is_named && clusters.iter().any(|(name, _)| home.contains(name) && may_use(name)) {
            clusters.retain(|(name, _)| home.contains(name));
        }
        clusters.retain(|(name, managed)| {
            let spec = &managed.spec;
            let is_duplicate = !spec.adopts && spec.duplicate_of.is_some();
            may_use(name) && (is_named || (spec.role != Role::Retired && !is_duplicate))
        });
        clusters.sort_by_key(|(name, _)| !home.contains(name));
        let requests: Vec<_> = clusters
            .iter()
            .map(|(_, managed)| self.slurm.inventories.inventory(self.caller, managed))
            .collect();
        let inventories = join_all(requests).await;
        let named = clusters.iter().zip(inventories).map(|((name, managed), inventory)| {
            let is_down =
                matches!(managed.cluster.poll_for(self.caller.owner()), Poll::Unreachable(_));
            let why = match managed.outage_or_drain() {
                _ if is_down => format!("{name} is not answering"),
                None | Some(Unavailability::NotPolledYet) => return (name.as_str(), inventory),
                Some(why) => format!("{name} {why}"),
            };
            (name.as_str(), Arc::new(inventory.closed(is_down, &harmless(&why))))
        });
        let named: Vec<_> = named.filter(|(_, inventory)| !inventory.is_empty()).collect();
        if named.is_empty() {
            let why = "no cluster has listed its nodes; 'onequeue clusters' says why";
            return Err(Output::unreachable(self.command, why));
        }
        Ok(named)
    }

    pub async fn sinfo(&self) -> Result<Output, Output> {
        let now = onequeue_clock::wall();
        let query = sinfo::Query::read(&self.call.arguments, &self.call.environment, now)?;
        let home = self.home_clusters();
        let mut out = String::new();
        let sections = self.sections(query.clusters.as_deref(), query.local)?;
        for (index, section) in sections.iter().enumerate() {
            let inventories = self.inventories(&section.scope).await?;
            let is_home = |name: &str| {
                section.title.is_some() || home.is_empty() || home.iter().any(|other| other == name)
            };
            let listed: Vec<_> = inventories
                .iter()
                .map(|(name, inventory)| sinfo::Listed { name, inventory, is_home: is_home(name) })
                .collect();
            section.write_title(index == 0, query.has_header, &mut out);
            query.print(&listed, &mut out);
        }
        Ok(Output::of(query.finish(out, &self.origin())))
    }
}
