//! Signals or updates a job directly in its scheduler.

use onequeue_adapters::capabilities::JobUpdate;
use onequeue_broker::reconcile::{LEFT_THE_QUEUE, confirm_native_id};
use onequeue_model::{Job, Poll};
use onequeue_spool::steps;

use crate::invocation::Invocation;

impl Invocation<'_> {
    /// Applies the update to the job's active attempt. Returns false if its scheduler cannot update
    /// jobs.
    pub async fn update_attempt(&self, job: &Job, update: &JobUpdate) -> Result<bool, String> {
        let attempt = job.active_attempt().ok_or("no scheduler has it")?;
        let cluster =
            &self.site.clusters.get(&attempt.cluster).ok_or("its cluster is gone")?.cluster;
        // Schedulers reissue ids, so the native id comes from a listing, and is confirmed just
        // before use.
        let Poll::Answered(listing) = self.broker.clusters.fresh_listing(cluster, &job.owner).await
        else {
            return Err(format!("{} is not answering", cluster.name));
        };
        let native_id = &listing.find(attempt, &job.owner).ok_or(LEFT_THE_QUEUE)?.native_id;
        let adapter = cluster.adapter_as(Some(job.owner.uid));
        confirm_native_id(&*adapter, job, native_id).await.map_err(|why| why.0)?;
        let Some(updates) = adapter.job_updates() else { return Ok(false) };
        // The command names the job by Onequeue's id, so the native id is cut from Slurm's message.
        let updated = updates.update(native_id, update).await;
        updated
            .map_err(|why| why.0.trim_end_matches(&format!(" for job {native_id}")).to_owned())?;
        Ok(true)
    }

    /// `recipients` is `steps`, `batch` or `full`. If the scheduler cannot send signals, the signal
    /// is left in a file in the spool, which only a job that has Onequeue's own `srun` watches.
    pub async fn send_signal(
        &self,
        job: &Job,
        signal: &'static str,
        recipients: &'static str,
    ) -> Result<(), String> {
        if self.update_attempt(job, &JobUpdate::Signal(signal, recipients)).await? {
            return Ok(());
        }
        let request =
            self.broker.jobs.ledger.request(job).await.map_err(|error| error.to_string())?;
        if !request.is_some_and(|request| request.has_steps()) {
            let cluster = &job.cluster;
            return Err(format!("on {cluster}, only a job from Onequeue's sbatch takes signals"));
        }
        let spool = self.broker.clusters.spool_files(job);
        let written = spool.put(steps::signal_file(job), &format!("{recipients} {signal}\n")).await;
        written.map_err(|error| error.to_string())
    }
}
