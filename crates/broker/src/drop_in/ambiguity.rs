//! Refuses a bare number that is both Onequeue's id for one job and the native id of another.

use std::sync::Arc;

use onequeue_config::Scheduler;
use onequeue_model::id_range::{self, NEAR};
use onequeue_model::{Job, JobId, Poll};

use super::ids::concerns;
use super::{Inside, Section, Shim};
use crate::site::{Followed, Site};
use crate::{Broker, BrokerError, Caller, ErrorKind};

/// A Slurm cluster chooses only these low bits of an id. The rest are its number in its federation.
const SLURM_LOCAL_ID_BITS: u32 = 26;

/// A number that a command was given in place of a job.
#[derive(Clone, Copy)]
pub(super) struct Number<'a> {
    pub value: u64,
    pub scope: &'a Section,
    pub inside: Option<Inside<'a>>,
    /// The command may change the job. Only then is a scheduler asked about the number.
    pub is_acted_on: bool,
}

/// Whether the cluster is giving out ids close to this number.
fn issues_ids_near(followed: &Followed, caller: &Caller, number: u64) -> bool {
    let is_near = |id: u64| id.abs_diff(number) <= NEAR;
    let next = followed.plan.description.as_ref().and_then(|it| it.next_job_id);
    next.is_some_and(is_near)
        || matches!(followed.cluster.poll_for(caller.owner()), Poll::Answered(listing)
            if id_range::numbers(&listing).any(is_near))
}

impl Shim<'_> {
    /// Polls each Slurm cluster whose ids could have jumped into Onequeue's range since it was last
    /// heard, as they do when `FirstJobId` is raised. This comes before a change to named jobs.
    pub(super) async fn catch_up_with_ids(&self, scope: &Section) {
        let own = u64::from(self.site.config.settings.first_job_id.get());
        let could_jump = |followed: &Followed| {
            let next = followed.plan.description.as_ref().and_then(|it| it.next_job_id);
            next.is_some_and(|next| next >> SLURM_LOCAL_ID_BITS == own >> SLURM_LOCAL_ID_BITS)
        };
        let clusters =
            self.site.clusters.iter().filter(|(name, it)| scope.has(name) && could_jump(it));
        let names: Vec<&String> = clusters.map(|(name, _)| name).collect();
        self.broker.catch_up(&self.site, names.into_iter()).await;
    }
}

impl Broker {
    /// The job whose Onequeue id is meant by the number, or nothing if it can only be a native id.
    pub(super) async fn job_meant_by(
        &self,
        site: &Site,
        caller: &Caller,
        number: Number<'_>,
    ) -> Result<Option<Arc<Job>>, BrokerError> {
        let job = self.ledger.job(JobId(number.value)).await?;
        let is_known =
            |job: &Arc<Job>| caller.sees(job) && !job.unlisted && concerns(job, number.scope);
        let Some(job) = job.filter(is_known) else { return Ok(None) };
        let text = number.value.to_string();
        if number.inside.is_some_and(|inside| inside.has_onequeue_id(&text)) {
            return Ok(Some(job));
        }
        let Some(cluster) = self.cluster_with_namesake(site, caller, &job, number).await? else {
            return Ok(Some(job));
        };
        if number.inside.is_some_and(|inside| inside.scope_of(site, &text).is_some()) {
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

    /// A cluster where the number is the native id of another job than this one.
    async fn cluster_with_namesake(
        &self,
        site: &Site,
        caller: &Caller,
        job: &Job,
        number: Number<'_>,
    ) -> Result<Option<String>, BrokerError> {
        // A local queue uses Onequeue's ids as its own.
        let clusters = site.clusters.iter().filter(|(name, it)| {
            number.scope.has(name) && !matches!(it.plan.scheduler, Scheduler::Local(_))
        });
        let clusters: Vec<(&String, &Followed)> = clusters.collect();
        if clusters.is_empty() {
            return Ok(None);
        }
        let native_id = number.value.to_string();
        for (name, followed) in &clusters {
            if number.is_acted_on
                && issues_ids_near(followed, caller, number.value)
                && self.lists_namesake(site, caller, followed, job).await?
            {
                return Ok(Some((*name).clone()));
            }
        }
        let names: Vec<String> = clusters.iter().map(|(name, _)| (*name).clone()).collect();
        let read = self.ledger.read(move |records| {
            let jobs_on = |name: String| Ok((records.by_native_id(&name, &native_id)?, name));
            names.into_iter().map(jobs_on).collect()
        });
        let known: Vec<(Vec<Job>, String)> = read.await?;
        let is_another = |other: &Job| {
            caller.sees(other)
                && other.id != job.id
                && other.array_id.or(other.first_task) != Some(job.id)
        };
        Ok(known.into_iter().find(|(jobs, _)| jobs.iter().any(is_another)).map(|(_, name)| name))
    }

    /// Asks the scheduler itself, which also knows jobs that are too new to have been adopted, and
    /// the bare ids of an array's tasks. One that cannot be asked by id is polled instead.
    async fn lists_namesake(
        &self,
        site: &Site,
        caller: &Caller,
        Followed { cluster, .. }: &Followed,
        job: &Job,
    ) -> Result<bool, BrokerError> {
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
        if matches!(cluster.poll_for(caller.owner()), Poll::Silent(_)) {
            return Err(unanswered());
        }
        let adapter = cluster.adapter_as(Some(caller.owner().uid));
        let Some(listing) =
            adapter.list_anew(&[job.id.to_string()]).await.map_err(|_| unanswered())?
        else {
            self.catch_up(site, [&cluster.name].into_iter()).await;
            return Ok(false);
        };
        let tasks = self.ledger.open_jobs(|task| task.array_id.or(task.first_task) == Some(job.id));
        let mut own = tasks.iter().map(Arc::as_ref).chain([job]);
        let is_its_own = own.any(|job| {
            job.attempts.iter().any(|attempt| listing.find(attempt, &job.owner).is_some())
        });
        Ok(!listing.rows().is_empty() && !is_its_own)
    }
}
