//! Answers the drop-in Slurm commands from the broker's jobs. The crate `shims` parses their options
//! and formats their output.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod clusters;
mod history;
mod ids;
mod inventory;
mod jobs;
mod other_users;
mod passthrough;
mod scancel;
mod scontrol;
mod update;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use onequeue_api as api;
use onequeue_broker::Broker;
use onequeue_broker::access::Caller;
use onequeue_broker::clusters::{ManagedCluster, SiteSnapshot, federation};
use onequeue_broker::per_user_limit::PerUserLimit;
use onequeue_broker::query::ClusterScope;
use onequeue_model::{ErrorKind, JobId, RequestError};
use onequeue_shims::{Output, size};

pub use self::inventory::{Inventories, has_associations};

pub struct SlurmCompat {
    broker: Arc<Broker>,
    inventories: Arc<Inventories>,
    /// Each user's commands that are under way.
    calls: PerUserLimit,
    /// Each user's reads of finished jobs.
    history_reads: PerUserLimit,
    /// Held while a long answer is written, which takes a thread and much memory.
    printing: tokio::sync::Mutex<()>,
}

pub enum Answer {
    Report(Output),
    /// It was to change jobs.
    Change(Output),
    RealCommand(api::RealCommand),
}

/// One call.
struct Shim<'a> {
    slurm: &'a SlurmCompat,
    broker: &'a Broker,
    site: Arc<SiteSnapshot>,
    caller: &'a Caller,
    command: &'a str,
    call: &'a api::Call,
    /// How many jobs the call's ids have stood for so far.
    found: AtomicUsize,
}

/// A part of a listing.
struct Section {
    title: Option<String>,
    scope: ClusterScope,
}

impl Section {
    /// As in Slurm, an empty line parts the sections.
    fn begin(&self, is_first: bool, has_header: bool, out: &mut String) {
        out.extend((!is_first && has_header).then_some('\n'));
        out.extend(
            self.title.iter().filter(|_| has_header).map(|name| format!("CLUSTER: {name}\n")),
        );
    }
}

impl Shim<'_> {
    fn me(&self) -> &str {
        &self.caller.owner().name
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.call.environment.get(name).map(String::as_str).filter(|it| !it.is_empty())
    }

    fn failure(&self, RequestError { kind, problem }: RequestError) -> Output {
        let command = self.command;
        match kind {
            ErrorKind::Unavailable => Output::unreachable(command, problem),
            _ => Output::failure(format_args!("{command}: error: {problem}"))
                .failing(format_args!("{command}: {}", problem.hint)),
        }
    }

    /// The clusters of a name, which may be a federation's or a scheduler's own.
    fn clusters_of(&self, name: &str) -> Result<Vec<String>, Output> {
        let is_named =
            |it: &ManagedCluster| it.spec.description.as_ref().is_some_and(|it| it.name == name);
        let by_scheduler = || {
            self.site
                .clusters
                .iter()
                .find(|(_, it)| is_named(it))
                .map(|(name, _)| vec![name.clone()])
        };
        let own = self.broker.clusters.named(&self.site, Some(name)).ok().flatten();
        own.or_else(by_scheduler).ok_or_else(|| Output::unknown_cluster(self.command, name))
    }

    /// Where a job goes that names no cluster. Empty if there is no such place.
    fn home(&self) -> Vec<String> {
        let home = self.caller.home_cluster(&self.site, self.variable("ONEQUEUE_CLUSTER"));
        let members = |(name, _): (String, _)| {
            federation(&self.site, &name).map_or(vec![name], |it| it.clusters.clone())
        };
        home.map(members).unwrap_or_default()
    }

    fn sections(&self, named: Option<&[String]>, only_home: bool) -> Result<Vec<Section>, Output> {
        // A file that stands for a native federation stands for its members' jobs too.
        let with_reach = |clusters: Vec<String>| {
            let reach = |name: &String| {
                self.site.clusters.get(name).map_or(vec![name.clone()], |it| it.spec.reach(name))
            };
            Some(clusters.iter().flat_map(reach).collect())
        };
        let Some(named) = named.filter(|names| !names.is_empty()) else {
            return Ok(vec![Section {
                title: None,
                scope: ClusterScope {
                    clusters: only_home.then(|| with_reach(self.home())).flatten(),
                },
            }]);
        };
        if named.iter().any(|name| name == "all") {
            let each = |name: &String| Section {
                title: Some(name.clone()),
                scope: ClusterScope { clusters: Some(vec![name.clone()]) },
            };
            return Ok(self.site.clusters.keys().map(each).collect());
        }
        let section = |name: &String| {
            Ok(Section {
                title: Some(name.clone()),
                scope: ClusterScope { clusters: with_reach(self.clusters_of(name)?) },
            })
        };
        named.iter().map(section).collect()
    }

    /// Those of all sections.
    fn scope(sections: &[Section]) -> ClusterScope {
        let clusters = sections
            .iter()
            .map(|section| section.scope.clusters.clone())
            .collect::<Option<Vec<_>>>();
        ClusterScope { clusters: clusters.map(|all| all.concat()) }
    }

    /// A job that asks about itself may have started since the last poll.
    async fn catch_up_with_caller(&self) -> Option<()> {
        let id = JobId(self.variable("SLURM_JOB_ID")?.parse().ok()?);
        let job =
            self.broker.jobs.ledger.job(id).await.ok()?.filter(|job| job.state.is_waiting())?;
        let clusters: Vec<&String> = job.live_attempts().map(|attempt| &attempt.cluster).collect();
        self.broker.clusters.catch_up(&self.site, clusters.into_iter()).await;
        Some(())
    }

    async fn answer(&self) -> Result<Answer, Output> {
        size::check_call(self.command, &self.call.arguments, &self.call.environment)?;
        self.catch_up_with_caller().await;
        let _seat = self.slurm.calls.wait_for(self.caller.owner().uid).await;
        match self.command {
            "squeue" => self.squeue().await.map(Answer::Report),
            "sacct" => self.sacct().await.map(Answer::Report),
            "sprio" => self.sprio().await.map(Answer::Report),
            "sinfo" => self.sinfo().await.map(Answer::Report),
            "scancel" => self.scancel().await.map(Answer::Change),
            "scontrol" => self.scontrol().await,
            "sacctmgr" => self.sacctmgr().await,
            "salloc" | "sbcast" | "srun" | "sstat" => self.real(None).await,
            other => Err(Output::failure(format_args!(
                "there is no command {other:.40} that the daemon answers"
            ))),
        }
    }
}

impl SlurmCompat {
    pub fn new(broker: &Arc<Broker>, inventories: &Arc<Inventories>) -> Self {
        Self {
            broker: Arc::clone(broker),
            inventories: Arc::clone(inventories),
            calls: PerUserLimit::new(CALLS_AT_ONCE),
            history_reads: PerUserLimit::new(HISTORIES_AT_ONCE),
            printing: tokio::sync::Mutex::default(),
        }
    }

    pub async fn answer(&self, caller: &Caller, command: &str, call: &api::Call) -> Answer {
        let site = self.broker.clusters.warmed_up().await;
        let shim = Shim {
            slurm: self,
            broker: &self.broker,
            site,
            caller,
            command,
            call,
            found: AtomicUsize::new(0),
        };
        match shim.answer().await.unwrap_or_else(Answer::Report) {
            Answer::Report(output) => Answer::Report(output.within_limit(command)),
            other => other,
        }
    }
}

pub(crate) const CALLS_AT_ONCE: usize = 32;
pub(crate) const HISTORIES_AT_ONCE: usize = 4;
