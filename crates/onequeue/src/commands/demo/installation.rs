//! The demo's installation, in a temporary directory. The demo runs this binary's commands as child
//! processes, because only a child can be given an environment that points at no other daemon.

use std::fs::{self, Permissions};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use nix::unistd::{Uid, User};
use onequeue_config::{Paths, assets};
use onequeue_model::Problem;
use serde::de::{DeserializeOwned, IgnoredAny};
use tempfile::TempDir;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use super::{config, workload};
use crate::terminal;

/// Prefixes of the variables that would point a command at another daemon or cluster, or change a
/// job.
const REMOVED_PREFIXES: [&str; 3] = ["ONEQUEUE_", "SBATCH_", "SLURM_"];
const CANCEL_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Installation {
    dir: TempDir,
    program: PathBuf,
    assets: Option<PathBuf>,
}

fn write_all(dir: &Path, files: Vec<(String, String)>) -> io::Result<()> {
    files.into_iter().try_for_each(|(name, text)| {
        let file = dir.join(name);
        file.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(file, text)
    })
}

/// Parses the error that a command has printed.
fn parse_problem(stderr: &str) -> Problem {
    let after = |prefix| stderr.lines().rev().find_map(|line| line.strip_prefix(prefix));
    let message = after("error: ").unwrap_or("a command of the demo has failed");
    Problem::new(message, after("hint: ").unwrap_or("start the demo again"))
}

impl Installation {
    pub fn create(listen: Option<SocketAddr>, assets: Option<PathBuf>) -> Result<Self, Problem> {
        let user = User::from_uid(Uid::effective())
            .ok()
            .flatten()
            .map(|user| user.name)
            .unwrap_or_default();
        let create = || {
            let mut builder = tempfile::Builder::new();
            let dir = builder.prefix("onequeue-demo.").permissions(Permissions::from_mode(0o700));
            let installation =
                Self { dir: dir.tempdir()?, program: onequeue_exec::program()?, assets };
            write_all(&installation.paths().config, config::files(listen, &user))?;
            write_all(&installation.work_dir(), workload::files())?;
            fs::create_dir(installation.work_dir().join("logs"))?;
            fs::create_dir(installation.paths().demo_switches()).map(|()| installation)
        };
        create().map_err(|error: io::Error| {
            let message = format!("the demo's directory cannot be made: {error}");
            Problem::new(message, "set TMPDIR to a directory of yours")
        })
    }

    pub fn paths(&self) -> Paths {
        let home = self.dir.path().join("site");
        Paths { config: home.clone(), state: home.clone(), run: home }
    }

    fn work_dir(&self) -> PathBuf {
        self.dir.path().join("work")
    }

    /// Runs a `onequeue` command, and returns its JSON output.
    pub async fn run_command<T: DeserializeOwned>(&self, words: &[&str]) -> Result<T, Problem> {
        let mut command = Command::new(&self.program);
        for (name, _) in std::env::vars_os() {
            if REMOVED_PREFIXES
                .iter()
                .any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
            {
                command.env_remove(name);
            }
        }
        command.env("ONEQUEUE_HOME", self.paths().config);
        command.envs(self.assets.iter().map(|dir| (assets::VARIABLE, dir)));
        // The command gets its own process group, so that a second Ctrl-C does not interrupt the
        // clean-up.
        command.process_group(0).kill_on_drop(true).stdin(Stdio::null());
        let output = command.current_dir(self.work_dir()).arg("--json").args(words).output().await;
        let output = output.map_err(|error| {
            Problem::new(format!("onequeue cannot be run: {error}"), "start the demo again")
        })?;
        match serde_json::from_slice(&output.stdout) {
            Ok(value) if output.status.success() => Ok(value),
            _ => Err(parse_problem(&String::from_utf8_lossy(&output.stderr))),
        }
    }

    /// Submits a sample job. A rejection is only a warning, because the user may have edited the
    /// script or the clusters.
    pub async fn submit(&self, job: &str) {
        let words = ["submit", "--output=logs/%x-%j.out", &workload::file_name(job)];
        if let Err(problem) = self.run_command::<IgnoredAny>(&words).await {
            terminal::report("warning", &problem);
        }
    }

    pub async fn count_unfinished(&self) -> Result<usize, Problem> {
        Ok(self.run_command::<Vec<IgnoredAny>>(&["jobs"]).await?.len())
    }

    async fn cancel_jobs(&self) {
        // Switch every cluster on, because a cluster that is off would not receive the cancel.
        let _ = fs::remove_dir_all(self.paths().demo_switches());
        while self.count_unfinished().await.is_ok_and(|count| count > 0) {
            let _ = self.run_command::<IgnoredAny>(&["cancel", "--clusters=all"]).await;
            sleep(Duration::from_millis(200)).await;
        }
    }

    pub async fn remove(mut self) -> Result<(), Problem> {
        if timeout(CANCEL_TIMEOUT, self.cancel_jobs()).await.is_err() {
            let problem = Problem::new("some jobs have not ended", "look for them with 'ps x'");
            terminal::report("warning", &problem);
        }
        // If this fails, the daemon still stops once its socket is removed.
        let _ = self.run_command::<IgnoredAny>(&["stop"]).await;
        self.dir.disable_cleanup(true);
        fs::remove_dir_all(self.dir.path()).map_err(|error| {
            let message = format!("the demo's directory cannot be removed: {error}");
            Problem::new(message, "remove it by hand").at(self.dir.path().display())
        })
    }
}
