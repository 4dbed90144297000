//! One run of a drop-in command.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use onequeue_api as api;
use onequeue_broker::Broker;
use onequeue_broker::access::Caller;
use onequeue_broker::clusters::SiteSnapshot;
use onequeue_model::{ErrorKind, RequestError};
use onequeue_shims::{Origin, Output, size, srun};

use crate::{Answer, SlurmCompat};

/// How often a job's own command waits for a poll that shows the job's start.
const WAITS_FOR_OWN_START: usize = 8;

/// What all the steps of one command share. Where a method returns `Result<_, Output>`, the error
/// ends the command, and is what the command prints.
pub(crate) struct Invocation<'a> {
    pub slurm: &'a SlurmCompat,
    pub broker: &'a Broker,
    pub site: Arc<SiteSnapshot>,
    pub caller: &'a Caller,
    /// The command's name, such as `squeue`.
    pub command: &'a str,
    /// The command's arguments and environment.
    pub call: &'a api::Call,
    /// How many jobs the command's ids have stood for so far. A request may name only so many.
    pub jobs_found: AtomicUsize,
    pub began: tokio::time::Instant,
}

impl Invocation<'_> {
    pub async fn run(&self) -> Result<Answer, Output> {
        size::check_call(self.command, &self.call.arguments, &self.call.environment)?;
        self.broker.adoption.search_spools_once(self.caller).await;
        self.catch_up_with_calling_job().await;
        let _permit = self.slurm.commands.wait_for(self.caller.owner().uid).await;
        match self.answer().await {
            // Where Slurm's own command cannot be run either, both reasons are given.
            Err(lacking) if lacking.needs_real => self
                .pass_through(None)
                .await
                .map_err(|refusal| Output { stderr: lacking.stderr + &refusal.stderr, ..lacking }),
            answer => answer,
        }
    }

    async fn answer(&self) -> Result<Answer, Output> {
        let Self { call, .. } = self;
        match self.command {
            "srun"
                if srun::read(&call.arguments, &call.environment)? == srun::Request::InOtherJob =>
            {
                self.pass_through(None).await
            }
            "salloc" | "sbatch" | "srun" => self.allocate().await,
            api::OPTION_TAKES_VALUE => Ok(Answer::Report(self.option_takes_value().await)),
            "squeue" => self.squeue().await.map(Answer::Report),
            "sacct" => self.sacct().await.map(Answer::Report),
            "seff" => self.seff().await.map(Answer::Report),
            "sprio" => self.sprio().await.map(Answer::Report),
            "sinfo" => self.sinfo().await.map(Answer::Report),
            "scancel" => self.scancel().await.map(Answer::Change),
            "scontrol" => self.scontrol().await,
            "sacctmgr" => self.sacctmgr().await,
            "sbcast" | "sstat" => self.pass_through(None).await,
            other => Err(Output::failure(format_args!(
                "there is no command {other:.40} that the daemon answers"
            ))),
        }
    }

    pub fn origin(&self) -> Origin {
        Origin {
            user: self.caller.name(),
            group: self.caller.user.group.clone().unwrap_or_default(),
            cluster: self.home_clusters().into_iter().next().unwrap_or_default(),
        }
    }

    pub fn user_name(&self) -> &str {
        &self.caller.owner().name
    }

    /// Returns a variable of the command's environment. An empty one counts as unset.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.call.environment.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Formats one of the broker's errors as a Slurm command would.
    pub fn failure(&self, RequestError { kind, problem }: RequestError) -> Output {
        let command = self.command;
        match kind {
            ErrorKind::Unavailable => Output::unreachable(command, problem),
            _ => {
                let first = Output::failure(format_args!("{command}: error: {problem}"));
                let lines = problem.details.iter().chain([&problem.hint]);
                lines.fold(first, |output, line| output.failing(format_args!("{command}: {line}")))
            }
        }
    }

    /// Polls the clusters of the job that runs this command, if the ledger still has that job as
    /// waiting. The job has started since the last poll, and may be asking about itself.
    async fn catch_up_with_calling_job(&self) {
        // Grid Engine and PBS name no cluster in a job's environment.
        let elsewhere = || self.variable("ONEQUEUE_JOB_ID")?.parse().ok();
        let Some(number) = self.calling_job().map_or_else(elsewhere, |job| job.number()) else {
            return;
        };
        // One wait can be shorter than the pause between two polls of a slow scheduler.
        for _ in 0..WAITS_FOR_OWN_START {
            let found = self.broker.jobs.ledger.job_numbered(number).await.ok().flatten();
            let Some(job) = found.filter(|job| job.state.is_waiting()) else { return };
            let clusters: Vec<_> = job.live_attempts().map(|attempt| &attempt.cluster).collect();
            self.catch_up(clusters).await;
        }
    }

    /// Has these clusters polled, and waits briefly until the ledger reflects their answers.
    pub async fn catch_up(&self, clusters: Vec<&String>) {
        self.broker.clusters.catch_up(&self.site, clusters.into_iter()).await;
    }
}
