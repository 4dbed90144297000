//! Checks whether the daemon can do its work: the ledger can be written, no spool's disk is full,
//! and no background task is failing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::statvfs::statvfs;
use onequeue_api as api;
use onequeue_ledger::LedgerError;
use onequeue_model::Problem;

use super::Maintenance;
use crate::tasks::TaskStatus;

/// Anybody may ask for the daemon's health, so the result of a disk probe is reused for this long.
const PROBE_LASTS: Duration = Duration::from_secs(1);
const PROBE_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Probes {
    /// When the last probe of the ledger's disk ended, and its result.
    ledger: tokio::sync::Mutex<Option<(Instant, Result<(), LedgerError>)>>,
    /// Held while the spools' disks are checked.
    spools: Arc<tokio::sync::Mutex<()>>,
}

/// Returns the part of a spool's path that is the same for every user. A spool in a home directory
/// has none, and is that user's own concern.
fn shared_part(spool: &str) -> Option<PathBuf> {
    let parts = Path::new(spool).iter().take_while(|part| !part.to_string_lossy().contains("%u"));
    Some(parts.collect::<PathBuf>()).filter(|dir| dir.is_absolute())
}

/// Whether the disk that holds the directory, or would hold it, is out of blocks or of inodes.
fn is_full(dir: &Path) -> bool {
    dir.ancestors().find_map(|dir| statvfs(dir).ok()).is_some_and(|disk| {
        (disk.blocks() > 0 && disk.blocks_available() == 0)
            || (disk.files() > 0 && disk.files_available() == 0)
    })
}

impl Maintenance {
    /// Returns why changes cannot be stored. This tries a write, so the answer is right even while
    /// nobody submits.
    pub async fn ledger_problem(&self) -> Option<Problem> {
        let mut last = self.probes.ledger.lock().await;
        let stands = |(at, result): &(Instant, Result<(), LedgerError>)| {
            at.elapsed() < PROBE_LASTS && (result.is_err() || !self.jobs.ledger.has_failed())
        };
        let result = match last.clone().filter(stands) {
            Some((_, result)) => result,
            None => {
                let probe = tokio::time::timeout(PROBE_WAIT, self.jobs.ledger.probe()).await;
                let silent = || format!("a write has not ended in {} s", PROBE_WAIT.as_secs());
                let result = probe.unwrap_or_else(|_| Err(LedgerError::Io(silent())));
                *last = Some((Instant::now(), result.clone()));
                result
            }
        };
        result.err().map(|error| Problem {
            message: format!("{error}; until it can be, the jobs' states may be out of date"),
            ..error.into()
        })
    }

    /// Returns the first problem of the daemon itself. An unreachable cluster does not count.
    pub async fn problem(&self) -> Option<Problem> {
        match self.ledger_problem().await.or_else(|| self.clusters.tasks.problem()) {
            None => self.spool_problem().await,
            problem => problem,
        }
    }

    /// Names a spool on this host whose disk is full. Only one check runs at a time, in case a disk
    /// hangs.
    async fn spool_problem(&self) -> Option<Problem> {
        let mut shared = Vec::new();
        for (name, managed) in &self.clusters.snapshot().clusters {
            let file = &managed.spec.file;
            let spool = file.spool.as_deref().filter(|_| file.submit_host.is_none());
            shared.extend(spool.and_then(shared_part).map(|dir| (name.clone(), dir)));
        }
        let turn = tokio::time::timeout(PROBE_WAIT, Arc::clone(&self.probes.spools).lock_owned());
        let turn = turn.await.ok()?;
        let look = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            shared.into_iter().find(|(_, dir)| is_full(dir))
        });
        let (name, dir) = tokio::time::timeout(PROBE_WAIT, look).await.ok()?.ok()??;
        let message = format!("the disk of {name}'s spool is full, so it takes no jobs");
        Some(Problem::new(message, "free some space there").at(dir.display()))
    }

    /// Like [`Self::problem`], but cheap enough for every command: it probes the disk only after a
    /// failed write.
    pub async fn known_problem(&self) -> Option<Problem> {
        if self.jobs.ledger.has_failed() {
            self.problem().await
        } else {
            self.clusters.tasks.problem()
        }
    }

    /// Returns each background task's status by its name and cluster. The cluster is empty for a
    /// task that serves all clusters.
    pub fn task_statuses(&self) -> BTreeMap<(&'static str, String), TaskStatus> {
        self.clusters.tasks.statuses()
    }

    pub async fn status(self: &Arc<Self>) -> api::Status {
        self.clusters.reload().await;
        let problem = self.known_problem().await;
        let config = &self.clusters.snapshot().config;
        let not_in_force = |problem: &Problem| Problem {
            message: format!(
                "{}; the configuration from before this edit stays in force",
                problem.message
            ),
            ..problem.clone()
        };
        api::Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            site: self.users.is_multi_user,
            problems: config
                .broken
                .iter()
                .map(not_in_force)
                .chain(problem)
                .map(Into::into)
                .collect(),
            daemons: self.shared_ledger.borrow().daemons.clone(),
            warnings: config.warnings.iter().cloned().map(Into::into).collect(),
        }
    }
}
