//! Runs Slurm's commands against one cluster, untouched by the daemon's own environment.

use onequeue_config::SlurmSettings;
use onequeue_exec::{Command, Output, RunError, Runner};
use onequeue_model::text::last_words;

use crate::AdapterError;

/// All that a command inherits: what it takes to find and run Slurm, and to prove who asks.
/// `SQUEUE_*`, `SBATCH_*` and their like would hide jobs or change them.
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
/// The real commands, times as seconds since 1970, and array ids at their full length.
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
    /// The same commands, with another name for `-M` or with none.
    pub fn aimed_at(&self, cluster: Option<&str>) -> Self {
        let cluster = cluster.map(str::to_owned);
        Self {
            settings: SlurmSettings { cluster, ..self.settings.clone() },
            runner: self.runner.clone(),
        }
    }

    /// The variables that lead Slurm's commands to this cluster.
    pub fn aim(&self) -> impl Iterator<Item = (String, String)> {
        let conf =
            self.settings.conf.iter().map(|it| ("SLURM_CONF".into(), it.display().to_string()));
        conf.chain(self.settings.commands.env.clone())
    }

    fn environment(&self) -> Vec<(String, String)> {
        self.aim().chain(FIXED.map(|(name, value)| (name.into(), value.into()))).collect()
    }

    /// Any program, with the variables that Slurm's commands get.
    pub fn in_environment(&self) -> Command {
        Command {
            inherited: INHERITED.map(str::to_owned).into(),
            environment: self.environment(),
            ..Command::default()
        }
    }

    pub async fn run(
        &self,
        program: &str,
        arguments: Vec<String>,
        stdin: Vec<u8>,
    ) -> Result<Output, RunError> {
        let aim = self.settings.cluster.iter().flat_map(|name| ["-M".to_owned(), name.clone()]);
        let command = Command {
            program: self.settings.commands.path_of(program),
            arguments: aim.chain(arguments).collect(),
            // Slurm's commands retry for a minute when their configuration is missing.
            conf: self.settings.conf.clone(),
            stdin,
            ..self.in_environment()
        };
        self.runner.run(&command).await
    }

    /// The output of a query. Any failure is silence: none is an answer about a job.
    pub async fn ask(&self, program: &str, arguments: &[&str]) -> Result<Vec<u8>, AdapterError> {
        let arguments = arguments.iter().map(|argument| (*argument).to_owned()).collect();
        let output = self.run(program, arguments, Vec::new()).await?;
        // Some failures to load exit 0.
        if output.code == Some(0) && !output.stderr.contains("slurm_load_") {
            return Ok(output.stdout);
        }
        Err(AdapterError(match last_words(&output.stderr) {
            words if words.is_empty() => format!("{program} failed without a message"),
            words => words,
        }))
    }

    /// The same, as text.
    pub async fn text(&self, program: &str, arguments: &[&str]) -> Result<String, AdapterError> {
        Ok(String::from_utf8_lossy(&self.ask(program, arguments).await?).into_owned())
    }
}
