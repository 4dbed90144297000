//! Describes the clusters to users and to monitoring.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use onequeue_api as api;
use onequeue_clock::whole_seconds;
use onequeue_ledger::Backlog;
use onequeue_model::layout::ClusterLayout;
use onequeue_model::routing::{Drain, Unavailability};
use onequeue_model::trend::Trend;
use onequeue_model::usage::Run;
use onequeue_model::usage::tally::Tally;
use onequeue_model::{Poll, State};

use super::Query;
use crate::access::Caller;
use crate::clusters::{
    Cluster, ManagedCluster, PollStatus, Role, SiteSnapshot, file_warnings, unpolled_nodes_warning,
};

fn reach(poll: &Poll) -> (Option<bool>, Option<String>) {
    match poll {
        Poll::NotAsked => (None, Some("it has not answered yet".to_owned())),
        Poll::Answered(_) => (Some(true), None),
        Poll::Unreachable(why) => (Some(false), Some(why.clone())),
    }
}

/// One cluster's figures for monitoring. Jobs that have no cluster yet are counted under the empty
/// name.
#[derive(Default)]
pub struct ClusterMetrics {
    /// `None` before the first poll, and on a cluster where each user polls.
    pub answers: Option<bool>,
    pub last_seen: Option<Timestamp>,
    pub poll_took: Duration,
    pub takes_jobs: bool,
    /// The number of unfinished jobs in each state.
    pub jobs: BTreeMap<State, u32>,
    pub stale_jobs: u32,
    /// The CPUs of the jobs that are running.
    pub cpus_in_use: u64,
    /// `None` if the caller may not know of other users' finished jobs there.
    pub tally: Option<Tally>,
}

impl Query {
    pub fn cluster_metrics(&self, caller: &Caller) -> BTreeMap<String, ClusterMetrics> {
        let metrics_of = |managed: &ManagedCluster| {
            let PollStatus { poll, last_seen, took, .. } = managed.cluster.status.read().clone();
            ClusterMetrics {
                answers: reach(&poll).0,
                last_seen,
                poll_took: took,
                takes_jobs: managed.unavailability().is_none(),
                ..ClusterMetrics::default()
            }
        };
        let mut by_cluster: BTreeMap<_, _> = self
            .clusters
            .snapshot()
            .clusters
            .iter()
            .map(|(name, managed)| (name.clone(), metrics_of(managed)))
            .collect();
        for job in self.jobs.ledger.open_jobs(|job| !job.state.is_final() && caller.knows_of(job)) {
            let metrics = by_cluster.entry(job.cluster.clone()).or_default();
            let (state, count) = job
                .array()
                .map_or((job.state, 1), |array| (array.unexpanded_state, array.unexpanded.len()));
            *metrics.jobs.entry(state).or_default() += count;
            metrics.stale_jobs += u32::from(job.stale.is_some());
            if job.state == State::Running {
                let run = Run::current_of(&job, onequeue_clock::wall());
                metrics.cpus_in_use += run.map_or(0, |run| run.allocation.cpus());
            }
        }
        let mut tallies = self.jobs.ledger.tallies();
        by_cluster.entry(String::new()).or_default();
        for (name, metrics) in &mut by_cluster {
            let is_shown = caller.knows_of_others_on(name) && caller.sees_finished_on(name);
            metrics.tally = is_shown.then(|| tallies.remove(name).unwrap_or_default());
        }
        by_cluster
    }

    pub async fn list_clusters(self: &Arc<Self>, caller: &Caller) -> Vec<api::Cluster> {
        self.clusters.reload().await;
        let site = self.clusters.await_first_polls().await;
        site.config
            .clusters
            .iter()
            .map(|(name, config)| self.cluster_view(&site, caller, name, config))
            .collect()
    }

    pub(crate) fn cluster_view(
        &self,
        site: &SiteSnapshot,
        caller: &Caller,
        name: &str,
        config: &onequeue_config::Cluster,
    ) -> api::Cluster {
        let usable = caller.usable_cluster(site, name);
        let may_read = config.readers.include(&caller.user.account());
        let file = config.file.as_ref().ok().filter(|_| may_read);
        let managed = usable.as_ref().ok();
        let poll_uid =
            |cluster: &Cluster| Some(caller.owner().uid).filter(|_| !cluster.access.has_poller());
        let status = managed
            .map(|managed| {
                managed.cluster.poll_status(poll_uid(&managed.cluster), PollStatus::clone)
            })
            .unwrap_or_default();
        let description = managed.and_then(|managed| managed.spec.description.as_ref());
        let unavailability = managed.and_then(|managed| managed.unavailability());
        let layout = self.clusters.loads.layout(name).filter(|layout| !layout.nodes.is_empty());
        let federations = site.config.settings.federations();
        let federations: Vec<_> = federations
            .filter(|(_, federation)| federation.clusters.iter().any(|member| member == name))
            .collect();
        let choosing = federations.iter().filter(|(_, federation)| federation.clusters.len() > 1);
        let choosing: Vec<&str> = choosing.map(|(name, _)| name.as_str()).collect();
        let unpolled_nodes_warning =
            managed.and_then(|managed| unpolled_nodes_warning(&managed.cluster, &choosing));
        let ((reachable, reason), hint) = match &usable {
            Ok(_)
                if let Some(
                    Unavailability::Drained(Drain { reason: why, .. })
                    | Unavailability::Quarantined(why),
                ) = &unavailability =>
            {
                let hint =
                    format!("it gets no new jobs; 'onequeue clusters resume {name}' ends that");
                ((reach(&status.poll).0, Some(why.clone())), Some(hint))
            }
            Ok(managed)
                if !managed.cluster.access.has_poller()
                    && matches!(status.poll, Poll::NotAsked) =>
            {
                ((None, Some("it is asked only while you have jobs there".to_owned())), None)
            }
            Ok(_) => {
                let is_unreachable = matches!(status.poll, Poll::Unreachable(_));
                let hint = "its jobs keep their last known state; if this lasts, check its file";
                (reach(&status.poll), is_unreachable.then(|| hint.to_owned()))
            }
            Err(problem) => ((Some(false), Some(problem.to_string())), Some(problem.hint.clone())),
        };
        let warnings = match managed {
            Some(managed) => file_warnings(site, managed).into_iter(),
            None => file.map(|file| file.warnings.clone()).unwrap_or_default().into_iter(),
        };
        let siblings = (managed.iter().flat_map(|managed| managed.spec.members.values()))
            .filter_map(|member| site.clusters.get(member))
            .filter(|member| matches!(member.spec.role, Role::Sibling { .. }))
            .map(|ManagedCluster { cluster, .. }| {
                let status = cluster.poll_status(poll_uid(cluster), PollStatus::clone);
                let (reachable, reason) = reach(&status.poll);
                let last_seen = status.last_seen.map(whole_seconds);
                api::Sibling { name: cluster.name.clone(), reachable, reason, last_seen }
            });
        let Backlog { running, waiting } = match caller.knows_of_others_on(name) {
            true => self.jobs.ledger.backlog(name),
            false => self.jobs.ledger.backlog_of(name, caller.owner().uid),
        };
        let now = onequeue_clock::wall();
        let drains = managed.into_iter().flat_map(|managed| managed.spec.drains.remaining(now));
        let drains = drains.map(|drain| api::DrainPeriod {
            from: drain.from,
            until: drain.until,
            reason: drain.reason.clone(),
            in_force: drain.has_begun(now),
        });
        api::Cluster {
            name: name.to_owned(),
            title: file.and_then(|file| file.title.clone()),
            adapter: file.and_then(|file| file.adapter.clone()),
            reachable,
            usable: usable.is_ok(),
            reason,
            hint,
            last_seen: status.last_seen.map(whole_seconds),
            features: file.map(|file| file.features.clone()).unwrap_or_default(),
            native_name: description.map(|description| description.name.clone()),
            version: description.and_then(|description| description.version.clone()),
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
            drains: drains.collect(),
            set_aside: matches!(unavailability, Some(Unavailability::Quarantined(_))),
            submit_host: file.and_then(|file| file.submit_host.clone()),
            warnings: warnings
                .chain(unpolled_nodes_warning)
                .chain(config.broken_edit.clone().filter(|_| may_read))
                .map(Into::into)
                .collect(),
        }
    }

    /// Returns a cluster's nodes as last polled, and its recent use. Both are empty if the caller
    /// may not use the cluster.
    pub fn nodes_and_trend(&self, caller: &Caller, name: &str) -> (Arc<ClusterLayout>, Trend) {
        if !caller.is_admin && caller.usable_cluster(&self.clusters.snapshot(), name).is_err() {
            return Default::default();
        }
        let trend = self.clusters.trends.get(name);
        // A trend counts all users' waiting jobs, so a cluster that hides jobs hides its trend too.
        let trend = trend.filter(|_| caller.knows_of_others_on(name));
        (self.clusters.loads.layout(name).unwrap_or_default(), trend.unwrap_or_default())
    }
}
