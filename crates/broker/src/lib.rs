//! The daemon's core: it takes jobs and orders, and follows each job to its end.
//!
//! Each cluster has a poller, a surveyor, a chronicler, a reconciler and a dispatcher of its own, so
//! that one that hangs delays no other. One router serves them all. Readers of jobs are answered
//! from the ledger. A scheduler is asked for a reader only for a checkup, for priorities' factors,
//! for its nodes and accounts, and about a native id that the ledger does not know.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod account_checks;
mod accounting;
mod admit;
mod adoption;
pub mod apps;
mod backup;
mod batch;
mod browse;
mod busy;
mod caller;
mod checkup;
mod chronicle;
mod cluster;
mod clusters;
mod crash;
mod destination;
mod dispatch;
mod draft;
mod drain;
mod drop_in;
mod error;
pub mod files;
mod filter;
mod health;
mod hosts;
mod identities;
mod job_list;
mod large_requests;
mod limits;
mod login;
mod logs;
mod lookout;
mod moves;
mod native_array;
mod on_demand;
mod orders;
mod other_users;
mod outlook;
mod people;
mod plan;
mod policy;
mod poll;
mod priority;
mod proxied_browsers;
mod query;
mod quota;
mod rechecks;
mod reconcile;
mod retention;
mod rivals;
mod roster;
mod router;
mod seats;
pub mod shell;
mod sign_ins;
mod site;
mod stage;
mod stock;
mod submit;
mod submit_limit;
mod survey;
mod tasks;
mod tell;
mod tokens;
mod transfer;
mod trends;
mod trial;
mod view;
mod visibility;
mod whole_queue;
mod why;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use browse::{JobPage, Whereabouts};
pub use caller::Caller;
pub use clusters::Pulse;
pub use drop_in::Answer;
pub use error::{BrokerError, ErrorKind};
pub use hosts::Door;
pub use identities::Claims;
use jiff::Timestamp;
use onequeue_adapters::launcher::Launcher;
use onequeue_adapters::{Runner, Runners};
use onequeue_config::{Config, Paths, Settings, Sources};
use onequeue_ledger::{Ledger, LedgerError};
use onequeue_model::{Event, Job, JobId, Owner, Problem, SubmissionId};
pub use outlook::Recency;
use parking_lot::{Mutex, RwLock};
pub use sign_ins::{PortalAddress, Secret, Visitor};
pub use submit::digest;
pub use tasks::TaskStatus;
pub use trial::{Prospect, Prospects};

use crate::account_checks::AccountChecks;
use crate::busy::Busy;
use crate::chronicle::Chronicles;
use crate::health::Probes;
use crate::outlook::Forecasts;
use crate::people::{People, Person};
use crate::plan::Remembered;
use crate::quota::Quotas;
use crate::roster::Roster;
use crate::seats::Seats;
use crate::sign_ins::SignIns;
use crate::site::Site;
use crate::tasks::Tasks;
use crate::trends::Trends;

/// How long a stop waits for the submits that are under way. One that it cuts off is recovered.
const STOP_WAIT: Duration = Duration::from_secs(3);

pub struct Broker {
    paths: Paths,
    ledger: Ledger,
    /// The daemon's own account. A personal daemon serves no other.
    own: Arc<Person>,
    is_site: bool,
    people: People,
    account_checks: AccountChecks,
    runners: Arc<Runners>,
    quotas: Quotas,
    /// Each user's file work that is under way, open terminals, and jobs that are waited for.
    browsing: Seats,
    terminals: Seats,
    lookouts: Seats,
    roster: Mutex<Roster>,
    site: Arc<RwLock<Arc<Site>>>,
    /// The files as last read, and when that began. Locked while they are read again.
    sources: Arc<tokio::sync::Mutex<(Sources, std::time::Instant)>>,
    /// The jobs whose directories are being worked on, and the copies whose submits are under way.
    busy: Busy<JobId>,
    in_flight: Busy<SubmissionId>,
    /// The jobs whose files are being copied back.
    returning: Busy<JobId>,
    forecasts: Forecasts,
    chronicles: Chronicles,
    trends: Trends,
    sign_ins: SignIns,
    apps: apps::Apps,
    /// The users whose checkups are under way.
    checkups: Busy<u32>,
    wake_router: tokio::sync::Notify,
    /// Bounds the policy's processes.
    judging: tokio::sync::Semaphore,
    /// Members of a federation list the same jobs, so one adopts at a time.
    adopting: tokio::sync::Mutex<()>,
    backing_up: tokio::sync::Mutex<()>,
    /// Each user's lists of jobs and drop-in commands that are under way, and reads of finished jobs.
    listing: Seats,
    calling: Seats,
    reading_history: Seats,
    large_requests: Seats,
    /// The jobs and arrays whose submitters are still waiting for a scheduler's verdict.
    unanswered: Busy<JobId>,
    /// Held while a long answer is written, which takes a thread and much memory.
    printing: tokio::sync::Mutex<()>,
    tasks: Tasks,
    probes: Probes,
    /// The last change that nobody was waiting for could not be stored, and the log says so.
    has_logged_failure: AtomicBool,
}

impl Broker {
    /// The caller must own the ledger. With a launcher, it serves all users of a site.
    pub async fn start(paths: Paths, launcher: Option<Launcher>) -> Result<Arc<Self>, Problem> {
        let sources = Sources::read(&paths, None);
        let config = Arc::new(Config::load(&sources, None, launcher.is_some())?);
        let ledger = Ledger::open(&paths.ledger(), config.settings.first_job_id.get().into())
            .map_err(|error| Problem::from(error).at(paths.ledger().display()))?;
        let remembered = ledger.read(|records| records.clusters::<Remembered>()).await?;
        let (trends, sign_ins) = ledger.read(|it| Ok((it.trends()?, it.sign_ins()?))).await?;
        let broker = Arc::new(Self {
            own: Arc::new(Person::this_process()),
            is_site: launcher.is_some(),
            people: People::default(),
            account_checks: AccountChecks::default(),
            runners: Arc::new(Runners::new(launcher, paths.connections())),
            quotas: Quotas::default(),
            browsing: Seats::new(files::MAX_AT_ONCE),
            terminals: Seats::new(shell::MAX_TERMINALS),
            lookouts: Seats::new(lookout::AT_ONCE),
            paths,
            ledger,
            returning: Busy::default(),
            roster: Mutex::new(Roster::new(Arc::clone(&config), remembered)),
            site: Arc::new(RwLock::new(Arc::new(Site::empty(config)))),
            sources: Arc::new(tokio::sync::Mutex::new((sources, std::time::Instant::now()))),
            busy: Busy::default(),
            in_flight: Busy::default(),
            forecasts: Forecasts::default(),
            chronicles: Chronicles::default(),
            trends: Trends::new(trends),
            sign_ins: SignIns::new(sign_ins),
            apps: apps::Apps::default(),
            checkups: Busy::default(),
            wake_router: tokio::sync::Notify::new(),
            judging: tokio::sync::Semaphore::new(4),
            adopting: tokio::sync::Mutex::default(),
            backing_up: tokio::sync::Mutex::default(),
            listing: Seats::new(limits::LISTS_AT_ONCE),
            calling: Seats::new(limits::CALLS_AT_ONCE),
            reading_history: Seats::new(limits::HISTORIES_AT_ONCE),
            large_requests: Seats::new(1),
            unanswered: Busy::default(),
            printing: tokio::sync::Mutex::default(),
            tasks: Tasks::default(),
            probes: Probes::default(),
            has_logged_failure: AtomicBool::default(),
        });
        broker.rebuild().await;
        broker.spawn("configuration-watcher", Self::watch_configuration);
        broker.spawn("router", Self::route);
        broker.spawn("retention", Self::enforce_retention);
        broker.spawn("trend-keeper", Self::keep_trends);
        broker.ledger.open_jobs(|job| job.app.is_some()).iter().for_each(|job| broker.watch(job));
        Ok(broker)
    }

    /// Starts a supervised task that serves all clusters.
    fn spawn<F>(self: &Arc<Self>, name: &'static str, task: fn(Arc<Self>) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let broker = Arc::clone(self);
        tokio::spawn(self.tasks.supervise(name, "", move || task(Arc::clone(&broker))));
    }

    /// Stops following jobs. They go on, and the next daemon takes them up.
    pub async fn stop(&self) {
        self.roster.lock().stopped = true;
        self.site().clusters.values().for_each(|followed| followed.cluster.stop());
        let _ = tokio::time::timeout(STOP_WAIT, self.in_flight.drained()).await;
        self.remember_last_seen().await;
        self.store_trends().await;
    }

    pub fn with_settings<T>(&self, read: impl FnOnce(&Settings) -> T) -> T {
        read(&self.site().config.settings)
    }

    pub fn paths(&self) -> &Paths {
        &self.paths
    }

    pub fn is_site(&self) -> bool {
        self.is_site
    }

    /// What acts as a user, on this host or on one that is reached by SSH.
    fn runner(&self, user: &Owner, host: Option<&str>) -> Runner {
        self.runners.get(Some(user.uid), host, self.site().deadline())
    }

    /// What reaches a job's directory.
    fn spool_runner(&self, job: &Job) -> Runner {
        self.runner(&job.owner, job.spool.as_ref().and_then(|spool| spool.host.as_deref()))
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

    /// Takes the result of a change that nobody waits for, and logs the first failure of a series.
    fn stored<T>(&self, result: Result<T, LedgerError>) -> Option<T> {
        let was_logged = self.has_logged_failure.swap(result.is_err(), Ordering::Relaxed);
        if let (Err(error), false) = (&result, was_logged) {
            tracing::error!("{error}");
        }
        result.ok()
    }
}
