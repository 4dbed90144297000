//! Copies a job's named files to a cluster on other storage, and back.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use onequeue_model::order::JobAction;
use onequeue_model::{Attempt, Event, Job, StageOut};

use crate::Broker;
use crate::stage::{Hitch, directory};

/// The pause after a connection has failed.
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// More than the stamp of one file takes.
const STAMP_BYTES: u64 = 64;

impl Broker {
    pub(crate) async fn copy_in(
        &self,
        cluster: &str,
        jobs: &[Arc<Job>],
        attempt: &Attempt,
    ) -> Result<(), Hitch> {
        let Some(job) = jobs.first() else { return Ok(()) };
        let here = self.runner(&job.owner, job.routing.origin_host.as_deref());
        let there = self.runner(&job.owner, attempt.host.as_deref());
        let files: BTreeSet<_> =
            jobs.iter().flat_map(|job| &job.copy_in).map(|file| file.on_host("%N")).collect();
        for file in files {
            let copied = here
                .copy(Path::new(&file), &there, Path::new(&attempt.path_there(job, &file)))
                .await;
            copied.map_err(|error| {
                Hitch::of(&error, cluster, format_args!("{file} cannot be copied to {cluster}"))
            })?;
        }
        Ok(())
    }

    /// Starts to copy the files of the job's run back, unless that is under way.
    pub(crate) fn copy_out(self: &Arc<Self>, job: &Job) {
        let (broker, id) = (Arc::clone(self), job.id);
        tokio::spawn(async move {
            let _turn = broker.returning.take(id)?;
            let job = broker.ledger.open_job(id)?;
            let attempt = job.active_attempt()?;
            let restart = attempt.current_claim()?.restart;
            if attempt.stage_out.as_ref().is_some_and(|it| it.restart == restart) {
                return None;
            }
            let Some(faults) = broker.fetch(&job, attempt).await else {
                tokio::time::sleep(RETRY_AFTER).await;
                return None;
            };
            let token = attempt.token.clone();
            let record = move |job: &mut Job, now| {
                let attempts = job.attempts.iter_mut().filter(|attempt| attempt.token == token);
                attempts.for_each(|attempt| {
                    attempt.stage_out = Some(StageOut { restart, faults: faults.clone() })
                });
                faults.iter().map(|fault| Event::note(now, fault)).collect()
            };
            broker.update_each(vec![id], record).await;
            broker.site().wake_reconciler(&job.submitted_to);
            Some(())
        });
    }

    /// How the copy found each of the files to copy back, if it came so far.
    async fn stamps(&self, job: &Job, attempt: &Attempt) -> io::Result<Vec<String>> {
        let Some((dir, token)) = directory(job).zip(attempt.token.as_ref()) else {
            return Ok(Vec::new());
        };
        let (file, limit) =
            (dir.join(token.stamps_name()), STAMP_BYTES * job.copy_out.len() as u64);
        match self.spool_runner(job).read(file, 0, limit).await {
            Ok(it) => Ok(String::from_utf8_lossy(&it.bytes).lines().map(str::to_owned).collect()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    /// Why files were not copied, or nothing if it is worth another try.
    async fn fetch(&self, job: &Job, attempt: &Attempt) -> Option<Vec<String>> {
        let here = self.runner(&job.owner, job.routing.origin_host.as_deref());
        let (there, mut faults) = (self.runner(&job.owner, attempt.host.as_deref()), Vec::new());
        let stamps = self.stamps(job, attempt).await;
        for (index, name) in job.copy_out.iter().enumerate() {
            let file = name.on_host(job.host().unwrap_or_default());
            let from = attempt.path_there(job, &file);
            let fetch = async {
                let stamps =
                    stamps.as_ref().map_err(|it| io::Error::new(it.kind(), it.to_string()));
                let (before, now) = (stamps?.get(index), there.stamp(from.clone().into()).await?);
                match before.is_some_and(|before| *before != now) {
                    true => there.copy(Path::new(&from), &here, Path::new(&file)).await,
                    // It is still the file that was sent.
                    false if job.copy_in.contains(name) => Ok(()),
                    false => Err(io::Error::other("the job did not write it")),
                }
            };
            match fetch.await {
                Ok(()) => {}
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotConnected | ErrorKind::TimedOut)
                        && job.ordered() != Some(JobAction::Cancel) =>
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
