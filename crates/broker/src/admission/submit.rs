//! Handles a submit: checks the job, stores it, and waits briefly for a scheduler's verdict.

use std::sync::Arc;
use std::time::Duration;

use onequeue_api::{self as api, Submission};
use onequeue_auth::sha256;
use onequeue_ledger::{LedgerError, Records};
use onequeue_model::routing::Unavailability;
use onequeue_model::{
    ErrorKind, Job, JobId, Numbering, Problem, RequestError, admission, dispatch, early_submit,
};
use onequeue_slurm_syntax::sbatch::{Batch, Reader};
use tokio::time::Instant;

use super::Admission;
use super::build_job::{Draft, SubmitNotes};
use super::limits::check_submission;
use super::{directives, steering};
use crate::access::Caller;
use crate::clusters::{Clusters, ManagedCluster, Recency, SiteSnapshot};
use crate::numbering;
use crate::query::job_view;

/// Slurm's own sbatch waits this long for its controller by default. A job that gets no answer by then
/// cannot take the id that Slurm gives it.
const NATIVE_ID_WAIT: Duration = Duration::from_secs(10);

/// An idempotency key, and the digest of what was sent with it.
pub type Key = (String, String);

/// A job's id, and the digest of the earlier submission if its key had been used.
pub type Recorded = (JobId, Option<String>);

/// Returns the digest that is stored with an idempotency key. It leaves out the environment, which
/// differs between two runs of the same script.
pub fn digest(submission: &Submission) -> String {
    let Submission { script, arguments, options, directory, .. } = submission;
    sha256(serde_json::to_vec(&(script, arguments, options, directory)).unwrap_or_default())
}

/// Returns the job that was created with this idempotency key, and its digest. A job that was
/// rejected does not count, so its key can be used again.
fn keyed(
    records: &Records<'_>,
    uid: u32,
    key: &str,
) -> Result<Option<(JobId, String)>, LedgerError> {
    let Some((id, digest)) = records.by_key(uid, key)? else { return Ok(None) };
    Ok(records.job(id)?.filter(|job| !job.unlisted).map(|_| (id, digest)))
}

/// Whether the submitter has no reason to wait longer: a scheduler has taken the job, or none will
/// soon.
fn has_verdict(clusters: &Clusters, site: &SiteSnapshot, job: &Job) -> bool {
    let unavailability = |name| site.clusters.get(name).and_then(ManagedCluster::unavailability);
    let closed = job.routing.candidates.iter().all(|name| {
        unavailability(name).is_some_and(|why| why != Unavailability::NotPolledYet)
            || (job.routing.targets.is_empty()
                && job.active_attempt().is_none()
                && clusters.drain_ahead(site, &job.routing, name).is_some())
    });
    let put_off = job.active_attempt().is_none()
        && job.not_before.is_some_and(|time| time > onequeue_clock::now());
    let is_on_its_way = job.active_attempt().is_some() || !job.routing.targets.is_empty();
    let waits_in_onequeue = job.dependency.is_some() || (job.array_id().is_some() && job.hold);
    (job.attempts.iter().any(|attempt| attempt.is_accepted()) && job.numbering != Numbering::Open)
        || job.state.is_final()
        || (waits_in_onequeue && !is_on_its_way)
        || job.dispatch_error.is_some()
        || put_off
        || job.stale.is_some()
        || closed
}

/// Whether the job has an attempt that could start, although no scheduler is known to have taken it.
fn has_doubtful_attempt(job: &Job) -> bool {
    job.live_attempts().any(|attempt| !attempt.is_accepted())
}

/// What comes of trying to reject a job.
enum Rejection {
    Made(Problem),
    Impossible,
    /// This other task of the job's array could still start.
    AwaitsTask(JobId),
}

/// Returns a warning if the job's cluster cannot start such a job at present.
fn blocked_warning(job: &Job) -> Option<Problem> {
    let blocked = job
        .routing
        .statuses
        .iter()
        .find(|status| status.blocked && status.cluster == job.cluster)?;
    let message =
        format!("the job cannot start for now: {} {}", blocked.cluster, blocked.description);
    Some(Problem::new(
        message,
        format!("it is queued and will wait; 'onequeue why {}' tells more", job.label()),
    ))
}

pub fn parse_submission(
    caller: &Caller,
    submission: &Submission,
    key: Option<&str>,
) -> Result<Batch, RequestError> {
    if let Some(why) = &caller.user.why_not_ordinary {
        return Err(ErrorKind::Forbidden.because(why, "submit the job as an ordinary user"));
    }
    check_submission(submission, key)?;
    directives::read(submission, Reader::Plain)
}

impl Admission {
    /// Submits a job. If the idempotency `key` was used before, returns the job that it created
    /// then.
    pub async fn submit(
        self: &Arc<Self>,
        caller: &Caller,
        submission: Submission,
        key: Option<String>,
    ) -> Result<api::Submitted, RequestError> {
        let batch = parse_submission(caller, &submission, key.as_deref())?;
        let wait = batch.options.wait;
        let mut notes = SubmitNotes { warnings: batch.warnings.clone(), ..SubmitNotes::default() };
        let key = key.map(|key| (key, digest(&submission)));
        let _turn = self.turn_of_key(caller, key.as_ref()).await;
        let recorded = match self.job_with_key(caller, key.as_ref()).await? {
            Some(earlier) => earlier,
            None => {
                self.clusters.reload().await;
                let site = self.clusters.snapshot();
                let fresh = Recency::Fresh;
                let record = async {
                    let draft = self.draft(&site, caller, &submission, batch, fresh, &mut notes);
                    let mut draft = draft.await?;
                    // The files to copy in must have their names before the submit.
                    if steering::may_take_native_id(&site, &draft.job, &draft.request)
                        && !(submission.no_wait || draft.copies_files())
                    {
                        draft.job.numbering = Numbering::Open;
                    }
                    self.record(&site, draft, key.clone(), None).await
                };
                record.await.map_err(|error| notes.added_to(error))?
            }
        };
        let submitted = self.await_acceptance(recorded, key, submission.no_wait, notes).await?;
        Ok(api::Submitted { wait, ..submitted })
    }

    /// Waits until no other submit with this idempotency key is under way. That one may still reject
    /// its job, whose id a repeat must then not have been given.
    pub async fn turn_of_key(&self, caller: &Caller, key: Option<&Key>) -> Option<impl Drop + '_> {
        let (key, _) = key?;
        Some(self.keys_in_use.wait_for((caller.owner().uid, key.clone())).await)
    }

    /// Returns the job that an earlier submission with this idempotency key created.
    pub async fn job_with_key(
        &self,
        caller: &Caller,
        key: Option<&Key>,
    ) -> Result<Option<Recorded>, RequestError> {
        let (uid, Some((key, _))) = (caller.owner().uid, key.cloned()) else { return Ok(None) };
        let earlier = self.jobs.ledger.read(move |records| keyed(records, uid, &key)).await?;
        Ok(earlier.map(|(id, digest)| (id, Some(digest))))
    }

    /// Waits briefly until a scheduler has accepted the job, and fails if all of its clusters
    /// refused it.
    pub async fn await_acceptance(
        &self,
        (id, earlier_digest): Recorded,
        key: Option<Key>,
        no_wait: bool,
        mut notes: SubmitNotes,
    ) -> Result<api::Submitted, RequestError> {
        if earlier_digest.is_some() && earlier_digest != key.map(|(_, digest)| digest) {
            let id = self.jobs.ledger.job(id).await?.map_or(id.0, |job| job.number());
            let message = format!("this idempotency key made job {id}, from another submission");
            return Err(ErrorKind::Conflict.because(message, "use a new key for each new job"));
        }

        // The verdict on an array's first task stands for the whole array.
        let whole = self.jobs.ledger.job(id).await?;
        let is_array = whole.as_ref().is_some_and(|job| job.is_array());
        let is_open = whole.is_some_and(|job| job.numbering == Numbering::Open);
        let site = self.clusters.snapshot();
        let first = JobId(id.0 + u64::from(is_array));
        if !no_wait {
            let _waiting = self.dispatch.awaited_submits.take(id);
            let least = if is_open { NATIVE_ID_WAIT } else { Duration::ZERO };
            let deadline = Instant::now() + site.confirm_wait().max(least);
            let job = self
                .jobs
                .wait_until(first, deadline, |job| has_verdict(&self.clusters, &site, job))
                .await?;
            if earlier_digest.is_none() && (job.rejected || job.dispatch_error.is_some()) {
                while let Some(task) = self.reject(&job, &notes).await?
                    && Instant::now() < deadline
                {
                    self.jobs
                        .wait_until(task, deadline, |task| !has_doubtful_attempt(task))
                        .await?;
                }
            }
            notes.warnings.extend(blocked_warning(&job));
        }
        let stored = async || self.jobs.wait_until(id, Instant::now(), |_| true).await;
        if stored().await?.numbering == Numbering::Open {
            numbering::settle(&self.jobs, &self.clusters, id).await;
        }
        Ok(api::Submitted {
            job: job_view(&site, &*stored().await?),
            warnings: notes.warnings.into_iter().map(Into::into).collect(),
            messages: notes.messages,
            wait: false,
        })
    }

    /// Stores a new job. `launch` is what an interactive app keeps with its job, in the same commit.
    pub async fn record(
        &self,
        site: &SiteSnapshot,
        mut draft: Draft,
        key: Option<Key>,
        launch: Option<serde_json::Value>,
    ) -> Result<Recorded, RequestError> {
        let _room = self.reserve(&draft.job)?;

        // This submit may have started the daemon, which then knows too little of its clusters yet.
        let polled = match draft.job.is_array() {
            true => Some(self.clusters.await_first_polls().await),
            false => None,
        };
        let whole_on = polled
            .and_then(|site| steering::cluster_of_whole_array(&site, &draft.job, &draft.request))
            .filter(|name| self.clusters.drain_ahead(site, &draft.job.routing, name).is_none());
        if draft.job.is_array() && whole_on.is_none() {
            draft.job.settle_number(Numbering::Own);
        }

        let _booking = self.clusters.loads.booking.read().await;
        let job = &draft.job;
        let now = onequeue_clock::now();
        let mut events = vec![admission::submitted(job, now)];
        if let Some((job, routed)) = self.steer(site, job, &draft.request, now) {
            draft.job = job;
            events.extend(routed);
        }

        let uid = draft.job.owner.uid;
        let is_array = draft.job.is_array();
        let first_id = site.config.settings.first_job_id.get().into();
        let random = (self.jobs.random_id)();
        let write = self.jobs.ledger.write(move |transaction| {
            if let Some((key, _)) = &key
                && let Some((id, digest)) = keyed(&transaction.records, uid, key)?
            {
                return Ok((id, Some(digest)));
            }
            let tasks = draft.job.array().map_or(0, |array| array.indices.len());
            let id = transaction.new_id(first_id, tasks)?;
            let (job, request) = draft.into_job(id, &random, onequeue_clock::to_wall(now));
            let launched = launch.map(|launch| (job.clone(), launch));
            let task_ids = early_submit::task_ids(&job);
            transaction.put(job, &events)?;
            if let Some(cluster) = &whole_on {
                let send =
                    |task: &mut Job, now| ((), early_submit::send_with_array(task, cluster, now));
                for task in task_ids {
                    transaction.update(task, send)?;
                }
            }
            launched.map_or(Ok(()), |(job, launch)| transaction.put_launch(&job, &launch))?;
            transaction.put_request(id, &request)?;
            key.map_or(Ok(()), |(key, digest)| transaction.put_key(id, uid, &key, &digest))?;
            Ok((id, None))
        });
        let recorded = write.await?;
        let first = JobId(recorded.0.0 + u64::from(is_array));
        site.wake_dispatchers(self.jobs.ledger.open_job(first).as_deref().into_iter());
        Ok(recorded)
    }

    /// Fails if the job was refused. The job and the rest of its array are then hidden from
    /// listings, since the submitter never gets the id. Returns a task whose own verdict has to come first.
    async fn reject(&self, job: &Job, notes: &SubmitNotes) -> Result<Option<JobId>, RequestError> {
        let id = job.id;
        let whole = job.array_id();
        let by = job.owner.name.clone();
        let write = self.jobs.ledger.write(move |transaction| {
            let whole = whole.map(|id| transaction.job(id)).transpose()?.flatten();
            let tasks = whole
                .iter()
                .map(|whole| transaction.records.tasks(whole))
                .next()
                .transpose()?
                .unwrap_or_default();
            if tasks.iter().any(|task| task.attempts.iter().any(|attempt| attempt.is_accepted())) {
                return Ok(Rejection::Impossible);
            }
            if let Some(task) = tasks.iter().rfind(|task| has_doubtful_attempt(task)) {
                return Ok(Rejection::AwaitsTask(task.id));
            }
            let turned = transaction.update(id, |job, now| match dispatch::reject(job, now) {
                Some((problem, events)) => (Some(problem), events),
                None => (None, Vec::new()),
            });
            let Some(problem) = turned?.flatten() else { return Ok(Rejection::Impossible) };
            for id in whole.iter().map(|whole| whole.id).chain(tasks.iter().map(|task| task.id)) {
                transaction
                    .update(id, |job, now| ((), dispatch::reject_with_array(job, &by, now)))?;
            }
            Ok(Rejection::Made(problem))
        });
        // If the rejection cannot be stored, the job is still alive, so its submitter must get the
        // id.
        let kind = if job.rejected { ErrorKind::Refused } else { ErrorKind::Unavailable };
        match self.jobs.ok_or_log(write.await) {
            Some(Rejection::Made(problem)) => Err(notes.added_to(kind.of(problem))),
            Some(Rejection::AwaitsTask(task)) => Ok(Some(task)),
            Some(Rejection::Impossible) | None => Ok(None),
        }
    }
}
