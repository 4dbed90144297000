//! `squeue`

use onequeue_broker::adoption::Wanted;
use onequeue_shims::sacct::Detail;
use onequeue_shims::squeue::Query;
use onequeue_shims::{JobRow, NO_SUCH_JOB, Output};

use crate::invocation::Invocation;
use crate::sections::combined_scope;
use crate::selection::min_job_age_ago;

impl Invocation<'_> {
    pub async fn squeue(&self) -> Result<Output, Output> {
        let now = onequeue_clock::wall();
        let query =
            Query::read(&self.call.arguments, &self.call.environment, self.user_name(), now)?;
        let sections = self.sections(query.clusters.as_deref(), query.local)?;
        let scope = combined_scope(&sections);
        let mut output = Output::default();
        let wants_ended = query.filter.states.iter().flatten().any(|state| state.is_final());
        let _permit =
            if wants_ended && query.ids.is_none() { self.history_permit().await } else { None };
        let mut jobs = match &query.ids {
            Some(ids) => self.jobs_with_ids(ids, &scope, false).await?,
            None => {
                let since = if wants_ended { min_job_age_ago() } else { None };
                let mut jobs = self.jobs_in(&scope, since).await?;
                let wanted =
                    Wanted { users: query.filter.users.as_deref(), since, ..Wanted::default() };
                self.add_other_users_jobs(&mut jobs, &scope, wanted, &mut output).await;
                jobs
            }
        };
        // Slurm reports an unknown id only if it is the only one.
        if jobs.is_empty() && query.ids.as_ref().is_some_and(|ids| ids.len() == 1) {
            return Err(Output::failure(format_args!("slurm_load_jobs error: {NO_SUCH_JOB}")));
        }
        if let Some(name) = self.unknown_user(&query.filter.users).await {
            output.say(format_args!("squeue: error: Invalid user: {name}"));
            output.say("");
        }
        if query.shows_steps() {
            jobs.retain(|selected| selected.job.started_at.is_some());
            self.add_runs(&mut jobs, Detail::Runs).await.map_err(|error| self.failure(error))?;
            self.add_running_steps(&mut jobs, &mut output).await;
        }
        for (index, section) in sections.iter().enumerate() {
            // The last section also takes the named jobs that have moved to other clusters.
            let is_last = index + 1 == sections.len();
            let in_section: Vec<_> = jobs
                .extract_if(.., |selected| is_last || section.scope.lists(&selected.job))
                .collect();
            section.write_title(index == 0, query.has_header, &mut output.stdout);
            let print = |rows: Vec<JobRow<'_>>| query.print(rows, &mut output.stdout);
            self.print_rows(&in_section, query.each_task, |row| query.filter.passes(row), print)
                .await?;
        }
        Ok(Output { stdout: query.finish(output.stdout, &self.origin()), ..output })
    }
}
