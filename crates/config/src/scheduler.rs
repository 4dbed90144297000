//! The keys of a cluster's file that say which scheduler it has, and how that is reached.

use std::collections::BTreeMap;
use std::path::PathBuf;

use onequeue_model::Problem;
use serde::Deserialize;

use crate::LocalSettings;
use crate::cluster::{JobSection, OnequeueKeys};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scheduler {
    Slurm(SlurmSettings),
    GridEngine(Commands, GridEngineKeys),
    Pbs(Commands, PbsKeys),
    Local(LocalSettings),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SlurmSettings {
    /// The name for `-M`.
    pub cluster: Option<String>,
    pub conf: Option<PathBuf>,
    pub commands: Commands,
}

/// Where a scheduler's commands are, and the variables that point them at the right server.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Commands {
    pub bin: Option<PathBuf>,
    pub bin_overrides: BTreeMap<String, PathBuf>,
    pub env: BTreeMap<String, String>,
}

impl Commands {
    /// Returns a command's path in `bin`, ignoring `bin_overrides`.
    pub fn in_bin(&self, program: &str) -> PathBuf {
        self.bin.as_ref().map_or_else(|| program.into(), |bin| bin.join(program))
    }

    /// Returns the program to run for a command.
    pub fn path_of(&self, program: &str) -> PathBuf {
        self.bin_overrides.get(program).cloned().unwrap_or_else(|| self.in_bin(program))
    }
}

/// `custom.onequeue.sge`: the site's names for things that the cell's configuration leaves
/// ambiguous.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct GridEngineKeys {
    /// In order of preference.
    pub parallel_environments: Vec<String>,
    pub memory_resource: Option<String>,
    pub gpu_resource: Option<String>,
    pub gpu_model_resource: Option<String>,
    pub exclusive_resource: Option<String>,
    pub account_option: Option<AccountOption>,
}

/// `custom.onequeue.pbspro`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct PbsKeys {
    /// More servers whose jobs are all followed.
    pub servers: Vec<String>,
    pub gpu_resource: Option<String>,
    pub gpu_model_resource: Option<String>,
    pub account_option: Option<AccountOption>,
}

/// The option of qsub's that takes a job's account.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum AccountOption {
    #[serde(rename = "-A")]
    Account,
    #[serde(rename = "-P")]
    Project,
}

type Reader = fn(&JobSection, &OnequeueKeys) -> Result<Scheduler, Problem>;

/// Each value of `job.adapter`, with the function that reads that scheduler's keys.
const ADAPTERS: &[(&str, Reader)] =
    &[("slurm", slurm), ("sge", grid_engine), ("pbspro", pbs), ("local", local)];

/// `variables` are the environment variables that Open OnDemand's keys stand for.
fn commands(
    job: &JobSection,
    custom_keys: &OnequeueKeys,
    variables: &[(&str, &Option<String>)],
) -> Commands {
    Commands {
        bin: custom_keys.bin.as_ref().or(job.bin.as_ref()).map(PathBuf::from),
        bin_overrides: (job.bin_overrides.iter().flatten())
            .filter_map(|(program, path)| Some((program.clone(), path.clone()?)))
            .collect(),
        env: (variables
            .iter()
            .filter_map(|(name, value)| Some(((*name).into(), (*value).clone()?))))
        .chain(custom_keys.env.clone().unwrap_or_default())
        .collect(),
    }
}

fn slurm(job: &JobSection, custom_keys: &OnequeueKeys) -> Result<Scheduler, Problem> {
    Ok(Scheduler::Slurm(SlurmSettings {
        cluster: job.cluster.clone(),
        conf: job.conf.clone().map(PathBuf::from),
        commands: commands(job, custom_keys, &[]),
    }))
}

fn grid_engine(job: &JobSection, custom_keys: &OnequeueKeys) -> Result<Scheduler, Problem> {
    let commands = commands(job, custom_keys, &[("SGE_ROOT", &job.sge_root)]);
    Ok(Scheduler::GridEngine(commands, custom_keys.sge.clone().unwrap_or_default()))
}

fn pbs(job: &JobSection, custom_keys: &OnequeueKeys) -> Result<Scheduler, Problem> {
    let mut commands =
        commands(job, custom_keys, &[("PBS_DEFAULT", &job.host), ("PBS_EXEC", &job.exec)]);
    if let (None, Some(exec)) = (&custom_keys.bin, &job.exec) {
        commands.bin = Some(format!("{exec}/bin").into());
    }
    Ok(Scheduler::Pbs(commands, custom_keys.pbspro.clone().unwrap_or_default()))
}

fn local(job: &JobSection, custom_keys: &OnequeueKeys) -> Result<Scheduler, Problem> {
    if job.submit_host.is_some() {
        return Err(Problem::new(
            "the adapter 'local' is this machine, so it cannot have a 'submit_host'",
            "remove 'submit_host', or name the scheduler that runs on that host",
        ));
    }
    Ok(Scheduler::Local(LocalSettings {
        conf: job.conf.clone().map(PathBuf::from),
        qos_priorities: custom_keys.qos_priorities.clone().unwrap_or_default(),
        setup: None,
    }))
}

/// Other crates ask these questions and do not match on the variants, so a new scheduler changes
/// none of them. What a scheduler itself can tell is in its adapter's capabilities.
impl Scheduler {
    pub(crate) fn of(job: &JobSection, custom_keys: &OnequeueKeys) -> Result<Self, Problem> {
        let Some(adapter) = job.adapter() else {
            return Err(Problem::new(
                "it has no 'job.adapter', so it takes no jobs",
                "add 'job: {adapter: slurm}' if it has a scheduler",
            ));
        };
        if let Some((_, read)) = ADAPTERS.iter().find(|(name, _)| *name == adapter) {
            return read(job, custom_keys);
        }
        let mut names: Vec<&str> = ADAPTERS.iter().map(|(name, _)| *name).collect();
        let last = names.pop().unwrap_or_default();
        Err(Problem::new(
            format!("the adapter '{adapter}' is not supported"),
            format!("this version has the adapters {} and {last}", names.join(", ")),
        ))
    }

    /// The settings of a scheduler that runs inside the daemon.
    pub fn embedded(&self) -> Option<&LocalSettings> {
        if let Self::Local(settings) = self { Some(settings) } else { None }
    }

    /// Whether the scheduler runs inside the daemon. It then has no commands to run as a user, hides
    /// no jobs, runs jobs on the daemon's host, and uses Onequeue's job ids as its own.
    pub fn is_embedded(&self) -> bool {
        self.embedded().is_some()
    }

    /// How to run Slurm's own commands against the cluster, if it has them.
    pub fn slurm_commands(&self) -> Option<&SlurmSettings> {
        if let Self::Slurm(settings) = self { Some(settings) } else { None }
    }

    /// Whether the cluster file picks one member of a native federation by name.
    pub fn names_member(&self) -> bool {
        self.slurm_commands().is_some_and(|settings| settings.cluster.is_some())
    }
}
