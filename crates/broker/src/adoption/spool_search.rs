//! Decides when a user's spools are searched for jobs that the ledger lacks: those that were submitted
//! while the daemon was down, or after the backup that the ledger comes from.
//!
//! The daemon does not know all of a site's users, and can read a spool only as its owner. So it
//! searches before a user's first list of jobs, and before it tells a user that there is no such job.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use onequeue_adapters::AdapterError;
use onequeue_ledger::Records;
use onequeue_ledger::backup::Restore;
use onequeue_model::{Job, Owner, Poll, RequestError};
use onequeue_spool::JobFiles;
use parking_lot::Mutex;

use super::Adoption;
use crate::access::Caller;
use crate::clusters::{Cluster, OnDemand, SiteSnapshot};

/// One user's spools on one host are searched no more often than this.
const SHORTEST_PAUSE: SignedDuration = SignedDuration::from_secs(1);
/// After a restore, the owners of this many jobs from the backup's last week are searched unasked.
const RECENT_JOBS: u32 = 10_000;
const WEEK: SignedDuration = SignedDuration::from_hours(7 * 24);
/// How far the clocks of a submitter and a controller may differ.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

/// A uid, and the host of that user's spools if it is reached by SSH.
type Place = (u32, Option<String>);

#[derive(Default)]
pub(super) struct Searches {
    latest: OnDemand<Place, ()>,
    /// The places that this daemon has searched at least once.
    done: Mutex<HashSet<Place>>,
}

/// One user's spools on one host.
pub(super) struct Spools {
    pub owner: Owner,
    pub files: Arc<dyn JobFiles>,
    pub directories: BTreeSet<PathBuf>,
}

/// Fails only if the storage did not answer. A file that is missing or closed to its owner has no job.
pub(super) fn if_readable<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::NotConnected) => {
            Err(error)
        }
        other => Ok(other.ok()),
    }
}

impl Spools {
    pub async fn names_in(&self, dir: &Path) -> io::Result<Vec<String>> {
        Ok(if_readable(self.files.list(dir.to_owned()).await)?.unwrap_or_default())
    }

    /// Returns `None` if the file is larger than `limit`, too.
    pub async fn read(&self, file: PathBuf, limit: u64) -> io::Result<Option<Vec<u8>>> {
        let chunk = if_readable(self.files.read(file, 0, limit).await)?;
        Ok(chunk.filter(|chunk| chunk.size <= limit).map(|chunk| chunk.bytes))
    }
}

/// Returns the records that a listing has already given the job, or the tasks of the array, that the
/// owner submitted at that time to one of these clusters.
pub(super) fn already_adopted(
    records: &Records<'_>,
    clusters: &[String],
    native_id: &str,
    (owner, submitted_at): (&Owner, Timestamp),
) -> Result<Vec<Job>, onequeue_ledger::LedgerError> {
    let mut jobs = Vec::new();
    for cluster in clusters {
        jobs.extend(records.by_native_id(cluster, native_id)?);
    }
    jobs.retain(|job| {
        job.is_adopted()
            && job.owner.is(owner)
            && submitted_at.duration_since(job.submitted_at) <= CLOCK_SKEW
    });
    Ok(jobs)
}

impl Adoption {
    /// Returns the restores since which not all jobs would have left the ledger anyway.
    pub(super) fn recent_restores(&self, site: &SiteSnapshot) -> Vec<&Restore> {
        let kept = SignedDuration::from_hours(24 * i64::from(site.config.settings.retention_days));
        let age = |restore: &Restore| onequeue_clock::wall().duration_since(restore.restored_at);
        self.restores.iter().filter(|restore| age(restore) < kept.max(WEEK)).collect()
    }

    /// Searches in the background where no request should be needed: the spools of a personal daemon's
    /// user, and after a restore those of the users who had jobs lately.
    pub(crate) fn start(self: &Arc<Self>) {
        let this = Arc::clone(self);
        tokio::spawn(async move {
            let mut uids = BTreeSet::new();
            let now = onequeue_clock::wall();
            let is_new = |restore: &&Restore| now.duration_since(restore.restored_at) < WEEK;
            if !this.users.is_multi_user {
                uids.insert(this.users.own.owner.uid);
            } else if let Some(restore) = this.restores.last().filter(is_new) {
                let since = restore.taken_at.checked_sub(WEEK).unwrap_or(restore.taken_at);
                let ledger = &this.jobs.ledger;
                let ended = ledger.read(move |records| records.ended_since(since, RECENT_JOBS));
                let ended = ended.await.unwrap_or_default();
                let open = ledger.open_jobs(|_| true);
                let jobs = open.iter().map(Arc::as_ref).chain(&ended);
                uids.extend(jobs.filter(|job| !job.is_adopted()).map(|job| job.owner.uid));
            }
            for uid in uids {
                // After a failure, the user's next request searches again.
                let _ = this.search((uid, None), this.clusters.snapshot().deadline()).await;
            }
        });
    }

    /// Returns the job that users know by this number. Fails if only the caller's spool, which cannot
    /// be read, could tell that there is none.
    pub(crate) async fn job_numbered(
        self: &Arc<Self>,
        caller: &Caller,
        number: u64,
    ) -> Result<Option<Arc<Job>>, RequestError> {
        let known = self.jobs.ledger.job_numbered(number).await?;
        // A search that is still under way may have stored the job as it was at its submit.
        let is_unchecked =
            |job: &Job| (job.backed_up_at.is_some() || job.is_adopted()) && job.state.is_waiting();
        if known.as_deref().is_some_and(|job| !is_unchecked(job)) {
            return Ok(known);
        }
        let is_wanted = |place: &Place| known.is_none() || !self.is_searched(place);
        let searched = self.search_for(caller, is_wanted).await;
        match (self.jobs.ledger.job_numbered(number).await?, searched) {
            (None, Err(AdapterError(why))) => Err(onequeue_model::ErrorKind::Unavailable.because(
                format!("your spool cannot be read, and may have a job {number}: {why}"),
                "try again later",
            )),
            (job, _) => Ok(job),
        }
    }

    /// Searches the caller's spools, unless this daemon has done so. If they cannot be read, the next
    /// call tries again.
    pub async fn search_spools_once(self: &Arc<Self>, caller: &Caller) {
        let _ = self.search_for(caller, |place| !self.is_searched(place)).await;
    }

    fn is_searched(&self, place: &Place) -> bool {
        self.searches.done.lock().contains(place)
    }

    async fn search_for(
        self: &Arc<Self>,
        caller: &Caller,
        is_wanted: impl Fn(&Place) -> bool,
    ) -> Result<(), AdapterError> {
        let site = self.clusters.await_first_polls().await;
        let owner = caller.owner();
        let wait = 3 * site.short_timeout();
        // Only a restore can leave jobs in a spool that is reached by SSH.
        if !self.recent_restores(&site).is_empty() {
            let clusters = site.clusters.values().map(|managed| &managed.cluster);
            let reached =
                clusters.filter(|cluster| matches!(cluster.poll_for(owner), Poll::Answered(_)));
            let hosts: BTreeSet<_> =
                reached.filter_map(|cluster| cluster.access.host.clone()).collect();
            for host in hosts {
                let place = (owner.uid, Some(host));
                if !self.is_searched(&place) {
                    // The user may have no login there.
                    let _ = self.search(place, wait).await;
                }
            }
        }
        let place = (owner.uid, None);
        if is_wanted(&place) { self.search(place, wait).await } else { Ok(()) }
    }

    /// Returns those of the users whose spools for this cluster have yet to be searched after a restore,
    /// and starts those searches.
    pub(super) fn unsearched_since_restore(
        self: &Arc<Self>,
        site: &SiteSnapshot,
        cluster: &Cluster,
        uids: BTreeSet<u32>,
    ) -> BTreeSet<u32> {
        let mut unsearched = BTreeSet::new();
        if self.recent_restores(site).is_empty() {
            return unsearched;
        }
        for uid in uids {
            // A race's directory can be on this host, though one of its clusters is not.
            for host in BTreeSet::from([None, cluster.access.host.clone()]) {
                let place = (uid, host);
                if !self.is_searched(&place) {
                    unsearched.insert(uid);
                    // One user's storage must not hold up the cluster's other jobs.
                    let this = Arc::clone(self);
                    tokio::spawn(async move { this.search(place, Duration::ZERO).await });
                }
            }
        }
        unsearched
    }

    /// Searches a place, unless that was done just now. The search goes on after `wait`. Fails if the
    /// place has never been searched to the end.
    async fn search(self: &Arc<Self>, place: Place, wait: Duration) -> Result<(), AdapterError> {
        let as_of = onequeue_clock::now().checked_sub(SHORTEST_PAUSE).ok();
        let search = || {
            let this = Arc::clone(self);
            let place = place.clone();
            async move { this.search_now(place).await.map_err(|why| AdapterError(why.to_string())) }
        };
        match self.searches.latest.get_within(wait, place.clone(), as_of, search).await {
            Err(error) if !self.is_searched(&place) => Err(error),
            _ => Ok(()),
        }
    }

    async fn search_now(&self, place: Place) -> io::Result<()> {
        let site = self.clusters.snapshot();
        let mut clusters = BTreeSet::new();
        if let Some(spools) = self.spools_at(&site, &place).await? {
            clusters.extend(self.restore_jobs(&site, &spools).await?);
            if place.1.is_none() {
                clusters.extend(self.adopt_direct_submits(&spools).await?);
            }
        }
        // The jobs were stored as they were at their submits. It takes two listings to show that one
        // has left its queue.
        for _ in (0..2).filter(|_| !clusters.is_empty()) {
            let site = self.clusters.await_first_polls().await;
            self.clusters.catch_up(&site, clusters.iter()).await;
        }
        self.searches.done.lock().insert(place);
        Ok(())
    }

    /// Returns `None` for a user who can have no jobs there.
    async fn spools_at(&self, site: &SiteSnapshot, place: &Place) -> io::Result<Option<Spools>> {
        let (uid, host) = place;
        if !self.users.is_multi_user && *uid != self.users.own.owner.uid {
            return Ok(None);
        }
        let user = self.users.require(*uid).await;
        let user = user.map_err(|error| io::Error::other(error.problem.message))?;
        // Without a restore, only a Slurm cluster can have jobs that the ledger lacks.
        let is_restored = !self.recent_restores(site).is_empty();
        let mut clusters: Vec<_> = site.clusters.values().collect();
        clusters.retain(|managed| {
            managed.cluster.access.host == *host
                && (is_restored || managed.cluster.adapter.is_slurm())
        });
        if clusters.is_empty() || user.why_not_ordinary.is_some() {
            return Ok(None);
        }
        let files = self.clusters.files(&user.owner, host.as_deref());
        let Some(account) = if_readable(files.login().await)? else { return Ok(None) };
        let directories =
            clusters.iter().map(|managed| self.clusters.spool_of(&managed.spec, &account));
        Ok(Some(Spools { owner: user.owner.clone(), directories: directories.collect(), files }))
    }
}
