//! Runs one cluster's commands, unaffected by the daemon's own environment.

use onequeue_config::Commands;
use onequeue_doctor::evidence::Host;
use onequeue_exec::{Command, Output, RunError, Runner};

use super::error_message;
use crate::AdapterError;
use crate::host_probe::probe_host;

/// The variables that any command needs in order to run and to authenticate.
const INHERITED: [&str; 7] =
    ["PATH", "HOME", "USER", "LOGNAME", "LD_LIBRARY_PATH", "KRB5CCNAME", "SSH_AUTH_SOCK"];

pub(crate) struct Client {
    pub commands: Commands,
    /// The scheduler's own variables that its commands inherit as well.
    pub inherited: &'static [&'static str],
    pub runner: Runner,
}

impl Client {
    fn command(&self, program: &str, arguments: Vec<String>, zone: Option<&str>) -> Command {
        let fixed = [("LC_ALL", Some("C")), ("TZ", zone)];
        let fixed =
            fixed.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into())));
        Command {
            program: self.commands.path_of(program),
            arguments,
            inherited: INHERITED
                .iter()
                .chain(self.inherited)
                .map(|name| (*name).to_owned())
                .collect(),
            environment: self.commands.env.clone().into_iter().chain(fixed).collect(),
            ..Command::default()
        }
    }

    /// Probes the host for the doctor, and checks that it has the commands `programs`.
    pub async fn probe_host(&self, programs: &[&str]) -> Host {
        let programs = programs.iter().map(|name| self.commands.path_of(name)).collect();
        let like = Command {
            inherited: vec!["PATH".into()],
            environment: self.commands.env.clone().into_iter().collect(),
            ..Command::default()
        };
        Host { conf: None, ..probe_host(&self.runner, like, programs).await }
    }

    /// Times are printed without their zone, so they are asked for in UTC.
    pub async fn run(&self, program: &str, arguments: &[&str]) -> Result<Output, RunError> {
        let arguments = arguments.iter().map(|argument| (*argument).to_owned()).collect();
        self.runner.run(&self.command(program, arguments, Some("UTC0"))).await
    }

    /// `zone` is the submitter's time zone, in which qsub reads any time among the arguments.
    pub async fn qsub(
        &self,
        arguments: Vec<String>,
        script: Vec<u8>,
        zone: Option<&str>,
    ) -> Result<Output, RunError> {
        self.runner.run(&Command { stdin: script, ..self.command("qsub", arguments, zone) }).await
    }

    /// Returns the stdout of a query. Any failure is an error, never an answer about a job.
    pub async fn query(&self, program: &str, arguments: &[&str]) -> Result<String, AdapterError> {
        let output = self.run(program, arguments).await?;
        match output.code {
            Some(0) => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            _ => Err(AdapterError(error_message(program, &output))),
        }
    }
}
