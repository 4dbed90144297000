//! `sinfo`, `sacctmgr`, and what else is about clusters and not jobs.

use std::sync::Arc;

use onequeue_broker::clusters::{ManagedCluster, Role};
use onequeue_broker::query::ClusterScope;
use onequeue_shims::inventory::Inventory;
use onequeue_shims::sacctmgr::{self, Association};
use onequeue_shims::{Output, sinfo};

use crate::inventory::has_associations;
use crate::{Answer, Shim};

impl Shim<'_> {
    /// Those of the section's clusters that the caller may use, the home's first.
    pub(crate) async fn inventories(
        &self,
        section: &ClusterScope,
    ) -> Result<Vec<(&str, Arc<Inventory>)>, Output> {
        let home = self.home();
        let mut clusters: Vec<_> =
            self.site.clusters.iter().filter(|(name, _)| section.has(name)).collect();
        let objection = |name: &str| self.site.objection(&self.caller.user, name);
        if let Some((name, _)) = clusters.first()
            && clusters.iter().all(|(name, _)| objection(name).is_some())
        {
            let command = self.command;
            return Err(Output::failure(format_args!(
                "{command}: error: you may not use the cluster {name}; 'onequeue clusters' says why"
            )));
        }
        clusters.retain(|(name, it)| {
            objection(name).is_none()
                && (it.spec.role != Role::Retired || section.clusters.is_some())
                && (it.spec.adopts || section.clusters.is_some() || it.spec.duplicate_of.is_none())
        });
        clusters.sort_by_key(|(name, _)| !home.contains(name));
        let each: Vec<_> = clusters
            .iter()
            .map(|(_, it)| self.slurm.inventories.inventory(self.caller, it))
            .collect();
        let all = clusters
            .iter()
            .map(|(name, _)| name.as_str())
            .zip(futures_util::future::join_all(each).await);
        let all: Vec<_> = all.filter(|(_, inventory)| !inventory.is_empty()).collect();
        if all.is_empty() {
            Err(Output::unreachable(
                self.command,
                "no cluster has listed its nodes; 'onequeue clusters' says why",
            ))
        } else {
            Ok(all)
        }
    }

    pub(crate) async fn sinfo(&self) -> Result<Output, Output> {
        let query = sinfo::Query::read(
            &self.call.arguments,
            &self.call.environment,
            onequeue_clock::wall(),
        )?;
        let (home, mut out) = (self.home(), String::new());
        for (place, section) in
            self.sections(query.clusters.as_deref(), query.local)?.iter().enumerate()
        {
            let inventories = self.inventories(&section.scope).await?;
            let is_home = |name: &str| {
                section.title.is_some() || home.is_empty() || home.iter().any(|it| it == name)
            };
            let listed: Vec<_> = inventories
                .iter()
                .map(|(name, inventory)| sinfo::Listed { name, inventory, is_home: is_home(name) })
                .collect();
            section.begin(place == 0, query.has_header, &mut out);
            query.print(&listed, &mut out);
        }
        Ok(Output::of(out))
    }

    /// On a cluster that keeps no accounts, any will do, and the user's group is offered as one.
    async fn associations(
        &self,
        managed @ ManagedCluster { cluster, .. }: &ManagedCluster,
        user: &str,
    ) -> Result<Vec<Association>, Output> {
        if !has_associations(managed) {
            let uid = self.broker.users.named(user).await.map(|it| it.uid);
            let person = self.broker.users.with_uid(uid.unwrap_or(u32::MAX)).await;
            let own = |account| Association {
                account,
                cluster: cluster.name.clone(),
                ..Association::default()
            };
            return Ok(person.and_then(|it| it.group.clone()).map(own).into_iter().collect());
        }
        self.slurm.inventories.associations(managed, self.caller.owner().uid, user).await.map_err(
            |why| Output::failure(format_args!("sacctmgr: error: {}: {why}", cluster.name)),
        )
    }

    pub(crate) async fn sacctmgr(&self) -> Result<Answer, Output> {
        let Some(query) = sacctmgr::Query::read(&self.call.arguments)? else {
            return self.real(None).await;
        };
        let everywhere = || self.site.clusters.keys().cloned().collect::<Vec<_>>();
        // A portal asks by the name of its own file, which may be none of Onequeue's.
        let of_name = |name: &String| {
            let or_home =
                |_| Some(self.home()).filter(|it| !it.is_empty()).unwrap_or_else(everywhere);
            (Some(name.clone()), self.clusters_of(name).unwrap_or_else(or_home))
        };
        let asked: Vec<_> = query.clusters.as_ref().map_or(vec![(None, everywhere())], |names| {
            names.iter().take(100).map(of_name).collect()
        });
        let (mut all, mut failure) = (Vec::new(), None);
        for (label, clusters) in asked {
            let is_open = |name: &&String| self.site.objection(&self.caller.user, name).is_none();
            for managed in
                clusters.iter().filter(is_open).filter_map(|it| self.site.clusters.get(it))
            {
                for it in self
                    .associations(managed, &query.user)
                    .await
                    .map_err(|it| failure = Some(it))
                    .unwrap_or_default()
                {
                    let it = Association { cluster: label.clone().unwrap_or(it.cluster), ..it };
                    all.extend((!all.contains(&it)).then_some(it));
                }
            }
        }
        failure
            .filter(|_| all.is_empty())
            .map_or(Ok(Answer::Report(Output::of(query.print(&all)))), Err)
    }
}
