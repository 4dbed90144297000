//! Prepares a cluster's storage for jobs: creates their directories, and copies their input files.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::join_all;
use onequeue_model::gate::Gate;
use onequeue_model::{Attempt, Job, Request, dispatch};
use onequeue_spool::directory::SPARE_SPOOL;
use onequeue_spool::{Login, remote_workdir};

use super::Dispatch;
use crate::clusters::{ManagedCluster, with_ssh_advice};
use crate::jobs::spool_directory;

/// Variables that describe this host, and would mislead a job on a remote cluster.
const OF_THIS_HOST: [&str; 8] = [
    "PWD",
    "OLDPWD",
    "TMPDIR",
    "DISPLAY",
    "KRB5CCNAME",
    "SSH_AUTH_SOCK",
    "SSH_CONNECTION",
    "XDG_RUNTIME_DIR",
];

pub struct Staged {
    pub request: Request,
    pub gates: Vec<Gate>,
    /// A template for the new attempts, with the host, the login and the working directory filled
    /// in.
    pub attempt: Attempt,
}

/// Why a batch could not be staged. Nothing has been submitted.
pub enum StageError {
    /// The host cannot be reached. This is temporary, so it never fails a job.
    Unreached(String),
    /// Any other error.
    Failed(String),
}

impl StageError {
    pub fn of(error: &io::Error, cluster: &str, what: impl std::fmt::Display) -> Self {
        match error.kind() {
            ErrorKind::NotConnected => Self::Unreached(with_ssh_advice(error.to_string(), cluster)),
            _ => Self::Failed(format!("{what}: {error}")),
        }
    }
}

/// Whether a message says that there is no room. Only its text comes back from an agent or over SSH.
fn is_full(message: &str) -> bool {
    ["uota exceeded", "No space left"].iter().any(|words| message.contains(words))
}

/// Rewrites the job's environment for the remote login that runs it.
fn rewrite_environment(request: &mut Request, account: &Login) {
    request.environment.retain(|name, _| !OF_THIS_HOST.contains(&name.as_str()));
    let name = Some(&account.owner.name);
    let path = account.search_path.as_ref();
    for (variable, value) in
        [("HOME", Some(&account.home)), ("USER", name), ("LOGNAME", name), ("PATH", path)]
    {
        if let Some((old, new)) = request.environment.get_mut(variable).zip(value) {
            *old = new.as_str().into();
        }
    }
}

impl Dispatch {
    /// Stages jobs that belong to one submission.
    pub(crate) async fn stage(
        &self,
        ManagedCluster { spec, cluster }: &ManagedCluster,
        jobs: &[Arc<Job>],
    ) -> Result<Staged, StageError> {
        let lost = || StageError::Failed("the ledger has lost its script".to_owned());
        let first = jobs.first().ok_or_else(lost)?;
        let name = &cluster.name;
        let host = &spec.file.submit_host;
        let request = self.jobs.ledger.request(first).await;
        let mut request =
            request.map_err(|error| StageError::Failed(error.to_string()))?.ok_or_else(lost)?;
        if let Some(variant) = request.variants.remove(name) {
            request = variant;
        }
        // A group is for sharing files, and other storage has groups of its own.
        request.group.take_if(|_| first.routing.needs_staging.contains(name));
        let runner = self.clusters.files(&first.owner, host.as_deref());
        let account = runner.login().await;
        let account = account
            .map_err(|error| StageError::of(&error, name, "its owner cannot be looked up"))?;

        let mut attempt = Attempt {
            host: host.clone(),
            login: host.as_ref().map(|_| account.owner.clone()),
            ..Attempt::default()
        };
        if host.is_some() && first.routing.needs_staging.contains(name) {
            rewrite_environment(&mut request, &account);
            match runner.check_directory(first.workdir.clone().into()).await {
                Err(error) if error.kind() == ErrorKind::NotConnected => {
                    return Err(StageError::of(&error, name, ""));
                }
                _ if request.directory.is_some() => {
                    attempt.remote_workdir = request.directory.clone()
                }
                Err(_) => {
                    let home = account.home.trim_end_matches('/');
                    attempt.remote_workdir = Some(format!("{home}/{}", remote_workdir(first)));
                }
                Ok(()) => {}
            }
            self.copy_in(name, jobs, &attempt).await?;
        }

        let spool = self.clusters.spool_of(spec, &account);
        let gates = match self.stage_in_spool(&spool, name, host, jobs, &request).await {
            // Slurm needs no room outside the working directory, so a full home must not stop a job.
            Err(StageError::Failed(why)) if is_full(&why) && attempt.remote_workdir.is_none() => {
                let spare = format!("{SPARE_SPOOL}{}", account.owner.uid);
                let spare = Path::new(&first.workdir).join(spare);
                let jobs =
                    jobs.iter().map(|job| self.jobs.ledger.open_job(job.id).ok_or_else(lost));
                let jobs = jobs.collect::<Result<Vec<_>, _>>()?;
                let staged = self.stage_in_spool(&spare, name, host, &jobs, &request).await;
                staged.map_err(|_| StageError::Failed(why))
            }
            staged => staged,
        };
        Ok(Staged { gates: gates?, request, attempt })
    }

    /// Creates the jobs' directories in this spool, and returns their gates.
    async fn stage_in_spool(
        &self,
        spool: &Path,
        cluster: &str,
        host: &Option<String>,
        jobs: &[Arc<Job>],
        request: &Request,
    ) -> Result<Vec<Gate>, StageError> {
        let Some(first) = jobs.first() else { return Ok(Vec::new()) };
        let moves = jobs.iter().map(|job| self.move_into_spool(spool, host, job));
        let places = join_all(moves).await.into_iter().collect::<Result<Vec<_>, _>>()?;
        // Raced tasks stay in the spool of their first attempts, which may be on another host.
        let (dirs, mut hosts): (Vec<PathBuf>, Vec<_>) = places.into_iter().unzip();
        let first_dir = dirs.first().map_or(spool, PathBuf::as_path);
        let made = format!("its directory {} cannot be made", first_dir.display());
        let files = self.clusters.files(&first.owner, hosts.pop().flatten().as_deref());
        files.stage(dirs, request).await.map_err(|error| StageError::of(&error, cluster, made))
    }

    /// Moves the job's directory to this spool if need be, and returns the directory and its host.
    /// The old directory is removed first, so that a job never has two start gates.
    async fn move_into_spool(
        &self,
        spool: &Path,
        host: &Option<String>,
        job: &Job,
    ) -> Result<(PathBuf, Option<String>), StageError> {
        let was = job.spool().cloned().unwrap_or_default();
        let new = spool.join(Path::new(&was.dir).file_name().unwrap_or_default());
        if (new == Path::new(&was.dir) && *host == was.host) || job.active_attempt().is_some() {
            return Ok((was.dir.into(), was.host));
        }
        // All attempts are withdrawn, but the old gate may still end in a claim, which would admit
        // a restart.
        if let Some(old) = spool_directory(job)
            && let Err(error) = self.clusters.spool_files(job).remove_directory(old).await
            && job.attempts.iter().any(|attempt| attempt.claim().is_some())
        {
            return Err(StageError::Failed(format!(
                "its gate in {} is out of reach: {error}",
                was.dir
            )));
        }
        let dir = new.display().to_string();
        let to = host.clone();
        let update = self
            .jobs
            .ledger
            .update(job.id, move |job, _| (dispatch::relocate(job, &dir, to), Vec::new()));
        update
            .await
            .map(|_| (new, host.clone()))
            .map_err(|error| StageError::Failed(error.to_string()))
    }

    pub(crate) async fn copy_in(
        &self,
        cluster: &str,
        jobs: &[Arc<Job>],
        attempt: &Attempt,
    ) -> Result<(), StageError> {
        let Some(job) = jobs.first() else { return Ok(()) };
        let here = self.clusters.files(&job.owner, job.routing.origin_host.as_deref());
        let there = self.clusters.files(&job.owner, attempt.host.as_deref());
        let paths = jobs.iter().flat_map(|job| job.copy_in.iter().map(|file| job.path(file, "%N")));
        let files: BTreeSet<_> = paths.collect();
        for file in files {
            let copied = here
                .copy(Path::new(&file), &*there, Path::new(&attempt.path_there(job, &file)))
                .await;
            copied.map_err(|error| {
                StageError::of(
                    &error,
                    cluster,
                    format_args!("{file} cannot be copied to {cluster}"),
                )
            })?;
        }
        Ok(())
    }
}
