//! Lists jobs a page at a time, so that the daemon's memory does not grow with the length of a list.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use onequeue_api as api;
use onequeue_ledger::PAGE;
use onequeue_model::{Job, JobId, RequestError, array};
use tokio::sync::mpsc::Sender;

use super::Query;
use super::view::job_view;
use crate::access::Caller;
use crate::clusters::{SiteSnapshot, items};
use crate::jobs::no_such_job;

/// Where the pages of one list go.
struct Pages<'a> {
    site: &'a SiteSnapshot,
    wanted: &'a (dyn Fn(&Job) -> bool + Sync),
    reader: &'a Sender<Vec<api::Job>>,
    /// The list begins after this job, and has room for this many more.
    after: JobId,
    room: AtomicUsize,
}

impl Pages<'_> {
    fn is_done(&self) -> bool {
        self.reader.is_closed() || self.room.load(Ordering::Relaxed) == 0
    }

    async fn send(&self, jobs: Vec<Arc<Job>>) {
        for page in jobs.chunks(PAGE) {
            let wanted = page.iter().filter(|job| job.id > self.after && (self.wanted)(job));
            let wanted = wanted.take(self.room.load(Ordering::Relaxed));
            let page: Vec<_> = wanted.map(|job| job_view(self.site, job)).collect();
            self.room.fetch_sub(page.len(), Ordering::Relaxed);
            if !page.is_empty() && self.reader.send(page).await.is_err() {
                return;
            }
        }
    }
}

impl Query {
    /// Sends the jobs in the order of their ids. No page is empty. An error in the request itself
    /// comes before the first page.
    pub async fn list(
        &self,
        caller: &Caller,
        filter: &api::JobFilter,
        reader: Sender<Vec<api::Job>>,
    ) -> Result<(), RequestError> {
        let _seat = self.lists.wait_for(caller.owner().uid).await;
        let site = self.clusters.await_first_polls().await;
        self.adoption.search_spools_once(caller).await;
        let scope = self.filter(&site, filter)?;
        let after = match filter.after {
            Some(number) => self.place_of(&site, number).await?,
            None => JobId(0),
        };
        let room = || filter.limit.map_or(usize::MAX, |limit| limit as usize).into();

        if let Some(names) = items(filter.id.as_deref()) {
            let mut named = BTreeMap::new();
            for name in names {
                named
                    .extend(self.resolve(caller, name).await?.into_iter().map(|job| (job.id, job)));
                caller.await_turn_to_read(named.len()).await?;
            }
            let wanted = |job: &Job| {
                let was_sent_there =
                    scope.passes(job, job.state) && scope.has_cluster(&job.submitted_to);
                // A task can be on a cluster that hides it, though its array is not.
                caller.sees(job) && (scope.lists(job) || was_sent_there)
            };
            return self
                .send_named(
                    named,
                    &Pages { site: &site, wanted: &wanted, reader: &reader, after, room: room() },
                )
                .await;
        }
        let all = filter.all || filter.since.is_some() || filter.until.is_some();
        let finished = scope.states.as_ref().map_or(all, |s| s.iter().any(|s| s.is_final()));
        let wanted = |job: &Job| {
            (finished || !job.state.is_final())
                && !job.unlisted
                && caller.sees(job)
                && scope.lists(job)
        };
        let pages = Pages { site: &site, wanted: &wanted, reader: &reader, after, room: room() };
        if finished {
            return self.send_stored(after, JobId(u64::MAX), &pages).await;
        }
        pages.send(self.jobs.ledger.open_jobs(|_| true)).await;
        Ok(())
    }

    /// Returns the place in a list of the job that users know by this number. An id of Onequeue's own
    /// is its place, even if its job is gone.
    async fn place_of(&self, site: &SiteSnapshot, number: u64) -> Result<JobId, RequestError> {
        let is_own = number >= site.config.settings.first_job_id.get().into() || number == 0;
        match self.jobs.ledger.job_numbered(number).await? {
            Some(job) => Ok(job.id),
            None if is_own => Ok(JobId(number.min(i64::MAX.unsigned_abs()))),
            None => Err(no_such_job(number)),
        }
    }

    /// Sends the named jobs, each array followed by its tasks. The tasks have the ids right after
    /// the array's.
    async fn send_named(
        &self,
        named: BTreeMap<JobId, Arc<Job>>,
        pages: &Pages<'_>,
    ) -> Result<(), RequestError> {
        let mut named = named.into_values().peekable();
        while let Some(job) = named.next() {
            let mut after = job.id;
            let last = array::last_id(&job);
            let mut page = BTreeMap::from([(job.id, job)]);
            while after < last && !pages.is_done() {
                let stored = self.jobs.ledger.page(after, last).await?;
                after = stored.last().map_or(last, |task| task.id);
                page.extend(stored.into_iter().map(|task| (task.id, task)));
                // A task that is named itself is listed even if it has no record yet.
                while let Some(task) = named.next_if(|task| task.id <= after) {
                    page.entry(task.id).or_insert(task);
                }
                pages.send(std::mem::take(&mut page).into_values().collect()).await;
            }
            pages.send(page.into_values().collect()).await;
        }
        Ok(())
    }

    async fn send_stored(
        &self,
        mut after: JobId,
        last: JobId,
        pages: &Pages<'_>,
    ) -> Result<(), RequestError> {
        while !pages.is_done() {
            let page = self.jobs.ledger.page(after, last).await?;
            let Some(end) = page.last() else { break };
            after = end.id;
            pages.send(page).await;
        }
        Ok(())
    }
}
