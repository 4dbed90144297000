//! Turns jobs into the rows that a command prints, within a limit on the size of the answer.

use std::collections::HashMap;
use std::sync::Arc;

use onequeue_model::{Job, Listing, Poll, Row, State};
use onequeue_shims::size::MAX_ROWS;
use onequeue_shims::{JobRow, Output, SelectedJob};

use crate::invocation::Invocation;

/// An answer with fewer rows is formatted in some tens of milliseconds.
const LONG_ANSWER_ROWS: usize = 20_000;

/// The latest listings of the clusters that answer, by the cluster's name.
pub(crate) struct Listings<'a>(pub HashMap<&'a str, Vec<Arc<Listing>>>);

pub(crate) struct TooManyRows;

impl Listings<'_> {
    /// Returns the scheduler's own row for a pending job.
    fn native_row(&self, job: &Job) -> Option<&Row> {
        if job.state != State::Pending {
            return None;
        }
        let attempt = job.active_attempt()?;
        let listings = self.0.get(attempt.cluster.as_str())?;
        listings.iter().find_map(|listing| listing.find(attempt, &job.owner))
    }

    /// Returns the rows of one job or array. These never exceed the limit.
    pub fn rows_of<'a>(
        &'a self,
        selected: &'a SelectedJob,
        each_task: bool,
        passes: impl Fn(&JobRow<'_>) -> bool,
    ) -> Vec<JobRow<'a>> {
        self.rows_within_limit([selected], each_task, passes).unwrap_or_default()
    }

    /// Returns the jobs' rows that pass the filter. Fails as soon as there are too many.
    pub fn rows_within_limit<'a>(
        &'a self,
        jobs: impl IntoIterator<Item = &'a SelectedJob>,
        each_task: bool,
        passes: impl Fn(&JobRow<'_>) -> bool,
    ) -> Result<Vec<JobRow<'a>>, TooManyRows> {
        let mut rows = Vec::new();
        let mut size = 0;
        for selected in jobs {
            JobRow::of(selected, self.native_row(&selected.job), each_task, |row| {
                if size <= MAX_ROWS && passes(&row) {
                    size += row.size_in_rows();
                    rows.push(row);
                }
            });
            if size > MAX_ROWS {
                return Err(TooManyRows);
            }
        }
        Ok(rows)
    }
}

impl Invocation<'_> {
    /// Returns each cluster's latest poll. A personal daemon polls only its user's jobs, so its
    /// latest listing of the whole queue is added.
    pub fn listings(&self) -> Listings<'_> {
        let answering = self.site.clusters.iter().filter_map(|(name, managed)| {
            let cluster = &managed.cluster;
            let Poll::Answered(polled) = cluster.poll_for(self.caller.owner()) else { return None };
            let whole_queue = cluster.whole_queue.last().and_then(|last| last.listing.ok());
            Some((name.as_str(), [polled].into_iter().chain(whole_queue).collect()))
        });
        Listings(answering.collect())
    }

    /// Passes the jobs' rows to `print`. Long answers are formatted one at a time and on a thread
    /// of their own, so that the daemon's other work goes on.
    pub async fn print_rows<T>(
        &self,
        jobs: &[SelectedJob],
        each_task: bool,
        passes: impl Fn(&JobRow<'_>) -> bool,
        print: impl FnOnce(Vec<JobRow<'_>>) -> T,
    ) -> Result<T, Output> {
        let listings = self.listings();
        let work = || listings.rows_within_limit(jobs, each_task, passes).map(print);
        let most_rows: usize = jobs.iter().map(|selected| selected.most_rows(each_task)).sum();
        let printed = if most_rows > LONG_ANSWER_ROWS {
            let _guard = self.slurm.long_answer.lock().await;
            tokio::task::block_in_place(work)
        } else {
            work()
        };
        printed.map_err(|TooManyRows| Output::too_many_rows(self.command))
    }
}
