//! `sacct`

use onequeue_broker::access::check_named;
use onequeue_broker::adoption::Wanted;
use onequeue_shims::sacct::{Lines, Query};
use onequeue_shims::size::MAX_ROWS;
use onequeue_shims::{JobRow, Output, SelectedJob};

use crate::invocation::Invocation;
use crate::sections::{combined_scope, unless_all};

impl Invocation<'_> {
    /// Finished jobs are formatted a page at a time, so they are never all in memory.
    pub async fn sacct(&self) -> Result<Output, Output> {
        let now = onequeue_clock::wall();
        let query =
            Query::read(&self.call.arguments, &self.call.environment, self.user_name(), now)?;
        let scope =
            combined_scope(&self.sections(unless_all(query.clusters.as_deref()), query.local)?);
        if let Some(name) = self.unknown_user(&query.filter.users).await {
            return Err(Output::failure(format_args!("sacct: error: Invalid user id: {name}")));
        }
        let _permit = self.history_permit().await;
        let listings = self.listings();
        let mut output = Output::default();
        let mut lines = Lines::default();
        // Open jobs and arrays can stand for many rows, so they are formatted together at the end.
        let mut deferred = Vec::new();
        let mut array_count = 0;
        // A personal daemon notes the other users' jobs that its ledger has, so that none is listed
        // twice.
        let mut of_other_users = Vec::new();
        let mut add_page = |mut page: Vec<SelectedJob>| {
            if !self.broker.users.is_multi_user {
                let room = MAX_ROWS.saturating_sub(of_other_users.len());
                let others =
                    page.iter().filter(|selected| selected.job.owner != *self.caller.owner());
                of_other_users.extend(others.take(room).cloned());
            }
            array_count += page.iter().filter(|selected| selected.job.is_array()).count();
            check_named(array_count)?;
            deferred.extend(
                page.extract_if(.., |SelectedJob { job, .. }| !job.closed || job.is_array()),
            );
            for selected in &page {
                let rows = listings.rows_of(selected, query.each_task, |row| query.passes(row));
                query.add(rows, &mut lines);
            }
            Ok(!lines.is_over_limit())
        };
        let read = match &query.ids {
            Some(ids) => {
                let jobs = self.jobs_with_ids(ids, &scope, true).await?;
                let read = self.each_page_of_remaining_tasks(&jobs, &mut add_page).await;
                read.and_then(|()| add_page(jobs).map(drop))
            }
            None => self.each_page_since(&scope, query.since, add_page).await,
        };
        read.map_err(|error| self.failure(error))?;
        if query.ids.is_none() {
            let already_listed = of_other_users.len();
            let wanted = Wanted {
                number: None,
                users: query.filter.users.as_deref(),
                since: Some(query.since),
                from_accounting: true,
            };
            self.add_other_users_jobs(&mut of_other_users, &scope, wanted, &mut output).await;
            deferred.extend(of_other_users.drain(already_listed..));
        }
        let print = |rows: Vec<JobRow<'_>>| {
            query.add(rows, &mut lines);
            Output { stdout: query.print(lines), ..output }
        };
        self.print_rows(&deferred, query.each_task, |row| query.passes(row), print).await
    }
}
