//! The only owner of what is known about the clusters.
//!
//! The registry turns the configuration into a [`SiteSnapshot`], which other components read. Each
//! cluster has its own pollers, so a cluster that hangs delays no other.

mod catch_up;
mod cluster;
mod controller_starts;
mod job_poller;
mod load_cache;
mod logins;
mod names;
mod node_poller;
mod on_demand;
mod quarantine;
mod registry;
mod snapshot;
mod summary;
mod topology;
mod trends;
mod warnings;
mod whole_queue;

use std::path::PathBuf;
use std::sync::Arc;

use onequeue_adapters::AdapterFactory;
use onequeue_auth::Users;
use onequeue_config::{ClusterFile, Config, Paths, Settings, Sources};
use onequeue_exec::{Runner, Runners};
use onequeue_ledger::LedgerError;
use onequeue_model::{Job, Owner};
use onequeue_spool::{JobFiles, JobFilesFactory, Login};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

pub use self::cluster::Cluster;
pub(crate) use self::cluster::{PollStatus, rest_after};
pub(crate) use self::job_poller::with_ssh_advice;
use self::load_cache::LoadCache;
pub use self::load_cache::Recency;
pub use self::names::{federation, items, members_of, unknown_cluster};
pub use self::on_demand::OnDemand;
use self::registry::Registry;
pub(crate) use self::snapshot::LatestSnapshot;
pub use self::snapshot::{ManagedCluster, SiteSnapshot};
pub use self::topology::Role;
pub(crate) use self::topology::SubmitTarget;
use self::topology::{ClusterRecord, ClusterSpec};
use self::trends::Trends;
pub(crate) use self::warnings::{file_warnings, unpolled_nodes_warning};
use crate::env::{ConfigFiles, Environment};
use crate::jobs::Jobs;
use crate::tasks::Tasks;

pub struct Clusters {
    pub paths: Paths,
    pub tasks: Tasks,
    /// The load of each cluster, as routing reads it.
    pub loads: LoadCache,
    pub trends: Trends,
    /// Wakes the router when the set of clusters or a cluster's load has changed.
    pub changed: Notify,
    pub adapters: Arc<dyn AdapterFactory>,
    job_files: Arc<dyn JobFilesFactory>,
    pub runners: Arc<Runners>,
    users: Arc<Users>,
    jobs: Arc<Jobs>,
    registry: Mutex<Registry>,
    latest: LatestSnapshot,
    config: watch::Sender<Arc<Config>>,
    config_files: Arc<dyn ConfigFiles>,
    /// The files as last read, and when that reading began. Locked while they are read again.
    sources: Arc<tokio::sync::Mutex<(Sources, tokio::time::Instant)>>,
    /// Held while the summary is made and written, so that an older one never replaces a newer one.
    summary_lock: tokio::sync::Mutex<()>,
}

impl Clusters {
    /// Loads what the ledger remembers of the clusters. None is polled before [`Self::start`].
    pub(crate) async fn open(
        environment: Environment,
        jobs: &Arc<Jobs>,
    ) -> Result<Self, LedgerError> {
        let Environment {
            paths,
            ledger,
            users,
            sources,
            config,
            config_files,
            adapters,
            job_files,
            runners,
            ..
        } = environment;
        let stored = ledger.read(|records| records.clusters::<ClusterRecord>()).await?;
        let trends = ledger.read(|records| records.trends()).await?;
        Ok(Self {
            tasks: Tasks::default(),
            loads: LoadCache::default(),
            trends: Trends::new(trends),
            changed: Notify::new(),
            adapters,
            job_files,
            runners,
            users,
            jobs: Arc::clone(jobs),
            registry: Mutex::new(Registry::new(Arc::clone(&config), stored)),
            latest: LatestSnapshot::new(SiteSnapshot::empty(Arc::clone(&config), paths.clone())),
            config: watch::Sender::new(config),
            config_files,
            sources: Arc::new(tokio::sync::Mutex::new((sources, tokio::time::Instant::now()))),
            summary_lock: tokio::sync::Mutex::default(),
            paths,
        })
    }

    pub(crate) async fn start(self: &Arc<Self>) {
        self.rebuild().await;
        self.tasks.spawn("configuration-watcher", self, Self::watch_configuration);
        self.tasks.spawn("trend-keeper", self, Self::keep_trends);
    }

    /// Returns a handle that always gives the latest snapshot.
    pub(crate) fn latest(&self) -> LatestSnapshot {
        self.latest.clone()
    }

    /// Returns a handle that always gives the configuration in force.
    pub fn config(&self) -> watch::Receiver<Arc<Config>> {
        self.config.subscribe()
    }

    pub fn with_settings<T>(&self, read: impl FnOnce(&Settings) -> T) -> T {
        read(&self.snapshot().config.settings)
    }

    /// Returns a runner that acts as the user, on this host or on one that is reached by SSH.
    pub fn runner(&self, user: &Owner, host: Option<&str>) -> Runner {
        self.runners.get(Some(user.uid), host, self.snapshot().deadline())
    }

    /// A user's files, on this host or on one that is reached by SSH.
    pub fn files(&self, user: &Owner, host: Option<&str>) -> Arc<dyn JobFiles> {
        self.job_files.job_files(Some(user.uid), host, self.snapshot().deadline())
    }

    /// The owner's files on the host that has the job's directory.
    pub fn spool_files(&self, job: &Job) -> Arc<dyn JobFiles> {
        self.files(&job.owner, job.spool().and_then(|spool| spool.host.as_deref()))
    }

    pub fn snapshot(&self) -> Arc<SiteSnapshot> {
        self.latest.get()
    }

    pub(crate) fn spool_of(&self, spec: &ClusterSpec, account: &Login) -> PathBuf {
        spool_of(&spec.file, &self.paths, self.users.is_multi_user, account)
    }
}

/// Returns a user's spool for a cluster.
pub fn spool_of(file: &ClusterFile, paths: &Paths, is_site: bool, account: &Login) -> PathBuf {
    match &file.spool {
        None if !is_site && file.submit_host.is_none() => paths.spool(),
        spool => account.expand(spool.as_deref().unwrap_or(USUAL_SPOOL)).into(),
    }
}

const USUAL_SPOOL: &str = "~/.onequeue/spool";
