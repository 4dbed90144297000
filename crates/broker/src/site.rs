//! The clusters as they are now, and the waits for them to be up to date.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use onequeue_adapters::Description;
use onequeue_config::Config;
use onequeue_model::advance::Rules;
use onequeue_model::{Job, Owner, Poll};

use crate::Broker;
use crate::cluster::Cluster;
use crate::plan::Plan;

/// A snapshot. A change makes a new one.
pub(crate) struct Site {
    pub config: Arc<Config>,
    pub clusters: BTreeMap<String, Followed>,
}

pub(crate) struct Followed {
    pub plan: Plan,
    pub cluster: Arc<Cluster>,
}

impl Site {
    pub fn empty(config: Arc<Config>) -> Self {
        Self { config, clusters: BTreeMap::new() }
    }

    /// The cluster that a copy sent to `home` means by a scheduler's own name.
    pub fn member(&self, home: &str, member: &str) -> Option<&Followed> {
        self.clusters.get(self.clusters.get(home)?.plan.members.get(member)?)
    }

    pub fn member_name(&self, home: &str, member: &str) -> String {
        self.member(home, member).map_or(member, |followed| &followed.cluster.name).to_owned()
    }

    /// The clusters that may list the same jobs as this one, and itself.
    pub fn related(&self, name: &str) -> impl Iterator<Item = &Arc<Cluster>> {
        let names = self.clusters.get(name).into_iter().flat_map(|it| &it.plan.related);
        names.filter_map(|name| Some(&self.clusters.get(name)?.cluster))
    }

    /// The clusters that follow jobs which this one may list.
    pub fn concerned(&self, name: &str) -> impl Iterator<Item = &Arc<Cluster>> {
        let related = self.clusters.get(name).map_or(&[][..], |it| &it.plan.related);
        let all = self.clusters.values().map(|it| &it.cluster);
        all.filter(|it| {
            related.iter().any(|name| *name == it.name || it.watches.read().contains(name))
        })
    }

    /// Has the clusters that may list the job polled soon, and the job looked at.
    pub fn attend_to(&self, job: &Job) {
        let vias = job
            .attempts
            .iter()
            .filter(|attempt| !attempt.gone)
            .map(|attempt| &attempt.submitted_to);
        vias.flat_map(|via| self.related(via)).for_each(|cluster| cluster.expect_change());
        self.wake_reconciler(&job.submitted_to);
    }

    pub fn wake_reconciler(&self, name: &str) {
        self.clusters.get(name).inspect(|it| it.cluster.wake_reconciler.notify_one());
    }

    pub fn rules(&self) -> Rules {
        let seconds = self.config.settings.lost_after_seconds.into();
        Rules { evidence_wait: jiff::SignedDuration::from_secs(seconds) }
    }

    pub fn poll_interval(&self) -> Duration {
        Duration::from_secs(self.config.settings.poll_seconds.get().into())
    }

    pub fn confirm_wait(&self) -> Duration {
        self.config.settings.confirm_seconds.0
    }

    pub fn patience(&self) -> Duration {
        self.config.settings.confirm_seconds.patience()
    }

    pub fn deadline(&self) -> Duration {
        Duration::from_secs(self.config.settings.command_timeout_seconds.get().into())
    }
}

impl Followed {
    /// What the cluster has said of itself, for the jobs of `owner`.
    pub fn description(&self, owner: &Owner) -> Option<Description> {
        match self.cluster.access.has_poller() {
            true => self.plan.description.clone(),
            false => self.cluster.heard_as(Some(owner.uid), |heard| heard.description.clone()),
        }
    }
}

impl Broker {
    /// Waits a moment for the jobs of these clusters to be as a new listing has them.
    pub(crate) async fn catch_up(&self, site: &Site, names: impl Iterator<Item = &String>) {
        let (now, deadline) =
            (onequeue_clock::now(), tokio::time::Instant::now() + 2 * site.patience());
        let clusters: Vec<_> = names.flat_map(|name| site.related(name)).collect();
        clusters.iter().for_each(|cluster| cluster.expect_change());
        for cluster in clusters.iter().filter(|it| matches!(it.poll(), Poll::Answered(_))) {
            let mut reconciled = cluster.reconciled.subscribe();
            let _ =
                tokio::time::timeout_at(deadline, reconciled.wait_for(|as_of| *as_of >= now)).await;
        }
    }

    /// Gives clusters that were only just started a moment for their first answer.
    pub(crate) async fn warmed_up(&self) -> Arc<Site> {
        // Twice, since a first answer can bring siblings to light.
        for _ in 0..2 {
            let site = self.site();
            for Followed { cluster, .. } in site.clusters.values() {
                let mut warm = cluster.warm.subscribe();
                let deadline = cluster.created + site.patience();
                let _ = tokio::time::timeout_at(deadline, warm.wait_for(|warm| *warm)).await;
            }
        }
        self.site()
    }
}
