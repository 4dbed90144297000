//! Starts the real broker and ledger in the simulated world.

mod adapter;
mod files;
mod link;
mod replies;
mod stall;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use fastrand::Rng;
pub use link::{Link, ScriptNames, VirtualClocks};
use onequeue_auth::{LocalUser, Principal, Users};
use onequeue_broker::Broker;
use onequeue_broker::access::Caller;
use onequeue_broker::env::{ConfigFiles, Environment};
use onequeue_config::{Config, Paths, Sources};
use onequeue_exec::Runners;
use onequeue_ledger::{Ledger, LedgerError, Writer, backup};
use onequeue_model::{Owner, Problem, SubmissionId};
use parking_lot::Mutex;
pub use stall::{Leader, Operation, Stall};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

use crate::scenario::Site;

/// A file system in memory, where SQLite's syncs cost nothing.
const MEMORY: &str = "/dev/shm";

/// The user's home on the daemon's host. It exists only in the simulation.
pub const HOME: &str = "/home/here";

/// A running broker, and the user who calls it.
#[derive(Clone)]
pub struct Client {
    pub broker: Arc<Broker>,
    pub caller: Caller,
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    Ledger(#[from] LedgerError),
    #[error("{0}")]
    Configuration(Problem),
}

/// The daemon's files, which outlive it.
pub struct Installation {
    home: TempDir,
    paths: Paths,
    sources: Sources,
    config: Arc<Config>,
}

/// Nobody edits the configuration during an episode.
struct UnchangedFiles;

#[async_trait]
impl ConfigFiles for UnchangedFiles {
    async fn read(&self, _: Arc<Config>) -> Option<Sources> {
        None
    }
}

/// A runtime whose clock jumps to the next timer whenever all tasks wait. Dropping it kills them all.
pub fn runtime(seed: u64) -> std::io::Result<Runtime> {
    let mut builder = Builder::new_current_thread();
    builder.enable_time().start_paused(true);
    // `select!` and `watch` draw from tokio's own generator, which only this API can seed.
    #[cfg(tokio_unstable)]
    builder.rng_seed(tokio::runtime::RngSeed::from_bytes(&seed.to_le_bytes()));
    #[cfg(not(tokio_unstable))]
    let _ = seed;
    builder.build()
}

impl Installation {
    pub fn new(site: &Site) -> Result<Self, SetupError> {
        let home = tempfile::tempdir_in(MEMORY).or_else(|_| tempfile::tempdir())?;
        let dir = home.path().to_owned();
        let paths = Paths { config: dir.clone(), state: dir.clone(), run: dir };
        fs::write(paths.settings(), &site.settings)?;
        fs::create_dir(paths.clusters())?;
        for cluster in site.clusters.iter().filter(|cluster| cluster.has_file) {
            fs::write(paths.clusters().join(format!("{}.yml", cluster.name)), cluster.file())?;
        }
        let sources = Sources::read(&paths, None);
        let config =
            Arc::new(Config::load(&sources, None, false).map_err(SetupError::Configuration)?);
        Ok(Self { home, paths, sources, config })
    }

    pub fn open_ledger(&self) -> Result<(Ledger, Writer), LedgerError> {
        Ledger::open_without_thread(
            &self.paths.ledger(),
            self.config.settings.first_job_id.get().into(),
        )
    }

    pub fn backup_file(&self) -> std::path::PathBuf {
        self.home.path().join("backup.db")
    }

    /// What an admin does with `cp`, between two commits.
    pub fn copy_ledger(&self) -> std::io::Result<()> {
        fs::copy(self.paths.ledger(), self.backup_file()).map(drop)
    }

    /// Puts the backup in the ledger's place. The daemon must be dead.
    pub fn restore(&self, is_plain_copy: bool) -> Result<(), LedgerError> {
        match is_plain_copy {
            true => drop(fs::copy(self.backup_file(), self.paths.ledger())?),
            false => drop(backup::put_back(
                &mut fs::File::open(self.backup_file())?,
                &self.paths.ledger(),
            )?),
        }
        Ok(())
    }

    pub fn start_broker(
        &self,
        ledger: Ledger,
        link: &Arc<Link>,
        seed: u64,
    ) -> impl Future<Output = Result<Client, Problem>> + use<> {
        let rng = Mutex::new(Rng::with_seed(seed));
        let mut user = LocalUser::this_process();
        user.owner = link.user.clone();
        user.home = HOME.to_owned();
        let users = Arc::new(Users::new(user, false));
        let principal = Principal::new(Arc::clone(&users.own), &users, &self.config.settings);
        // The name of the real directory is random, and would reach the jobs' records.
        let dir = Path::new(HOME).join("onequeue");
        let paths = Paths { config: dir.clone(), state: dir.clone(), run: dir };
        let environment = Environment {
            ledger,
            users,
            sources: self.sources.clone(),
            config: Arc::clone(&self.config),
            config_files: Arc::new(UnchangedFiles),
            adapters: Arc::new(adapter::Schedulers(Arc::clone(link))),
            job_files: Arc::new(files::Hosts(Arc::clone(link))),
            runners: Arc::new(Runners::new(None, paths.connections())),
            random_id: Arc::new(move || SubmissionId::from_random(rng.lock().u128(..))),
            shared_ledger: tokio::sync::watch::channel(Default::default()).1,
            paths,
        };
        async move {
            let broker = Arc::new(Broker::start(environment).await?);
            let caller = broker.callers.caller(principal.map_err(|error| error.problem)?);
            Ok(Client { broker, caller })
        }
    }
}

pub fn user() -> Owner {
    Owner { uid: 1000, name: "ada".to_owned() }
}
