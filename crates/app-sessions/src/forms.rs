//! Lists the apps that a user has, and builds their forms.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use onequeue_api as api;
use onequeue_apps::form::{Association, Form, Offer, Queue, Values};
use onequeue_apps::{App, AppContext, Definition, Launch, Task};
use onequeue_broker::access::Caller;
use onequeue_broker::clusters::{ManagedCluster, SiteSnapshot};
use onequeue_config::Config;
use onequeue_model::text::suggestion;
use onequeue_model::{Bytes, ErrorKind, Poll, RequestError};
use onequeue_slurm_compat::has_associations;
use tokio::time::Instant;

use crate::AppSessions;

/// A change to the app or the settings invalidates a definition at once. It also needs a time
/// limit, because an app's ERB can read anything else.
const DEFINITION_TIME_TO_LIVE: Duration = Duration::from_secs(300);
const MAX_APPS_IN_HINT: usize = 30;

/// A rendered definition, with the app and the configuration that it was rendered from.
pub(crate) struct CachedDefinition {
    app: App,
    config: Arc<Config>,
    rendered_at: Instant,
    definition: Arc<Definition>,
}

/// An app with its form, rendered for one user.
pub struct OpenApp {
    pub app: App,
    pub definition: Arc<Definition>,
    pub form: Form,
    pub(crate) context: AppContext,
}

impl AppSessions {
    /// Returns the apps that the caller can run on some cluster. An app that has an icon comes with
    /// a number that changes when the icon may have changed.
    pub async fn list(
        &self,
        caller: &Caller,
    ) -> Result<Vec<(api::App, Option<u64>)>, RequestError> {
        self.broker.clusters.reload().await;
        let context = self.context(&self.broker.clusters.snapshot(), caller)?;
        let apps: Vec<App> = self.run_task(caller.owner(), &context, Task::List(None)).await?;
        let describe =
            |App { name, title, description, category, clusters, icon, stamp, .. }| {
                let clusters = context.all_matching(clusters.iter().map(String::as_str));
                let clusters = clusters.iter().map(|cluster| cluster.id.clone()).collect();
                (api::App { name, title, description, category, clusters }, icon.map(|_| stamp))
            };
        Ok(apps.into_iter().filter(|app| app.is_offered(&context)).map(describe).collect())
    }

    /// `name` is a folder's name, or `FOLDER/SUB-APP`.
    async fn find_app(
        &self,
        caller: &Caller,
        context: &AppContext,
        name: &str,
    ) -> Result<App, RequestError> {
        let list = async |folder| {
            self.run_task::<Vec<App>>(caller.owner(), context, Task::List(folder)).await
        };
        let name = name.trim_end_matches('/');
        let mut in_folder = list(name.split('/').next().map(str::to_owned)).await?;
        // A folder's name is enough if the folder has only one sub-app.
        let is_only = in_folder.len() == 1 && !name.contains('/');
        if let Some(app) = in_folder.extract_if(.., |app| is_only || app.name == name).next() {
            return Ok(app);
        }
        let others = if in_folder.is_empty() { list(None).await? } else { in_folder };
        let hint = if others.is_empty() {
            let apps_dir = self.broker.clusters.paths.config.join("apps");
            format!("put an app's folder in {}", apps_dir.display())
        } else {
            let names = || others.iter().map(|app| app.name.as_str());
            let shown: Vec<_> = names().take(MAX_APPS_IN_HINT).collect();
            format!("{}the apps are {}", suggestion(name, names()), shown.join(", "))
        };
        Err(ErrorKind::NotFound.because(format!("there is no app named '{name:.80}'"), hint))
    }

    /// Returns the app's icon, with `true` for an SVG and `false` for a PNG.
    pub async fn app_icon(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Result<(Bytes, bool), RequestError> {
        let context = self.context(&self.broker.clusters.snapshot(), caller)?;
        let app = self.find_app(caller, &context, name).await?;
        let is_svg = app.icon.as_ref().is_some_and(|path| path.ends_with("icon.svg"));
        Ok((self.run_task(caller.owner(), &context, Task::Icon(app)).await?, is_svg))
    }

    /// Renders the app's definition for the caller, unless a valid one is cached.
    async fn definition(
        &self,
        site: &SiteSnapshot,
        caller: &Caller,
        context: &AppContext,
        app: &App,
    ) -> Result<Arc<Definition>, RequestError> {
        let key = (caller.owner().uid, app.name.clone());
        let is_valid = |cached: &CachedDefinition| {
            cached.rendered_at.elapsed() < DEFINITION_TIME_TO_LIVE
                && Arc::ptr_eq(&cached.config, &site.config)
        };
        if let Some(cached) = self.definitions.lock().get(&key)
            && cached.app == *app
            && is_valid(cached)
        {
            return Ok(Arc::clone(&cached.definition));
        }
        let definition =
            Arc::new(self.run_task(caller.owner(), context, Task::Define(app.clone())).await?);
        let cached = CachedDefinition {
            app: app.clone(),
            config: Arc::clone(&site.config),
            rendered_at: Instant::now(),
            definition: Arc::clone(&definition),
        };
        let mut definitions = self.definitions.lock();
        definitions.retain(|_, other| is_valid(other));
        definitions.insert(key, cached);
        Ok(definition)
    }

    /// Returns the accounts and partitions that a cluster offers the caller. This never fails, so
    /// that a cluster which is not answering does not take the other clusters out of the form.
    async fn offer(&self, caller: &Caller, managed: &ManagedCluster) -> Offer {
        let user = caller.owner();
        let can_ask = has_associations(managed)
            && matches!(managed.cluster.poll_for(user), Poll::Answered(_));
        let associations = async {
            if !can_ask {
                return Vec::new();
            }
            self.inventories.associations(managed, user.uid, &user.name).await.unwrap_or_default()
        };
        let (associations, inventory) =
            tokio::join!(associations, self.inventories.inventory(caller, managed));
        let associations = associations.into_iter().map(|listed| Association {
            qos: listed.qos.split(',').filter(|qos| !qos.is_empty()).map(str::to_owned).collect(),
            account: listed.account,
            partition: listed.partition,
        });
        let queue = |(name, [allowed, denied]): (&str, [_; 2])| Queue {
            name: name.to_owned(),
            allowed,
            denied,
        };
        Offer {
            cluster: managed.cluster.name.clone(),
            associations: associations.collect(),
            queues: inventory.open_partitions().into_iter().map(queue).collect(),
        }
    }

    /// Builds an app's form for the caller. The clusters are asked only if the form has a field
    /// that lists their accounts, partitions or QOS.
    pub async fn open_app(&self, caller: &Caller, name: &str) -> Result<OpenApp, RequestError> {
        self.broker.clusters.reload().await;
        let site = self.broker.clusters.snapshot();
        let context = self.context(&site, caller)?;
        let app = self.find_app(caller, &context, name).await?;
        let definition = self.definition(&site, caller, &context, &app).await?;
        let form_with = |offers: &[Offer]| {
            Form::new(&definition, &context, offers)
                .map_err(|problem| ErrorKind::Refused.of(problem))
        };
        // The form without offers already says which clusters the app is for.
        let mut form = form_with(&[])?;
        if definition.needs_schedulers() {
            let site = self.broker.clusters.await_first_polls().await;
            let ids = context.clusters.iter().map(|cluster| &cluster.id);
            let offers: Vec<_> = ids
                .filter(|id| form.clusters.is_empty() || form.clusters.contains(id))
                .filter_map(|id| site.clusters.get(id))
                .map(|managed| self.offer(caller, managed))
                .collect();
            form = form_with(&join_all(offers).await)?;
        }
        Ok(OpenApp { app, definition, form, context })
    }

    /// Returns the form's values from the caller's last launch of an app.
    pub async fn last_values(&self, caller: &Caller, app: &str) -> Result<Values, RequestError> {
        let uid = caller.owner().uid;
        let app = app.to_owned();
        let ledger = &self.broker.jobs.ledger;
        let mut launches =
            ledger.read(move |records| records.launches::<Launch>(uid, Some(&app), 1)).await?;
        Ok(launches.pop().map(|(_, launch)| launch.values).unwrap_or_default())
    }
}
