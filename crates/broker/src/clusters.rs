//! The clusters and the daemon as readers see them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use onequeue_api as api;
use onequeue_config::Scheduler;
use onequeue_ledger::Backlog;
use onequeue_model::route::Unavailability;
use onequeue_model::{Poll, Problem, State};

use crate::cluster::{Cluster, Heard};
use crate::plan::Role;
use crate::site::{Followed, Site};
use crate::view::whole_seconds;
use crate::{Broker, Caller};

/// Signs that a cluster's file does not do what its writer meant.
pub(crate) fn doubts(site: &Site, Followed { plan, cluster }: &Followed) -> Vec<Problem> {
    let (name, hint) = (&cluster.name, "give each file its own 'conf' or 'cluster', or remove one");
    let twin = plan.twin.iter().map(|twin| format!("{name} and {twin} reach the same controller"));
    let unaimed = matches!(&plan.scheduler, Scheduler::Slurm(it)
        if it.conf.is_none() && it.cluster.is_none() && it.commands.bin.is_none() && it.commands.env.is_empty());
    let is_slurm = |it: &&Followed| {
        it.plan.role == Role::Configured && matches!(it.plan.scheduler, Scheduler::Slurm(_))
    };
    let is_one_of_several = site.clusters.values().filter(is_slurm).count() > 1;
    let is_here = plan.file.submit_host.is_none();
    let reached = (plan.description.iter())
        .filter(|it| unaimed && is_here && is_one_of_several && !it.name.eq_ignore_ascii_case(name))
        .map(|it| {
            format!("{name} reaches this host's own Slurm cluster, which is named {}", it.name)
        });
    let own = twin.chain(reached).map(|message| Problem::new(message, hint));
    plan.file.warnings.iter().cloned().chain(own).collect()
}

/// Says so if a federation has to choose without knowing the cluster's load.
fn unsurveyed(cluster: &Cluster, federations: &[&str]) -> Option<Problem> {
    (!cluster.access.has_poller() && !federations.is_empty()).then(|| {
        let message = format!(
            "nobody looks at the nodes of {}, so routing in {} never finds room there, nor rules \
             it out for a job that is too large",
            cluster.name,
            federations.join(", ")
        );
        Problem::new(message, "name an account in its file's 'custom.onequeue.poll_user'")
    })
}

fn reach(poll: &Poll) -> (Option<bool>, Option<String>) {
    match poll {
        Poll::NotAsked => (None, Some("it has not answered yet".to_owned())),
        Poll::Answered(_) => (Some(true), None),
        Poll::Silent(why) => (Some(false), Some(why.clone())),
    }
}

/// How one cluster stands, for monitoring. The jobs that have no cluster yet are under no name.
#[derive(Default)]
pub struct Pulse {
    /// Unknown where no one account polls.
    pub answers: Option<bool>,
    pub last_seen: Option<Timestamp>,
    pub poll_took: Duration,
    pub takes_jobs: bool,
    /// Unfinished ones.
    pub jobs: BTreeMap<State, u32>,
    pub stale_jobs: u32,
}

impl Broker {
    pub fn pulses(&self, caller: &Caller) -> BTreeMap<String, Pulse> {
        let pulse = |followed: &Followed| {
            let Heard { poll, last_seen, took, .. } = followed.cluster.heard.read().clone();
            Pulse {
                answers: reach(&poll).0,
                last_seen,
                poll_took: took,
                takes_jobs: followed.unavailability().is_none(),
                ..Pulse::default()
            }
        };
        let mut pulses: BTreeMap<_, _> =
            self.site().clusters.iter().map(|(name, it)| (name.clone(), pulse(it))).collect();
        for job in self.ledger.open_jobs(|job| !job.state.is_final() && caller.knows_of(job)) {
            let pulse = pulses.entry(job.cluster.clone()).or_default();
            let (state, count) =
                job.array.as_ref().map_or((job.state, 1), |it| (it.rest, it.unexpanded.len()));
            *pulse.jobs.entry(state).or_default() += count;
            pulse.stale_jobs += u32::from(job.stale.is_some());
        }
        pulses
    }

    pub async fn clusters(self: &Arc<Self>, caller: &Caller) -> Vec<api::Cluster> {
        self.reload().await;
        let site = self.warmed_up().await;
        site.config
            .clusters
            .iter()
            .map(|(name, config)| self.cluster(&site, caller, name, config))
            .collect()
    }

    pub(crate) fn cluster(
        &self,
        site: &Site,
        caller: &Caller,
        name: &str,
        config: &onequeue_config::Cluster,
    ) -> api::Cluster {
        let usable = self.usable(site, caller, name);
        let may_read = config.readers.include(&caller.person.account());
        let file = config.file.as_ref().ok().filter(|_| may_read);
        let followed = usable.as_ref().ok();
        let viewer =
            |cluster: &Cluster| Some(caller.owner().uid).filter(|_| !cluster.access.has_poller());
        let heard = followed
            .map(|it| it.cluster.heard_as(viewer(&it.cluster), Heard::clone))
            .unwrap_or_default();
        let description = followed.and_then(|it| it.plan.description.as_ref());
        let unavailability = followed.and_then(|it| it.unavailability());
        let layout = self.forecasts.layout(name).filter(|layout| !layout.nodes.is_empty());
        let federations = site.config.settings.federations();
        let federations: Vec<_> =
            federations.filter(|(_, it)| it.clusters.iter().any(|member| member == name)).collect();
        let choosing = federations.iter().filter(|(_, it)| it.clusters.len() > 1);
        let choosing: Vec<&str> = choosing.map(|(name, _)| name.as_str()).collect();
        let unsurveyed = followed.and_then(|it| unsurveyed(&it.cluster, &choosing));
        let ((reachable, reason), hint) = match &usable {
            Ok(_)
                if let Some(Unavailability::Drained(why) | Unavailability::SetAside(why)) =
                    &unavailability =>
            {
                let hint =
                    format!("it gets no new jobs; 'onequeue clusters resume {name}' ends that");
                ((reach(&heard.poll).0, Some(why.clone())), Some(hint))
            }
            Ok(it) if !it.cluster.access.has_poller() && matches!(heard.poll, Poll::NotAsked) => {
                ((None, Some("it is asked only while you have jobs there".to_owned())), None)
            }
            Ok(_) => {
                let silent = matches!(heard.poll, Poll::Silent(_));
                let hint = "its jobs keep their last known state; if this lasts, check its file";
                (reach(&heard.poll), silent.then(|| hint.to_owned()))
            }
            Err(problem) => ((Some(false), Some(problem.to_string())), Some(problem.hint.clone())),
        };
        let warnings = match followed {
            Some(followed) => doubts(site, followed).into_iter(),
            None => file.map(|file| file.warnings.clone()).unwrap_or_default().into_iter(),
        };
        let siblings = (followed.iter().flat_map(|it| it.plan.members.values()))
            .filter_map(|member| site.clusters.get(member))
            .filter(|member| matches!(member.plan.role, Role::Sibling { .. }))
            .map(|Followed { cluster, .. }| {
                let heard = cluster.heard_as(viewer(cluster), Heard::clone);
                let ((reachable, reason), last_seen) =
                    (reach(&heard.poll), heard.last_seen.map(whole_seconds));
                api::Sibling { name: cluster.name.clone(), reachable, reason, last_seen }
            });
        let Backlog { running, waiting } = match caller.knows_of_others_on(name) {
            true => self.ledger.backlog(name),
            false => self.ledger.backlog_of(name, caller.owner().uid),
        };
        api::Cluster {
            name: name.to_owned(),
            title: file.and_then(|file| file.title.clone()),
            adapter: file.and_then(|file| file.adapter.clone()),
            reachable,
            usable: usable.is_ok(),
            reason,
            hint,
            last_seen: heard.last_seen.map(whole_seconds),
            features: file.map(|file| file.features.clone()).unwrap_or_default(),
            native_name: description.map(|it| it.name.clone()),
            version: description.and_then(|it| it.version.clone()),
            capacity: layout.filter(|_| reachable == Some(true)).map(|layout| api::Capacity {
                nodes: layout.nodes.len().try_into().unwrap_or(u32::MAX),
                cpus: layout.cpus(),
                idle_cpus: layout.idle_cpus(),
            }),
            running,
            waiting,
            siblings: siblings.collect(),
            federations: federations.into_iter().map(|(name, _)| name.clone()).collect(),
            drained: matches!(unavailability, Some(Unavailability::Drained(_))),
            set_aside: matches!(unavailability, Some(Unavailability::SetAside(_))),
            submit_host: file.and_then(|file| file.submit_host.clone()),
            warnings: warnings
                .chain(unsurveyed)
                .chain(config.broken_edit.clone().filter(|_| may_read))
                .map(Into::into)
                .collect(),
        }
    }

    pub async fn status(self: &Arc<Self>) -> api::Status {
        self.reload().await;
        let trouble = self.known_trouble().await;
        let config = &self.site().config;
        let not_in_force = |problem: &Problem| Problem {
            message: format!(
                "{}; the configuration from before this edit stays in force",
                problem.message
            ),
            ..problem.clone()
        };
        api::Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            site: self.is_site,
            problems: config
                .broken
                .iter()
                .map(not_in_force)
                .chain(trouble)
                .map(Into::into)
                .collect(),
            warnings: config.warnings.iter().cloned().map(Into::into).collect(),
        }
    }
}
