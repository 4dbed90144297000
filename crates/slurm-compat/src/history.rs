//! Reads finished jobs a page at a time, since a ledger can hold millions.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use onequeue_broker::access::check_named;
use onequeue_broker::query::ClusterScope;
use onequeue_ledger::{EndCursor, PAGE};
use onequeue_model::{Indices, Job, RequestError, array};
use onequeue_shims::sacct::Detail;
use onequeue_shims::{Filter, Output, SelectedJob};
use tokio::sync::OwnedSemaphorePermit;

use crate::invocation::Invocation;

/// If more of an array's tasks than this have a record, only `sacct` shows the finished ones.
const MAX_TASKS_IN_MEMORY: u32 = 10_000;

impl Invocation<'_> {
    /// A command holds this permit for as long as it has finished jobs in memory.
    pub async fn history_permit(&self) -> Option<OwnedSemaphorePermit> {
        self.slurm.history_reads.wait_for(self.caller.owner().uid).await
    }

    /// Returns the tasks of an array that a command works on. Of a small array, these are all that
    /// have a record. Of a large one, they are the tasks in `indices` if those are few, and
    /// otherwise the unfinished tasks.
    pub async fn tasks_to_load(
        &self,
        parent: &Arc<Job>,
        indices: Option<&Indices>,
    ) -> Result<Vec<Arc<Job>>, RequestError> {
        if array::records(parent) <= MAX_TASKS_IN_MEMORY {
            return self.broker.query.tasks(self.caller, parent, true).await;
        }
        let Some(indices) = indices.filter(|indices| indices.len() <= MAX_TASKS_IN_MEMORY) else {
            return self.broker.query.tasks(self.caller, parent, false).await;
        };
        self.caller.await_turn_to_read(indices.len() as usize).await?;
        let has_record = |index: &u32| {
            parent.array().is_none_or(|array| array.unexpanded.position(*index).is_none())
        };
        let mut tasks = Vec::new();
        for id in
            indices.iter().filter(has_record).filter_map(|index| array::task_id(parent, index))
        {
            tasks.extend(self.broker.jobs.ledger.job(id).await?);
        }
        Ok(tasks)
    }

    /// Passes to `add_page` the jobs of these clusters that are unfinished or have ended since
    /// `since`. The first page has all the unfinished jobs. `add_page` returns whether to go on.
    pub async fn each_page_since(
        &self,
        scope: &ClusterScope,
        since: Timestamp,
        filter: &Filter,
        detail: Detail,
        mut add_page: impl FnMut(Vec<SelectedJob>) -> Result<bool, RequestError>,
    ) -> Result<(), RequestError> {
        let is_wanted = |job: &Arc<Job>| {
            job.ended_at.is_none_or(|end| end.as_second() >= since.as_second())
                && filter.has_user(&job.owner)
                && self.may_list(scope, job)
        };
        let ledger = &self.broker.jobs.ledger;
        let start = EndCursor::at(since);
        let mut page = ledger
            .open_jobs_and(move |records| records.ended_between(start, Timestamp::MAX))
            .await?;
        // An open job can close while the later pages are read, and must not appear again in one of
        // them.
        let open: HashSet<_> = page.iter().filter(|job| !job.closed).map(|job| job.id).collect();
        let mut is_first = true;
        loop {
            // Only a full page can have another after it.
            let last_of_full_page = page.iter().filter(|job| job.closed).nth(PAGE - 1);
            let next = last_of_full_page.map(|job| EndCursor::after(job));
            page.retain(|job| is_wanted(job) && (is_first || !open.contains(&job.id)));
            let mut jobs = self.with_parents(page).await?;
            self.add_runs(&mut jobs, detail).await?;
            if !add_page(jobs)? {
                return Ok(());
            }
            let Some(next) = next else { return Ok(()) };
            let read = ledger.read(move |records| records.ended_between(next, Timestamp::MAX));
            page = read.await?.into_iter().map(Arc::new).collect();
            is_first = false;
        }
    }

    /// Returns the jobs of [`Self::each_page_since`] all at once. Fails if too many have finished.
    pub async fn all_since(
        &self,
        scope: &ClusterScope,
        since: Timestamp,
    ) -> Result<Vec<SelectedJob>, Output> {
        let mut jobs = Vec::new();
        let mut closed_count = 0;
        let add_page = |page: Vec<SelectedJob>| {
            closed_count += page.iter().filter(|selected| selected.job.closed).count();
            jobs.extend(page);
            check_named(closed_count).map(|()| true)
        };
        self.each_page_since(scope, since, &Filter::default(), Detail::Jobs, add_page)
            .await
            .map_err(|error| self.failure(error))?;
        Ok(jobs)
    }

    /// Passes to `add_page` the tasks that [`Self::tasks_to_load`] left out of the large arrays in
    /// `jobs`.
    pub async fn each_page_of_remaining_tasks(
        &self,
        jobs: &[SelectedJob],
        detail: Detail,
        mut add_page: impl FnMut(Vec<SelectedJob>) -> Result<bool, RequestError>,
    ) -> Result<(), RequestError> {
        let mut seen: HashSet<_> = jobs.iter().map(|selected| selected.job.id).collect();
        let is_partly_loaded = |selected: &&SelectedJob| {
            array::records(&selected.job) > MAX_TASKS_IN_MEMORY
                && selected.only.as_ref().is_none_or(|indices| indices.len() > MAX_TASKS_IN_MEMORY)
        };
        for parent in jobs.iter().filter(is_partly_loaded) {
            let mut after = parent.job.id;
            let last = array::last_id(&parent.job);
            loop {
                let page = self.broker.jobs.ledger.page(after, last).await?;
                let Some(end) = page.last() else { break };
                after = end.id;
                let is_new = |task: &Arc<Job>| {
                    task.array_index().is_some_and(|index| parent.is_asked(index))
                        && self.caller.sees(task)
                        && seen.insert(task.id)
                };
                let select = |job| SelectedJob {
                    job,
                    parent: Some(Arc::clone(&parent.job)),
                    ..parent.clone()
                };
                let mut tasks: Vec<_> = page.into_iter().filter(is_new).map(select).collect();
                self.add_runs(&mut tasks, detail).await?;
                if !add_page(tasks)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
