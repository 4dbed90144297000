//! Polls one cluster's nodes, and combines them with each listing into the load that routing uses.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use onequeue_model::layout::ClusterLayout;
use onequeue_model::routing::Load;
use onequeue_model::trend::Reading;
use onequeue_model::{Listing, Poll, Row};
use tokio::time::Instant;

use super::Clusters;
use super::cluster::{Cluster, rest_after};
use super::load_cache::CachedLoad;
use super::snapshot::SiteSnapshot;
use crate::tasks;

/// A load keeps counting the last listing of other users' jobs for this many times `poll_seconds`.
const QUEUE_KEPT_POLLS: u32 = 12;

/// Returns a hash of the started jobs, which changes whenever the nodes' use does.
fn occupancy(listing: &Listing) -> u64 {
    let mut hasher = DefaultHasher::new();
    for row in listing.rows().iter().filter(|row| row.started_at.is_some()) {
        (&row.native_id, row.restarts, row.state.as_state()).hash(&mut hasher);
    }
    hasher.finish()
}

impl Clusters {
    pub(crate) async fn poll_nodes(self: Arc<Self>, cluster: Arc<Cluster>) {
        let mut layout = Arc::<ClusterLayout>::default();
        let mut surveyed_for = None;
        let mut full_at = Timestamp::default();
        let mut full_took = Default::default();
        loop {
            cluster.wake_node_poller.notified().await;
            let mut polled_at = Instant::now();
            if let Poll::Answered(listing) = cluster.poll() {
                let (site, now, began) = (self.snapshot(), onequeue_clock::now(), Instant::now());
                let age = now.duration_since(full_at).unsigned_abs();
                let full = age > 3 * site.poll_interval()
                    || (age > 10 * full_took && self.loads.is_in_demand(&cluster.name));
                if surveyed_for.replace(occupancy(&listing)) != surveyed_for || full {
                    // If this fails, jobs are routed here without a check, and the scheduler
                    // refuses what it cannot run.
                    let mut surveyed = cluster.adapter.nodes(full).await.unwrap_or_default();
                    let described = site
                        .clusters
                        .get(&cluster.name)
                        .and_then(|managed| managed.spec.description.as_ref());
                    surveyed.rewrites_jobs =
                        described.is_some_and(|description| description.rewrites_jobs);
                    layout = Arc::new(surveyed);
                }
                if full {
                    full_at = now;
                    full_took = began.elapsed();
                }
                let whole = self.queue_for_routing(&site, &cluster, &listing).await;
                let account = match listing.is_own_only {
                    true => self.polling_user(&cluster, None).await.map(|(_, account)| account),
                    false => None,
                };
                polled_at = Instant::now();
                let reading = Reading::of(&layout, listing.rows(), onequeue_clock::wall());
                self.trends.observe(&cluster.name, (!layout.nodes.is_empty()).then_some(reading));
                let took = full_took + cluster.status.read().took;
                let _no_booking_is_under_way = self.loads.booking.write().await;
                let (queue, queue_took) = whole.unzip();
                let took = took + queue_took.unwrap_or_default();
                // Take the user's own jobs from the poll, which came just before the nodes were
                // read. An older listing could show a job as waiting although the nodes already
                // count it as running.
                let others = queue.iter().zip(&account).flat_map(|(queue, account)| {
                    queue.rows().iter().filter(|row| !row.owner.is(account))
                });
                let load = self.load_of(&cluster.name, Arc::clone(&layout), &listing, others);
                let cached = CachedLoad::new(load, listing.asked_at.min(full_at), took);
                let cached = cached.with_queue_as_of(queue.map(|listing| listing.asked_at), took);
                self.loads.publish(&cluster.name, cached);
            } else {
                self.trends.observe(&cluster.name, None);
            }
            self.loads.polled.send_replace(());
            self.changed.notify_one();
            tasks::passed();
            rest_after(polled_at).await;
        }
    }

    /// Returns a listing of all users' jobs, and the time that it took in addition to the poll. If
    /// the poll has only the user's own jobs, a new listing is requested only while a decision
    /// waits for it.
    async fn queue_for_routing(
        &self,
        site: &SiteSnapshot,
        cluster: &Cluster,
        polled: &Arc<Listing>,
    ) -> Option<(Arc<Listing>, Duration)> {
        if !polled.is_own_only {
            return Some((Arc::clone(polled), Duration::ZERO));
        }
        let answer = match self.loads.is_queue_wanted(&cluster.name) {
            true => cluster.whole_queue.get(site, Some(polled.asked_at)).await,
            // An old listing is no basis for a new choice, but it can show that moving a waiting
            // job is pointless.
            false => (cluster.whole_queue.last())
                .filter(|last| last.came_at.elapsed() < QUEUE_KEPT_POLLS * site.poll_interval())?,
        };
        Some((answer.listing.ok()?, answer.took))
    }

    /// Builds the load from a listing, the rows that the listing leaves out, and the jobs that have
    /// been submitted since or are about to be.
    fn load_of<'a>(
        &self,
        name: &str,
        layout: Arc<ClusterLayout>,
        listing: &'a Listing,
        others: impl Iterator<Item = &'a Row>,
    ) -> Load {
        let site = self.snapshot();
        let now = onequeue_clock::wall();
        let name_map = site
            .clusters
            .get(name)
            .map(|managed| managed.spec.file.name_map.clone())
            .unwrap_or_default();
        let jobs = self.jobs.ledger.open_jobs_on(&[name], |job| {
            let targeted = job.routing.targets.iter().any(|target| target == name);
            let copied = !job.is_adopted()
                && job.live_attempts().any(|attempt| attempt.submitted_to == name);
            (targeted || copied) && job.state.is_waiting() && !job.hold
        });
        let mut listed = HashMap::new();
        let mut unlisted = Vec::new();
        for job in &jobs {
            let attempt = job.live_attempts().find(|attempt| attempt.submitted_to == name);
            match attempt.and_then(|attempt| listing.find(attempt, &job.owner)) {
                Some(row) => drop(listed.insert(&row.native_id, job.routing.resources_on(name))),
                None => unlisted.push(job.routing.resources_on(name)),
            }
        }
        let known = |row: &Row| Some(name_map.resources(listed.get(&row.native_id)?));
        let mut load = Load::new(layout, listing.rows().iter().chain(others), known, now);
        unlisted.into_iter().for_each(|asked| load.book(&name_map.resources(asked), now));
        load.raced =
            jobs.iter().filter(|job| job.routing.is_race()).count().try_into().unwrap_or(u32::MAX);
        load
    }
}
