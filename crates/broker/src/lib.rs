//! The daemon's core: it takes jobs and orders, and follows each job to its end.
//!
//! Each cluster has a poller, a surveyor, a reconciler and a dispatcher of its own, so that one that
//! hangs delays no other. One router serves them all. Readers are answered from the ledger and never cause a scheduler call.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod accounting;
mod admit;
mod adoption;
mod busy;
mod cluster;
mod clusters;
mod crash;
mod destination;
mod dispatch;
mod draft;
mod drain;
mod error;
mod filter;
mod limits;
mod logs;
mod moves;
mod orders;
mod outlook;
mod plan;
mod policy;
mod poll;
mod query;
mod reconcile;
mod retention;
mod router;
mod site;
mod submit;
mod survey;
mod tell;
mod view;
mod why;

use std::sync::Arc;
use std::time::Duration;

pub use error::{BrokerError, ErrorKind};
use jiff::Timestamp;
use nix::unistd::{Gid, Group, Uid, User, getgroups};
use onequeue_config::{Config, Paths, Sources};
use onequeue_ledger::{Ledger, LedgerError};
use onequeue_model::{Event, Job, JobId, Owner, Problem, Token};
use parking_lot::{Mutex, RwLock};

use crate::busy::Busy;
use crate::outlook::Forecasts;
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
    /// The jobs whose directories are being worked on, and the copies whose submits are under way.
    busy: Busy<JobId>,
    in_flight: Busy<Token>,
    forecasts: Forecasts,
    wake_router: tokio::sync::Notify,
    /// Bounds the policy's processes.
    judging: tokio::sync::Semaphore,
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
            in_flight: Busy::default(),
            forecasts: Forecasts::default(),
            wake_router: tokio::sync::Notify::new(),
            judging: tokio::sync::Semaphore::new(4),
            adopting: tokio::sync::Mutex::default(),
            ledger_trouble: Mutex::default(),
        });
        broker.rebuild().await;
        tokio::spawn(Arc::clone(&broker).watch_configuration());
        tokio::spawn(Arc::clone(&broker).route());
        tokio::spawn(Arc::clone(&broker).enforce_retention());
        Ok(broker)
    }

    /// Stops following jobs. They go on, and the next daemon takes them up.
    pub async fn stop(&self) {
        self.roster.lock().stopped = true;
        self.site().clusters.values().for_each(|followed| followed.cluster.stop());
        let _ = tokio::time::timeout(STOP_WAIT, self.in_flight.drained()).await;
        self.remember_last_seen().await;
    }

    fn site(&self) -> Arc<Site> {
        Arc::clone(&self.site.read())
    }

    /// Changes some jobs in one commit, which nobody waits for.
    async fn update_each(
        &self,
        ids: Vec<JobId>,
        change: impl Fn(&mut Job, Timestamp) -> Vec<Event> + Send + 'static,
    ) {
        let write = self.ledger.write(move |transaction| {
            let change = |job: &mut Job, now| ((), change(job, now));
            ids.into_iter().try_for_each(|id| transaction.update(id, change).map(drop))
        });
        self.stored(write.await);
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
