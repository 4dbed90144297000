//! Selects the jobs that a command lists: by their clusters, or by their ids.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use onequeue_broker::query::ClusterScope;
use onequeue_model::{Job, Owner, RequestError};
use onequeue_shims::{Id, MIN_JOB_AGE, Output, SelectedJob};

use crate::invocation::Invocation;

/// Each name costs a lookup, so only the first names of a filter are checked.
const MAX_USERS_CHECKED: usize = 100;

/// Slurm's controller keeps a finished job for `MinJobAge`. Returns the earliest end of such a job.
pub(crate) fn min_job_age_ago() -> Option<Timestamp> {
    onequeue_clock::wall().checked_sub(SignedDuration::from_secs(MIN_JOB_AGE)).ok()
}

impl Invocation<'_> {
    /// Adds to each task of an array the record of that array.
    pub async fn with_parents(
        &self,
        jobs: Vec<Arc<Job>>,
    ) -> Result<Vec<SelectedJob>, RequestError> {
        let mut parents = HashMap::new();
        for id in jobs.iter().filter_map(|job| job.array_id()).collect::<HashSet<_>>() {
            if let Some(parent) = self.broker.jobs.ledger.job(id).await? {
                parents.insert(id, parent);
            }
        }
        let select = |job: Arc<Job>| SelectedJob {
            parent: job.array_id().and_then(|id| parents.get(&id).cloned()),
            ..job.into()
        };
        Ok(jobs.into_iter().map(select).collect())
    }

    /// Returns the unfinished jobs of these clusters, and the jobs that have ended since
    /// `ended_since`.
    pub async fn jobs_in(
        &self,
        scope: &ClusterScope,
        ended_since: Option<Timestamp>,
    ) -> Result<Vec<SelectedJob>, Output> {
        if let Some(since) = ended_since {
            return self.all_since(scope, since).await;
        }
        let is_wanted = |job: &Job| !job.state.is_final() && self.may_list(scope, job);
        let jobs = self.broker.jobs.ledger.open_jobs(is_wanted);
        self.with_parents(jobs).await.map_err(|error| self.failure(error))
    }

    pub fn may_list(&self, scope: &ClusterScope, job: &Job) -> bool {
        !job.unlisted && self.caller.sees(job) && scope.lists(job)
    }

    /// Returns the jobs of an id that only accounting, or only another user's listing, knows.
    async fn unstored_jobs(
        &self,
        id: &Id,
        scope: &ClusterScope,
        from_accounting: bool,
    ) -> Result<Vec<SelectedJob>, Output> {
        let mut imported = match from_accounting {
            true => self
                .imported_jobs_numbered(id.number, scope)
                .await
                .map_err(|error| self.failure(error))?,
            false => Vec::new(),
        };
        let is_asked =
            |index| id.indices.as_ref().is_none_or(|indices| indices.position(index).is_some());
        imported
            .retain(|selected| selected.job.array_index().map_or(id.indices.is_none(), is_asked));
        if imported.is_empty() {
            self.other_users_job(id, scope, from_accounting).await
        } else {
            Ok(imported)
        }
    }

    /// Returns the jobs of these ids, each only once. An id such as `7.0` selects the step's job.
    pub async fn jobs_with_ids(
        &self,
        ids: &[Id],
        scope: &ClusterScope,
        from_accounting: bool,
    ) -> Result<Vec<SelectedJob>, Output> {
        let mut jobs = Vec::new();
        let mut seen = HashSet::new();
        let mut not_in_ledger = HashSet::new();
        for id in ids {
            let found = self.find(id, scope, from_accounting).await?;
            let Some(found) = found else {
                if not_in_ledger.insert(id.text.split('.').next()) {
                    jobs.extend(self.unstored_jobs(id, scope, from_accounting).await?);
                }
                continue;
            };
            // Two ids can select different tasks of one array, so an array counts once for each id.
            jobs.extend(found.jobs.into_iter().filter(|SelectedJob { job, alias, .. }| {
                seen.insert((job.id, *alias, job.is_array().then_some(id.text.as_str())))
            }));
        }
        Ok(jobs)
    }

    /// Returns the first name in a filter that is no user of this host and owns no open job.
    pub async fn unknown_user<'a>(&self, users: &'a Option<Vec<String>>) -> Option<&'a str> {
        let needs_check =
            |name: &&String| *name != self.user_name() && name.parse::<u32>().is_err();
        for name in users.iter().flatten().filter(needs_check).take(MAX_USERS_CHECKED) {
            let user = self.broker.users.named(name).await;
            if user.is_some_and(|user| user.uid == Owner::NO_UID)
                && self.broker.jobs.ledger.open_jobs(|job| job.owner.name == *name).is_empty()
            {
                return Some(name);
            }
        }
        None
    }
}
