//! Interactive apps. Their files are read, and their code is run, only by a process of the user's.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod cards;
mod forms;
mod launch;
mod proxy_grant;
mod stage;
mod watch;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use onequeue_apps::{AppContext, Task, WORK};
use onequeue_broker::Broker;
use onequeue_broker::access::Caller;
use onequeue_broker::clusters::SiteSnapshot;
use onequeue_broker::per_user_limit::PerUserLimit;
use onequeue_config::UnixUser;
use onequeue_host_access::HostAccess;
use onequeue_model::{ErrorKind, JobId, Owner, Problem, RequestError};
use onequeue_slurm_compat::Inventories;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

pub use self::cards::{Card, Extras};
pub use self::forms::OpenApp;
pub use self::proxy_grant::{AppStream, ProxyGrant};

/// For each user.
const TASKS_AT_ONCE: usize = 8;
/// Beside the time that a task's ERB may take.
const TASK_TIME: Duration = Duration::from_secs(15);

pub struct AppSessions {
    broker: Arc<Broker>,
    hosts: Arc<HostAccess>,
    inventories: Arc<Inventories>,
    tasks: PerUserLimit,
    forms: Mutex<HashMap<(u32, String), forms::Kept>>,
    /// The launches whose jobs are open.
    watched: Mutex<BTreeMap<JobId, Arc<watch::Watched>>>,
    extras: Mutex<HashMap<JobId, cards::Kept>>,
    /// Changes when a card has, though its job has not.
    news: tokio::sync::watch::Sender<()>,
}

impl AppSessions {
    /// Starts to watch the apps whose jobs are open.
    pub fn start(
        broker: &Arc<Broker>,
        hosts: &Arc<HostAccess>,
        inventories: &Arc<Inventories>,
    ) -> Arc<Self> {
        let sessions = Arc::new(Self {
            broker: Arc::clone(broker),
            hosts: Arc::clone(hosts),
            inventories: Arc::clone(inventories),
            tasks: PerUserLimit::new(TASKS_AT_ONCE),
            forms: Mutex::default(),
            watched: Mutex::default(),
            extras: Mutex::default(),
            news: tokio::sync::watch::Sender::default(),
        });
        broker
            .jobs
            .ledger
            .open_jobs(|job| job.app.is_some())
            .iter()
            .for_each(|job| sessions.watch(job));
        sessions
    }

    pub(crate) fn world(
        &self,
        site: &SiteSnapshot,
        caller: &Caller,
    ) -> Result<AppContext, RequestError> {
        caller.must_be_ordinary_user()?;
        let person = &caller.user;
        let mut groups = person.groups.clone();
        groups.sort_by_key(|it| (Some(it) != person.group.as_ref(), it.clone()));
        groups.dedup();
        let account = UnixUser { groups: &groups, ..person.account() };
        Ok(AppContext::new(
            &site.config,
            &self.broker.clusters.paths,
            &person.owner.name,
            &person.home,
            &account,
            self.broker.users.is_multi_user,
        ))
    }

    pub(crate) async fn perform<T: DeserializeOwned>(
        &self,
        user: &Owner,
        world: &AppContext,
        task: Task,
    ) -> Result<T, RequestError> {
        let failed = |why: &dyn std::fmt::Display| {
            let message = format!("the work on the app's files broke off: {why}");
            ErrorKind::Unavailable
                .because(message, "try again; 'onequeue apps check' may tell more")
        };
        let deadline =
            TASK_TIME + Duration::from_secs(3 * u64::from(world.settings.render_seconds.get()));
        let question = serde_json::to_vec(&(world, task)).map_err(|it| failed(&it))?;
        let seat = tokio::time::timeout(deadline, self.tasks.wait_for(user.uid)).await;
        let _seat = seat.map_err(|_| failed(&"your other apps are still being rendered"))?;
        let answer =
            self.broker.clusters.runner(user, None).run_own(WORK, question, deadline).await;
        let answer =
            serde_json::from_slice::<Result<T, Problem>>(&answer.map_err(|it| failed(&it))?);
        answer.map_err(|it| failed(&it))?.map_err(|problem| ErrorKind::Refused.of(problem))
    }

    pub fn card_changes(&self) -> tokio::sync::watch::Receiver<()> {
        self.news.subscribe()
    }
}
