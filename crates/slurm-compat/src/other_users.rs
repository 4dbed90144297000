//! Adds other users' jobs to the answers of a personal daemon, whose ledger does not have them.

use std::collections::HashSet;
use std::sync::Arc;

use onequeue_broker::adoption::{OthersJobs, Wanted};
use onequeue_broker::query::ClusterScope;
use onequeue_model::Job;
use onequeue_shims::{Id, Output, SelectedJob};

use crate::invocation::Invocation;

impl Invocation<'_> {
    /// Adds the other users' jobs that `selection` lacks. A cluster that cannot be asked gets a
    /// warning in `output`.
    pub async fn add_other_users_jobs(
        &self,
        selection: &mut Vec<SelectedJob>,
        scope: &ClusterScope,
        wanted: Wanted<'_>,
        output: &mut Output,
    ) {
        let OthersJobs { jobs, failures } =
            self.broker.adoption.others_jobs(&self.site, |name| scope.has(name), wanted).await;
        for failure in failures {
            output.say(format_args!("{}: warning: {failure}", self.command));
        }
        if jobs.is_empty() {
            return;
        }
        // The ledger does have the other users' jobs that the caller's jobs depend on, and those
        // that an earlier version adopted.
        let key = |job: &Job| {
            (job.submitted_to.clone(), job.native_id().map(str::to_owned), job.owner.name.clone())
        };
        let stored = selection.iter().filter(|selected| selected.job.owner != *self.caller.owner());
        let stored: HashSet<_> = stored.map(|selected| key(&selected.job)).collect();
        for (job, _) in jobs {
            if !stored.contains(&key(&job)) {
                selection.push(SelectedJob::unstored(Arc::new(job)));
            }
        }
    }

    /// Returns another user's job with this native id, or the selected tasks if it is an array.
    pub async fn other_users_job(
        &self,
        id: &Id,
        scope: &ClusterScope,
        from_accounting: bool,
    ) -> Result<Vec<SelectedJob>, Output> {
        let wanted = Wanted { number: Some(id.number), from_accounting, ..Wanted::default() };
        let OthersJobs { jobs, failures } =
            self.broker.adoption.others_jobs(&self.site, |name| scope.has(name), wanted).await;
        if let Some(failure) = failures.first()
            && jobs.is_empty()
        {
            return Err(Output::unreachable(self.command, failure));
        }
        let only = id.indices.clone().map(Arc::new);
        let select =
            |(job, _)| SelectedJob { only: only.clone(), ..SelectedJob::unstored(Arc::new(job)) };
        let is_asked = |selected: &SelectedJob| match selected.job.array_index() {
            Some(index) => selected.is_asked(index),
            None => only.is_none(),
        };
        Ok(jobs.into_iter().map(select).filter(is_asked).collect())
    }
}
