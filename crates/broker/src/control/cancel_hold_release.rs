//! Cancels, holds, releases and requeues jobs. A request is stored first, and the caller then waits
//! briefly for its effect.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use onequeue_api::{self as api, JobFilter, Verdict};
use onequeue_model::control::exclusion::{self, Overlap};
use onequeue_model::control::{self, Condition, ControlError, JobAction};
use onequeue_model::scope;
use onequeue_model::{ErrorKind, Event, Job, JobId, Problem, RequestError, State};
use tokio::time::Instant;

use super::Control;
use super::whole_arrays::{is_named_whole, native_names};
use crate::access::Caller;
use crate::clusters::SiteSnapshot;
use crate::query::{Filter, Targets, job_view};

/// The result of recording a request on one job.
enum Recording {
    Whole(Result<(), ControlError>),
    TakenOff(Vec<String>),
    /// The job no longer passes the filters.
    Untouched,
}

/// What happens when a request names a job that its filters rule out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mismatch {
    /// The whole request fails, and no job is changed.
    Fails,
    /// That job is left alone.
    IsSkipped,
}

fn condition(job: &Job, verb: JobAction, filter: &Filter) -> Option<Condition> {
    Condition::of(verb, job.state, filter.states.as_deref()?)
}

/// Records the request on one job. The filter is applied again, since the job may have changed
/// since it was selected.
fn record_request(
    job: &mut Job,
    action: JobAction,
    filter: &Filter,
    by: &str,
    now: Timestamp,
) -> (Recording, Vec<Event>) {
    if !filter.chooses(job) {
        return (Recording::Untouched, Vec::new());
    }
    let only_if = condition(job, action, filter);
    match filter.clusters.as_deref().filter(|_| action == JobAction::Cancel) {
        Some(clusters) if exclusion::overlap(job, clusters) == Overlap::Part => {
            let mut taken = scope::viable(job);
            taken.retain(|name| clusters.contains(name));
            let events = exclusion::exclude(job, clusters, by, now);
            if only_if == Some(Condition::Waiting) {
                exclusion::spare_if_started(job, &taken);
            }
            (Recording::TakenOff(taken), events)
        }
        _ => match control::request_if(job, action, only_if, by, now) {
            Ok(events) => (Recording::Whole(Ok(())), events),
            Err(error) => (Recording::Whole(Err(error)), Vec::new()),
        },
    }
}

/// Whether the request has had its whole effect.
fn is_done(recording: &Recording, job: &Job) -> bool {
    match recording {
        Recording::TakenOff(clusters) => {
            exclusion::is_taken_off(job, clusters) && control::is_carried_out(job)
        }
        Recording::Whole(Ok(())) => control::is_carried_out(job),
        Recording::Whole(Err(_)) | Recording::Untouched => true,
    }
}

pub fn cannot(
    action: impl std::fmt::Display,
    job: &Job,
    why: &dyn std::fmt::Display,
) -> Option<api::Problem> {
    let id = job.label();
    Some(
        Problem::new(
            format!("cannot {action} job {id}: {why}"),
            format!("'onequeue why {id}' tells how it stands"),
        )
        .into(),
    )
}

/// Builds the answer for one job, from the result of recording the request and the job as it is
/// now.
fn result(
    site: &SiteSnapshot,
    action: JobAction,
    recording: Recording,
    job: &Job,
    dry_run: bool,
) -> api::ControlResult {
    let problem = |why: &dyn std::fmt::Display| cannot(action, job, why);
    let cancels =
        action == JobAction::Cancel && matches!(recording, Recording::Whole(_)) && !job.is_array();
    let (verdict, problem) = match (&recording, &job.control_refused) {
        (Recording::Untouched, _) => {
            let place = Some(&job.cluster).filter(|name| !name.is_empty());
            let place = place.map(|name| format!(" on {name}")).unwrap_or_default();
            let why = format!("it is {}{place} by now, which a filter rules out", job.state);
            (Verdict::Needless, problem(&why))
        }
        (Recording::Whole(Err(error @ ControlError::Needless(_))), _) => {
            (Verdict::Needless, problem(error))
        }
        (Recording::Whole(Err(error)), _) => (Verdict::Refused, problem(error)),
        _ if dry_run => (Verdict::Planned, None),
        _ if let Some(why) = &job.control_dropped => {
            (Verdict::Needless, problem(&format!("{why}, which the state filter rules out")))
        }
        _ if cancels && job.state == State::Cancelled => (Verdict::Done, None),
        _ if cancels && job.state.is_final() => {
            (Verdict::Needless, problem(&format!("it ended first, as {}", job.state)))
        }
        (_, Some(why)) => (Verdict::Refused, problem(why)),
        _ if is_done(&recording, job) => (Verdict::Done, None),
        _ => (Verdict::Recorded, None),
    };
    let taken_off = match recording {
        Recording::TakenOff(clusters)
            if job.requested_action() != Some(JobAction::Cancel)
                && verdict != Verdict::Needless =>
        {
            clusters
        }
        _ => Vec::new(),
    };
    api::ControlResult { verdict, problem, taken_off, job: job_view(site, job) }
}

/// Leaves out the results that would only be noise: jobs that were not named and needed nothing
/// done, and an array's own failure when its tasks are reported.
pub fn without_noise(
    mut results: Vec<api::ControlResult>,
    jobs: &Targets,
) -> Vec<api::ControlResult> {
    let named = jobs.values().filter(|(_, is_named)| *is_named);
    let named: BTreeSet<u64> = named.map(|(job, _)| job.number()).collect();
    results.retain(|result| named.contains(&result.job.id) || result.verdict != Verdict::Needless);
    let arrays: BTreeSet<u64> = results.iter().filter_map(|result| result.job.array_id).collect();
    results.retain(|result| {
        result.problem.is_none() || result.job.tasks.is_none() || !arrays.contains(&result.job.id)
    });
    results
}

impl Control {
    /// Applies the action to the selected jobs. Fails without changing any job if the request names
    /// one that its filters rule out.
    pub async fn request(
        self: &Arc<Self>,
        caller: &Caller,
        action: JobAction,
        request: &api::ControlRequest,
    ) -> Result<Vec<api::ControlResult>, RequestError> {
        self.apply(caller, action, request, Mismatch::Fails).await
    }

    /// Applies the action to those of the named jobs that still pass the request's filters.
    pub async fn request_matching(
        self: &Arc<Self>,
        caller: &Caller,
        action: JobAction,
        request: &api::ControlRequest,
    ) -> Result<Vec<api::ControlResult>, RequestError> {
        self.apply(caller, action, request, Mismatch::IsSkipped).await
    }

    async fn apply(
        self: &Arc<Self>,
        caller: &Caller,
        action: JobAction,
        request: &api::ControlRequest,
        mismatch: Mismatch,
    ) -> Result<Vec<api::ControlResult>, RequestError> {
        let site = self.clusters.await_first_polls().await;
        let by = caller.name();
        let api::ControlRequest { cluster, name, partition, state, .. } = request.clone();
        let filters = [&cluster, &request.user, &name, &partition, &state];
        if request.jobs.is_empty() && filters.iter().all(|filter| filter.is_none()) {
            let hint = "give ids, or choose jobs with -M, -u, --name, --partition or --state";
            return Err(ErrorKind::Invalid.because(format!("no job is named to {action}"), hint));
        }
        let user = request.user.clone().or(request.jobs.is_empty().then(|| by.clone()));
        let asked = JobFilter { cluster, user, name, partition, state, ..JobFilter::default() };
        let filter = self.query.filter(&site, &asked)?;
        // A filter must not select jobs by an old listing, so poll first.
        match &filter.clusters {
            Some(clusters) => self.clusters.catch_up(&site, clusters.iter()).await,
            None if request.jobs.is_empty() => {
                self.clusters.catch_up(&site, site.clusters.keys()).await
            }
            None if asked.state.is_some() || asked.partition.is_some() || asked.name.is_some() => {
                let named = self.query.named(caller, &request.jobs, false).await?;
                self.poll_clusters_of(&site, &named).await;
            }
            None => {}
        }
        let jobs = self.targets(caller, action, &request.jobs, &filter, mismatch).await?;
        caller.await_turn_for(jobs.len()).await;
        self.check_permission(caller, &action.to_string(), &jobs).await?;
        if action == JobAction::Requeue {
            self.await_starts(&site, &jobs).await?;
        }
        let reservations = match action {
            JobAction::Requeue => {
                self.admission.reserve_for_requeue(jobs.values().map(|(job, _)| &**job))?
            }
            _ => Vec::new(),
        };
        if request.dry_run {
            let preview = |(job, _): &(Arc<Job>, bool)| {
                let (recording, _) = record_request(
                    &mut Job::clone(job),
                    action,
                    &filter,
                    &by,
                    onequeue_clock::now(),
                );
                result(&site, action, recording, job, true)
            };
            return Ok(without_noise(jobs.values().map(preview).collect(), &jobs));
        }

        let ids: Vec<JobId> = jobs.keys().copied().collect();
        let whole = self.addressed_as_whole_array(&site, action, &request.jobs, &filter, &jobs);
        let write = self.jobs.ledger.write(move |transaction| {
            // All jobs get the same time, so that one command can serve all tasks of an array.
            let now = onequeue_clock::now();
            let record = |job: &mut Job, _| {
                let only_if = condition(job, action, &filter);
                let (recording, events) = record_request(job, action, &filter, &by, now);
                if matches!(recording, Recording::Whole(Ok(()))) && whole.contains(&job.id) {
                    control::widen_to_array(job, action, only_if);
                }
                ((job.id, recording), events)
            };
            ids.into_iter().filter_map(|id| transaction.update(id, record).transpose()).collect()
        });
        let recordings: Vec<(JobId, Recording)> = write.await?;
        drop(reservations);
        let site = self.wake(&jobs).await;

        // Go through the jobs in reverse, so that an array's result is built after those of its
        // tasks.
        let deadline = Instant::now() + site.confirm_wait();
        let mut results = Vec::new();
        for (id, recording) in recordings.into_iter().rev() {
            let settled = |job: &Job| job.control_refused.is_some() || is_done(&recording, job);
            let job = self.jobs.wait_until(id, deadline, settled).await?;
            results.push(result(&site, action, recording, &job, false));
        }
        results.reverse();
        Ok(without_noise(results, &jobs))
    }

    /// Polls the clusters that have an attempt of one of the jobs, and waits briefly for the result.
    pub(super) async fn poll_clusters_of(&self, site: &SiteSnapshot, jobs: &Targets) {
        let attempts = jobs.values().flat_map(|(job, _)| job.live_attempts());
        let clusters: BTreeSet<&String> = attempts.map(|attempt| &attempt.submitted_to).collect();
        self.clusters.catch_up(site, clusters.into_iter()).await;
        // One cluster's reconciler follows a whole race, and may have run before the others answered.
        let raced = jobs.values().map(|(job, _)| job).filter(|job| job.live_attempts().count() > 1);
        let following: BTreeSet<&String> = raced.map(|job| &job.submitted_to).collect();
        self.clusters.catch_up(site, following.into_iter()).await;
    }

    /// Fails unless the caller may change every one of the jobs.
    pub(crate) async fn check_permission(
        &self,
        caller: &Caller,
        action: &str,
        jobs: &Targets,
    ) -> Result<(), RequestError> {
        for (job, _) in jobs.values() {
            caller.must_control(job, action)?;
            if let Some(why) = self.users.cannot_act_for(job).await {
                let message = format!("cannot {action} job {}: {why}", job.label());
                return Err(
                    ErrorKind::Forbidden.because(message, "use the scheduler's own commands")
                );
            }
        }
        Ok(())
    }

    /// Wakes the reconcilers of the jobs, after starting any retired cluster that one of them needs
    /// again.
    pub(crate) async fn wake(self: &Arc<Self>, jobs: &Targets) -> Arc<SiteSnapshot> {
        let jobs = || jobs.values().map(|(job, _)| job).filter(|job| !job.is_array());
        if jobs().any(|job| !self.clusters.snapshot().clusters.contains_key(&job.submitted_to)) {
            self.clusters.rebuild().await;
        }
        let site = self.clusters.snapshot();
        jobs()
            .filter_map(|job| self.jobs.ledger.open_job(job.id))
            .for_each(|job| site.wake_for(&job));
        site
    }

    /// Waits briefly for pending jobs to be listed as started. A user can have seen a start that
    /// the last poll missed.
    async fn await_starts(&self, site: &SiteSnapshot, jobs: &Targets) -> Result<(), RequestError> {
        let deadline = Instant::now() + 3 * site.short_timeout();
        for (job, _) in jobs
            .values()
            .filter(|(job, _)| job.state == State::Pending && job.active_attempt().is_some())
        {
            site.wake_for(job);
            self.jobs.wait_until(job.id, deadline, |job| job.state != State::Pending).await?;
        }
        Ok(())
    }

    /// Returns the jobs that the request applies to. Fails if any id is wrong.
    async fn targets(
        &self,
        caller: &Caller,
        action: JobAction,
        names: &[String],
        filter: &Filter,
        mismatch: Mismatch,
    ) -> Result<Targets, RequestError> {
        let takes = |job: &Job| filter.chooses(job);
        if names.is_empty() {
            let jobs = self
                .jobs
                .ledger
                .open_jobs(|job| !job.state.is_final() && caller.sees(job) && takes(job));
            return Ok(jobs.into_iter().map(|job| (job.id, (job, false))).collect());
        }
        let mut jobs = self.query.named(caller, names, action == JobAction::Requeue).await?;
        // If a whole adopted array is named, a state filter selects among its tasks.
        let native_names = native_names(names);
        jobs.retain(|_, (job, _)| {
            let is_chosen = filter.states.as_ref().is_none_or(|states| states.contains(&job.state));
            is_chosen || !is_named_whole(job, &native_names)
        });
        let outside = jobs.values().find(|(job, named)| *named && !job.is_array() && !takes(job));
        if let Some((job, _)) = outside.filter(|_| mismatch == Mismatch::Fails) {
            let Job { name, state, owner, .. } = &**job;
            let clusters = if job.cluster.is_empty() {
                scope::viable(job).join(", ")
            } else {
                job.cluster.clone()
            };
            let id = job.label();
            let user = &owner.name;
            let message = format!(
                "job {id} ({name}) is {user}'s and {state} on {clusters}, which a filter rules out"
            );
            return Err(ErrorKind::Invalid.because(message, "drop the filter, or the id"));
        }
        // Naming an array selects those of its tasks that the action can apply to.
        let applies = |job: &Job| {
            action == JobAction::Cancel || (action == JobAction::Requeue) != job.state.is_waiting()
        };
        jobs.retain(|_, (job, named)| match named {
            // A named job stays even if a filter rules it out, so that the answer can say so.
            true => !job.is_array() || takes(job),
            false => takes(job) && applies(job),
        });
        Ok(jobs)
    }
}
