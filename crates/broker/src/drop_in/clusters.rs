//! `sinfo`, `sacctmgr`, and what else is about clusters and not jobs.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use onequeue_adapters::Shown;
use onequeue_model::Poll;
use onequeue_shims::inventory::Inventory;
use onequeue_shims::sacctmgr::{self, Association};
use onequeue_shims::{Output, sinfo};

use super::{Answer, Section, Shim};
use crate::site::Followed;

const ACCOUNTS_KEPT: SignedDuration = SignedDuration::from_secs(60);

impl Shim<'_> {
    /// As last known, if the cluster does not answer.
    pub(super) async fn inventory(&self, Followed { cluster, .. }: &Followed) -> Arc<Inventory> {
        let viewer = Some(self.caller.owner().uid).filter(|_| !cluster.access.has_poller());
        let as_of = cluster.heard_as(viewer, |heard| match &heard.poll {
            Poll::Answered(listing) => Some(listing.asked_at),
            _ => None,
        });
        let (adapter, layout) = (
            cluster.adapter_as(viewer),
            self.broker.forecasts.layout(&cluster.name).unwrap_or_default(),
        );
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
            .get(viewer, as_of, ask)
            .await
            .unwrap_or_else(|_| Arc::new(Inventory::new("", "", "", &layout)))
    }

    /// Those of the section's clusters that the caller may use, the home's first.
    pub(super) async fn inventories(
        &self,
        section: &Section,
    ) -> Result<Vec<(&str, Arc<Inventory>)>, Output> {
        let (home, groups) = (self.home(), &self.caller.person.groups);
        let mut clusters: Vec<_> =
            self.site.clusters.iter().filter(|(name, _)| section.has(name)).collect();
        clusters.retain(|(_, it)| {
            it.plan.file.objection(groups).is_none()
                && (it.plan.adopts || section.clusters.is_some() || it.plan.twin.is_none())
        });
        clusters.sort_by_key(|(name, _)| !home.contains(name));
        let each: Vec<_> = clusters.iter().map(|(_, it)| self.inventory(it)).collect();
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

    pub(super) async fn sinfo(&self) -> Result<Output, Output> {
        let query =
            sinfo::Query::read(&self.call.arguments, &self.call.environment, Timestamp::now())?;
        let (home, mut out) = (self.home(), String::new());
        for (place, section) in
            self.sections(query.clusters.as_deref(), query.local)?.iter().enumerate()
        {
            let inventories = self.inventories(section).await?;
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
        Followed { plan, cluster }: &Followed,
        user: &str,
    ) -> Result<Vec<Association>, Output> {
        let (uid, description) =
            (self.caller.owner().uid, plan.description.clone().unwrap_or_default());
        if !description.has_accounting
            || !matches!(plan.scheduler, onequeue_config::Scheduler::Slurm(_))
        {
            let uid = self.broker.people.named(user).await.map(|it| it.uid);
            let person = self.broker.people.with_uid(uid.unwrap_or(u32::MAX)).await;
            let own = |account| Association {
                account,
                cluster: cluster.name.clone(),
                ..Association::default()
            };
            return Ok(person.and_then(|it| it.group.clone()).map(own).into_iter().collect());
        }
        let (adapter, name) = (cluster.adapter_as(Some(uid)), user.to_owned());
        let ask = || async move {
            Ok(Association::parse(&adapter.associations(&name, sacctmgr::FORMAT).await?))
        };
        let all = cluster
            .associations
            .get((uid, user.to_owned()), Timestamp::now().checked_sub(ACCOUNTS_KEPT).ok(), ask)
            .await;
        let all = all.map_err(|why| {
            Output::failure(format_args!("sacctmgr: error: {}: {why}", cluster.name))
        })?;
        let own = all.iter().filter(|it| it.cluster == description.name);
        Ok(own.map(|it| Association { cluster: cluster.name.clone(), ..it.clone() }).collect())
    }

    pub(super) async fn sacctmgr(&self) -> Result<Answer, Output> {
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
            for followed in clusters.iter().filter_map(|name| self.site.clusters.get(name)) {
                for it in self
                    .associations(followed, &query.user)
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
            .map_or(Ok(Answer::Printed(Output::of(query.print(&all)))), Err)
    }
}
