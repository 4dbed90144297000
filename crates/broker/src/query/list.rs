//! Lists jobs a page at a time, so that the daemon's memory does not grow with the length of a list.

use std::collections::BTreeMap;
use std::sync::Arc;

use onequeue_api as api;
use onequeue_ledger::PAGE;
use onequeue_model::{Job, JobId, RequestError, array};
use tokio::sync::mpsc::Sender;

use super::Query;
use super::view::job_view;
use crate::access::Caller;
use crate::clusters::{SiteSnapshot, items};

/// Where the pages of one list go.
struct Pages<'a> {
    site: &'a SiteSnapshot,
    wanted: &'a (dyn Fn(&Job) -> bool + Sync),
    reader: &'a Sender<Vec<api::Job>>,
}

impl Pages<'_> {
    async fn send(&self, jobs: Vec<Arc<Job>>) {
        for page in jobs.chunks(PAGE) {
            let wanted = page.iter().filter(|job| (self.wanted)(job));
            let page: Vec<_> = wanted.map(|job| job_view(self.site, job)).collect();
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
        let scope = self.filter(&site, filter)?;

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
                .send_named(named, &Pages { site: &site, wanted: &wanted, reader: &reader })
                .await;
        }
        let finished = scope.states.as_ref().map_or(filter.all, |s| s.iter().any(|s| s.is_final()));
        let wanted = |job: &Job| {
            (finished || !job.state.is_final())
                && !job.unlisted
                && caller.sees(job)
                && scope.lists(job)
        };
        let pages = Pages { site: &site, wanted: &wanted, reader: &reader };
        if finished {
            return self.send_stored(JobId(0), JobId(u64::MAX), &pages).await;
        }
        pages.send(self.jobs.ledger.open_jobs(|_| true)).await;
        Ok(())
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
            while after < last && !pages.reader.is_closed() {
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
        while !pages.reader.is_closed() {
            let page = self.jobs.ledger.page(after, last).await?;
            let Some(end) = page.last() else { break };
            after = end.id;
            pages.send(page).await;
        }
        Ok(())
    }
}
