//! Copies a job's output files back from a cluster on other storage.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use onequeue_model::control::JobAction;
use onequeue_model::lifecycle::record_stage_out;
use onequeue_model::{Attempt, Job, StageOut};

use super::Reconcile;
use crate::jobs::spool_directory;

/// The pause after a connection has failed.
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// An upper bound on the size of one file's stamp.
const STAMP_BYTES: u64 = 64;

impl Reconcile {
    /// Starts to copy back the files of the job's latest run, unless that is already under way.
    pub(crate) fn copy_out(self: &Arc<Self>, job: &Job) {
        let this = Arc::clone(self);
        let id = job.id;
        tokio::spawn(async move {
            let _turn = this.staging_out.take(id)?;
            let job = this.jobs.ledger.open_job(id)?;
            let attempt = job.active_attempt()?;
            let restart = attempt.current_claim()?.restart;
            if attempt.stage_out.as_ref().is_some_and(|stage_out| stage_out.restart == restart) {
                return None;
            }
            let Some(faults) = this.fetch(&job, attempt).await else {
                tokio::time::sleep(RETRY_AFTER).await;
                return None;
            };
            let submission_id = attempt.submission_id.clone();
            let result = StageOut { restart, faults };
            let record = move |job: &mut Job, now| {
                record_stage_out(job, submission_id.as_ref(), &result, now)
            };
            this.jobs.update_each(vec![id], record).await;
            this.clusters.snapshot().wake_reconciler(&job.submitted_to);
            Some(())
        });
    }

    /// Returns each output file's size and change time from before the run, as the wrapper noted
    /// them. The list is empty if the run did not get that far.
    async fn stamps(&self, job: &Job, attempt: &Attempt) -> io::Result<Vec<String>> {
        let Some((dir, submission_id)) = spool_directory(job).zip(attempt.submission_id.as_ref())
        else {
            return Ok(Vec::new());
        };
        let file = dir.join(submission_id.stamps_name());
        let limit = STAMP_BYTES * job.copy_out.len() as u64;
        match self.clusters.spool_files(job).read(file, 0, limit).await {
            Ok(chunk) => {
                Ok(String::from_utf8_lossy(&chunk.bytes).lines().map(str::to_owned).collect())
            }
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    /// Copies the files back, and returns an error message for each that failed. Returns `None` if
    /// the host was unreachable and the copy should be retried.
    async fn fetch(&self, job: &Job, attempt: &Attempt) -> Option<Vec<String>> {
        let here = self.clusters.files(&job.owner, job.routing.origin_host.as_deref());
        let there = self.clusters.files(&job.owner, attempt.host.as_deref());
        let mut faults = Vec::new();
        let stamps = self.stamps(job, attempt).await;
        for (index, name) in job.copy_out.iter().enumerate() {
            let file = job.path(name, job.host().unwrap_or_default());
            let from = attempt.path_there(job, &file);
            let fetch = async {
                let stamps = stamps
                    .as_ref()
                    .map_err(|error| io::Error::new(error.kind(), error.to_string()));
                let before = stamps?.get(index);
                let now = there.stamp(from.clone().into()).await?;
                match before.is_some_and(|before| *before != now) {
                    true => there.copy(Path::new(&from), &*here, Path::new(&file)).await,
                    // The run did not change this file, which is still the one that was copied in.
                    false if job.copy_in.contains(name) => Ok(()),
                    false => Err(io::Error::other("the job did not write it")),
                }
            };
            match fetch.await {
                Ok(()) => {}
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotConnected | ErrorKind::TimedOut)
                        && job.requested_action() != Some(JobAction::Cancel) =>
                {
                    return None;
                }
                Err(error) => faults
                    .push(format!("{from} was not copied back from {}: {error}", attempt.cluster)),
            }
        }
        Some(faults)
    }
}
