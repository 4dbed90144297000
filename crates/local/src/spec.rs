//! The files of a job in the local queue. They are a stored format, since supervisors outlive an
//! upgrade. `TOKEN` is the attempt's submission id.
//!
//! ```text
//! TOKEN.job      what to run; never changed
//! TOKEN.course   what the scheduler has decided for the job
//! TOKEN.hold     the job is held
//! TOKEN.cancel   the job is to be ended
//! TOKEN.lock     locked for as long as its supervisor lives
//! TOKEN.runN     when the supervisor of its run after N requeues began
//! TOKEN.endN     how that run ended
//! ```

use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use onequeue_model::layout::{ClusterLayout, Room};
use onequeue_model::limits::Limits;
use onequeue_model::preemption::Preemptor;
use onequeue_model::routing::Shape;
use onequeue_model::{
    Bytes, Export, FileName, JobId, NativeOption, Owner, Resources, SubmissionId,
};
use onequeue_sched::Preempt;
use onequeue_spool::steps::{self, Place};
use onequeue_spool::{RunSpec, directory, inherited, job_directory};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::machine;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct JobSpec {
    pub token: SubmissionId,
    pub job: JobId,
    /// How many earlier attempts of the job on this cluster were withdrawn. One of them may still
    /// be queued.
    #[serde(default)]
    pub given_up: usize,
    pub owner: Owner,
    pub submitted_at: Timestamp,
    /// The job's id as users see it.
    pub label: String,
    #[serde(default)]
    pub name: String,
    pub resources: Resources,
    pub qos: Option<String>,
    pub requeue: Option<bool>,
    /// The job's restarts before this attempt.
    pub earlier_restarts: u32,
    pub host: String,
    /// The job's directory in the spool.
    pub dir: PathBuf,
    pub workdir: String,
    pub umask: Option<u32>,
    #[serde(default)]
    pub limits: Limits,
    pub stdin: Option<String>,
    pub stdout: Option<String>,
    pub stderr: Option<String>,
    pub append: bool,
    #[serde(default)]
    pub makes_directories: bool,
    pub command: Vec<Bytes>,
    /// Start from the user's basic variables, as `--export` without `ALL` does on Slurm.
    pub login_environment: bool,
    pub variables: Vec<(String, String)>,
}

/// What the scheduler has decided for a job. Only the daemon writes this file, and the job's
/// supervisor watches it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RunState {
    pub restarts: u32,
    /// When the job was last requeued or released. Its age counts from then.
    pub queued_at: Option<Timestamp>,
    pub grant: Grant,
    /// Set while the job is suspended by a preemption, or is to be ended for one.
    pub displaced: Option<Preemption>,
    /// The job that last preempted this one.
    pub preemptor: Option<Preemptor>,
    /// When the job last resumed.
    pub resumed_at: Option<Timestamp>,
    /// The seconds that the job had run when it was last suspended.
    pub ran: i64,
    /// The host on which the run was started, of those that share the queue's directory.
    pub host: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Preemption {
    pub how: Preempt,
    pub at: Timestamp,
}

/// The resources that a run is given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Grant {
    pub partition: String,
    /// Each node's name, and what the run has on that node.
    pub shares: Vec<(String, Room)>,
    /// The indices of the run's GPUs, or `None` if the cluster has no GPUs.
    pub devices: Option<Vec<u64>>,
    pub limit_seconds: Option<i64>,
    /// The run's memory limit.
    pub memory_mb: Option<u64>,
}

impl Grant {
    pub fn nodes(&self) -> String {
        self.shares.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(",")
    }

    /// Returns all the memory of the run's nodes, which is what Slurm gives a job that asks for
    /// none.
    pub fn memory_of_nodes(&self, layout: &ClusterLayout) -> Option<u64> {
        let is_own = |name: &String| self.shares.iter().any(|(own, _)| own == name);
        let nodes = layout.nodes.iter().filter(|node| is_own(&node.name));
        let total = nodes.fold(0_u64, |sum, node| sum.saturating_add(node.size.memory_mb));
        // A node that declares no memory counts as having a huge amount.
        Some(total.min(machine::memory_mb())).filter(|total| *total > 0)
    }

    pub fn cpus(&self) -> u32 {
        self.shares.iter().fold(0, |sum, (_, share)| sum.saturating_add(share.cpus))
    }
}

impl RunState {
    /// Returns the extension of the current run's `run` or `end` file.
    pub fn file(&self, kind: &str) -> String {
        format!("{kind}{}", self.restarts)
    }

    pub fn is_suspended(&self) -> bool {
        self.displaced.is_some_and(|preemption| preemption.how == Preempt::Suspend)
    }
}

impl JobSpec {
    pub(crate) fn new(cluster: &str, run: &RunSpec<'_>) -> Self {
        let RunSpec { job, request, .. } = run;
        let host = machine::short_name();
        let asked = &request.resources;
        let tasks = asked.tasks.or(asked.tasks_per_node).map(|_| Shape::of(asked).tasks);
        let always = [
            ("SLURM_JOB_ID", job.number().to_string()),
            ("SLURM_JOBID", job.number().to_string()),
            ("ONEQUEUE_JOB_ID", job.number().to_string()),
            ("ONEQUEUE_JOB_SLURM_ID", job.number().to_string()),
            ("SLURM_CLUSTER_NAME", cluster.to_owned()),
            ("SLURM_SUBMIT_HOST", host.clone()),
            ("SLURM_NODEID", "0".to_owned()),
            ("SLURM_PROCID", "0".to_owned()),
            ("SLURM_LOCALID", "0".to_owned()),
            ("PWD", job.workdir.clone()),
        ];
        let if_asked =
            [("SLURM_NTASKS", tasks), ("SLURM_CPUS_PER_TASK", request.resources.cpus_per_task)];
        let if_asked = if_asked.into_iter().filter_map(|(name, n)| Some((name, n?.to_string())));
        let array = job.array_id().map(|_| ("SLURM_ARRAY_JOB_ID", job.group_number().to_string()));
        let bin = (Place::Elsewhere.gives_commands(run))
            .then(|| (steps::BIN_VARIABLE, steps::directory(job).display().to_string()));
        let variables = always.into_iter().chain(if_asked).chain(array).chain(bin);
        let variables = variables.map(|(name, value)| (name.to_owned(), value));
        let dir = job_directory(job);
        let script = Bytes(dir.join(directory::SCRIPT).into_os_string().into_encoded_bytes());
        let file = |name: &Option<FileName>| {
            name.as_ref().map(|name| name.path(job.number(), job.group_number(), &host))
        };
        let qos = request.options.iter().rfind(|option| option.name == "qos");
        Self {
            token: run.token.clone(),
            job: job.id,
            given_up: (job.attempts.iter())
                .filter(|attempt| {
                    attempt.submitted_to == cluster
                        && attempt.unwanted.is_some()
                        && attempt.submission_id.as_ref() != Some(run.token)
                })
                .count(),
            owner: job.owner.clone(),
            submitted_at: onequeue_clock::wall(),
            label: job.label(),
            name: job.name.clone(),
            resources: request.resources.clone(),
            qos: qos.and_then(|option| option.value.clone()),
            requeue: NativeOption::requeues(&request.options),
            earlier_restarts: job.restarts,
            dir: dir.to_owned(),
            workdir: job.workdir.clone(),
            umask: request.umask,
            limits: request.propagated_limits().0,
            stdin: file(&job.stdin),
            stdout: file(&job.stdout),
            stderr: file(&job.stderr),
            append: run.appends_output,
            makes_directories: run.makes_output_directories,
            command: (inherited::as_group(request).into_iter())
                .chain(Place::Elsewhere.prelude(run))
                .chain(run.interpreter())
                .chain([script])
                .chain(request.arguments.clone())
                .collect(),
            login_environment: matches!(request.export, Export::None | Export::Named(_)),
            variables: variables
                .chain(run.shared_variables())
                .chain(run.own_variables(job))
                .collect(),
            host,
        }
    }

    pub(crate) fn job(&self, run_state: &RunState) -> onequeue_sched::Job<'_> {
        onequeue_sched::Job {
            user: &self.owner.name,
            resources: &self.resources,
            qos: self.qos.as_deref(),
            requeue: self.requeue,
            queued_at: run_state.queued_at.unwrap_or(self.submitted_at).as_second(),
        }
    }

    /// The variables of one run.
    pub(crate) fn variables(&self, run_state: &RunState) -> impl Iterator<Item = (String, String)> {
        let RunState { grant, restarts, .. } = run_state;
        let restarts =
            Some(self.earlier_restarts.saturating_add(*restarts)).filter(|count| *count > 0);
        let numbers = |all: &Vec<u64>| all.iter().map(u64::to_string).collect::<Vec<_>>().join(",");
        let given = [
            ("SLURM_JOB_PARTITION", Some(grant.partition.clone())),
            ("SLURM_JOB_NODELIST", Some(grant.nodes())),
            ("SLURM_NODELIST", Some(grant.nodes())),
            ("SLURM_NNODES", Some(grant.shares.len().to_string())),
            ("SLURM_GPUS", self.resources.gpus.as_ref().map(|gpus| gpus.count.to_string())),
            (
                "SLURM_JOB_END_TIME",
                grant
                    .limit_seconds
                    .map(|limit| (onequeue_clock::wall().as_second() + limit).to_string()),
            ),
            ("SLURM_JOB_NUM_NODES", Some(grant.shares.len().to_string())),
            ("SLURM_CPUS_ON_NODE", grant.shares.first().map(|(_, share)| share.cpus.to_string())),
            ("SLURM_RESTART_COUNT", restarts.map(|count| count.to_string())),
            ("CUDA_VISIBLE_DEVICES", grant.devices.as_ref().map(numbers)),
        ];
        let given = given.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        self.variables.clone().into_iter().chain(given)
    }

    /// The native id is the ledger's id for the job. A later attempt
    /// gets a suffix, so that the cancel of an earlier attempt does not reach it.
    pub fn native_id(&self) -> String {
        match self.given_up {
            0 => self.job.to_string(),
            count => format!("{}.{count}", self.job),
        }
    }
}

/// The path of a job's files, without their extensions.
#[derive(Clone, Debug)]
pub(crate) struct Files(pub PathBuf);

impl Files {
    pub fn of(queue: &Path, token: &SubmissionId) -> Self {
        Self(queue.join(token.to_string()))
    }

    pub fn path(&self, kind: &str) -> PathBuf {
        self.0.with_extension(kind)
    }

    pub fn read<T: DeserializeOwned>(&self, kind: &str) -> io::Result<T> {
        Ok(serde_json::from_slice(&std::fs::read(self.path(kind))?)?)
    }

    /// Reads the run state. A job that has never been started or released has no such file.
    pub fn run_state(&self) -> io::Result<RunState> {
        match self.read("course") {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(RunState::default()),
            read => read,
        }
    }

    pub fn write(&self, kind: &str, value: &impl Serialize) -> io::Result<()> {
        directory::write_whole(&self.path(kind), &serde_json::to_vec(value)?)?;
        self.0.parent().map_or(Ok(()), directory::sync_dir)
    }
}
