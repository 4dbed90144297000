//! Polls a cluster for its jobs: often while a change is likely, and less often if the scheduler is
//! slow.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;
use std::time::Duration;

use onequeue_adapters::{Adapter, AdapterError, ListQuery, TrackedJob};
use onequeue_exec::ssh;
use onequeue_model::{Attempt, Listing, Owner, Poll, State};
use tokio::time::{Instant, sleep_until};

use super::Clusters;
use super::cluster::{Cluster, PollStatus};
use crate::tasks;

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const DESCRIBE_EVERY: Duration = Duration::from_secs(60);

/// Returns the pause after a poll. `quiet` is the time since the last activity, and `took` is the
/// poll's duration.
fn pause(quiet: Duration, took: Duration, longest: Duration) -> Duration {
    (quiet / 4).max(took * 10).max(SHORTEST_PAUSE).min(longest)
}

impl Clusters {
    /// Polls for everybody until the cluster is stopped. With `as_user`, polls as that user for as
    /// long as the user has jobs there.
    pub(crate) async fn poll_jobs(self: Arc<Self>, cluster: Arc<Cluster>, as_user: Option<Owner>) {
        let uid = as_user.as_ref().map(|owner| owner.uid);
        let adapter = cluster.adapter_as(uid);
        let mut woken = cluster.wake_pollers.subscribe();
        let describes = uid.is_none() || !cluster.access.has_poller();
        let mut described_at = None;
        while uid.is_none_or(|uid| self.users_with_jobs(&cluster.name).contains_key(&uid)) {
            let began = Instant::now();
            let is_old =
                |at| began - at > DESCRIBE_EVERY || at < *cluster.restart_suspected_at.lock();
            let describe = describes && described_at.is_none_or(is_old);
            let answer = self.ask(&cluster, &*adapter, uid, describe).await;
            described_at =
                answer.as_ref().ok().and(if describe { Some(began) } else { described_at });
            self.publish(&cluster, as_user.as_ref(), answer, began.elapsed()).await;
            tasks::passed();

            let ended = Instant::now();
            let took = ended - began;
            loop {
                let quiet = ended.saturating_duration_since(*cluster.active_at.lock());
                tokio::select! {
                    () = sleep_until(ended + pause(quiet, took, self.snapshot().poll_interval())) => break,
                    () = adapter.changed() => break,
                    _ = woken.changed() => {}
                }
            }
        }
        cluster.status_by_user.write().retain(|key, _| Some(*key) != uid);
    }

    /// Returns the owners of the jobs that the cluster may list, or is about to get.
    fn users_with_jobs(&self, name: &str) -> HashMap<u32, Owner> {
        let site = self.snapshot();
        let related = site.related_names(name);
        let jobs = self.jobs.ledger.open_jobs_on(related, |job| {
            // A controller's crash can undo a cancel, so a job that has ended is looked for in a few
            // more listings.
            let has_outcome = job.state.is_final() && job.state != State::Lost;
            let may_be_listed = |attempt: &&Attempt| !attempt.is_gone() || has_outcome;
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

    /// Starts a poller for each user who has jobs on the cluster.
    pub(crate) async fn poll_each(self: Arc<Self>, cluster: Arc<Cluster>) {
        let mut commits = self.jobs.ledger.commits();
        loop {
            for (uid, as_user) in self.users_with_jobs(&cluster.name) {
                if let Entry::Vacant(entry) = cluster.status_by_user.write().entry(uid) {
                    entry.insert(PollStatus::default());
                    let poll = move |this: Arc<Self>, cluster| {
                        this.poll_jobs(cluster, Some(as_user.clone()))
                    };
                    cluster.spawn(self.supervised("poller", &self, &cluster, poll));
                }
            }
            tasks::passed();
            tokio::time::sleep(SHORTEST_PAUSE / 5).await;
            let _ = tokio::time::timeout(self.snapshot().poll_interval(), commits.changed()).await;
        }
    }

    /// Returns the attempts on a cluster that are not known to be gone: everybody's, or one user's.
    pub(crate) fn tracked_on(&self, name: &str, as_user: Option<u32>) -> Vec<TrackedJob> {
        let site = self.snapshot();
        let Some(managed) = site.clusters.get(name) else { return Vec::new() };
        let is_here = |attempt: &&Attempt| attempt.submitted_to == name && !attempt.is_gone();
        let jobs = self.jobs.ledger.open_jobs_on(&[name], |job| {
            as_user.is_none_or(|uid| uid == job.owner.uid)
                && job.attempts.iter().any(|attempt| is_here(&attempt))
        });
        let attempts =
            jobs.iter().flat_map(|job| job.attempts.iter().map(move |attempt| (job, attempt)));
        let tracked =
            attempts.filter(|(_, attempt)| is_here(attempt)).map(|(job, attempt)| TrackedJob {
                native_id: attempt.native_id.clone(),
                token: attempt.submission_id.clone(),
                partition: managed
                    .spec
                    .file
                    .name_map
                    .resources(job.routing.resources_on(&managed.cluster.name))
                    .partition,
            });
        tracked.collect()
    }

    pub async fn ask(
        self: &Arc<Self>,
        cluster: &Cluster,
        adapter: &dyn Adapter,
        as_user: Option<u32>,
        describe: bool,
    ) -> Result<Listing, AdapterError> {
        let tracked = || self.tracked_on(&cluster.name, as_user);
        let own_only = self.polls_own_jobs_only(cluster);
        let listing = adapter.list(ListQuery { own_only, tracked: &tracked });
        if !describe {
            return listing.await;
        }
        let asked_at = onequeue_clock::now();
        let (description, listing) = tokio::join!(adapter.describe(), listing);
        if let Ok(description) = &description {
            let described = Some((asked_at, description.booted_at));
            match as_user {
                Some(uid) => {
                    cluster.status_by_user.write().entry(uid).or_default().described = described
                }
                None => cluster.status.write().described = described,
            }
        }
        let known = || self.snapshot().clusters.get(&cluster.name)?.spec.description.clone();
        match (description, as_user) {
            (Ok(description), None) => self.record_description(&cluster.name, description).await,
            (Ok(description), Some(uid)) => {
                // What one user's connection says must not change how others' jobs are followed.
                let alone = self.users_with_jobs(&cluster.name).len() < 2;
                match known().filter(|_| !alone).map(|known| known.name) {
                    None => self.record_description(&cluster.name, description.clone()).await,
                    Some(name) if name == description.name => {}
                    Some(name) => {
                        return Err(AdapterError(format!(
                            "this user's connection leads to {:.80}, and others' to {name:.80}",
                            description.name
                        )));
                    }
                }
                cluster.status_by_user.write().entry(uid).or_default().description =
                    Some(description);
            }
            // A listing can succeed where the description fails, and is useful without it.
            (Err(_), None) if known().is_some() && !matches!(cluster.poll(), Poll::NotAsked) => {}
            (Err(error), _) => return listing.and(Err(error)),
        }
        listing
    }

    /// Returns the user that polls a cluster for all of a site's users, if the cluster file names
    /// one.
    pub(crate) fn shared_poll_user(&self, name: &str) -> Option<String> {
        self.snapshot()
            .clusters
            .get(name)?
            .spec
            .file
            .poll_user
            .clone()
            .filter(|_| self.users.is_multi_user)
    }

    pub(crate) async fn publish(
        &self,
        cluster: &Cluster,
        as_user: Option<&Owner>,
        answer: Result<Listing, AdapterError>,
        took: Duration,
    ) {
        let (uid, user) = as_user.map(|owner| (owner.uid, &owner.name)).unzip();
        let was_unreachable =
            cluster.poll_status(uid, |status| matches!(status.poll, Poll::Unreachable(_)));
        let became_unreachable = answer.is_err() && !was_unreachable;
        let came_back = answer.is_ok() && was_unreachable;
        let answer = answer.map_err(|AdapterError(why)| match self.shared_poll_user(&cluster.name) {
            Some(poller) if ssh::hint(&why, &cluster.name).is_some() => format!(
                "{why}; that is the connection of {poller}, which polls for all users, so ask the \
                 site's admins to fix it"
            ),
            _ => with_ssh_advice(why, &cluster.name),
        });
        if let Some(why) = answer.as_ref().err().filter(|_| became_unreachable) {
            tracing::warn!(cluster = cluster.name, user, why, "not answering");
        }
        let take = |status: &mut PollStatus| match answer {
            Ok(listing) => {
                status.last_seen = Some(onequeue_clock::to_wall(listing.asked_at));
                status.unreachable_since = None;
                status.took = took;
                status.poll = Poll::Answered(Arc::new(listing));
            }
            Err(why) => {
                status.unreachable_since.get_or_insert_with(onequeue_clock::now);
                status.poll = Poll::Unreachable(why);
            }
        };
        match uid {
            Some(uid) => take(cluster.status_by_user.write().entry(uid).or_default()),
            None => take(&mut cluster.status.write()),
        }
        self.snapshot()
            .concerned(&cluster.name)
            .for_each(|concerned| concerned.wake_reconciler.notify_one());
        if uid.is_some() { &cluster.wake_dispatcher } else { &cluster.wake_node_poller }
            .notify_one();
        if came_back {
            tracing::info!(cluster = cluster.name, user, "answering again");
            cluster.expect_change();
        }
        match as_user {
            Some(as_user) if came_back => self.jobs.retry_now(as_user, &cluster.name).await,
            None if became_unreachable => self.remember_last_seen().await,
            _ => {}
        }
    }

    /// Whether the cluster's next poll may leave out other users' jobs. It may not while the ledger
    /// follows such a job, as when one of the user's own jobs depends on it.
    fn polls_own_jobs_only(&self, cluster: &Cluster) -> bool {
        let Some(uid) = cluster.access.only_user else { return false };
        let site = self.snapshot();
        let related = site.related_names(&cluster.name);
        self.jobs.ledger.open_jobs_on(related, |job| job.owner.uid != uid).is_empty()
    }
}

/// Adds advice to an error, if the error is one of SSH.
pub fn with_ssh_advice(why: String, cluster: &str) -> String {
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
