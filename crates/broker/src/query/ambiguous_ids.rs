//! Refuses a bare number that is both Onequeue's id for one job and the native id of another.

use std::sync::Arc;

use onequeue_model::id_range::{self, NEAR};
use onequeue_model::{ErrorKind, Job, Poll, RequestError};

use super::Query;
use super::calling_job::CallingJob;
use super::cluster_scope::ClusterScope;
use super::native_ids::concerns;
use crate::access::Caller;
use crate::clusters::{ManagedCluster, SiteSnapshot};

/// A number that a command was given in place of a job.
#[derive(Clone, Copy)]
pub struct Number<'a> {
    pub value: u64,
    pub scope: &'a ClusterScope,
    pub calling_job: Option<CallingJob<'a>>,
    /// The command may change the job. Only then is a scheduler asked about the number.
    pub is_acted_on: bool,
}

/// Whether the cluster is giving out ids close to this number.
fn issues_ids_near(managed: &ManagedCluster, caller: &Caller, number: u64) -> bool {
    let is_near = |id: u64| id.abs_diff(number) <= NEAR;
    let next = managed.spec.description.as_ref().and_then(|description| description.next_job_id);
    next.is_some_and(is_near)
        || matches!(managed.cluster.poll_for(caller.owner()), Poll::Answered(listing)
            if id_range::numbers(&listing).any(is_near))
}

impl Query {
    /// Returns the job that has this number as its Onequeue id, or `None` if the number can only be
    /// a native id. Fails if it could be either.
    pub async fn job_with_own_id(
        &self,
        site: &SiteSnapshot,
        caller: &Caller,
        number: Number<'_>,
    ) -> Result<Option<Arc<Job>>, RequestError> {
        let text = number.value.to_string();
        let itself = number.calling_job.and_then(|calling_job| calling_job.own_number_for(&text));
        let job = self.adoption.job_numbered(caller, itself.unwrap_or(number.value)).await?;
        let is_known =
            |job: &Arc<Job>| caller.sees(job) && !job.unlisted && concerns(job, number.scope);
        let Some(job) = job.filter(is_known) else { return Ok(None) };
        if itself.is_some()
            || number.calling_job.is_some_and(|calling_job| calling_job.has_onequeue_id(&text))
        {
            return Ok(Some(job));
        }
        if job.taken_number() == Some(number.value) {
            return self.job_with_native_number(site, caller, job, number).await;
        }
        let Some(cluster) = self.cluster_with_same_id(site, caller, &job, number).await? else {
            return Ok(Some(job));
        };
        if number.calling_job.is_some_and(|calling_job| calling_job.scope_of(site, &text).is_some())
        {
            return Ok(None);
        }
        Err(ErrorKind::Conflict.because(
            format!(
                "{text} is ambiguous: it is Onequeue's id for one job, and the native id of another on {cluster}"
            ),
            format!(
                "use the onequeue command, which takes {text} for the first and {cluster}:{text} for \
                 the second; 'onequeue doctor' tells how to keep the ids apart"
            ),
        ))
    }

    /// Decides whether the number means the job that took it from its cluster. Another cluster can
    /// give the same number to a job that is submitted straight to it, and whose owner then has no
    /// other id.
    async fn job_with_native_number(
        &self,
        site: &SiteSnapshot,
        caller: &Caller,
        job: Arc<Job>,
        number: Number<'_>,
    ) -> Result<Option<Arc<Job>>, RequestError> {
        let text = number.value.to_string();
        if let Some(scope) = number.calling_job.and_then(|calling| calling.scope_of(site, &text)) {
            let mut had_it = job.attempts.iter().take(1).map(|attempt| &attempt.cluster);
            return Ok((had_it.any(|name| scope.has(name)) || job.is_array()).then_some(job));
        }
        let uid = caller.owner().uid;
        // The drop-in sbatch prints a heterogeneous job's native id, even if that number is taken.
        let is_rival = |other: &Job| {
            let has_number = match other.component().is_some() {
                true => !other.state.is_final() || (other.id > job.id && !number.is_acted_on),
                false => other.offered_number() == Some(number.value) && !other.state.is_final(),
            };
            other.is_adopted()
                && other.group_number() != number.value
                && has_number
                && number.scope.has(&other.submitted_to)
                && caller.controls(other)
        };
        let mut rivals = Vec::new();
        for name in site.clusters.keys().filter(|_| site.clusters.len() > 1) {
            rivals.extend(self.by_native_id(caller, name, &text).await?);
        }
        match rivals.iter().find(|other| is_rival(other)) {
            Some(rival) if rival.owner.uid == uid && job.owner.uid != uid => Ok(None),
            Some(rival)
                if number.is_acted_on
                    || (rival.owner.uid == uid && rival.component().is_some()) =>
            {
                Err(ErrorKind::Conflict.because(
                    format!(
                        "{text} is the id of jobs on {} and on {}",
                        job.attempts.first().map_or(&job.cluster, |attempt| &attempt.submitted_to),
                        rival.submitted_to
                    ),
                    format!(
                        "name the cluster with -M, or name the second job as {}",
                        rival.group_number()
                    ),
                ))
            }
            _ => Ok(Some(job)),
        }
    }

    /// Returns a cluster on which the number is the native id of a different job.
    async fn cluster_with_same_id(
        &self,
        site: &SiteSnapshot,
        caller: &Caller,
        job: &Job,
        number: Number<'_>,
    ) -> Result<Option<String>, RequestError> {
        // A local queue uses Onequeue's ids as its own.
        let clusters = site.clusters.iter().filter(|(name, managed)| {
            number.scope.has(name) && !managed.spec.scheduler.is_embedded()
        });
        let clusters: Vec<(&String, &ManagedCluster)> = clusters.collect();
        if clusters.is_empty() {
            return Ok(None);
        }
        let native_id = number.value.to_string();
        for (name, managed) in &clusters {
            if number.is_acted_on
                && issues_ids_near(managed, caller, number.value)
                && self.lists_same_id(site, caller, managed, job).await?
            {
                return Ok(Some((*name).clone()));
            }
        }
        let names: Vec<String> = clusters.iter().map(|(name, _)| (*name).clone()).collect();
        let read = self.jobs.ledger.read(move |records| {
            let jobs_on = |name: String| Ok((records.by_native_id(&name, &native_id)?, name));
            names.into_iter().map(jobs_on).collect()
        });
        let known: Vec<(Vec<Job>, String)> = read.await?;
        let is_another = |other: &Job| {
            caller.sees(other)
                && other.id != job.id
                && other.array_id().or(other.first_task()) != Some(job.id)
        };
        Ok(known.into_iter().find(|(jobs, _)| jobs.iter().any(is_another)).map(|(_, name)| name))
    }

    /// Whether the scheduler lists another job under this job's Onequeue id. The scheduler also
    /// knows jobs that are too new to have been adopted, and the bare ids of an array's tasks. A
    /// scheduler that cannot be asked by id is polled instead.
    async fn lists_same_id(
        &self,
        site: &SiteSnapshot,
        caller: &Caller,
        ManagedCluster { cluster, .. }: &ManagedCluster,
        job: &Job,
    ) -> Result<bool, RequestError> {
        let unanswered = || {
            ErrorKind::Unavailable.because(
                format!(
                    "{} is not answering, and may have a job with the native id {}",
                    cluster.name, job.id
                ),
                format!(
                    "try again later, or use the onequeue command, which takes {} for its own id",
                    job.id
                ),
            )
        };
        if matches!(cluster.poll_for(caller.owner()), Poll::Unreachable(_)) {
            return Err(unanswered());
        }
        let adapter = cluster.adapter_as(Some(caller.owner().uid));
        let Some(listing) =
            adapter.list_by_id(&[job.id.to_string()]).await.map_err(|_| unanswered())?
        else {
            self.clusters.catch_up(site, [&cluster.name].into_iter()).await;
            return Ok(false);
        };
        let tasks = self
            .jobs
            .ledger
            .open_jobs(|task| task.array_id().or(task.first_task()) == Some(job.id));
        let mut own = tasks.iter().map(Arc::as_ref).chain([job]);
        let is_its_own = own.any(|job| {
            job.attempts.iter().any(|attempt| listing.find(attempt, &job.owner).is_some())
        });
        Ok(!listing.rows().is_empty() && !is_its_own)
    }
}
