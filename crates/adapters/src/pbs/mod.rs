//! OpenPBS and PBS Professional, through their own commands.
//!
//! Each task of an array is a job of its own here, since a subjob cannot be held or released alone.

pub(crate) mod fuzz;
mod json;
mod layout;
mod search;
mod status;
mod submit;
mod usage;

use std::collections::HashMap;

use async_trait::async_trait;
use onequeue_config::{Commands, PbsKeys};
use onequeue_doctor::evidence::{Host, Slurm};
use onequeue_exec::Runner;
use onequeue_model::control::JobAction;
use onequeue_model::dispatch::Submitted;
use onequeue_model::layout::ClusterLayout;
use onequeue_model::lifecycle::CommandKind;
use onequeue_model::{Listing, NativeOption, Problem, Record, Resources};
use onequeue_spool::JobFiles;
use parking_lot::Mutex;

use self::json::Object;
use self::search::Trace;
use crate::capabilities::{Accounting, AccountingQuery, Diagnostics, Messages, UsageRecords};
use crate::error::parse_blocking;
use crate::qsub::options::Syntax;
use crate::qsub::{Client, Phrases, error_message};
use crate::{
    Adapter, AdapterError, ListQuery, Refusal, SchedulerInfo, SubmitRequest, cancel_waiting,
};

const SYNTAX: Syntax = Syntax {
    own_option: "pbs",
    reserved: "-- -C -e -f -G -h -I -J -j -k -N -o -R -r -S -u -V -X -z",
    without_value: "",
    with_two_values: "",
    joins_values: true,
};

const PHRASES: Phrases = Phrases {
    communication_failure: &[
        "cannot connect to server",
        "Couldn't connect",
        "Connection refused",
        "Connection reset",
        "Connection timed out",
        "Communication failure",
        "End of File",
        "Premature end of message",
        "Protocol failure",
    ],
    temporary_refusal: &["Queue is not enabled", "would exceed", "Maximum number of jobs"],
    rejection: &["qsub: "],
    id_in: |line| {
        let (number, server) = line.split_once('.')?;
        let is_host = |c: char| c.is_ascii_alphanumeric() || "._-:".contains(c);
        let is_server = server.contains(char::is_alphabetic) && server.chars().all(is_host);
        (number.parse::<u64>().is_ok() && is_server).then_some(line)
    },
};

pub(crate) struct Pbs {
    name: String,
    client: Client,
    keys: PbsKeys,
    default_queue: Mutex<Option<String>>,
    own_server: tokio::sync::OnceCell<String>,
    /// Each tracked job that was last seen on another server, with that server's name.
    places: Mutex<HashMap<String, String>>,
}

impl Pbs {
    pub fn new(name: &str, commands: &Commands, keys: &PbsKeys, runner: Runner) -> Self {
        // A cluster file that names its server must not inherit the server in the daemon's
        // environment.
        let is_explicit = ["PBS_DEFAULT", "PBS_SERVER", "PBS_CONF_FILE"]
            .iter()
            .any(|variable| commands.env.contains_key(*variable));
        let inherited: &[&str] = match is_explicit {
            true => &["PBS_CONF_FILE", "PBS_EXEC"],
            false => &["PBS_CONF_FILE", "PBS_EXEC", "PBS_DEFAULT", "PBS_SERVER"],
        };
        let client = Client { commands: commands.clone(), inherited, runner };
        Self {
            name: name.to_owned(),
            client,
            keys: keys.clone(),
            default_queue: Mutex::default(),
            own_server: Default::default(),
            places: Mutex::default(),
        }
    }

    async fn section(&self, command: &[&str], name: &'static str) -> Result<Object, AdapterError> {
        let Some((program, options)) = command.split_first() else { return Ok(Object::new()) };
        let output = self.client.query(program, &[options, &["-F", "json"]].concat()).await?;
        parse_blocking(move || Ok(json::section(&output, name)?.1)).await
    }
}

#[async_trait]
impl Adapter for Pbs {
    fn check(&self, options: &[NativeOption]) -> Result<Vec<Problem>, Problem> {
        SYNTAX.check(options).map(|()| Vec::new())
    }

    fn check_resources(
        &self,
        asked: &Resources,
        options: &[NativeOption],
        _scheduler: &SchedulerInfo,
    ) -> Result<(), Problem> {
        submit::scheduling_options(asked, options, &self.keys).map(drop)
    }

    fn own_option(&self) -> Option<&'static str> {
        Some(SYNTAX.own_option)
    }

    async fn describe(&self) -> Result<SchedulerInfo, AdapterError> {
        let (name, server) = (self.section(&["qstat", "-Bf"], "Server").await?.into_iter().next())
            .ok_or_else(|| AdapterError("qstat: its answer describes no server".to_owned()))?;
        *self.default_queue.lock() = json::text(&server, "/default_queue").map(str::to_owned);
        Ok(SchedulerInfo {
            controller: format!("pbs:{}", json::text(&server, "/server_host").unwrap_or(&name)),
            name,
            version: json::text(&server, "/pbs_version").map(str::to_owned),
            has_accounting: json::is_true(&server, "/job_history_enable")
                || !self.keys.servers.is_empty(),
            // The history may be short, and a job's owner can remove the job from it.
            accounting_has_gaps: true,
            hides_jobs: !json::is_true(&server, "/query_other_jobs"),
            ..SchedulerInfo::default()
        })
    }

    async fn nodes(&self, _full: bool) -> Result<ClusterLayout, AdapterError> {
        let (nodes, queues) = tokio::try_join!(
            self.section(&["pbsnodes", "-a"], "nodes"),
            self.section(&["qstat", "-Qf"], "Queue"),
        )?;
        Ok(layout::of(&nodes, &queues, self.default_queue.lock().as_deref(), &self.keys))
    }

    async fn list(&self, query: ListQuery<'_>) -> Result<Listing, AdapterError> {
        let user = match query.own_only {
            true => Some(self.client.runner.login().await?.owner.name),
            false => None,
        };
        let asked_at = onequeue_clock::now();
        self.search(asked_at, &(query.tracked)(), user.as_deref()).await
    }

    async fn submit(&self, submit: &SubmitRequest<'_>) -> Submitted {
        self.send(submit)
            .await
            .unwrap_or_else(|problem| Submitted::Rejected(format!("it {}", problem.message)))
    }

    async fn control(
        &self,
        instruction: &CommandKind,
        native_ids: &[String],
    ) -> Result<Vec<Refusal>, AdapterError> {
        let program = match instruction {
            CommandKind::Apply(JobAction::Cancel) => "qdel",
            CommandKind::Apply(JobAction::Hold) => "qhold",
            CommandKind::Apply(JobAction::Release) => "qrls",
            CommandKind::Apply(JobAction::Requeue) => "qrerun",
            CommandKind::CancelWaiting => {
                return cancel_waiting::by_holding(self, native_ids).await;
            }
            CommandKind::KeepTo(_) | CommandKind::Unpark(_) => return Ok(Vec::new()),
        };
        let mut refusals = Vec::new();
        let mut failure = None;
        // Each command gets one id, since the jobs may be on different servers and the exit code
        // covers only one.
        for native_id in native_ids {
            let output = self.client.run(program, &[native_id]).await?;
            let why = error_message(program, &output);
            match output.code {
                // The next listing will show that a job is gone.
                Some(0 | 35 | 153) => {}
                _ if PHRASES.is_communication_failure(&output) => failure = Some(AdapterError(why)),
                _ => refusals.push(Refusal { native_id: native_id.clone(), why }),
            }
        }
        failure.filter(|_| refusals.is_empty()).map_or(Ok(refusals), Err)
    }

    fn accounting(&self) -> Option<&dyn Accounting> {
        Some(self)
    }

    fn messages(&self) -> Option<&dyn Messages> {
        Some(self)
    }

    fn usage_records(&self) -> Option<&dyn UsageRecords> {
        Some(self)
    }

    fn diagnostics(&self) -> Option<&dyn Diagnostics> {
        Some(self)
    }
}

#[async_trait]
impl Accounting for Pbs {
    async fn final_records(
        &self,
        attempts: &[AccountingQuery],
    ) -> Result<Vec<Option<Record>>, AdapterError> {
        let mut ids: Vec<&str> =
            attempts.iter().map(|attempt| attempt.native_id.as_str()).collect();
        ids.sort_unstable();
        ids.dedup();
        let traces = self.history(&ids).await;
        let record = |attempt: &AccountingQuery| match traces.get(&attempt.native_id) {
            Some(Trace::Found(job)) if job.is(attempt) => Ok(job.record()),
            Some(Trace::Unknown(Some(why))) => Err(AdapterError(why.clone())),
            _ => Ok(None),
        };
        attempts.iter().map(record).collect()
    }
}

impl Messages for Pbs {
    fn stated_end(&self, messages: &str) -> Option<Record> {
        status::stated_end(messages)
    }
}

#[async_trait]
impl Diagnostics for Pbs {
    async fn probe(&self) -> (Host, Option<Slurm>) {
        (self.client.probe_host(&["qsub", "qstat", "qselect", "qdel", "pbsnodes"]).await, None)
    }
}

#[cfg(test)]
mod tests;
