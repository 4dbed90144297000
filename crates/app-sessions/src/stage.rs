//! Renders a launch, and puts each cluster's files where that cluster sees them.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use onequeue_apps::form::{ClusterValues, Values};
use onequeue_apps::{AppContext, Prepared, RenderRequest, Staged, Task, files_of};
use onequeue_broker::access::Caller;
use onequeue_broker::admission::Origin;
use onequeue_broker::clusters::SiteSnapshot;
use onequeue_model::{Problem, RequestError};
use onequeue_spool::Login;

use crate::AppSessions;
use crate::forms::OpenApp;

/// For a host to say where the user's home is.
const PATIENCE: Duration = Duration::from_secs(5);

fn is_abroad(site: &SiteSnapshot, cluster: &str) -> bool {
    let own = Origin { login: None, is_remote: false, copies_files: false }.storage(site);
    site.clusters.get(cluster).is_some_and(|it| site.storage_of(it) != own)
}

/// The host that a cluster's files have to be copied to.
fn host_abroad<'a>(site: &'a SiteSnapshot, cluster: &str) -> Option<&'a str> {
    site.clusters
        .get(cluster)?
        .spec
        .file
        .submit_host
        .as_deref()
        .filter(|_| is_abroad(site, cluster))
}

fn out_of_reach(cluster: &str, why: impl std::fmt::Display) -> (String, Problem) {
    let hint = onequeue_exec::ssh::hint(&why.to_string(), cluster);
    let message = format!("its files cannot be put there: {why}");
    (cluster.to_owned(), Problem::new(message, hint.unwrap_or("try again in a while".into())))
}

fn directory(data: &str, account: &Login, order: &RenderRequest) -> String {
    format!("{}/batch_connect/{}/output/{}", account.expand(data), order.app.token(), order.id)
}

impl AppSessions {
    /// Finds the launch's directory on those of these clusters that are on other storage.
    async fn place_abroad(
        &self,
        (site, caller, world): (&SiteSnapshot, &Caller, &AppContext),
        clusters: &[String],
        order: &mut RenderRequest,
    ) -> Vec<(String, Problem)> {
        let ask = async |cluster: &String| {
            let files =
                self.broker.clusters.files(caller.owner(), Some(host_abroad(site, cluster)?));
            let account = tokio::time::timeout(PATIENCE, files.login()).await;
            Some((cluster.clone(), account.unwrap_or_else(|late| Err(late.into()))))
        };
        let mut failed = Vec::new();
        for (cluster, account) in
            join_all(clusters.iter().map(ask).collect::<Vec<_>>()).await.into_iter().flatten()
        {
            match account {
                Ok(account) => {
                    let directory = directory(world.data_elsewhere(), &account, order);
                    order.elsewhere.insert(cluster, Some(directory));
                }
                Err(error) => failed.push(out_of_reach(&cluster, error)),
            }
        }
        failed
    }

    pub(crate) fn order_for(
        &self,
        site: &SiteSnapshot,
        caller: &Caller,
        opened: &OpenApp,
        per_cluster: Vec<ClusterValues>,
        given: &Values,
    ) -> RenderRequest {
        let OpenApp { app, definition, world, .. } = opened;
        let needs_staging = site.clusters.keys().filter(|it| host_abroad(site, it).is_some());
        let mut order = RenderRequest {
            app: app.clone(),
            submit: definition.submit.clone(),
            title: definition.title(app),
            id: uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string(),
            directory: String::new(),
            elsewhere: needs_staging.map(|name| (name.clone(), None)).collect::<BTreeMap<_, _>>(),
            per_cluster,
            unfit: opened.form.unfit(given),
            is_check: false,
        };
        let account =
            Login { owner: caller.owner().clone(), home: world.home.clone(), search_path: None };
        order.directory = directory(&world.data, &account, &order);
        order
    }

    pub(crate) async fn prepare(
        &self,
        (site, caller, world): (&SiteSnapshot, &Caller, &AppContext),
        order: &mut RenderRequest,
    ) -> Result<Prepared, RequestError> {
        let (user, setting) = (caller.owner(), (site, caller, world));
        let task = |order: &RenderRequest| Task::Prepare(Box::new(order.clone()));
        let wished: Vec<_> = order.per_cluster.iter().map(|it| it.cluster.clone()).collect();
        let mut failed = self.place_abroad(setting, &wished, order).await;
        let mut prepared: Prepared = self.perform(user, world, task(order)).await?;
        // Only the submit file has named these.
        prepared.unplaced.retain(|it| !wished.contains(it));
        if !prepared.unplaced.is_empty() {
            failed.extend(self.place_abroad(setting, &prepared.unplaced, order).await);
            self.discard(setting, order, &[]).await;
            prepared = self.perform(user, world, task(order)).await?;
        }

        let has_one_here = prepared.staged.iter().any(|it| !is_abroad(site, &it.cluster));
        let (here, order) = (self.broker.clusters.runner(user, None), &*order);
        let send = async |it: &Staged| match host_abroad(site, &it.cluster) {
            Some(host) => {
                let (there, part) =
                    (self.broker.clusters.runner(user, Some(host)), files_of(&it.cluster));
                let copied = here.copy_tree(&order.directory, &part, &there, &it.directory).await;
                copied.err().map(|error| out_of_reach(&it.cluster, error))
            }
            None => (has_one_here && is_abroad(site, &it.cluster)).then(|| {
                out_of_reach(&it.cluster, "it is on other storage, and has no submit_host")
            }),
        };
        failed.extend(
            join_all(prepared.staged.iter().map(send).collect::<Vec<_>>())
                .await
                .into_iter()
                .flatten(),
        );
        prepared.staged.retain(|it| failed.iter().all(|(cluster, _)| *cluster != it.cluster));
        prepared.failed.extend(failed);
        Ok(prepared)
    }

    /// Removes the directories of a launch that has no job.
    pub(crate) async fn discard(
        &self,
        (site, caller, world): (&SiteSnapshot, &Caller, &AppContext),
        order: &RenderRequest,
        staged: &[Staged],
    ) {
        let user = caller.owner();
        let _ = self.perform::<bool>(user, world, Task::Discard(order.directory.clone())).await;
        for it in staged {
            if let Some(host) = host_abroad(site, &it.cluster) {
                let _ = self
                    .broker
                    .clusters
                    .runner(user, Some(host))
                    .delete(it.directory.as_ref())
                    .await;
            }
        }
    }
}
