//! The configuration and the clusters at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use onequeue_adapters::SchedulerInfo;
use onequeue_config::{Config, Paths};
use onequeue_model::lifecycle::Rules;
use onequeue_model::{Job, Owner, dispatch};

use super::cluster::Cluster;
use super::topology::ClusterSpec;

/// A snapshot never changes. A change of the configuration or of a description produces a new one.
pub struct SiteSnapshot {
    pub config: Arc<Config>,
    pub paths: Paths,
    pub clusters: BTreeMap<String, ManagedCluster>,
}

/// Gives the latest snapshot at each moment. A request can outlast a change in what a cluster hides.
#[derive(Clone)]
pub struct LatestSnapshot(Arc<parking_lot::RwLock<Arc<SiteSnapshot>>>);

impl LatestSnapshot {
    pub(super) fn new(site: SiteSnapshot) -> Self {
        Self(Arc::new(Arc::new(site).into()))
    }

    pub fn get(&self) -> Arc<SiteSnapshot> {
        Arc::clone(&self.0.read())
    }

    pub(super) fn set(&self, site: SiteSnapshot) {
        *self.0.write() = Arc::new(site);
    }
}

pub struct ManagedCluster {
    pub spec: ClusterSpec,
    pub cluster: Arc<Cluster>,
}

impl SiteSnapshot {
    /// Whether one of these clusters lets a job wait on when its dependency can never be met.
    pub fn keeps_hopeless_jobs(&self, names: &[String]) -> bool {
        let described = |name| self.clusters.get(name)?.spec.description.as_ref();
        names.iter().filter_map(described).any(|scheduler| scheduler.keeps_hopeless_jobs)
    }

    /// Returns the program that sends the job's mail from this host, if there is one.
    pub async fn mail_program(&self, job: &Job) -> Option<PathBuf> {
        if let Some(program) = &self.config.settings.mail_program {
            return Some(program.clone());
        }
        // The administrators of a cluster that is reached by SSH do not choose what runs here.
        let clusters = job.routing.candidates.iter().chain([&job.submitted_to]);
        let clusters = clusters.filter_map(|name| self.clusters.get(name));
        for spec in
            clusters.map(|managed| &managed.spec).filter(|spec| spec.file.submit_host.is_none())
        {
            if let Some(program) =
                spec.description.as_ref().and_then(|info| info.mail_program.as_ref())
                && tokio::fs::try_exists(program).await.unwrap_or(false)
            {
                return Some(program.into());
            }
        }
        None
    }

    pub fn empty(config: Arc<Config>, paths: Paths) -> Self {
        Self { config, paths, clusters: BTreeMap::new() }
    }

    /// Returns the cluster that a scheduler's own name refers to, within the Slurm federation of
    /// `home`.
    pub fn member(&self, home: &str, member: &str) -> Option<&ManagedCluster> {
        self.clusters.get(self.clusters.get(home)?.spec.members.get(member)?)
    }

    pub fn member_name(&self, home: &str, member: &str) -> String {
        self.member(home, member).map_or(member, |managed| &managed.cluster.name).to_owned()
    }

    /// Returns the names of this cluster and of the others that may list the same jobs.
    pub fn related_names(&self, name: &str) -> &[String] {
        self.clusters.get(name).map_or(&[], |managed| &managed.spec.related)
    }

    /// Returns the clusters of [`Self::related_names`].
    pub fn related(&self, name: &str) -> impl Iterator<Item = &Arc<Cluster>> {
        self.related_names(name).iter().filter_map(|name| Some(&self.clusters.get(name)?.cluster))
    }

    /// Returns the clusters whose reconcilers follow a job that this cluster may list.
    pub fn concerned(&self, name: &str) -> impl Iterator<Item = &Arc<Cluster>> {
        let related = self.related_names(name);
        let all = self.clusters.values().map(|managed| &managed.cluster);
        all.filter(|cluster| {
            related
                .iter()
                .any(|name| *name == cluster.name || cluster.watches.read().contains(name))
        })
    }

    /// Speeds up the polls of the clusters that may list the job, and wakes the job's reconciler.
    pub fn wake_for(&self, job: &Job) {
        let vias = job
            .attempts
            .iter()
            .filter(|attempt| !attempt.is_gone())
            .map(|attempt| &attempt.submitted_to);
        vias.flat_map(|via| self.related(via)).for_each(|cluster| cluster.expect_change());
        self.wake_reconciler(&job.submitted_to);
    }

    /// Wakes the dispatcher of each cluster on which one of the jobs is due to be submitted.
    pub fn wake_dispatchers<'a>(&self, jobs: impl Iterator<Item = &'a Job>) {
        let now = onequeue_clock::now();
        let targets =
            jobs.flat_map(|job| job.routing.targets.iter().map(move |target| (job, target)));
        let due = targets.filter(|(job, target)| dispatch::is_due(job, target, now));
        let due: BTreeSet<_> = due.map(|(_, target)| target).collect();
        for managed in due.into_iter().filter_map(|name| self.clusters.get(name)) {
            managed.cluster.wake_dispatcher.notify_one();
        }
    }

    pub fn wake_reconciler(&self, name: &str) {
        self.clusters.get(name).inspect(|managed| managed.cluster.wake_reconciler.notify_one());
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

    pub fn short_timeout(&self) -> Duration {
        self.config.settings.confirm_seconds.data_timeout()
    }

    pub fn deadline(&self) -> Duration {
        Duration::from_secs(self.config.settings.command_timeout_seconds.get().into())
    }
}

impl ManagedCluster {
    /// Returns the scheduler's description that applies to the jobs of `owner`.
    pub fn description(&self, owner: &Owner) -> Option<SchedulerInfo> {
        match self.cluster.access.has_poller() {
            true => self.spec.description.clone(),
            false => self.cluster.poll_status(Some(owner.uid), |status| status.description.clone()),
        }
    }
}
