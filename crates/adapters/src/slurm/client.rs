//! Runs Slurm's commands against one cluster, unaffected by the daemon's own environment.

use onequeue_config::SlurmSettings;
use onequeue_exec::{Command, Output, RunError, Runner};
use onequeue_model::text::last_words;
use onequeue_spool::JobFiles;

use crate::AdapterError;

/// The only variables that a command inherits: those needed to find and run Slurm, and to
/// authenticate. `SQUEUE_*`, `SBATCH_*` and the like would hide or change jobs.
const INHERITED: [&str; 10] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "LD_LIBRARY_PATH",
    "KRB5CCNAME",
    "SSH_AUTH_SOCK",
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_JWT",
];
/// These select the real commands over the drop-in ones, times in seconds since 1970, and array ids
/// at full length.
const FIXED: [(&str, &str); 4] = [
    (onequeue_spool::steps::WANTS_REAL, "1"),
    ("SLURM_TIME_FORMAT", "%s"),
    ("SLURM_BITSTR_LEN", "0"),
    ("LC_ALL", "C"),
];

#[derive(Clone)]
pub(super) struct Client {
    pub settings: SlurmSettings,
    pub runner: Runner,
}

impl Client {
    /// Returns a client for another cluster's name in `-M`, or with no `-M`.
    pub fn for_cluster(&self, cluster: Option<&str>) -> Self {
        let cluster = cluster.map(str::to_owned);
        Self {
            settings: SlurmSettings { cluster, ..self.settings.clone() },
            runner: self.runner.clone(),
        }
    }

    /// The variables that point Slurm's commands at this cluster.
    pub fn cluster_variables(&self) -> impl Iterator<Item = (String, String)> {
        let conf =
            self.settings.conf.iter().map(|conf| ("SLURM_CONF".into(), conf.display().to_string()));
        conf.chain(self.settings.commands.env.clone())
    }

    fn environment(&self) -> Vec<(String, String)> {
        self.cluster_variables()
            .chain(FIXED.map(|(name, value)| (name.into(), value.into())))
            .collect()
    }

    /// Returns a command that has the variables of Slurm's commands, but no program yet.
    pub fn in_environment(&self) -> Command {
        Command {
            inherited: INHERITED.map(str::to_owned).into(),
            environment: self.environment(),
            ..Command::default()
        }
    }

    pub fn command(&self, program: &str, arguments: Vec<String>, stdin: Vec<u8>) -> Command {
        let cluster_option =
            self.settings.cluster.iter().flat_map(|name| ["-M".to_owned(), name.clone()]);
        Command {
            program: self.settings.commands.path_of(program),
            arguments: cluster_option.chain(arguments).collect(),
            // Slurm's commands retry for a minute when their configuration is missing.
            conf: self.settings.conf.clone(),
            stdin,
            ..self.in_environment()
        }
    }

    pub async fn run(
        &self,
        program: &str,
        arguments: Vec<String>,
        stdin: Vec<u8>,
    ) -> Result<Output, RunError> {
        self.runner.run(&self.command(program, arguments, stdin)).await
    }

    /// Returns the PATH that the commands run with.
    pub async fn search_path(&self) -> String {
        let inherited = match self.runner.is_remote() {
            true => self.runner.login().await.ok().and_then(|login| login.search_path),
            false => std::env::var("PATH").ok(),
        };
        self.settings.commands.env.get("PATH").cloned().or(inherited).unwrap_or_default()
    }

    /// Returns the stdout of a query. Any failure is an error, never an answer about a job.
    pub async fn query(&self, program: &str, arguments: &[&str]) -> Result<Vec<u8>, AdapterError> {
        let arguments = arguments.iter().map(|argument| (*argument).to_owned()).collect();
        let output = self.run(program, arguments, Vec::new()).await?;
        // Some failures to load data from the controller exit with 0.
        if output.code == Some(0) && !output.stderr.contains("slurm_load_") {
            return Ok(output.stdout);
        }
        Err(AdapterError(match last_words(&output.stderr) {
            words if words.is_empty() => format!("{program} failed without a message"),
            words => words,
        }))
    }

    /// Like [`Self::query`], but returns text.
    pub async fn text(&self, program: &str, arguments: &[&str]) -> Result<String, AdapterError> {
        Ok(String::from_utf8_lossy(&self.query(program, arguments).await?).into_owned())
    }
}
