//! `sacct`

use onequeue_broker::access::check_named;
use onequeue_broker::adoption::Wanted;
use onequeue_broker::query::ClusterScope;
use onequeue_ledger::PAGE;
use onequeue_model::RequestError;
use onequeue_shims::sacct::{Detail, Lines, Query};
use onequeue_shims::size::MAX_ROWS;
use onequeue_shims::{Id, JobRow, Output, SelectedJob};

use super::ACCESS_DENIED;
use crate::invocation::Invocation;
use crate::sections::{combined_scope, unless_all};

/// `--batch-script` prints the scripts of at most this many jobs or tasks.
const MAX_SCRIPTS: usize = 1000;

impl Invocation<'_> {
    /// Passes to `add_page` the jobs of the period that only a cluster's accounting knows.
    async fn each_page_of_imported(
        &self,
        query: &Query,
        scope: &ClusterScope,
        mut add_page: impl FnMut(Vec<SelectedJob>) -> Result<bool, RequestError>,
    ) -> Result<(), RequestError> {
        let is_name = |user: &String| user.parse::<u32>().is_err();
        let names = query.filter.users.clone().filter(|users| users.iter().all(is_name));
        let since = query.since;
        let read = self
            .broker
            .jobs
            .ledger
            .read(move |records| records.imported_run_ids(since, names.as_deref()));
        for ids in read.await?.chunks(PAGE) {
            if !add_page(self.imported_jobs(ids, scope, query.detail).await?)? {
                break;
            }
        }
        Ok(())
    }

    /// Slurm has only the wrapper of a job that Onequeue submitted, and Onequeue has no script of any other.
    async fn batch_scripts(
        &self,
        query: &Query,
        ids: &[Id],
        scope: &ClusterScope,
    ) -> Result<Output, Output> {
        let mut stdout = String::new();
        let jobs = self.jobs_with_ids(ids, scope, true).await?;
        for selected in jobs.iter().take(MAX_SCRIPTS) {
            if selected.job.is_adopted() {
                return Err(Output::unsupported(
                    "sacct",
                    "--batch-script for a job that was not submitted through Onequeue",
                ));
            }
            if !self.caller.controls(&selected.job) {
                return Err(Output::failure(format_args!("sacct: error: {ACCESS_DENIED}")));
            }
            let request = self.broker.jobs.ledger.request(&selected.job).await;
            let script =
                request.map_err(|error| self.failure(error.into()))?.unwrap_or_default().script;
            JobRow::of(selected, None, false, |row| query.add_script(&row, &script, &mut stdout));
        }
        let mut output = Output::of(stdout);
        if jobs.len() > MAX_SCRIPTS {
            output.say(format_args!(
                "sacct: warning: only the first {MAX_SCRIPTS} scripts are shown"
            ));
        }
        Ok(output)
    }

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
        if let Some(ids) = query.ids.as_ref().filter(|_| query.shows_scripts) {
            return self.batch_scripts(&query, ids, &scope).await;
        }
        let failure = |error| self.failure(error);
        let detail = query.detail;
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
        match &query.ids {
            Some(ids) => {
                let mut jobs = self.jobs_with_ids(ids, &scope, true).await?;
                self.each_page_of_remaining_tasks(&jobs, detail, &mut add_page)
                    .await
                    .map_err(failure)?;
                if detail >= Detail::Steps {
                    self.add_others_runs(&mut jobs, &mut output).await;
                }
                self.add_runs(&mut jobs, detail).await.map_err(failure)?;
                if query.shows_steps {
                    self.add_running_steps(&mut jobs, &mut output).await;
                }
                add_page(jobs).map_err(failure)?;
            }
            None => {
                self.warn_of_gaps(&scope, query.since, &mut output).await.map_err(failure)?;
                // An import is taken over by the job that is adopted for it, so this order misses none.
                self.each_page_of_imported(&query, &scope, &mut add_page).await.map_err(failure)?;
                self.each_page_since(&scope, query.since, &query.filter, detail, add_page)
                    .await
                    .map_err(failure)?;
                let already_listed = of_other_users.len();
                let wanted = Wanted {
                    number: None,
                    users: query.filter.users.as_deref(),
                    since: Some(query.since),
                    from_accounting: true,
                };
                self.add_other_users_jobs(&mut of_other_users, &scope, wanted, &mut output).await;
                let mut others = of_other_users.split_off(already_listed);
                if detail >= Detail::Steps {
                    self.add_others_runs(&mut others, &mut output).await;
                }
                self.add_runs(&mut others, detail).await.map_err(failure)?;
                deferred.extend(others);
            }
        }
        let print = |rows: Vec<JobRow<'_>>| {
            query.add(rows, &mut lines);
            Output { stdout: query.print(lines, &self.origin()), ..output }
        };
        self.print_rows(&deferred, query.each_task, |row| query.passes(row), print).await
    }
}
