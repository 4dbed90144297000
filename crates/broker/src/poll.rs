//! Asks a cluster for its jobs, as often as a change is likely and the scheduler can bear.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;
use std::time::Duration;

use onequeue_adapters::{Adapter, AdapterError, TrackedJob, ssh};
use onequeue_model::{Attempt, Listing, Owner, Poll, State};
use tokio::time::{Instant, sleep_until};

use crate::Broker;
use crate::cluster::{Cluster, Heard};

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const DESCRIBE_EVERY: Duration = Duration::from_secs(60);

/// The pause after a poll that `took` so long and ended when the cluster had been `quiet` so long.
fn pause(quiet: Duration, took: Duration, longest: Duration) -> Duration {
    (quiet / 4).max(took * 10).max(SHORTEST_PAUSE).min(longest)
}

impl Broker {
    /// Polls as the account that polls for all, or as one user for as long as that has jobs there.
    pub(crate) async fn poll(self: Arc<Self>, cluster: Arc<Cluster>, viewer: Option<Owner>) {
        let uid = viewer.as_ref().map(|viewer| viewer.uid);
        let (adapter, mut woken) = (cluster.adapter_as(uid), cluster.wake_pollers.subscribe());
        let (describes, mut described_at) = (uid.is_none() || !cluster.access.has_poller(), None);
        while uid.is_none_or(|uid| self.viewers(&cluster.name).contains_key(&uid)) {
            let began = Instant::now();
            let is_old = |at| began - at > DESCRIBE_EVERY || at < *cluster.doubted_at.lock();
            let describe = describes && described_at.is_none_or(is_old);
            let answer = self.ask(&cluster, &*adapter, uid, describe).await;
            described_at =
                answer.as_ref().ok().and(if describe { Some(began) } else { described_at });
            self.publish(&cluster, viewer.as_ref(), answer, began.elapsed()).await;
            crate::tasks::passed();

            let ended = Instant::now();
            let took = ended - began;
            loop {
                let quiet = ended.saturating_duration_since(*cluster.active_at.lock());
                tokio::select! {
                    () = sleep_until(ended + pause(quiet, took, self.site().poll_interval())) => break,
                    () = adapter.changed() => break,
                    _ = woken.changed() => {}
                }
            }
        }
        cluster.heard_by.write().retain(|viewer, _| Some(*viewer) != uid);
    }

    /// The owners of the jobs that a cluster may list, or is about to get.
    fn viewers(&self, name: &str) -> HashMap<u32, Owner> {
        let site = self.site();
        let related = site.clusters.get(name).map_or(&[][..], |it| &it.plan.related);
        let jobs = self.ledger.open_jobs_on(related, |job| {
            // A controller's crash can undo a cancel, so its job stays open for a few more listings.
            let may_be_listed = |attempt: &&Attempt| !attempt.gone || job.state == State::Cancelled;
            let vias =
                job.attempts.iter().filter(may_be_listed).map(|attempt| &attempt.submitted_to);
            let put_off = job.routing.deprioritized.iter().filter(|_| job.state.is_waiting());
            let unsettled = Some(&job.submitted_to)
                .filter(|_| !job.attempts.is_empty() && !job.state.is_final());
            vias.chain(&job.routing.targets)
                .chain(put_off)
                .chain(unsettled)
                .any(|name| related.contains(name))
        });
        jobs.iter().map(|job| (job.owner.uid, job.owner.clone())).collect()
    }

    /// Sees to it that each user with jobs there has a poller.
    pub(crate) async fn poll_each(self: Arc<Self>, cluster: Arc<Cluster>) {
        let mut commits = self.ledger.commits();
        loop {
            for (uid, viewer) in self.viewers(&cluster.name) {
                if let Entry::Vacant(entry) = cluster.heard_by.write().entry(uid) {
                    entry.insert(Heard::default());
                    let poll = move |broker: Arc<Self>, cluster| {
                        broker.poll(cluster, Some(viewer.clone()))
                    };
                    cluster.spawn(self.supervised("poller", &cluster, poll));
                }
            }
            crate::tasks::passed();
            tokio::time::sleep(SHORTEST_PAUSE / 5).await;
            let _ = tokio::time::timeout(self.site().poll_interval(), commits.changed()).await;
        }
    }

    /// The copies on a cluster that are not known to be gone: all, or one user's.
    pub(crate) fn tracked_on(&self, name: &str, viewer: Option<u32>) -> Vec<TrackedJob> {
        let site = self.site();
        let Some(followed) = site.clusters.get(name) else { return Vec::new() };
        let is_here = |attempt: &&Attempt| attempt.submitted_to == name && !attempt.gone;
        let jobs = self.ledger.open_jobs_on(&[name], |job| {
            viewer.is_none_or(|uid| uid == job.owner.uid)
                && job.attempts.iter().any(|attempt| is_here(&attempt))
        });
        let attempts =
            jobs.iter().flat_map(|job| job.attempts.iter().map(move |attempt| (job, attempt)));
        let tracked =
            attempts.filter(|(_, attempt)| is_here(attempt)).map(|(job, attempt)| TrackedJob {
                native_id: attempt.native_id.clone(),
                token: attempt.token.clone(),
                partition: followed
                    .plan
                    .file
                    .name_map
                    .resources(job.routing.resources_on(&followed.cluster.name))
                    .partition,
            });
        tracked.collect()
    }

    async fn ask(
        self: &Arc<Self>,
        cluster: &Cluster,
        adapter: &dyn Adapter,
        viewer: Option<u32>,
        describe: bool,
    ) -> Result<Listing, AdapterError> {
        let tracked = || self.tracked_on(&cluster.name, viewer);
        let listing = match self.polls_own_jobs_only(cluster) {
            true => adapter.list_own(&tracked),
            false => adapter.list_with(&tracked),
        };
        if !describe {
            return listing.await;
        }
        let asked_at = onequeue_clock::now();
        let (description, listing) = tokio::join!(adapter.describe(), listing);
        if let Ok(description) = &description {
            let described = Some((asked_at, description.booted_at));
            match viewer {
                Some(uid) => cluster.heard_by.write().entry(uid).or_default().described = described,
                None => cluster.heard.write().described = described,
            }
        }
        let known = || self.site().clusters.get(&cluster.name)?.plan.description.clone();
        match (description, viewer) {
            (Ok(description), None) => self.learn(&cluster.name, description).await,
            (Ok(description), Some(uid)) => {
                // What one user's connection says must not change how others' jobs are followed.
                let alone = self.viewers(&cluster.name).len() < 2;
                match known().filter(|_| !alone).map(|known| known.name) {
                    None => self.learn(&cluster.name, description.clone()).await,
                    Some(name) if name == description.name => {}
                    Some(name) => {
                        return Err(AdapterError(format!(
                            "this user's connection leads to {:.80}, and others' to {name:.80}",
                            description.name
                        )));
                    }
                }
                cluster.heard_by.write().entry(uid).or_default().description = Some(description);
            }
            // A listing can come by another way than a description, and is worth having alone.
            (Err(_), None) if known().is_some() && !matches!(cluster.poll(), Poll::NotAsked) => {}
            (Err(silence), _) => return listing.and(Err(silence)),
        }
        listing
    }

    /// The account that polls a cluster for all of a site's users, if its file names one.
    pub(crate) fn shared_poller(&self, name: &str) -> Option<String> {
        self.site().clusters.get(name)?.plan.file.poll_user.clone().filter(|_| self.is_site)
    }

    async fn publish(
        &self,
        cluster: &Cluster,
        viewer: Option<&Owner>,
        answer: Result<Listing, AdapterError>,
        took: Duration,
    ) {
        let (uid, user) = viewer.map(|it| (it.uid, &it.name)).unzip();
        let was_silent = cluster.heard_as(uid, |heard| matches!(heard.poll, Poll::Silent(_)));
        let (fell_silent, came_back) =
            (answer.is_err() && !was_silent, answer.is_ok() && was_silent);
        let answer = answer.map_err(|AdapterError(why)| match self.shared_poller(&cluster.name) {
            Some(poller) if ssh::hint(&why, &cluster.name).is_some() => format!(
                "{why}; that is the connection of {poller}, which polls for all users, so ask the \
                 site's admins to mend it"
            ),
            _ => advised(why, &cluster.name),
        });
        if let Some(why) = answer.as_ref().err().filter(|_| fell_silent) {
            tracing::warn!(cluster = cluster.name, user, why, "not answering");
        }
        let take = |heard: &mut Heard| match answer {
            Ok(listing) => {
                (heard.last_seen, heard.silent_since, heard.took) =
                    (Some(onequeue_clock::to_wall(listing.asked_at)), None, took);
                heard.poll = Poll::Answered(Arc::new(listing));
            }
            Err(why) => {
                heard.silent_since.get_or_insert_with(onequeue_clock::now);
                heard.poll = Poll::Silent(why);
            }
        };
        match uid {
            Some(uid) => take(cluster.heard_by.write().entry(uid).or_default()),
            None => take(&mut cluster.heard.write()),
        }
        self.site().concerned(&cluster.name).for_each(|it| it.wake_reconciler.notify_one());
        if uid.is_some() { &cluster.wake_dispatcher } else { &cluster.wake_surveyor }.notify_one();
        if came_back {
            tracing::info!(cluster = cluster.name, user, "answering again");
            cluster.expect_change();
        }
        match viewer {
            Some(viewer) if came_back => self.retry_now(viewer, &cluster.name).await,
            None if fell_silent => self.remember_last_seen().await,
            _ => {}
        }
    }
}

/// A failure to reach a cluster, with what to do about it if it is one of SSH.
pub(crate) fn advised(why: String, cluster: &str) -> String {
    match ssh::hint(&why, cluster) {
        Some(hint) => format!("{why}; {hint}"),
        None => why,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polls_slow_down_when_nothing_happens_or_the_scheduler_is_slow() {
        let ms = Duration::from_millis;
        assert_eq!(pause(ms(0), ms(10), ms(5000)), ms(250));
        assert_eq!(pause(ms(8000), ms(10), ms(5000)), ms(2000));
        assert_eq!(pause(ms(0), ms(300), ms(5000)), ms(3000));
        assert_eq!(pause(ms(60_000), ms(9000), ms(5000)), ms(5000));
    }
}
