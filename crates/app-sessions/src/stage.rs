//! Renders a launch's files, and copies each cluster's files to storage that the cluster can read.

use std::fmt::Display;
use std::time::Duration;

use futures_util::future::join_all;
use onequeue_apps::form::{ClusterValues, Values};
use onequeue_apps::{AppContext, Prepared, RenderRequest, Staged, Task, files_of};
use onequeue_broker::access::Caller;
use onequeue_broker::admission::Origin;
use onequeue_broker::clusters::SiteSnapshot;
use onequeue_exec::ssh;
use onequeue_model::{Owner, Problem, RequestError};
use onequeue_spool::Login;
use tokio::time::timeout;

use crate::AppSessions;
use crate::forms::OpenApp;

/// How long a remote host gets to say where the user's home directory is.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(5);

/// A cluster that cannot get the launch's files, and why.
type Failure = (String, Problem);

fn failure(cluster: &str, why: impl Display) -> Failure {
    let hint = ssh::hint(&why.to_string(), cluster);
    let message = format!("its files cannot be put there: {why}");
    (cluster.to_owned(), Problem::new(message, hint.unwrap_or("try again in a while".into())))
}

/// Whether the cluster's storage differs from that of the daemon's host.
fn is_on_other_storage(site: &SiteSnapshot, cluster: &str) -> bool {
    let own = Origin { job_cluster: None, login: None, is_remote: false, copies_files: false }
        .storage(site);
    site.clusters.get(cluster).is_some_and(|managed| site.storage_of(managed) != own)
}

/// Returns the host that a cluster's files have to be copied to, if there is one.
fn remote_host<'a>(site: &'a SiteSnapshot, cluster: &str) -> Option<&'a str> {
    let host = site.clusters.get(cluster)?.spec.file.submit_host.as_deref()?;
    is_on_other_storage(site, cluster).then_some(host)
}

/// Returns the launch's directory below `data_root`, in Open OnDemand's layout.
fn launch_directory(data_root: &str, login: &Login, request: &RenderRequest) -> String {
    let data_root = login.expand(data_root);
    format!("{data_root}/batch_connect/{}/output/{}", request.app.token(), request.id)
}

/// Describes a new launch of the app, with a new id and a directory on the daemon's host.
pub(crate) fn render_request(
    site: &SiteSnapshot,
    caller: &Caller,
    open_app: &OpenApp,
    per_cluster: Vec<ClusterValues>,
    values: &Values,
) -> RenderRequest {
    let OpenApp { app, definition, form, context } = open_app;
    let remote_clusters = site.clusters.keys().filter(|name| remote_host(site, name).is_some());
    let mut request = RenderRequest {
        app: app.clone(),
        submit: definition.submit.clone(),
        title: definition.title(app),
        id: uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string(),
        directory: String::new(),
        elsewhere: remote_clusters.map(|name| (name.clone(), None)).collect(),
        per_cluster,
        ruled_out_by_form: form.ruled_out_clusters(values),
        is_check: false,
    };
    let login =
        Login { owner: caller.owner().clone(), home: context.home.clone(), search_path: None };
    request.directory = launch_directory(&context.data, &login, &request);
    request
}

/// Creates and removes the files of one user's launch.
pub(crate) struct Stager<'a> {
    pub sessions: &'a AppSessions,
    pub site: &'a SiteSnapshot,
    pub user: &'a Owner,
    pub context: &'a AppContext,
}

impl Stager<'_> {
    /// Renders the launch for each cluster, and copies the files to the clusters on other storage.
    /// A cluster for which either step fails is listed in [`Prepared::failed`].
    pub async fn prepare(&self, request: &mut RenderRequest) -> Result<Prepared, RequestError> {
        let from_form: Vec<_> =
            request.per_cluster.iter().map(|values| values.cluster.clone()).collect();
        let mut failures = self.find_remote_directories(&from_form, request).await;
        let mut prepared = self.render(request).await?;
        // The submit file can name clusters that the form did not. Their directories were not known
        // to the first rendering, so it has to be repeated.
        prepared.unplaced.retain(|cluster| !from_form.contains(cluster));
        if !prepared.unplaced.is_empty() {
            failures.extend(self.find_remote_directories(&prepared.unplaced, request).await);
            self.discard(request, &[]).await;
            prepared = self.render(request).await?;
        }

        failures.extend(self.stage_in(request, &prepared.staged).await);
        prepared.staged.retain(|staged| failures.iter().all(|(name, _)| *name != staged.cluster));
        prepared.failed.extend(failures);
        Ok(prepared)
    }

    async fn render(&self, request: &RenderRequest) -> Result<Prepared, RequestError> {
        let task = Task::Prepare(Box::new(request.clone()));
        self.sessions.run_task(self.user, self.context, task).await
    }

    /// Adds to `request` the launch's directory on each of these clusters that is on other storage.
    /// Returns the clusters whose hosts did not answer.
    async fn find_remote_directories(
        &self,
        clusters: &[String],
        request: &mut RenderRequest,
    ) -> Vec<Failure> {
        let ask = async |cluster: &String| {
            let host = remote_host(self.site, cluster)?;
            let files = self.sessions.broker.clusters.files(self.user, Some(host));
            let login = timeout(LOGIN_TIMEOUT, files.login()).await;
            Some((cluster.clone(), login.unwrap_or_else(|elapsed| Err(elapsed.into()))))
        };
        let answers = join_all(clusters.iter().map(ask).collect::<Vec<_>>()).await;
        let mut failures = Vec::new();
        for (cluster, login) in answers.into_iter().flatten() {
            match login {
                Ok(login) => {
                    let directory =
                        launch_directory(self.context.data_elsewhere(), &login, request);
                    request.elsewhere.insert(cluster, Some(directory));
                }
                Err(error) => failures.push(failure(&cluster, error)),
            }
        }
        failures
    }

    /// Copies the files of each cluster that is on other storage to that cluster's host.
    async fn stage_in(&self, request: &RenderRequest, all: &[Staged]) -> Vec<Failure> {
        let clusters = &self.sessions.broker.clusters;
        let is_remote = |staged: &Staged| is_on_other_storage(self.site, &staged.cluster);
        let has_local_cluster = !all.iter().all(is_remote);
        let here = clusters.runner(self.user, None);
        let copy = async |staged: &Staged| match remote_host(self.site, &staged.cluster) {
            Some(host) => {
                let there = clusters.runner(self.user, Some(host));
                let part = files_of(&staged.cluster);
                let copied = here.copy_tree(&request.directory, &part, &there, &staged.directory);
                copied.await.err().map(|error| failure(&staged.cluster, error))
            }
            None if has_local_cluster && is_remote(staged) => {
                Some(failure(&staged.cluster, "it is on other storage, and has no submit_host"))
            }
            None => None,
        };
        join_all(all.iter().map(copy).collect::<Vec<_>>()).await.into_iter().flatten().collect()
    }

    /// Removes the directories of a launch that has no job. Failures are ignored.
    pub async fn discard(&self, request: &RenderRequest, all: &[Staged]) {
        let task = Task::Discard(request.directory.clone());
        let _ = self.sessions.run_task::<bool>(self.user, self.context, task).await;
        for staged in all {
            if let Some(host) = remote_host(self.site, &staged.cluster) {
                let runner = self.sessions.broker.clusters.runner(self.user, Some(host));
                let _ = runner.delete(staged.directory.as_ref()).await;
            }
        }
    }
}
