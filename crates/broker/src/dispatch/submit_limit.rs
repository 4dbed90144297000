//! Tells a temporary limit on queued jobs from a permanent one.
//!
//! A scheduler uses the same words for both. Sites set such a limit to 0 to say that a user has no
//! valid account, so a job waits for room only if its owner has a job there whose end could make
//! room.

use onequeue_adapters::ListQuery;
use onequeue_model::dispatch::Submitted;
use onequeue_model::submit_limit::SubmitLimit;
use onequeue_model::{Attempt, Job, JobId, Listing, Owner, Poll, SubmissionId, SubmitStatus};

use super::Dispatch;
use crate::clusters::Cluster;

impl Dispatch {
    /// Whether the ledger shows a job of this user on the cluster. A job that was submitted after
    /// the poll `before` counts even if it has ended.
    pub(crate) fn has_job_on(&self, cluster: &Cluster, owner: &Owner, before: &Poll) -> bool {
        let site = self.clusters.snapshot();
        let related = site.related_names(&cluster.name);
        let counts = |attempt: &Attempt| {
            let is_new =
                matches!(before, Poll::Answered(listing) if attempt.sent_at >= listing.asked_at);
            related.contains(&attempt.submitted_to)
                && attempt.submit != SubmitStatus::Intended
                && !attempt.is_refused()
                && (!attempt.is_out() || is_new)
        };
        let is_there = |job: &Job| job.owner.uid == owner.uid && job.attempts.iter().any(counts);
        !self.jobs.ledger.open_jobs_on(related, is_there).is_empty()
    }

    /// Turns a deferred submit into a rejection if it met a limit that no job's end will lift.
    /// `before` is the last poll before the submit. `refused_array` is an array that has just had a
    /// single task rejected.
    pub(crate) async fn reject_if_limit_is_permanent(
        &self,
        cluster: &Cluster,
        (jobs, submission_id): (&[Job], &SubmissionId),
        before: &Poll,
        refused_array: Option<JobId>,
        result: Submitted,
    ) -> Submitted {
        let (Submitted::Deferred(why), Some(job)) = (&result, jobs.first()) else { return result };
        let Some(limit) = SubmitLimit::named_in(why) else { return result };
        // Other users' jobs may have filled a shared limit, which is no reason to fail an accepted job.
        let is_accepted = !self.awaited_submits.now().contains(&job.group());
        if (limit == SubmitLimit::Shared && is_accepted)
            || self.has_job_on(cluster, &job.owner, before)
        {
            return result;
        }
        // A job that the user submitted straight to the scheduler can end just after this submit,
        // or be newer than the last poll. So the listings before and after the submit must both be
        // free of such jobs.
        let attempt = job
            .attempts
            .iter()
            .find(|attempt| attempt.submission_id.as_ref() == Some(submission_id));
        let account = attempt.map_or(&job.owner, |attempt| attempt.login(&job.owner));
        let has_none = |listing: &Listing| {
            let mut rows = listing.rows().iter();
            listing.complete && !rows.any(|row| row.owner.is(account) && row.record().is_none())
        };
        let adapter = cluster.adapter_as(Some(job.owner.uid));
        let tracked = || self.clusters.tracked_on(&cluster.name, cluster.poll_uid(&job.owner));
        let query = ListQuery { own_only: false, tracked: &tracked };
        if !matches!(before, Poll::Answered(listing) if has_none(listing))
            || !adapter.list(query).await.is_ok_and(|listing| has_none(&listing))
        {
            return result;
        }
        // There may be room for a single task, which is tried next.
        if jobs.len() > 1 && refused_array != job.array_id() {
            return result;
        }
        Submitted::Rejected(format!(
            "{why}; you have no job there whose end would make room, so check your account"
        ))
    }
}
