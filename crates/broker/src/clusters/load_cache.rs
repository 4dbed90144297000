//! Caches each cluster's load for routing, and refreshes a load when a decision depends on it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use onequeue_model::Poll;
use onequeue_model::layout::ClusterLayout;
use onequeue_model::routing::{
    ClusterSnapshot, ClusterSnapshots, Freshness, Load, Policy, Routing, Unavailability,
};
use parking_lot::Mutex;
use tokio::sync::{RwLock, watch};
use tokio::time::Instant;

use super::Clusters;
use super::snapshot::{ManagedCluster, SiteSnapshot};
use super::topology::Role;

/// How long a load stays fresh, in addition to a multiple of the time that it took to get.
const FRESH_FOR: Duration = Duration::from_millis(750);
/// For this long after a decision, the loads are kept fresh in expectation of the next one.
const DEMAND_LASTS: Duration = Duration::from_secs(2);
/// How often a waiting decision checks whether a load has become overdue, since no event says so.
const LOOK_EVERY: Duration = Duration::from_millis(150);

/// How recent the data must be that a job is checked against or explained with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Recency {
    Fresh,
    /// Uses the cached data, so that a reader causes no scheduler call.
    LastKnown,
}

impl Recency {
    /// Returns how long a reader waits for data that is being read.
    pub fn wait(self, site: &SiteSnapshot) -> Duration {
        match self {
            Self::Fresh => site.short_timeout(),
            Self::LastKnown => Duration::ZERO,
        }
    }
}

/// What a decision needs to know of a cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    /// Only the nodes, which show whether a job could ever run there.
    Nodes,
    /// Also all users' waiting jobs, which show when a job would start.
    Queue,
}

#[derive(Default)]
pub struct LoadCache {
    each: Mutex<BTreeMap<String, CachedLoad>>,
    /// Held for reading from the moment a job is booked into a load until the job is in the ledger.
    /// A new load is built under the write lock, so it counts every job exactly once.
    pub booking: RwLock<()>,
    /// Changes whenever a poll of any cluster has succeeded or failed.
    pub polled: watch::Sender<()>,
}

#[derive(Default)]
pub struct CachedLoad {
    load: Option<Load>,
    fresh_until: Timestamp,
    /// Until when the load's view of other users' jobs is fresh. Not every poll lists those jobs.
    queue_fresh_until: Timestamp,
    wanted_at: Option<Instant>,
    is_queue_wanted: bool,
    chosen_by_at: Option<Instant>,
}

impl CachedLoad {
    pub fn new(load: Load, as_of: Timestamp, took: Duration) -> Self {
        let fresh_until = as_of.checked_add(FRESH_FOR + 12 * took).unwrap_or(as_of);
        Self { load: Some(load), fresh_until, queue_fresh_until: fresh_until, ..Self::default() }
    }

    /// Marks the load's view of other users' jobs as coming from an older listing, or with `None`
    /// as missing.
    pub fn with_queue_as_of(self, as_of: Option<Timestamp>, took: Duration) -> Self {
        let until = as_of.and_then(|as_of| as_of.checked_add(FRESH_FOR + 12 * took).ok());
        Self { queue_fresh_until: until.unwrap_or_default().min(self.fresh_until), ..self }
    }

    fn is_fresh(&self, need: Need, now: Timestamp) -> bool {
        now < if need == Need::Queue { self.queue_fresh_until } else { self.fresh_until }
    }

    fn freshness(&self, need: Need, now: Timestamp, overdue_after: Duration) -> Freshness {
        match self.wanted_at {
            _ if self.is_fresh(need, now) => Freshness::Fresh,
            None => Freshness::Old,
            Some(at) if at.elapsed() < overdue_after => Freshness::Wanted,
            Some(_) => Freshness::Overdue,
        }
    }
}

impl LoadCache {
    pub fn publish(&self, name: &str, new: CachedLoad) {
        let mut each = self.each.lock();
        let old = each.entry(name.to_owned()).or_default();
        let need = if old.is_queue_wanted { Need::Queue } else { Need::Nodes };
        let wanted_at = old.wanted_at.filter(|_| !new.is_fresh(need, onequeue_clock::now()));
        let is_queue_wanted = old.is_queue_wanted && wanted_at.is_some();
        *old = CachedLoad { wanted_at, is_queue_wanted, chosen_by_at: old.chosen_by_at, ..new };
    }

    /// Gives an empty load that never expires to a cluster whose nodes nobody polls, so that no
    /// decision waits for it.
    pub fn mark_unpolled(&self, name: &str) {
        let load = Some(Load::new(Arc::default(), &[], |_| None, onequeue_clock::wall()));
        let fresh_until = Timestamp::MAX;
        let queue_fresh_until = Timestamp::MAX;
        self.publish(
            name,
            CachedLoad { load, fresh_until, queue_fresh_until, ..CachedLoad::default() },
        );
    }

    pub fn forget(&self, name: &str) {
        self.each.lock().remove(name);
    }

    pub fn is_in_demand(&self, name: &str) -> bool {
        let recent = |at: Instant| at.elapsed() < DEMAND_LASTS;
        self.each.lock().get(name).is_some_and(|cached| {
            cached.wanted_at.is_some() || cached.chosen_by_at.is_some_and(recent)
        })
    }

    /// Whether a choice between clusters is waiting for a listing of all users' jobs on this
    /// cluster.
    pub fn is_queue_wanted(&self, name: &str) -> bool {
        self.each.lock().get(name).is_some_and(|cached| cached.is_queue_wanted)
    }

    pub fn layout(&self, name: &str) -> Option<Arc<ClusterLayout>> {
        Some(Arc::clone(&self.each.lock().get(name)?.load.as_ref()?.layout))
    }
}

impl ManagedCluster {
    /// Returns why no job is submitted to this cluster at present.
    pub fn unavailability(&self) -> Option<Unavailability> {
        (self.spec.role != Role::Configured)
            .then_some(Unavailability::Removed)
            .or_else(|| self.outage_or_drain())
    }

    /// Like [`Self::unavailability`], but does not mind a missing cluster file, since a federation
    /// member can get jobs through another member.
    pub fn outage_or_drain(&self) -> Option<Unavailability> {
        let status = self.cluster.status.read();
        let unreachable = match (&status.poll, status.unreachable_since) {
            // With no shared poll, each user's own poll finds out whether the cluster answers.
            _ if !self.cluster.access.has_poller() => None,
            (Poll::Unreachable(why), Some(since)) => {
                Some(Unavailability::Unreachable { why: why.clone(), since })
            }
            (Poll::NotAsked, _) => Some(Unavailability::NotPolledYet),
            _ => None,
        };
        (self.spec.drains.in_force(onequeue_clock::wall()).cloned().map(Unavailability::Drained))
            .or(self.cluster.launch_failures.lock().verdict().map(Unavailability::Quarantined))
            .or(unreachable)
    }
}

impl SiteSnapshot {
    /// How long a routing decision waits for a cluster's load.
    fn overdue_after(&self) -> Duration {
        self.short_timeout() * 3 / 2
    }

    pub fn policy(&self) -> Policy {
        let settings = &self.config.settings;
        let move_after = jiff::SignedDuration::from_secs(settings.move_after_seconds.into());
        Policy { move_after, race_limit: settings.race_limit, clock_lead: onequeue_clock::lead() }
    }

    /// Returns the label of the storage that the cluster's nodes see.
    pub fn storage_of<'a>(&'a self, managed: &'a ManagedCluster) -> Option<&'a str> {
        managed.spec.file.storage.as_deref().or(self.config.settings.storage.as_deref())
    }
}

impl Clusters {
    /// Runs a decision on the cached loads, and then requests a refresh of each load that the
    /// decision found too old.
    pub(crate) fn with_snapshots<T>(
        &self,
        site: &SiteSnapshot,
        decide: impl FnOnce(&mut ClusterSnapshots<'_>) -> T,
    ) -> T {
        self.with_snapshots_for(Need::Queue, site, decide)
    }

    /// Returns an objection if such a job could still be running when the cluster's next drain
    /// begins.
    pub(crate) fn drain_ahead(
        &self,
        site: &SiteSnapshot,
        routing: &Routing,
        name: &str,
    ) -> Option<Unavailability> {
        let now = onequeue_clock::wall();
        site.clusters.get(name)?.spec.drains.next(now)?;
        self.with_snapshots(site, |snapshots| {
            snapshots.get(name)?.drain_ahead(routing.resources_on(name), now)
        })
        .filter(|why| *why != Unavailability::NotPolledYet)
    }

    fn with_snapshots_for<T>(
        &self,
        need: Need,
        site: &SiteSnapshot,
        decide: impl FnOnce(&mut ClusterSnapshots<'_>) -> T,
    ) -> T {
        let mut each = self.loads.each.lock();
        let now = onequeue_clock::now();
        // This is read before the drains in force, so a drain that begins meanwhile is not missed.
        let wall = onequeue_clock::wall();
        let mut siblings = BTreeMap::new();
        for (name, ManagedCluster { spec, .. }) in &site.clusters {
            if !each.contains_key(name) {
                each.insert(name.clone(), CachedLoad::default());
            }
            if !spec.pins {
                let others = spec.members.values().filter(|member| *member != name);
                let layout = |member| Some(Arc::clone(&each.get(member)?.load.as_ref()?.layout));
                siblings.insert(name, others.filter_map(layout).collect());
            }
        }
        let mut snapshots = ClusterSnapshots::new();
        for (name, cached) in each.iter_mut() {
            let Some((name, managed)) = site.clusters.get_key_value(name) else { continue };
            let snapshot = ClusterSnapshot {
                name_map: &managed.spec.file.name_map,
                gate_storage: (site.storage_of(managed), managed.spec.file.spool.as_deref()),
                unavailability: managed.unavailability(),
                next_drain: managed.spec.drains.next(wall),
                freshness: cached.freshness(need, now, site.overdue_after()),
                load: cached.load.as_mut(),
                siblings: siblings.remove(name).unwrap_or_default(),
            };
            snapshots.insert(name, snapshot);
        }
        let decided = decide(&mut snapshots);
        let wanted =
            snapshots.iter().filter(|(_, snapshot)| snapshot.freshness == Freshness::Wanted);
        for name in wanted.map(|(name, _)| (*name).to_owned()).collect::<Vec<_>>() {
            let Some((cached, managed)) = each.get_mut(&name).zip(site.clusters.get(&name)) else {
                continue;
            };
            if cached.wanted_at.is_none() {
                cached.is_queue_wanted = need == Need::Queue;
                cached.wanted_at = Some(Instant::now());
                managed.cluster.expect_change();
                managed.cluster.wake_node_poller.notify_one();
            }
        }
        decided
    }

    /// Waits for the first load of each of these clusters that has none, unless the cluster is
    /// unreachable.
    pub(crate) async fn await_first_loads(&self, site: &SiteSnapshot, names: &[String]) {
        let is_awaited = |name: &&String| {
            let unavailability = site.clusters.get(*name).and_then(ManagedCluster::outage_or_drain);
            self.loads.layout(name).is_none()
                && !matches!(unavailability, Some(Unavailability::Unreachable { .. }))
        };
        self.await_loads(site, &names.iter().filter(is_awaited).cloned().collect::<Vec<_>>()).await;
    }

    /// Waits until the load of each of these clusters is fresh, overdue or unavailable.
    pub(crate) async fn await_loads(&self, site: &SiteSnapshot, names: &[String]) {
        for (name, managed) in names.iter().filter_map(|name| site.clusters.get_key_value(name)) {
            self.loads.each.lock().entry(name.clone()).or_default().chosen_by_at =
                Some(Instant::now());
            managed.cluster.expect_change();
        }
        let mut polled = self.loads.polled.subscribe();
        let deadline = Instant::now() + 2 * site.overdue_after();
        let want = |snapshots: &mut ClusterSnapshots<'_>| {
            let named =
                snapshots.iter_mut().filter(|(name, _)| names.iter().any(|wanted| wanted == *name));
            named.fold(false, |any, (_, snapshot)| snapshot.request_refresh() || any)
        };
        let need = if names.len() > 1 { Need::Queue } else { Need::Nodes };
        while self.with_snapshots_for(need, site, want) && Instant::now() < deadline {
            let _ = tokio::time::timeout(LOOK_EVERY, polled.changed()).await;
        }
    }
}
