//! Keeps the snapshot in step with the configuration and with the schedulers' descriptions, and
//! starts and stops the clusters' tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use jiff::Timestamp;
use onequeue_adapters::SchedulerInfo;
use onequeue_config::{Config, Sources};
use onequeue_model::routing::Drains;
use onequeue_model::{Owner, RequestError};
use tokio::time::Instant;

use super::Clusters;
use super::cluster::{Access, Cluster};
use super::quarantine::LaunchFailures;
use super::snapshot::{ManagedCluster, SiteSnapshot};
use super::topology::{ClusterRecord, ClusterSpec, resolve_clusters};
use crate::tasks;

/// The inputs from which a [`SiteSnapshot`] is built.
pub struct Registry {
    config: Arc<Config>,
    cluster_records: BTreeMap<String, ClusterRecord>,
    /// The version of `cluster_records` that the ledger has.
    saved: BTreeMap<String, ClusterRecord>,
    /// The uid of each `poll_user`.
    pollers: BTreeMap<String, u32>,
    /// Held while drains are changed, so that two changes at once both count.
    changing_drains: Arc<tokio::sync::Mutex<()>>,
    is_stopped: bool,
    /// The other components' functions that start their tasks for a cluster.
    on_start: Vec<StartTasks>,
}

type StartTasks = Box<dyn Fn(&Arc<Cluster>) + Send>;

impl Registry {
    pub fn new(config: Arc<Config>, cluster_records: Vec<ClusterRecord>) -> Self {
        let saved: BTreeMap<_, _> =
            cluster_records.into_iter().map(|r| (r.name.clone(), r)).collect();
        Self {
            config,
            cluster_records: saved.clone(),
            saved,
            pollers: BTreeMap::new(),
            changing_drains: Arc::default(),
            is_stopped: false,
            on_start: Vec::new(),
        }
    }
}

impl Clusters {
    /// Calls `start` for each cluster that is followed now, and for each that is started later.
    pub fn on_each_start(&self, start: impl Fn(&Arc<Cluster>) + Send + 'static) {
        let mut registry = self.registry.lock();
        self.snapshot().clusters.values().for_each(|managed| start(&managed.cluster));
        registry.on_start.push(Box::new(start));
    }

    /// Stops every cluster's tasks, and starts no more.
    pub fn stop(&self) {
        let mut registry = self.registry.lock();
        registry.is_stopped = true;
        // The functions hold the other components, which hold this one.
        registry.on_start.clear();
        self.snapshot().clusters.values().for_each(|managed| managed.cluster.stop());
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.registry.lock().is_stopped
    }

    /// Whether a cluster of this name has ever been followed.
    pub(crate) fn has_record_of(&self, name: &str) -> bool {
        self.registry.lock().cluster_records.contains_key(name)
    }

    /// Changes a cluster's drains. The change is stored first.
    pub(crate) async fn change_drains(
        self: &Arc<Self>,
        cluster: &Cluster,
        ends_quarantine: bool,
        change: impl FnOnce(&mut Drains, Timestamp) -> Result<(), RequestError>,
    ) -> Result<(), RequestError> {
        let changing = Arc::clone(&self.registry.lock().changing_drains);
        let _turn = changing.lock().await;
        let mut record =
            self.registry.lock().cluster_records.get(&cluster.name).cloned().unwrap_or_default();
        change(&mut record.drains, onequeue_clock::wall())?;
        let drains = record.drains.clone();
        self.jobs
            .ledger
            .write(move |transaction| transaction.put_cluster(&record.name, &record))
            .await?;
        if ends_quarantine {
            *cluster.launch_failures.lock() = LaunchFailures::default();
        }
        if let Some(record) = self.registry.lock().cluster_records.get_mut(&cluster.name) {
            record.drains = drains;
        }
        self.rebuild().await;
        Ok(())
    }

    pub(crate) async fn watch_configuration(self: Arc<Self>) {
        loop {
            tokio::time::sleep(self.snapshot().poll_interval()).await;
            self.reload().await;
            self.rebuild().await;
            tasks::passed();
        }
    }

    /// Reads the configuration's files again, and applies any change.
    pub async fn reload(self: &Arc<Self>) {
        let this = Arc::clone(self);
        let sources = Arc::clone(&self.sources);
        let asked_at = Instant::now();
        let reload = async move {
            let mut last = sources.lock_owned().await;
            // A reading that began after this call is recent enough.
            if last.1 > asked_at {
                return Ok(());
            }
            last.1 = Instant::now();
            // This runs as its own task, which keeps the lock for as long as a file system hangs.
            tokio::spawn(async move {
                let running = Arc::clone(&this.snapshot().config);
                match this.config_files.read(running).await {
                    Some(sources) if sources != last.0 => last.0 = sources,
                    _ => return,
                }
                this.load_configuration(&last.0);
                this.rebuild().await;
            })
            .await
        };
        let _ = tokio::time::timeout(self.snapshot().short_timeout(), reload).await;
    }

    fn load_configuration(&self, sources: &Sources) {
        let mut registry = self.registry.lock();
        if let Ok(config) = Config::load(sources, Some(&registry.config), self.users.is_multi_user)
        {
            tracing::info!("the configuration has changed");
            for problem in &config.broken {
                tracing::warn!(place = problem.place, cause = problem.message, "broken edit");
            }
            registry.config = Arc::new(config);
        }
    }

    /// Records a scheduler's description of itself, and rebuilds the snapshot if that has changed.
    pub(crate) async fn record_description(
        self: &Arc<Self>,
        name: &str,
        description: SchedulerInfo,
    ) {
        let before = {
            let mut registry = self.registry.lock();
            let known = registry.cluster_records.get_mut(name);
            known.and_then(|known| known.description.replace(description.clone()))
        };
        if before != Some(description) {
            self.rebuild().await;
        }
        if let Some(managed) = self.snapshot().clusters.get(name) {
            self.note_described(managed);
        }
    }

    /// Builds a new snapshot, and starts and stops the clusters' tasks to match it.
    pub(crate) async fn rebuild(self: &Arc<Self>) {
        let config = Arc::clone(&self.registry.lock().config);
        let files = config.clusters.values().filter_map(|cluster| cluster.file.as_ref().ok());
        for name in
            files.filter_map(|file| file.poll_user.as_ref()).filter(|_| self.users.is_multi_user)
        {
            if let Some(account) = self.users.named(name).await {
                self.registry.lock().pollers.insert(name.clone(), account.uid);
            }
        }
        self.replace_snapshot();
        self.changed.notify_one();
        self.save_records().await;
        self.write_summary().await;
    }

    pub(crate) fn access(
        &self,
        spec: &ClusterSpec,
        pollers: &BTreeMap<String, u32>,
        site: &SiteSnapshot,
    ) -> Access {
        let is_local = spec.scheduler.is_embedded();
        let has_one_user = !self.users.is_multi_user && !site.config.settings.adopts_all(false);
        let host = spec.file.submit_host.clone();
        let poll_user = spec.file.poll_user.as_ref();
        let acts_as_owners = self.users.is_multi_user && !is_local;
        let hides_jobs =
            spec.description.as_ref().is_some_and(|description| description.hides_jobs);
        let other = poll_user.filter(|name| acts_as_owners && **name != self.users.own.owner.name);
        Access {
            scheduler: spec.scheduler.clone(),
            member: spec.member.clone(),
            poller: other.map(|name| pollers.get(name).copied().unwrap_or(Owner::NO_UID)),
            polls_each: acts_as_owners && poll_user.is_none() && (host.is_some() || hides_jobs),
            acts_as_owners,
            only_user: (has_one_user && !is_local).then_some(self.users.own.owner.uid),
            host,
            deadline: site.deadline(),
        }
    }

    fn replace_snapshot(self: &Arc<Self>) {
        let mut registry = self.registry.lock();
        if registry.is_stopped {
            return;
        }
        let jobs = self.jobs.ledger.open_jobs(|_| true);
        let attempts =
            jobs.iter().flat_map(|job| &job.attempts).filter(|attempt| !attempt.is_gone());
        let homes = jobs
            .iter()
            .map(|job| &job.submitted_to)
            .chain(attempts.map(|attempt| &attempt.submitted_to));
        let homes: BTreeSet<&String> = homes.collect();
        let homes = homes.into_iter().cloned().collect();
        let old = self.snapshot();
        let mut site = SiteSnapshot::empty(Arc::clone(&registry.config), self.paths.clone());
        let groups = (!self.users.is_multi_user).then_some(&self.users.own.groups[..]);
        let mut started = Vec::new();
        for (name, spec) in
            resolve_clusters(&registry.config, &registry.cluster_records, &homes, groups)
        {
            let access = self.access(&spec, &registry.pollers, &site);
            let known = registry.cluster_records.entry(name.clone()).or_default();
            known.name = name.clone();
            known.text = spec.text.clone();
            known.member = spec.member.clone();
            known.description = spec.description.clone();
            let unchanged = old.clusters.get(&name).filter(|was| was.cluster.access == access);
            let cluster = unchanged.map(|was| Arc::clone(&was.cluster)).unwrap_or_else(|| {
                let cluster = Arc::new(Cluster::new(
                    &name,
                    access,
                    &self.adapters,
                    &*self.job_files,
                    known.last_seen,
                ));
                self.loads.forget(&name);
                started.push(Arc::clone(&cluster));
                cluster
            });
            site.clusters.insert(name, ManagedCluster { spec, cluster });
        }
        for (name, was) in &old.clusters {
            if !site.clusters.get(name).is_some_and(|now| Arc::ptr_eq(&now.cluster, &was.cluster)) {
                was.cluster.stop();
            }
        }
        self.config.send_replace(Arc::clone(&site.config));
        self.latest.set(site);
        for cluster in started {
            self.start_pollers(&cluster);
            registry.on_start.iter().for_each(|start| start(&cluster));
        }
    }

    fn start_pollers(self: &Arc<Self>, cluster: &Arc<Cluster>) {
        if cluster.access.has_poller() {
            let poll_jobs = |clusters: Arc<Self>, cluster| clusters.poll_jobs(cluster, None);
            cluster.spawn(self.supervised("poller", self, cluster, poll_jobs));
            cluster.spawn(self.supervised("surveyor", self, cluster, Self::poll_nodes));
        } else {
            self.loads.mark_unpolled(&cluster.name);
        }
        if cluster.access.polls_each {
            cluster.spawn(self.supervised("poller-starter", self, cluster, Self::poll_each));
        }
    }

    /// Returns a future that runs one of a component's tasks for a cluster, and restarts it after a panic.
    pub fn supervised<C, S, F>(
        &self,
        name: &'static str,
        component: &Arc<C>,
        cluster: &Arc<Cluster>,
        task: S,
    ) -> impl Future<Output = ()> + use<C, S, F>
    where
        S: Fn(Arc<C>, Arc<Cluster>) -> F,
        F: Future<Output = ()>,
    {
        let component = Arc::clone(component);
        let shared = Arc::clone(cluster);
        let start = move || task(Arc::clone(&component), Arc::clone(&shared));
        self.tasks.supervise(name, &cluster.name, start)
    }

    pub(crate) async fn remember_last_seen(&self) {
        for (name, managed) in &self.snapshot().clusters {
            if let Some(known) = self.registry.lock().cluster_records.get_mut(name) {
                known.last_seen = managed.cluster.status.read().last_seen;
            }
        }
        self.save_records().await;
    }

    async fn save_records(&self) {
        let unsaved: Vec<ClusterRecord> = {
            let registry = self.registry.lock();
            let changed = |known: &&ClusterRecord| registry.saved.get(&known.name) != Some(known);
            registry.cluster_records.values().filter(changed).cloned().collect()
        };
        if unsaved.is_empty() {
            return;
        }
        let write = self.jobs.ledger.write(move |transaction| {
            unsaved.iter().try_for_each(|known| transaction.put_cluster(&known.name, known))?;
            Ok(unsaved)
        });
        let saved = self.jobs.ok_or_log(write.await).into_iter().flatten();
        self.registry.lock().saved.extend(saved.map(|known| (known.name.clone(), known)));
    }

    /// Notes that the cluster has just described itself. On a site, this also asks whether its
    /// accounting hides jobs. That runs in the background, so that a database that is down delays
    /// no poll.
    fn note_described(&self, ManagedCluster { spec, cluster }: &ManagedCluster) {
        cluster.is_described.store(true, Ordering::Release);
        let has_accounting =
            spec.description.as_ref().is_some_and(|description| description.has_accounting);
        if self.users.is_multi_user && has_accounting && cluster.access.has_poller() {
            let asked = Arc::clone(cluster);
            cluster.spawn(async move {
                let hides = match asked.adapter.history() {
                    Some(history) => history.hides_jobs().await,
                    None => Ok(false),
                };
                if let Ok(hides) = hides {
                    asked.has_public_accounting.store(!hides, Ordering::Release);
                }
            });
        }
    }
}
