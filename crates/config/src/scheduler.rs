//! The keys of a cluster's file that say which scheduler it has, and how that is reached.

use std::collections::BTreeMap;
use std::path::PathBuf;

use onequeue_model::Problem;
use serde::Deserialize;

use crate::LocalSettings;
use crate::cluster::{JobSection, OwnKeys};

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

impl Scheduler {
    pub(crate) fn of(job: &JobSection, own: &OwnKeys) -> Result<Self, Problem> {
        // `variables` are the environment variables that Open OnDemand's keys stand for.
        let commands = |bin: Option<String>, variables: &[(&str, &Option<String>)]| Commands {
            bin: own.bin.clone().or(bin).map(PathBuf::from),
            bin_overrides: (job.bin_overrides.iter().flatten())
                .filter_map(|(program, path)| Some((program.clone(), path.clone()?)))
                .collect(),
            env: (variables
                .iter()
                .filter_map(|(name, value)| Some(((*name).into(), (*value).clone()?))))
            .chain(own.env.clone().unwrap_or_default())
            .collect(),
        };
        match job.adapter().as_deref() {
            None => Err(Problem::new(
                "it has no 'job.adapter', so it takes no jobs",
                "add 'job: {adapter: slurm}' if it has a scheduler",
            )),
            Some("local") if job.submit_host.is_some() => Err(Problem::new(
                "the adapter 'local' is this machine, so it cannot have a 'submit_host'",
                "remove 'submit_host', or name the scheduler that runs on that host",
            )),
            Some("local") => Ok(Self::Local(LocalSettings {
                conf: job.conf.clone().map(PathBuf::from),
                qos_priorities: own.qos_priorities.clone().unwrap_or_default(),
                setup: None,
            })),
            Some("slurm") => {
                let commands = commands(job.bin.clone(), &[]);
                let cluster = job.cluster.clone();
                let conf = job.conf.clone().map(PathBuf::from);
                Ok(Self::Slurm(SlurmSettings { cluster, conf, commands }))
            }
            Some("sge") => Ok(Self::GridEngine(
                commands(job.bin.clone(), &[("SGE_ROOT", &job.sge_root)]),
                own.sge.clone().unwrap_or_default(),
            )),
            Some("pbspro") => {
                let bin = job.exec.clone().map(|exec| exec + "/bin").or(job.bin.clone());
                let variables = [("PBS_DEFAULT", &job.host), ("PBS_EXEC", &job.exec)];
                Ok(Self::Pbs(commands(bin, &variables), own.pbspro.clone().unwrap_or_default()))
            }
            Some(other) => Err(Problem::new(
                format!("the adapter '{other}' is not supported"),
                "this version has the adapters slurm, sge, pbspro and local",
            )),
        }
    }
}
