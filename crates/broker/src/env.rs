//! All that the broker needs from the outside world, so that a simulation can stand in for it.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use onequeue_adapters::{AdapterFactory, Registry};
use onequeue_api::Daemon;
use onequeue_auth::{LocalUser, Users};
use onequeue_clock::Lease;
use onequeue_config::{Config, Paths, Sources, last_valid};
use onequeue_exec::{Launcher, Runners};
use onequeue_ledger::Ledger;
use onequeue_ledger::postgres::Replication;
use onequeue_model::{Problem, SubmissionId};
use onequeue_spool::JobFilesFactory;
use tokio::sync::watch;

pub struct Environment {
    pub paths: Paths,
    pub ledger: Ledger,
    pub users: Arc<Users>,
    /// The configuration's files as they were at the start, and what they say.
    pub sources: Sources,
    pub config: Arc<Config>,
    pub config_files: Arc<dyn ConfigFiles>,
    pub adapters: Arc<dyn AdapterFactory>,
    pub job_files: Arc<dyn JobFilesFactory>,
    /// For terminals, file browsing, apps, SSH logins and the doctor. Jobs need only the two
    /// factories above.
    pub runners: Arc<Runners>,
    pub random_id: RandomId,
    pub shared_ledger: watch::Receiver<SharedLedger>,
}

/// What is known of a ledger in PostgreSQL. A ledger in SQLite has no daemons here.
#[derive(Clone, Debug, Default)]
pub struct SharedLedger {
    pub daemons: Vec<Daemon>,
    pub replication: Replication,
}

/// The right to use a ledger.
pub struct Tenure {
    pub ledger: Ledger,
    /// No command is run and no job's file is touched while this is not held.
    pub lease: Lease,
    pub shared_ledger: watch::Receiver<SharedLedger>,
}

/// Makes an attempt's submission id, or the random part of a job directory's name.
pub type RandomId = Arc<dyn Fn() -> SubmissionId + Send + Sync>;

/// Where the configuration is read from.
#[async_trait]
pub trait ConfigFiles: Send + Sync {
    /// Reads all the files again. `running` is the configuration that is in force.
    async fn read(&self, running: Arc<Config>) -> Option<Sources>;

    /// Returns the file that is to have the [`Summary`](onequeue_config::Summary), if commands can
    /// read one.
    fn summary_file(&self) -> Option<PathBuf> {
        None
    }
}

#[async_trait]
impl ConfigFiles for Paths {
    fn summary_file(&self) -> Option<PathBuf> {
        Some(self.summary())
    }

    async fn read(&self, running: Arc<Config>) -> Option<Sources> {
        let paths = self.clone();
        tokio::task::spawn_blocking(move || Sources::read(&paths, Some(&running.settings)))
            .await
            .ok()
    }
}

impl Environment {
    /// Uses this host's files, users and commands. With a launcher, the broker serves all the users
    /// of a site.
    pub fn of_this_host(
        paths: Paths,
        launcher: Option<Launcher>,
        tenure: Tenure,
    ) -> Result<Self, Problem> {
        let Tenure { ledger, lease, shared_ledger } = tenure;
        let is_multi_user = launcher.is_some();
        let (sources, config) = last_valid::load(&paths, is_multi_user)?;
        let runners = Arc::new(Runners::new(launcher, paths.connections()).with_lease(lease));
        Ok(Self {
            ledger,
            users: Arc::new(Users::new(LocalUser::this_process(), is_multi_user)),
            sources,
            config: Arc::new(config),
            config_files: Arc::new(paths.clone()),
            adapters: Arc::new(Registry::new(paths.clone(), Arc::clone(&runners))),
            job_files: runners.clone(),
            runners,
            random_id: Arc::new(onequeue_spool::random_id),
            shared_ledger,
            paths,
        })
    }
}
