//! Reads finished jobs for the drop-in commands a page at a time, since a ledger can hold millions.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use onequeue_broker::access::{Caller, check_named};
use onequeue_broker::query::ClusterScope;
use onequeue_ledger::{EndCursor, PAGE};
use onequeue_model::{Indices, Job, RequestError, array};
use onequeue_shims::{Output, SelectedJob};

use crate::{Shim, SlurmCompat};

/// Of an array with more tasks' records than this, only `sacct` shows the finished ones.
const TASKS_IN_MEMORY: u32 = 10_000;

impl SlurmCompat {
    /// The tasks of an array that a drop-in command may need: all that have a record, or of a large
    /// array the unfinished ones and a few that are asked for by their indices.
    pub(crate) async fn tasks_in_reach(
        &self,
        caller: &Caller,
        whole: &Arc<Job>,
        asked: Option<&Indices>,
    ) -> Result<Vec<Arc<Job>>, RequestError> {
        if array::records(whole) <= TASKS_IN_MEMORY {
            return self.broker.query.tasks(caller, whole, true).await;
        }
        let Some(asked) = asked.filter(|asked| asked.len() <= TASKS_IN_MEMORY) else {
            return self.broker.query.tasks(caller, whole, false).await;
        };
        caller.await_turn_to_read(asked.len() as usize).await?;
        let has_record = |index: &u32| {
            whole.array().into_iter().all(|it| it.unexpanded.position(*index).is_none())
        };
        let mut tasks = Vec::new();
        for id in asked.iter().filter(has_record).filter_map(|index| array::task_id(whole, index)) {
            tasks.extend(self.broker.jobs.ledger.job(id).await?);
        }
        Ok(tasks)
    }
}

impl Shim<'_> {
    /// Gives `take` the jobs of these clusters that are unfinished or have ended since some time. The
    /// first page has all unfinished ones. `take` returns whether to go on.
    pub(crate) async fn each_page_since(
        &self,
        scope: &ClusterScope,
        since: Timestamp,
        mut take: impl FnMut(Vec<SelectedJob>) -> Result<bool, RequestError>,
    ) -> Result<(), RequestError> {
        let wanted = |job: &Arc<Job>| {
            job.ended_at.is_none_or(|end| end.as_second() >= since.as_second())
                && self.may_list(scope, job)
        };
        let ledger = &self.broker.jobs.ledger;
        let first = EndCursor::at(since);
        let mut page =
            ledger.open_jobs_and(move |it| it.ended_between(first, Timestamp::MAX)).await?;
        // An open job can close while the later pages are read.
        let open: HashSet<_> = page.iter().filter(|job| !job.closed).map(|job| job.id).collect();
        let mut is_first = true;
        loop {
            let closed = page.iter().filter(|job| job.closed);
            let next = closed.clone().nth(PAGE - 1).map(|job| EndCursor::after(job));
            page.retain(|job| wanted(job) && (is_first || !open.contains(&job.id)));
            let goes_on = take(self.entries(page).await?)?;
            let Some(next) = next.filter(|_| goes_on) else { return Ok(()) };
            let read = ledger.read(move |records| records.ended_between(next, Timestamp::MAX));
            page = read.await?.into_iter().map(Arc::new).collect();
            is_first = false;
        }
    }

    /// The same jobs all at once, up to a limit.
    pub(crate) async fn all_since(
        &self,
        scope: &ClusterScope,
        since: Timestamp,
    ) -> Result<Vec<SelectedJob>, Output> {
        let (mut entries, mut closed) = (Vec::new(), 0);
        let take = |page: Vec<SelectedJob>| {
            closed += page.iter().filter(|entry| entry.job.closed).count();
            entries.extend(page);
            check_named(closed).map(|()| true)
        };
        self.each_page_since(scope, since, take).await.map_err(|error| self.failure(error))?;
        Ok(entries)
    }

    /// Gives `take` the tasks that [`Broker::tasks_in_reach`] left out of these entries.
    pub(crate) async fn each_page_left_out(
        &self,
        entries: &[SelectedJob],
        mut take: impl FnMut(Vec<SelectedJob>) -> Result<bool, RequestError>,
    ) -> Result<(), RequestError> {
        let mut seen: HashSet<_> = entries.iter().map(|entry| entry.job.id).collect();
        let is_partial = |entry: &&SelectedJob| {
            array::records(&entry.job) > TASKS_IN_MEMORY
                && entry.only.as_ref().is_none_or(|asked| asked.len() > TASKS_IN_MEMORY)
        };
        for whole in entries.iter().filter(is_partial) {
            let (mut after, last) = (whole.job.id, array::last_id(&whole.job));
            loop {
                let page = self.broker.jobs.ledger.page(after, last).await?;
                let Some(end) = page.last() else { break };
                after = end.id;
                let is_new = |task: &Arc<Job>| {
                    task.array_index().is_some_and(|index| whole.is_asked(index))
                        && self.caller.sees(task)
                        && seen.insert(task.id)
                };
                let entry = |job| SelectedJob {
                    job,
                    parent: Some(Arc::clone(&whole.job)),
                    ..whole.clone()
                };
                if !take(page.into_iter().filter(is_new).map(entry).collect())? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
