//! Shows one job with its history, and waits for jobs to end.

use std::sync::Arc;
use std::time::Duration;

use onequeue_api as api;
use onequeue_model::{Job, RequestError};
use tokio::time::Instant;

use super::Query;
use super::view::{job_detail, job_view};
use crate::access::Caller;
use crate::clusters::Recency;
use crate::jobs::no_such_job;

const LONGEST_WAIT: Duration = Duration::from_secs(60);

impl Query {
    pub async fn show(
        &self,
        caller: &Caller,
        name: &str,
        recency: Recency,
    ) -> Result<api::JobDetail, RequestError> {
        let (job, detail) = self.show_without_usage(caller, name).await?;
        Ok(api::JobDetail { used: self.usage(caller, &job, recency).await?, ..detail })
    }

    pub async fn show_without_usage(
        &self,
        caller: &Caller,
        name: &str,
    ) -> Result<(Job, api::JobDetail), RequestError> {
        let site = self.clusters.await_first_polls().await;
        let id = self.resolve_one(caller, name).await?.id;
        let (job, mut history) =
            self.jobs.ledger.read(move |r| Ok((r.job(id)?, r.history(id)?))).await?;
        let job = job.ok_or_else(|| no_such_job(name))?;
        // Other users see only the changes of state, since the other events can quote the job's
        // log.
        history.retain(|event| caller.controls(&job) || event.state.is_some());
        let detail = job_detail(&site, &job, history);
        Ok((job, detail))
    }

    /// Returns the job once it has ended, or as it is when the time is up.
    pub async fn wait(
        &self,
        caller: &Caller,
        name: &str,
        query: &api::WaitQuery,
    ) -> Result<api::Job, RequestError> {
        let deadline = Instant::now() + Duration::from_millis(query.timeout_ms).min(LONGEST_WAIT);
        let mut unfinished = Vec::new();
        let note = |job: Arc<Job>| unfinished.extend((!job.state.is_final()).then_some(job.id));
        self.read_each(caller, self.look_up(caller, name).await?, note).await?;
        for id in unfinished.into_iter().take_while(|_| Instant::now() < deadline) {
            tokio::select! {
                job = self.jobs.wait_until(id, deadline, |job| job.state.is_final()) => drop(job?),
                never = self.watch_receipt(caller.owner().uid, id) => match never {},
            }
        }
        Ok(job_view(&self.clusters.snapshot(), &*self.resolve_one(caller, name).await?))
    }
}
