//! Answers the drop-in Slurm commands.

mod ambiguity;
mod cancel;
mod clusters;
mod control;
mod history;
mod ids;
mod inside;
mod jobs;
mod others;
mod real;
mod update;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use onequeue_api as api;
use onequeue_model::JobId;
use onequeue_shims::{Output, size};

pub(crate) use self::inside::Inside;
use crate::destination::federation;
use crate::site::Site;
use crate::{Broker, BrokerError, Caller, ErrorKind};

pub enum Answer {
    Printed(Output),
    /// It was to change jobs.
    Done(Output),
    Real(api::RealCommand),
}

/// One call.
struct Shim<'a> {
    broker: &'a Arc<Broker>,
    site: Arc<Site>,
    caller: &'a Caller,
    command: &'a str,
    call: &'a api::Call,
    /// How many jobs the call's ids have stood for so far.
    found: AtomicUsize,
}

/// A part of a listing.
struct Section {
    title: Option<String>,
    /// Absent for all.
    clusters: Option<Vec<String>>,
}

impl Section {
    fn has(&self, cluster: &str) -> bool {
        self.clusters.as_ref().is_none_or(|all| all.iter().any(|it| it == cluster))
    }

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

    fn failure(&self, BrokerError { kind, problem }: BrokerError) -> Output {
        let command = self.command;
        match kind {
            ErrorKind::Unavailable => Output::unreachable(command, problem),
            _ => Output::failure(format_args!("{command}: error: {problem}"))
                .failing(format_args!("{command}: {}", problem.hint)),
        }
    }

    /// The clusters of a name, which may be a federation's or a scheduler's own.
    fn clusters_of(&self, name: &str) -> Result<Vec<String>, Output> {
        let is_named = |it: &crate::site::Followed| {
            it.plan.description.as_ref().is_some_and(|it| it.name == name)
        };
        let by_scheduler = || {
            self.site
                .clusters
                .iter()
                .find(|(_, it)| is_named(it))
                .map(|(name, _)| vec![name.clone()])
        };
        let own = self.broker.clusters_named(&self.site, Some(name)).ok().flatten();
        own.or_else(by_scheduler).ok_or_else(|| Output::unknown_cluster(self.command, name))
    }

    /// Where a job goes that names no cluster. Empty if there is no such place.
    fn home(&self) -> Vec<String> {
        let home = self.broker.home(&self.site, self.caller, self.variable("ONEQUEUE_CLUSTER"));
        let members = |(name, _): (String, _)| {
            federation(&self.site, &name).map_or(vec![name], |it| it.clusters.clone())
        };
        home.map(members).unwrap_or_default()
    }

    fn sections(&self, named: Option<&[String]>, only_home: bool) -> Result<Vec<Section>, Output> {
        // A file that stands for a native federation stands for its members' jobs too.
        let with_reach = |clusters: Vec<String>| {
            let reach = |name: &String| {
                self.site.clusters.get(name).map_or(vec![name.clone()], |it| it.plan.reach(name))
            };
            Some(clusters.iter().flat_map(reach).collect())
        };
        let Some(named) = named.filter(|names| !names.is_empty()) else {
            return Ok(vec![Section {
                title: None,
                clusters: only_home.then(|| with_reach(self.home())).flatten(),
            }]);
        };
        if named.iter().any(|name| name == "all") {
            let each = |name: &String| Section {
                title: Some(name.clone()),
                clusters: Some(vec![name.clone()]),
            };
            return Ok(self.site.clusters.keys().map(each).collect());
        }
        let section = |name: &String| {
            Ok(Section { title: Some(name.clone()), clusters: with_reach(self.clusters_of(name)?) })
        };
        named.iter().map(section).collect()
    }

    /// Those of all sections.
    fn scope(sections: &[Section]) -> Section {
        let clusters = sections.iter().map(|it| it.clusters.clone()).collect::<Option<Vec<_>>>();
        Section { title: None, clusters: clusters.map(|all| all.concat()) }
    }

    /// A job that asks about itself may have started since the last poll.
    async fn catch_up_with_caller(&self) -> Option<()> {
        let id = JobId(self.variable("SLURM_JOB_ID")?.parse().ok()?);
        let job = self.broker.ledger.job(id).await.ok()?.filter(|job| job.state.is_waiting())?;
        let clusters: Vec<&String> = job.live_attempts().map(|attempt| &attempt.cluster).collect();
        self.broker.catch_up(&self.site, clusters.into_iter()).await;
        Some(())
    }

    async fn answer(&self) -> Result<Answer, Output> {
        size::check_call(self.command, &self.call.arguments, &self.call.environment)?;
        self.catch_up_with_caller().await;
        let _seat = self.broker.calling.wait_for(self.caller.owner().uid).await;
        match self.command {
            "squeue" => self.squeue().await.map(Answer::Printed),
            "sacct" => self.sacct().await.map(Answer::Printed),
            "sprio" => self.sprio().await.map(Answer::Printed),
            "sinfo" => self.sinfo().await.map(Answer::Printed),
            "scancel" => self.scancel().await.map(Answer::Done),
            "scontrol" => self.scontrol().await,
            "sacctmgr" => self.sacctmgr().await,
            "salloc" | "sbcast" | "srun" | "sstat" => self.real(None).await,
            other => Err(Output::failure(format_args!(
                "there is no command {other:.40} that the daemon answers"
            ))),
        }
    }
}

impl Broker {
    pub async fn drop_in(
        self: &Arc<Self>,
        caller: &Caller,
        command: &str,
        call: &api::Call,
    ) -> Answer {
        let site = self.warmed_up().await;
        let shim = Shim { broker: self, site, caller, command, call, found: AtomicUsize::new(0) };
        match shim.answer().await.unwrap_or_else(Answer::Printed) {
            Answer::Printed(output) => Answer::Printed(output.within_limit(command)),
            other => other,
        }
    }
}
