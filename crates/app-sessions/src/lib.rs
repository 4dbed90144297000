//! Launches interactive apps, and follows them until their jobs end.
//!
//! The daemon never reads an app's files or runs its code. A worker process does that as the user.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod cards;
mod draft;
mod extras;
mod forms;
mod launch;
mod locate;
mod proxy_grant;
mod stage;
mod watcher;
mod worker;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use onequeue_broker::Broker;
use onequeue_broker::per_user_limit::PerUserLimit;
use onequeue_host_access::HostAccess;
use onequeue_model::JobId;
use onequeue_slurm_compat::Inventories;
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::cards::Card;
pub use self::extras::Extras;
pub use self::forms::OpenApp;
pub use self::proxy_grant::{AppStream, ProxyGrant};
use crate::extras::CachedExtras;
use crate::forms::CachedDefinition;
use crate::watcher::Watcher;

const MAX_WORKERS_PER_USER: usize = 8;

pub struct AppSessions {
    broker: Arc<Broker>,
    hosts: Arc<HostAccess>,
    inventories: Arc<Inventories>,
    workers: PerUserLimit,
    /// The key is the uid and the app's name.
    definitions: Mutex<HashMap<(u32, String), CachedDefinition>>,
    /// One for each launch whose job is open.
    watchers: Mutex<BTreeMap<JobId, Arc<Watcher>>>,
    extras: Mutex<HashMap<JobId, CachedExtras>>,
    card_changes: watch::Sender<()>,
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
            workers: PerUserLimit::new(MAX_WORKERS_PER_USER),
            definitions: Mutex::default(),
            watchers: Mutex::default(),
            extras: Mutex::default(),
            card_changes: watch::Sender::default(),
        });
        for job in broker.jobs.ledger.open_jobs(|job| job.app.is_some()) {
            sessions.watch(&job);
        }
        sessions
    }

    /// Returns a receiver that is woken when a card changes although its job has not. The ledger's
    /// commits tell of the other changes.
    pub fn card_changes(&self) -> watch::Receiver<()> {
        self.card_changes.subscribe()
    }
}
