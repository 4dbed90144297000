//! A job in the local queue. Its files are a stored format: supervisors outlive an upgrade.
//!
//! ```text
//! TOKEN.job      what to run; never changed
//! TOKEN.hold     it is held
//! TOKEN.cancel   it is to be ended
//! TOKEN.lock     locked for as long as its supervisor lives
//! TOKEN.run      when its supervisor began
//! TOKEN.end      how it ended
//! ```

use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use onequeue_model::{Bytes, Export, FileName, JobId, Owner, TimeLimit, Token};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::capacity::{PARTITION, Size};
use crate::{Launch, host_name, launch, spool};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub token: Token,
    pub job: JobId,
    pub owner: Owner,
    pub submitted_at: Timestamp,
    pub(super) size: Size,
    pub time_limit: Option<TimeLimit>,
    pub host: String,
    /// The job's directory in the spool.
    pub dir: PathBuf,
    pub workdir: String,
    pub umask: Option<u32>,
    pub stdin: Option<String>,
    pub stdout: Option<String>,
    pub stderr: Option<String>,
    pub append: bool,
    pub command: Vec<Bytes>,
    /// Start from the user's basic variables, as `--export` without `ALL` does on Slurm.
    pub login_environment: bool,
    pub variables: Vec<(String, String)>,
}

impl Entry {
    pub(super) fn new(cluster: &str, launch: &Launch<'_>, machine: Size) -> Self {
        let Launch { job, request, .. } = launch;
        let host = host_name().split('.').next().unwrap_or_default().to_owned();
        let size = Size::asked(&request.resources, machine);
        let tasks = request.resources.tasks.or(request.resources.tasks_per_node);
        let always = [
            ("SLURM_JOB_ID", job.id.to_string()),
            ("SLURM_JOBID", job.id.to_string()),
            ("SLURM_CLUSTER_NAME", cluster.to_owned()),
            ("SLURM_JOB_PARTITION", PARTITION.to_owned()),
            ("SLURM_JOB_NODELIST", host.clone()),
            ("SLURM_JOB_NUM_NODES", "1".to_owned()),
            ("SLURM_CPUS_ON_NODE", size.cpus.to_string()),
            ("SLURM_SUBMIT_HOST", host.clone()),
            ("PWD", job.workdir.clone()),
        ];
        let if_asked = [
            ("SLURM_NTASKS", tasks),
            ("SLURM_CPUS_PER_TASK", request.resources.cpus_per_task),
            ("SLURM_RESTART_COUNT", Some(job.restarts).filter(|restarts| *restarts > 0)),
        ];
        let if_asked = if_asked.into_iter().filter_map(|(name, n)| Some((name, n?.to_string())));
        let variables = always.into_iter().chain(if_asked).map(|(name, v)| (name.to_owned(), v));
        let dir = launch::directory(job);
        let script = Bytes(dir.join(spool::SCRIPT).into_os_string().into_encoded_bytes());
        let file = |name: &Option<FileName>| name.as_ref().map(|name| name.on_host(&host));
        Self {
            token: launch.token.clone(),
            job: job.id,
            owner: job.owner.clone(),
            submitted_at: Timestamp::now(),
            size,
            time_limit: request.resources.time_limit,
            dir: dir.to_owned(),
            workdir: job.workdir.clone(),
            umask: request.umask,
            stdin: file(&job.stdin),
            stdout: file(&job.stdout),
            stderr: file(&job.stderr),
            append: launch.appends_output(),
            command: launch
                .interpreter()
                .chain([script])
                .chain(request.arguments.clone())
                .collect(),
            login_environment: matches!(request.export, Export::None | Export::Named(_)),
            variables: variables.chain(launch.variables(job)).collect(),
            host,
        }
    }

    /// The job's own id, so that `%j` and `SLURM_JOB_ID` agree.
    pub fn native_id(&self) -> String {
        self.job.to_string()
    }
}

/// The files of one entry.
#[derive(Clone, Debug)]
pub(super) struct Files(pub PathBuf);

impl Files {
    pub fn of(queue: &Path, token: &Token) -> Self {
        Self(queue.join(token.to_string()))
    }

    pub fn path(&self, kind: &str) -> PathBuf {
        self.0.with_extension(kind)
    }

    pub fn read<T: DeserializeOwned>(&self, kind: &str) -> io::Result<T> {
        Ok(serde_json::from_slice(&std::fs::read(self.path(kind))?)?)
    }

    pub fn write(&self, kind: &str, value: &impl Serialize) -> io::Result<()> {
        spool::write_whole(&self.path(kind), &serde_json::to_vec(value)?)?;
        self.0.parent().map_or(Ok(()), spool::sync_dir)
    }
}
