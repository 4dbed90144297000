//! The steps of one submit, from the check of access to the recorded answer.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use onequeue_adapters::SubmitRequest;
use onequeue_model::dispatch::{self, Submitted};
use onequeue_model::gate::{Entry, Gate};
use onequeue_model::{Attempt, Job, JobId, Numbering, Owner, SubmissionId, early_submit, mail};
use onequeue_spool::native_index;
use tokio::sync::Semaphore;

use super::Dispatch;
use super::stage_in::{StageError, Staged};
use crate::adoption::spool_record;
use crate::clusters::{Cluster, SiteSnapshot, SubmitTarget};
use crate::jobs::spool_directory;
use crate::{crash, numbering};

/// Returns the result of a submit whose gate was not opened, given the error if there was one.
fn unopened(error: Option<io::Error>) -> Submitted {
    match error {
        None => Submitted::Postponed("its gate was taken first".to_owned()),
        Some(error) if error.kind() == ErrorKind::NotConnected => {
            Submitted::Postponed(error.to_string())
        }
        Some(error) => Submitted::NotSent(format!("its gate cannot be opened: {error}")),
    }
}

impl Dispatch {
    pub(super) async fn record_stage_error(
        &self,
        cluster: &Cluster,
        jobs: &[Arc<Job>],
        error: StageError,
    ) {
        let ids = jobs.iter().map(|job| job.id).collect();
        let name = cluster.name.clone();
        let record = move |job: &mut Job, now| match &error {
            StageError::Unreached(why) => dispatch::cluster_unreachable(job, &name, why, now),
            StageError::Failed(why) => dispatch::preparation_failed(job, &name, why, now),
        };
        self.jobs.update_each(ids, record).await;
    }

    /// Submits one batch. Returns `None` if it stopped before the submit command, in which case the
    /// jobs are retried or recovered later.
    pub(super) async fn make_attempts(
        &self,
        cluster: &Cluster,
        ids: &[JobId],
        refused_array: Option<JobId>,
        submits: &Semaphore,
    ) -> Option<Submitted> {
        let mut turns = Vec::new();
        for id in ids {
            turns.push(self.jobs.directory_locks.wait_for(*id).await);
        }
        let site = self.clusters.snapshot();
        let now = onequeue_clock::now();
        let jobs = ids.iter().filter_map(|id| self.jobs.ledger.open_job(*id));
        let jobs: Vec<_> = jobs.filter(|job| dispatch::is_due(job, &cluster.name, now)).collect();
        let managed = site.clusters.get(&cluster.name)?;
        let group = self.jobs.ledger.open_job(jobs.first()?.group())?;
        let is_whole_array = early_submit::is_whole_array(&group, &jobs);
        let as_array = jobs.len() > 1 || is_whole_array;
        if !cluster.adapter.is_slurm() || (group.is_array() && !is_whole_array) {
            numbering::record(&self.jobs, &group, Numbering::Own).await?;
        }
        let spec = &managed.spec;
        let scheduler = &managed.description(&jobs.first()?.owner)?;
        crash::point("recorded");
        if let Some(why) = self.access_refusal(&site, &jobs.first()?.owner, &cluster.name).await {
            self.record_stage_error(cluster, &jobs, StageError::Failed(why)).await;
            return None;
        }

        let Staged { mut request, gates, attempt } = match self.stage(managed, &jobs).await {
            Ok(staged) => staged,
            Err(error) => {
                self.record_stage_error(cluster, &jobs, error).await;
                return None;
            }
        };
        let as_asked = spool_record::without_files(&mut request);
        spec.file.name_map.translate(&mut request);
        request.cluster_constraint.take_if(|_| spec.reach(&cluster.name).len() == 1);
        let first = jobs.first()?;
        let scheduler_mails = first.mail.is_some()
            && (mail::suits_scheduler(first, is_whole_array)
                || site.mail_program(first).await.is_none());
        if first.mail.is_some() && !scheduler_mails {
            mail::leave_out(&mut request.options, cluster.adapter.is_slurm());
        }
        let excluded = &jobs.first()?.routing.excluded;
        let SubmitTarget { members, reach, pins } =
            spec.submit_target(&cluster.name, excluded, as_array);
        crash::point("staged");

        let _submit = submits.acquire().await;
        let submission_id = (self.jobs.random_id)();
        let _flight = self.jobs.submits_in_flight.take(submission_id.clone());
        let pin = if pins { members.clone() } else { Vec::new() };
        let submitted_to = cluster.name.clone();
        let submission_id = &submission_id;
        let controllers = site.controllers(managed, &jobs.first()?.owner);
        let attempt = Attempt {
            submission_id: Some(submission_id.clone()),
            submitted_to,
            eligible: reach,
            members,
            controllers,
            lists_ended_seconds: Some(scheduler.lists_ended_seconds),
            partition: request.resources.partition.clone(),
            queue_host: scheduler.queue_host.clone(),
            in_whole_array: is_whole_array,
            ..attempt
        };
        let intended = self.intend(&jobs, gates, attempt, as_array).await?;
        crash::point("intended");

        let opened = match is_whole_array {
            true => self.open_gates_at_once(intended, submission_id).await,
            false => self.open_gates(intended, submission_id).await,
        };
        drop(turns);
        let job = opened.first()?;
        crash::point("opened");

        let tasks = if as_array { &opened[..] } else { &[] };
        let pin = &pin;
        let needs_staging = job.routing.needs_staging.contains(&cluster.name);
        let launch = SubmitRequest {
            job,
            tasks,
            is_whole_array,
            limit: group.array().and_then(|array| array.limit).filter(|_| is_whole_array),
            request: &request,
            token: submission_id,
            scheduler,
            pin,
            needs_staging,
        };
        let before = cluster.poll_for(&job.owner);
        let result = cluster.adapter_as(Some(job.owner.uid)).submit(&launch).await;
        crash::point("submitted");
        let result = self
            .reject_if_limit_is_permanent(
                cluster,
                (&opened, submission_id),
                &before,
                refused_array,
                result,
            )
            .await;

        let may_be_queued =
            matches!(result, Submitted::Accepted { .. } | Submitted::Unknown { .. });
        if scheduler_mails && may_be_queued {
            let ids = opened.iter().map(|job| job.id).chain([group.id]).collect();
            let assign = |job: &mut Job, _| {
                mail::assign(job, true);
                Vec::new()
            };
            self.jobs.update_each(ids, assign).await;
        }
        // This comes before the answer is stored, and so before the submitter learns the job's id.
        if may_be_queued {
            let answer = (submission_id, &result);
            spool_record::write(&self.jobs, &self.clusters, &opened, &as_asked, answer).await;
        }
        self.record_answer(opened.iter().map(|job| job.id).collect(), submission_id, &result).await;
        crash::point("answered");
        if job.numbering == Numbering::Open && may_be_queued {
            numbering::settle(&self.jobs, &self.clusters, group.id).await;
        }
        for member in spec.reach(&cluster.name).iter().filter_map(|name| site.clusters.get(name)) {
            member.cluster.expect_change();
        }
        if job.submitted_to != cluster.name || !matches!(result, Submitted::Accepted { .. }) {
            site.wake_reconciler(&job.submitted_to);
        }
        Some(result)
    }

    /// Records the intent to submit each job that is still due. Returns each such job with the
    /// index and the `open` entry for its gate.
    async fn intend(
        &self,
        jobs: &[Arc<Job>],
        gates: Vec<Gate>,
        attempt: Attempt,
        as_array: bool,
    ) -> Option<Vec<(Job, usize, Entry)>> {
        let ids: Vec<JobId> = jobs.iter().map(|job| job.id).collect();
        let first = Arc::clone(jobs.first()?);
        let write = self.jobs.ledger.write(move |transaction| {
            let mut intended = Vec::new();
            for (id, gate) in ids.into_iter().zip(gates) {
                let intend = |job: &mut Job, now| {
                    // The submit was prepared for the first job, and a request may have come since.
                    if !dispatch::is_submitted_like(job, &first, as_array) {
                        return (None, Vec::new());
                    }
                    let attempt = Attempt {
                        native_index: native_index(job).filter(|_| as_array),
                        ..attempt.clone()
                    };
                    let open = dispatch::intend(job, attempt, &gate, now);
                    (open.map(|open| (job.clone(), gate.0.len(), open)), Vec::new())
                };
                intended.extend(transaction.update(id, intend)?.flatten());
            }
            Ok(intended)
        });
        self.jobs.ok_or_log(write.await)
    }

    /// Writes the `open` entries, and returns the jobs whose gates now admit the new attempt.
    async fn open_gates(
        &self,
        intended: Vec<(Job, usize, Entry)>,
        submission_id: &SubmissionId,
    ) -> Vec<Job> {
        let mut opened = Vec::new();
        for (job, index, open) in intended {
            let dir = spool_directory(&job).unwrap_or_default();
            match self.clusters.spool_files(&job).append(dir, index, open).await {
                Ok(true) => opened.push(job),
                other => {
                    self.record_answer(vec![job.id], submission_id, &unopened(other.err())).await
                }
            }
        }
        opened
    }

    /// Does the same for tasks that share a spool, and whose submitter waits for all of them.
    async fn open_gates_at_once(
        &self,
        intended: Vec<(Job, usize, Entry)>,
        submission_id: &SubmissionId,
    ) -> Vec<Job> {
        let entry =
            |(job, index, open)| ((spool_directory(&job).unwrap_or_default(), index, open), job);
        let (entries, mut jobs): (Vec<_>, Vec<Job>) = intended.into_iter().map(entry).unzip();
        let Some(first) = jobs.first() else { return jobs };
        let made = self.clusters.spool_files(first).append_each(entries).await;
        let mut is_made = made.iter().flatten();
        let failed = jobs.extract_if(.., |_| is_made.next() != Some(&true));
        let failed: Vec<JobId> = failed.map(|job| job.id).collect();
        if !failed.is_empty() {
            self.record_answer(failed, submission_id, &unopened(made.err())).await;
        }
        jobs
    }

    async fn record_answer(
        &self,
        ids: Vec<JobId>,
        submission_id: &SubmissionId,
        result: &Submitted,
    ) {
        let submission_id = submission_id.clone();
        let result = result.clone();
        self.jobs
            .update_each(ids, move |job, now| dispatch::answered(job, &submission_id, &result, now))
            .await;
    }

    /// Returns why the owner may not use the cluster now. Access can have been withdrawn since the
    /// submit.
    async fn access_refusal(
        &self,
        site: &SiteSnapshot,
        owner: &Owner,
        name: &str,
    ) -> Option<String> {
        let why = match self.users.require(owner.uid).await {
            Ok(local_user) => site.objection(&local_user, name)?,
            Err(error) => error.problem.message,
        };
        Some(format!("{} may not use {name}: {why}", owner.name))
    }
}
