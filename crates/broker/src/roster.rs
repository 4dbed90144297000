//! Keeps the site in step with the configuration and with what the clusters say of themselves, and
//! starts and stops their tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use onequeue_adapters::Description;
use onequeue_config::{Config, Scheduler, Sources};
use onequeue_model::Owner;

use crate::Broker;
use crate::cluster::{Access, Cluster};
use crate::plan::{self, Plan, Remembered};
use crate::site::{Followed, Site};

/// What a [`Site`] is made from.
pub(crate) struct Roster {
    config: Arc<Config>,
    pub remembered: BTreeMap<String, Remembered>,
    /// What the ledger has of `remembered`.
    saved: BTreeMap<String, Remembered>,
    /// The uid of each `poll_user`.
    pollers: BTreeMap<String, u32>,
    pub stopped: bool,
}

impl Roster {
    pub fn new(config: Arc<Config>, remembered: Vec<Remembered>) -> Self {
        let saved: BTreeMap<_, _> = remembered.into_iter().map(|r| (r.name.clone(), r)).collect();
        Self { config, remembered: saved.clone(), saved, pollers: BTreeMap::new(), stopped: false }
    }
}

impl Broker {
    pub(crate) async fn watch_configuration(self: Arc<Self>) {
        loop {
            tokio::time::sleep(self.site().poll_interval()).await;
            self.reload().await;
            self.rebuild().await;
            crate::tasks::passed();
        }
    }

    /// Takes up any change to the configuration's files.
    pub async fn reload(self: &Arc<Self>) {
        let (broker, sources) = (Arc::clone(self), Arc::clone(&self.sources));
        let asked_at = Instant::now();
        let reload = async move {
            let mut last = sources.lock_owned().await;
            // One reading serves all who asked before it began.
            if last.1 > asked_at {
                return Ok(());
            }
            last.1 = Instant::now();
            // A task of its own, which keeps the lock for as long as a file system hangs.
            tokio::spawn(async move {
                let (paths, running) = (broker.paths.clone(), Arc::clone(&broker.site().config));
                let read = move || Sources::read(&paths, Some(&running.settings));
                match tokio::task::spawn_blocking(read).await {
                    Ok(sources) if sources != last.0 => last.0 = sources,
                    _ => return,
                }
                broker.load(&last.0);
                broker.rebuild().await;
            })
            .await
        };
        let _ = tokio::time::timeout(self.site().patience(), reload).await;
    }

    fn load(&self, sources: &Sources) {
        let mut roster = self.roster.lock();
        if let Ok(config) = Config::load(sources, Some(&roster.config), self.is_site) {
            tracing::info!("the configuration has changed");
            for problem in &config.broken {
                tracing::warn!(place = problem.place, cause = problem.message, "broken edit");
            }
            roster.config = Arc::new(config);
        }
    }

    /// Takes up what a cluster says of itself.
    pub(crate) async fn learn(self: &Arc<Self>, name: &str, description: Description) {
        let before = {
            let mut roster = self.roster.lock();
            let known = roster.remembered.get_mut(name);
            known.and_then(|known| known.description.replace(description.clone()))
        };
        if before != Some(description) {
            self.rebuild().await;
        }
        if let Some(followed) = self.site().clusters.get(name) {
            self.note_described(followed);
        }
    }

    /// Starts and stops clusters' tasks to match the roster.
    pub(crate) async fn rebuild(self: &Arc<Self>) {
        let config = Arc::clone(&self.roster.lock().config);
        let files = config.clusters.values().filter_map(|cluster| cluster.file.as_ref().ok());
        for name in files.filter_map(|file| file.poll_user.as_ref()).filter(|_| self.is_site) {
            if let Some(account) = self.people.named(name).await {
                self.roster.lock().pollers.insert(name.clone(), account.uid);
            }
        }
        self.replace_site();
        self.wake_router.notify_one();
        self.save_roster().await;
    }

    fn access(&self, plan: &Plan, pollers: &BTreeMap<String, u32>, site: &Site) -> Access {
        let is_local = matches!(plan.scheduler, Scheduler::Local(_));
        let has_one_user = !self.is_site && !site.config.settings.adopts_all(false);
        let (host, poll_user) = (plan.file.submit_host.clone(), plan.file.poll_user.as_ref());
        let acts_as_owners = self.is_site && !is_local;
        let hides_jobs = plan.description.as_ref().is_some_and(|it| it.hides_jobs);
        let other = poll_user.filter(|name| acts_as_owners && **name != self.own.owner.name);
        Access {
            scheduler: plan.scheduler.clone(),
            member: plan.member.clone(),
            poller: other.map(|name| pollers.get(name).copied().unwrap_or(Owner::NO_UID)),
            polls_each: acts_as_owners && poll_user.is_none() && (host.is_some() || hides_jobs),
            acts_as_owners,
            only_user: (has_one_user && !is_local).then_some(self.own.owner.uid),
            host,
            deadline: site.deadline(),
        }
    }

    fn replace_site(self: &Arc<Self>) {
        let mut roster = self.roster.lock();
        if roster.stopped {
            return;
        }
        let jobs = self.ledger.open_jobs(|_| true);
        let attempts = jobs.iter().flat_map(|job| &job.attempts).filter(|attempt| !attempt.gone);
        let homes = jobs
            .iter()
            .map(|job| &job.submitted_to)
            .chain(attempts.map(|attempt| &attempt.submitted_to));
        let homes: BTreeSet<&String> = homes.collect();
        let homes = homes.into_iter().cloned().collect();
        let (old, mut site) = (self.site(), Site::empty(Arc::clone(&roster.config)));
        let (groups, mut started) = ((!self.is_site).then_some(&self.own.groups[..]), Vec::new());
        for (name, plan) in plan::plan(&roster.config, &roster.remembered, &homes, groups) {
            let access = self.access(&plan, &roster.pollers, &site);
            let known = roster.remembered.entry(name.clone()).or_default();
            (known.name, known.text) = (name.clone(), plan.text.clone());
            (known.member, known.description) = (plan.member.clone(), plan.description.clone());
            let unchanged = old.clusters.get(&name).filter(|was| was.cluster.access == access);
            let cluster = unchanged.map(|was| Arc::clone(&was.cluster)).unwrap_or_else(|| {
                let cluster = Arc::new(Cluster::new(
                    &name,
                    access,
                    &self.paths,
                    &self.runners,
                    known.last_seen,
                ));
                self.forecasts.forget(&name);
                started.push(Arc::clone(&cluster));
                cluster
            });
            site.clusters.insert(name, Followed { plan, cluster });
        }
        for (name, was) in &old.clusters {
            if !site.clusters.get(name).is_some_and(|now| Arc::ptr_eq(&now.cluster, &was.cluster)) {
                was.cluster.stop();
            }
        }
        *self.site.write() = Arc::new(site);
        for cluster in started {
            if cluster.access.has_poller() {
                cluster.spawn(
                    self.supervised("poller", &cluster, |broker, cluster| {
                        broker.poll(cluster, None)
                    }),
                );
                cluster.spawn(self.supervised("surveyor", &cluster, Self::survey));
                cluster.spawn(self.supervised("chronicler", &cluster, Self::keep_chronicle));
            } else {
                self.forecasts.give_up_on(&cluster.name);
            }
            if cluster.access.polls_each {
                cluster.spawn(self.supervised("poller-starter", &cluster, Self::poll_each));
            }
            cluster.spawn(self.supervised("reconciler", &cluster, Self::reconcile));
            tokio::spawn(self.supervised("dispatcher", &cluster, Self::dispatch));
        }
    }

    /// One of a cluster's tasks, to be started again if it panics.
    pub(crate) fn supervised<S, F>(
        self: &Arc<Self>,
        name: &'static str,
        cluster: &Arc<Cluster>,
        start: S,
    ) -> impl Future<Output = ()> + use<S, F>
    where
        S: Fn(Arc<Self>, Arc<Cluster>) -> F,
        F: Future<Output = ()>,
    {
        let (broker, own) = (Arc::clone(self), Arc::clone(cluster));
        let start = move || start(Arc::clone(&broker), Arc::clone(&own));
        self.tasks.supervise(name, &cluster.name, start)
    }

    pub(crate) async fn remember_last_seen(&self) {
        for (name, followed) in &self.site().clusters {
            if let Some(known) = self.roster.lock().remembered.get_mut(name) {
                known.last_seen = followed.cluster.heard.read().last_seen;
            }
        }
        self.save_roster().await;
    }

    async fn save_roster(&self) {
        let unsaved: Vec<Remembered> = {
            let roster = self.roster.lock();
            let changed = |known: &&Remembered| roster.saved.get(&known.name) != Some(known);
            roster.remembered.values().filter(changed).cloned().collect()
        };
        if unsaved.is_empty() {
            return;
        }
        let write = self.ledger.write(move |transaction| {
            unsaved.iter().try_for_each(|known| transaction.put_cluster(&known.name, known))?;
            Ok(unsaved)
        });
        let saved = self.stored(write.await).into_iter().flatten();
        self.roster.lock().saved.extend(saved.map(|known| (known.name.clone(), known)));
    }
}
