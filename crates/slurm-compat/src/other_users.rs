//! Adds other users' jobs to the answers of a personal daemon, whose ledger does not have them.

use std::collections::HashSet;
use std::sync::Arc;

use onequeue_broker::adoption::{OthersJobs, Wanted};
use onequeue_broker::query::ClusterScope;
use onequeue_model::Job;
use onequeue_shims::{Id, Output, SelectedJob};

use crate::Shim;

impl Shim<'_> {
    /// Adds the jobs that `entries` lacks. A cluster that cannot be asked gets a line in `output`.
    pub(crate) async fn add_others_jobs(
        &self,
        entries: &mut Vec<SelectedJob>,
        scope: &ClusterScope,
        wanted: Wanted<'_>,
        output: &mut Output,
    ) {
        let OthersJobs { jobs, failures } =
            self.broker.adoption.others_jobs(&self.site, |name| scope.has(name), wanted).await;
        for failure in failures {
            output.say(format_args!("{}: warning: {failure}", self.command));
        }
        // The ledger has those that are parents of the user's own, and those from before an upgrade.
        let key = |job: &Job| {
            (job.submitted_to.clone(), job.native_id().map(str::to_owned), job.owner.name.clone())
        };
        let stored =
            entries.iter().filter(|it| !jobs.is_empty() && it.job.owner != *self.caller.owner());
        let stored: HashSet<_> = stored.map(|it| key(&it.job)).collect();
        let jobs = jobs.into_iter().map(|(job, _)| job);
        entries
            .extend(jobs.filter(|job| !stored.contains(&key(job))).map(|job| Arc::new(job).into()));
    }

    /// Another user's job, or tasks, of this native id.
    pub(crate) async fn others_job(
        &self,
        id: &Id,
        scope: &ClusterScope,
        from_accounting: bool,
    ) -> Result<Vec<SelectedJob>, Output> {
        let wanted = Wanted { number: Some(id.number), from_accounting, ..Wanted::default() };
        let OthersJobs { jobs, failures } =
            self.broker.adoption.others_jobs(&self.site, |name| scope.has(name), wanted).await;
        if let Some(failure) = failures.first().filter(|_| jobs.is_empty()) {
            return Err(Output::unreachable(self.command, failure));
        }
        let only = id.indices.clone().map(Arc::new);
        let entries = jobs
            .into_iter()
            .map(|(job, _)| SelectedJob { only: only.clone(), ..Arc::new(job).into() });
        let is_asked = |it: &SelectedJob| {
            it.job.array_index().map_or(only.is_none(), |index| it.is_asked(index))
        };
        Ok(entries.filter(is_asked).collect())
    }
}
