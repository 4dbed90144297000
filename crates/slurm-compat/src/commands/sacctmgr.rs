//! `sacctmgr`. The daemon answers only queries for a user's associations.

use onequeue_broker::clusters::ManagedCluster;
use onequeue_shims::Output;
use onequeue_shims::sacctmgr::{Association, Query};

use crate::Answer;
use crate::inventory::has_associations;
use crate::invocation::Invocation;

const MAX_NAMED_CLUSTERS: usize = 100;

impl Invocation<'_> {
    /// A cluster without Slurm's accounting accepts any account, so the user's primary group is
    /// offered as one.
    async fn associations(
        &self,
        managed: &ManagedCluster,
        user: &str,
    ) -> Result<Vec<Association>, Output> {
        let cluster = &managed.cluster.name;
        if has_associations(managed) {
            let listed =
                self.slurm.inventories.associations(managed, self.caller.owner().uid, user);
            return listed
                .await
                .map_err(|why| Output::failure(format_args!("sacctmgr: error: {cluster}: {why}")));
        }
        let uid = self.broker.users.named(user).await.map_or(u32::MAX, |owner| owner.uid);
        let group = self.broker.users.with_uid(uid).await.and_then(|user| user.group.clone());
        let association =
            |account| Association { account, cluster: cluster.clone(), ..Association::default() };
        Ok(group.map(association).into_iter().collect())
    }

    /// Open OnDemand asks by the name of its own cluster file, which Onequeue may not know. Such a
    /// name stands for the caller's home, or without a home for all clusters.
    fn clusters_of_any_name(&self, name: &str) -> Vec<String> {
        self.clusters_of(name).unwrap_or_else(|_| {
            let home = self.home_clusters();
            if home.is_empty() { self.site.clusters.keys().cloned().collect() } else { home }
        })
    }

    pub async fn sacctmgr(&self) -> Result<Answer, Output> {
        let Some(query) = Query::read(&self.call.arguments)? else {
            return self.pass_through(None).await;
        };
        // Each name in the query, with the clusters that are listed under that name.
        let groups: Vec<(Option<&String>, Vec<String>)> = match &query.clusters {
            Some(names) => {
                let names = names.iter().take(MAX_NAMED_CLUSTERS);
                names.map(|name| (Some(name), self.clusters_of_any_name(name))).collect()
            }
            None => vec![(None, self.site.clusters.keys().cloned().collect())],
        };
        let mut associations = Vec::new();
        let mut last_failure = None;
        for (label, clusters) in groups {
            let may_use = |name: &&String| self.site.objection(&self.caller.user, name).is_none();
            for name in clusters.iter().filter(may_use) {
                let Some(managed) = self.site.clusters.get(name) else { continue };
                let listed = match self.associations(managed, &query.user).await {
                    Ok(listed) => listed,
                    Err(failure) => {
                        last_failure = Some(failure);
                        continue;
                    }
                };
                for mut association in listed {
                    if let Some(label) = label {
                        association.cluster.clone_from(label);
                    }
                    if !associations.contains(&association) {
                        associations.push(association);
                    }
                }
            }
        }
        match last_failure {
            Some(failure) if associations.is_empty() => Err(failure),
            _ => Ok(Answer::Report(Output::of(query.print(&associations)))),
        }
    }
}
