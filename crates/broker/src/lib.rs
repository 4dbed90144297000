//! The daemon's core: it takes jobs and orders, and follows each job to its end.
//!
//! Each cluster has a poller, a reconciler and a dispatcher of its own, so that one that hangs
//! delays no other. Readers are answered from the ledger and never cause a scheduler call.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod accounting;
mod adoption;
mod busy;
mod cluster;
mod clusters;
mod crash;
mod dispatch;
mod error;
mod logs;
mod orders;
mod plan;
mod poll;
mod query;
mod reconcile;
mod retention;
mod site;
mod submit;
mod tell;
mod view;

use std::sync::Arc;
use std::time::Duration;

pub use error::{BrokerError, ErrorKind};
use nix::unistd::{Gid, Group, Uid, User, getgroups};
use onequeue_config::{Config, Paths, Sources};
use onequeue_ledger::{Ledger, LedgerError};
use onequeue_model::{Owner, Problem};
use parking_lot::{Mutex, RwLock};

use crate::busy::Busy;
use crate::plan::Remembered;
use crate::site::{Roster, Site};

/// How long a stop waits for the submits that are under way. One that it cuts off is recovered.
const STOP_WAIT: Duration = Duration::from_secs(3);

pub struct Broker {
    paths: Paths,
    ledger: Ledger,
    /// The one user whom a personal daemon serves, and the names of that user's groups.
    user: Owner,
    groups: Vec<String>,
    roster: Mutex<Roster>,
    site: RwLock<Arc<Site>>,
    /// The files as last read. Locked while they are read again.
    sources: Arc<tokio::sync::Mutex<Sources>>,
    busy: Busy,
    /// Members of a federation list the same jobs, so one adopts at a time.
    adopting: tokio::sync::Mutex<()>,
    /// Why the last change that nobody was waiting for could not be stored.
    ledger_trouble: Mutex<Option<LedgerError>>,
}

impl Broker {
    /// The caller must own the ledger.
    pub async fn start(paths: Paths) -> Result<Arc<Self>, Problem> {
        let sources = Sources::read(&paths, None);
        let config = Arc::new(Config::load(&sources, None)?);
        let ledger = Ledger::open(&paths.ledger())
            .map_err(|error| Problem::from(error).at(paths.ledger().display()))?;
        let remembered = ledger.read(|records| records.clusters::<Remembered>()).await?;
        let broker = Arc::new(Self {
            paths,
            ledger,
            user: this_user(),
            groups: these_groups(),
            roster: Mutex::new(Roster::new(Arc::clone(&config), remembered)),
            site: RwLock::new(Arc::new(Site::empty(config))),
            sources: Arc::new(tokio::sync::Mutex::new(sources)),
            busy: Busy::default(),
            adopting: tokio::sync::Mutex::default(),
            ledger_trouble: Mutex::default(),
        });
        broker.rebuild().await;
        tokio::spawn(Arc::clone(&broker).watch_configuration());
        tokio::spawn(Arc::clone(&broker).enforce_retention());
        Ok(broker)
    }

    /// Stops following jobs. They go on, and the next daemon takes them up.
    pub async fn stop(&self) {
        self.roster.lock().stopped = true;
        self.site().clusters.values().for_each(|followed| followed.cluster.stop());
        let _ = tokio::time::timeout(STOP_WAIT, self.busy.drained()).await;
        self.remember_last_seen().await;
    }

    fn site(&self) -> Arc<Site> {
        Arc::clone(&self.site.read())
    }

    /// Takes the result of a change that nobody waits for, and keeps its failure for `status`.
    fn stored<T>(&self, result: Result<T, LedgerError>) -> Option<T> {
        let mut trouble = self.ledger_trouble.lock();
        if let (Err(error), None) = (&result, &*trouble) {
            tracing::error!("{error}");
        }
        *trouble = result.as_ref().err().cloned();
        result.ok()
    }
}

fn this_user() -> Owner {
    let uid = Uid::effective();
    let name = User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name);
    Owner { uid: uid.as_raw(), name }
}

fn these_groups() -> Vec<String> {
    let gids = getgroups().unwrap_or_default().into_iter().chain([Gid::effective()]);
    gids.filter_map(|gid| Some(Group::from_gid(gid).ok()??.name)).collect()
}
