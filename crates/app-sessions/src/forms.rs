//! The apps that a user has, and their forms.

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

/// Unless the app or the settings change first. Its ERB may read what neither shows.
const KEPT_FOR: Duration = Duration::from_secs(300);

pub(crate) struct Kept {
    app: App,
    config: Arc<Config>,
    at: Instant,
    definition: Arc<Definition>,
}

/// An app, as one user has it.
pub struct OpenApp {
    pub app: App,
    pub definition: Arc<Definition>,
    pub form: Form,
    pub(crate) world: AppContext,
}

impl AppSessions {
    /// Those that have a cluster for the caller, each with the mark of its icon's version.
    pub async fn list(
        self: &Arc<Self>,
        caller: &Caller,
    ) -> Result<Vec<(api::App, Option<u64>)>, RequestError> {
        self.broker.clusters.reload().await;
        let world = self.world(&self.broker.clusters.snapshot(), caller)?;
        let all: Vec<App> = self.perform(caller.owner(), &world, Task::List(None)).await?;
        let listed = |App { name, title, description, category, clusters, icon, stamp, .. }| {
            let clusters = world.all_matching(clusters.iter().map(String::as_str));
            let clusters = clusters.iter().map(|it| it.id.clone()).collect();
            (api::App { name, title, description, category, clusters }, icon.map(|_| stamp))
        };
        Ok(all.into_iter().filter(|it| it.is_offered(&world)).map(listed).collect())
    }

    pub(crate) async fn app(
        &self,
        caller: &Caller,
        world: &AppContext,
        name: &str,
    ) -> Result<App, RequestError> {
        let list =
            async |only| self.perform::<Vec<App>>(caller.owner(), world, Task::List(only)).await;
        let name = name.trim_end_matches('/');
        let mut own = list(name.split('/').next().map(str::to_owned)).await?;
        // A folder's name will do for its only sub-app.
        let is_only = own.len() == 1 && !name.contains('/');
        if let Some(app) = own.extract_if(.., |it| is_only || it.name == name).next() {
            return Ok(app);
        }
        let others = if own.is_empty() { list(None).await? } else { own };
        let names = || others.iter().map(|it| it.name.as_str());
        let all: Vec<_> = names().take(30).collect();
        let hint = match &all[..] {
            [] => format!(
                "put an app's folder in {}",
                self.broker.clusters.paths.config.join("apps").display()
            ),
            all => format!("{}the apps are {}", suggestion(name, names()), all.join(", ")),
        };
        Err(ErrorKind::NotFound.because(format!("there is no app named '{name:.80}'"), hint))
    }

    /// With whether it is an SVG, and not a PNG.
    pub async fn app_icon(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Result<(Bytes, bool), RequestError> {
        let world = self.world(&self.broker.clusters.snapshot(), caller)?;
        let app = self.app(caller, &world, name).await?;
        let is_svg = app.icon.as_ref().is_some_and(|it| it.ends_with("icon.svg"));
        Ok((self.perform(caller.owner(), &world, Task::Icon(app)).await?, is_svg))
    }

    pub(crate) async fn definition(
        &self,
        site: &SiteSnapshot,
        caller: &Caller,
        world: &AppContext,
        app: &App,
    ) -> Result<Arc<Definition>, RequestError> {
        let key = (caller.owner().uid, app.name.clone());
        let holds = |it: &Kept| it.at.elapsed() < KEPT_FOR && Arc::ptr_eq(&it.config, &site.config);
        if let Some(kept) = self.forms.lock().get(&key).filter(|it| it.app == *app && holds(it)) {
            return Ok(Arc::clone(&kept.definition));
        }
        let definition =
            Arc::new(self.perform(caller.owner(), world, Task::Define(app.clone())).await?);
        let (config, mut forms) = (Arc::clone(&site.config), self.forms.lock());
        forms.retain(|_, it| holds(it));
        forms.insert(
            key,
            Kept {
                app: app.clone(),
                config,
                at: Instant::now(),
                definition: Arc::clone(&definition),
            },
        );
        Ok(definition)
    }

    /// A cluster that does not answer takes nothing from the others' offers.
    async fn offer(&self, caller: &Caller, managed: &ManagedCluster) -> Offer {
        let user = caller.owner();
        let is_asked = has_associations(managed)
            && matches!(managed.cluster.poll_for(user), Poll::Answered(_));
        let accounts = async {
            if is_asked {
                self.inventories.associations(managed, user.uid, &user.name).await.ok()
            } else {
                None
            }
        };
        let (accounts, inventory) =
            tokio::join!(accounts, self.inventories.inventory(caller, managed));
        let associations = accounts.into_iter().flatten().map(|it| Association {
            qos: it.qos.split(',').filter(|it| !it.is_empty()).map(str::to_owned).collect(),
            account: it.account,
            partition: it.partition,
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

    pub async fn open_app(
        self: &Arc<Self>,
        caller: &Caller,
        name: &str,
    ) -> Result<OpenApp, RequestError> {
        self.broker.clusters.reload().await;
        let site = self.broker.clusters.snapshot();
        let world = self.world(&site, caller)?;
        let app = self.app(caller, &world, name).await?;
        let definition = self.definition(&site, caller, &world, &app).await?;
        let form =
            |offers| Form::new(&definition, &world, offers).map_err(|it| ErrorKind::Refused.of(it));
        let (plain, offers);
        plain = form(&[])?;
        let form = if definition.needs_schedulers() {
            let site = self.broker.clusters.warmed_up().await;
            let meant = world.clusters.iter().map(|it| &it.id);
            let meant = meant.filter(|id| plain.clusters.is_empty() || plain.clusters.contains(id));
            let each =
                meant.filter_map(|id| site.clusters.get(id)).map(|it| self.offer(caller, it));
            offers = join_all(each.collect::<Vec<_>>()).await;
            form(&offers)?
        } else {
            plain
        };
        Ok(OpenApp { app, definition, form, world })
    }

    /// The values of the caller's last launch of an app.
    pub async fn last_values(&self, caller: &Caller, app: &str) -> Result<Values, RequestError> {
        let (uid, app) = (caller.owner().uid, app.to_owned());
        let last = self
            .broker
            .jobs
            .ledger
            .read(move |it| it.launches::<Launch>(uid, Some(&app), 1))
            .await?
            .pop();
        Ok(last.map(|(_, launch)| launch.values).unwrap_or_default())
    }
}
