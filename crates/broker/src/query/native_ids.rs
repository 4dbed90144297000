//! Finds the job that a scheduler's own id means, when a user gives that id without its cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use onequeue_model::{ErrorKind, Job, JobId, JobRef, NativeId, Poll, RequestError};

use super::Query;
use super::ambiguous_ids::Number;
use super::calling_job::CallingJob;
use super::cluster_scope::ClusterScope;
use crate::access::Caller;
use crate::adoption::{OthersJobs, Wanted, array_of};
use crate::clusters::SiteSnapshot;

/// Whether the job was submitted to one of these clusters, has been on one, or was meant for one.
pub fn concerns(job: &Job, scope: &ClusterScope) -> bool {
    let routing = &job.routing;
    let attempts = job.attempts.iter().flat_map(|attempt| {
        [&attempt.submitted_to, &attempt.cluster].into_iter().chain(&attempt.eligible)
    });
    let meant =
        routing.candidates.iter().chain(&routing.former).chain(routing.members.values().flatten());
    let mut all = [&job.submitted_to, &job.cluster]
        .into_iter()
        .chain(attempts)
        .chain(meant)
        .chain(routing.ruled_out.iter().map(|ruled_out| &ruled_out.cluster));
    all.any(|name| scope.has(name))
}

/// If the job is the first task of an adopted array, its id stands for the whole array. Returns
/// that array's native id.
pub fn array_named_by(job: &Job) -> Option<String> {
    array_of(job).filter(|_| job.first_task() == Some(job.id)).map(|(_, array)| array)
}

impl Query {
    pub async fn by_native_id(
        &self,
        caller: &Caller,
        cluster: &str,
        native_id: &str,
    ) -> Result<Vec<Arc<Job>>, RequestError> {
        match self
            .find(
                caller,
                &JobRef::Native { cluster: cluster.to_owned(), native_id: native_id.to_owned() },
            )
            .await
        {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(Vec::new()),
            found => found,
        }
    }

    /// Returns the one cluster that has had a job with this native id, and fails if several have.
    /// With `search_accounting`, accounting is searched too.
    pub async fn cluster_with_native_id(
        &self,
        site: &SiteSnapshot,
        caller: &Caller,
        (native_id, scope, search_accounting): (&str, &ClusterScope, bool),
    ) -> Result<Option<String>, RequestError> {
        let clusters: Vec<_> = site.clusters.iter().filter(|(name, _)| scope.has(name)).collect();
        let began = onequeue_clock::now();
        for round in 0..2 + u8::from(search_accounting) {
            let mut found = BTreeMap::new();
            for (name, managed) in &clusters {
                if round == 2 {
                    self.adoption.adopt_from_accounting(site, caller, managed, native_id).await;
                }
                let jobs = self.by_native_id(caller, name, native_id).await?;
                // The members of a native federation share their ids.
                found.extend(
                    jobs.first().map(|job| (job.id, (*name, job.owner.uid == caller.owner().uid))),
                );
            }
            if found.values().any(|(_, is_own)| *is_own) {
                found.retain(|_, (_, is_own)| *is_own);
            }
            let mut names: Vec<&str> = found.values().map(|(name, _)| name.as_str()).collect();
            names.sort_unstable();
            match names[..] {
                [] if round == 0 => {
                    self.clusters
                        .catch_up(
                            site,
                            clusters.iter().map(|(name, _)| *name).collect::<Vec<_>>().into_iter(),
                        )
                        .await
                }
                [] => {}
                [only] => return Ok(Some(only.to_owned())),
                ref several => {
                    let message = format!(
                        "{native_id} is the native id of jobs on {}",
                        several.join(" and on ")
                    );
                    return Err(ErrorKind::Conflict.because(
                        message,
                        "name the cluster, or use the id that 'onequeue jobs' gives",
                    ));
                }
            }
        }
        let unreachable = clusters.iter().find(|(_, managed)| {
            // An outage is known only once a poll has timed out, so a poll that is overdue counts
            // as well.
            let is_behind = matches!(managed.cluster.poll(), Poll::Answered(_))
                && *managed.cluster.reconciled.borrow() < began;
            matches!(managed.cluster.poll_for(caller.owner()), Poll::Unreachable(_))
                || !*managed.cluster.warm.borrow()
                || is_behind
        });
        unreachable.map_or(Ok(None), |(name, _)| {
            Err(ErrorKind::Unavailable.because(
                format!("{name} is not answering, and may have a job {native_id}"),
                "try again later",
            ))
        })
    }

    /// Resolves a dependency's number. One that is no Onequeue id may be a native id from before
    /// the site switched to Onequeue.
    pub(crate) async fn resolve_parent(
        &self,
        site: &SiteSnapshot,
        caller: &Caller,
        parent: &JobRef,
        calling_job: Option<CallingJob<'_>>,
    ) -> Result<JobRef, RequestError> {
        let (JobRef::Id(id) | JobRef::Task { array: id, .. }) = parent else {
            return Ok(parent.clone());
        };
        let anywhere = ClusterScope::ALL;
        let number = Number { value: id.0, scope: &anywhere, calling_job, is_acted_on: true };
        let cluster = match self.job_with_own_id(site, caller, number).await? {
            Some(job) if let Some(array) = array_named_by(&job) => {
                let native_id = match parent {
                    JobRef::Task { index, .. } => NativeId::from(array).task(*index).into(),
                    _ => array,
                };
                return Ok(JobRef::Native { cluster: job.submitted_to.clone(), native_id });
            }
            Some(job) => {
                return Ok(match parent {
                    JobRef::Task { index, .. } => {
                        JobRef::Task { array: JobId(job.number()), index: *index }
                    }
                    _ => JobRef::Id(JobId(job.number())),
                });
            }
            None => {
                let number = id.to_string();
                let scope = calling_job
                    .and_then(|calling_job| calling_job.scope_of(site, &number))
                    .unwrap_or(anywhere);
                let cluster =
                    self.cluster_with_native_id(site, caller, (&number, &scope, true)).await?;
                if let (Some(cluster), Some(calling_job), JobRef::Id(_)) =
                    (&cluster, calling_job, parent)
                {
                    let jobs = self.by_native_id(caller, cluster, &number).await?;
                    if let Some(task) = jobs.iter().find(|job| calling_job.is_task(&number, job)) {
                        return Ok(JobRef::Id(task.id));
                    }
                }
                cluster
            }
        };
        Ok(cluster.map_or(parent.clone(), |cluster| JobRef::Native {
            cluster,
            native_id: parent.to_string(),
        }))
    }

    /// Adopts another user's job that is named as a parent, since only a job in the ledger can be
    /// waited for. Returns whether there was such a job.
    pub(crate) async fn adopt_parent(
        &self,
        site: &SiteSnapshot,
        caller: &Caller,
        parent: &JobRef,
    ) -> Result<bool, RequestError> {
        if !self.find(caller, parent).await.is_err_and(|error| error.kind == ErrorKind::NotFound) {
            return Ok(false);
        }
        let (named, number) = match parent {
            JobRef::Id(id) | JobRef::Task { array: id, .. } => (None, Some(id.0)),
            JobRef::Native { cluster, native_id } => {
                (Some(cluster), NativeId::from(native_id.as_str()).number())
            }
        };
        let is_chosen =
            |name: &str| number.is_some() && named.is_none_or(|cluster| cluster == name);
        let wanted = Wanted { number, from_accounting: true, ..Wanted::default() };
        let OthersJobs { jobs: found, failures } =
            self.adoption.others_jobs(site, is_chosen, wanted).await;
        match (found.is_empty(), failures.first()) {
            (true, None) => return Ok(false),
            (true, Some(why)) => {
                let message = format!("job {parent} is not one of yours, and {why}");
                return Err(ErrorKind::Unavailable.because(message, "check the id, or try again"));
            }
            (false, _) => {}
        }
        let _alone = self.adoption.lock.lock().await;
        let mut new = Vec::new();
        for (job, events) in found {
            let native_id = job.native_id().unwrap_or_default().to_owned();
            let name = JobRef::Native { cluster: job.submitted_to.clone(), native_id };
            // Another submit may have adopted it meanwhile.
            if self.find(caller, &name).await.is_err() {
                new.push((job, events));
            }
        }
        Ok(new.is_empty() || self.adoption.store(site, new).await.is_some())
    }
}
