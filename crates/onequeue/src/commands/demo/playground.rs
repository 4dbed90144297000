//! The demo's installation, in a temporary directory. It is worked by this binary's own commands,
//! as processes, since only so can their environment be made to lead nowhere else.

use std::fs::{self, Permissions};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use onequeue_config::{Paths, assets};
use onequeue_model::Problem;
use serde::de::{DeserializeOwned, IgnoredAny};
use tempfile::TempDir;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use super::{site, workload};
use crate::terminal;

/// Variables that would lead a command to another daemon or cluster, or change a job.
const STEERING: [&str; 3] = ["ONEQUEUE_", "SBATCH_", "SLURM_"];
const JOBS_END: Duration = Duration::from_secs(30);

pub struct Playground {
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

/// The error that a command has printed.
fn problem_in(stderr: &str) -> Problem {
    let after = |mark| stderr.lines().rev().find_map(|line| line.strip_prefix(mark));
    let message = after("error: ").unwrap_or("a command of the demo has failed");
    Problem::new(message, after("hint: ").unwrap_or("start the demo again"))
}

impl Playground {
    pub fn make(listen: Option<SocketAddr>, assets: Option<PathBuf>) -> Result<Self, Problem> {
        let make = || {
            let mut builder = tempfile::Builder::new();
            let dir = builder.prefix("onequeue-demo.").permissions(Permissions::from_mode(0o700));
            let made = Self { dir: dir.tempdir()?, program: onequeue_adapters::program()?, assets };
            write_all(&made.paths().config, site::files(listen))?;
            write_all(&made.work(), workload::files())?;
            fs::create_dir(made.work().join("logs"))?;
            fs::create_dir(made.paths().demo_switches()).map(|()| made)
        };
        make().map_err(|error: io::Error| {
            let message = format!("the demo's directory cannot be made: {error}");
            Problem::new(message, "set TMPDIR to a directory of yours")
        })
    }

    pub fn paths(&self) -> Paths {
        let home = self.dir.path().join("site");
        Paths { config: home.clone(), state: home.clone(), run: home }
    }

    fn work(&self) -> PathBuf {
        self.dir.path().join("work")
    }

    /// Runs a command, and gives its JSON.
    pub async fn ask<T: DeserializeOwned>(&self, words: &[&str]) -> Result<T, Problem> {
        let mut command = Command::new(&self.program);
        for (name, _) in std::env::vars_os() {
            if STEERING.iter().any(|it| name.as_encoded_bytes().starts_with(it.as_bytes())) {
                command.env_remove(name);
            }
        }
        command.env("ONEQUEUE_HOME", self.paths().config);
        command.envs(self.assets.iter().map(|dir| (assets::VARIABLE, dir)));
        // A group of its own, so that a second Ctrl-C does not cut the clearing up short.
        command.process_group(0).kill_on_drop(true).stdin(Stdio::null());
        let output = command.current_dir(self.work()).arg("--json").args(words).output().await;
        let output = output.map_err(|error| {
            Problem::new(format!("onequeue cannot be run: {error}"), "start the demo again")
        })?;
        let answer = serde_json::from_slice(&output.stdout).ok();
        let answer = answer.filter(|_| output.status.success());
        answer.ok_or_else(|| problem_in(&String::from_utf8_lossy(&output.stderr)))
    }

    /// A refusal ends nothing: whoever plays may have edited the script or the clusters.
    pub async fn submit(&self, job: &str) {
        let words = ["submit", "--output=logs/%x-%j.out", &workload::file_name(job)];
        if let Err(problem) = self.ask::<IgnoredAny>(&words).await {
            terminal::report("warning", &problem);
        }
    }

    pub async fn unfinished(&self) -> Result<usize, Problem> {
        Ok(self.ask::<Vec<IgnoredAny>>(&["jobs"]).await?.len())
    }

    async fn end_jobs(&self) {
        // A cluster that is off would hear of no cancel.
        let _ = fs::remove_dir_all(self.paths().demo_switches());
        while self.unfinished().await.is_ok_and(|count| count > 0) {
            let _ = self.ask::<IgnoredAny>(&["cancel", "--clusters=all"]).await;
            sleep(Duration::from_millis(200)).await;
        }
    }

    pub async fn clear(mut self) -> Result<(), Problem> {
        if timeout(JOBS_END, self.end_jobs()).await.is_err() {
            let problem = Problem::new("some jobs have not ended", "look for them with 'ps x'");
            terminal::report("warning", &problem);
        }
        // A daemon that does not stop when asked does so once its socket is gone.
        let _ = self.ask::<IgnoredAny>(&["stop"]).await;
        self.dir.disable_cleanup(true);
        fs::remove_dir_all(self.dir.path()).map_err(|error| {
            let message = format!("the demo's directory cannot be removed: {error}");
            Problem::new(message, "remove it by hand").at(self.dir.path().display())
        })
    }
}
