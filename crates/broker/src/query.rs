//! Finds, lists and waits for jobs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use onequeue_api as api;
use onequeue_model::{Job, JobId, JobRef, State};
use tokio::time::{Instant, timeout_at};

use crate::clusters::unknown_cluster;
use crate::site::Site;
use crate::{Broker, BrokerError, ErrorKind, view};

const LONGEST_WAIT: Duration = Duration::from_secs(60);

fn items(list: Option<&str>) -> Option<Vec<&str>> {
    list.map(|list| list.split(',').map(str::trim).collect())
}

/// The clusters and users that a request is limited to.
pub(crate) struct Scope<'a> {
    clusters: Option<Vec<&'a str>>,
    users: Option<Vec<&'a str>>,
}

impl Scope<'_> {
    fn has_user(&self, job: &Job) -> bool {
        let is_owner = |user: &&str| *user == job.owner.name || user.parse() == Ok(job.owner.uid);
        self.users.as_ref().is_none_or(|users| users.iter().any(is_owner))
    }

    fn has_cluster(&self, name: &str) -> bool {
        self.clusters.as_ref().is_none_or(|clusters| clusters.contains(&name))
    }

    /// Goes by where the job is, so that an order for one cluster leaves its siblings' jobs alone.
    pub fn holds(&self, job: &Job) -> bool {
        self.has_cluster(&job.cluster) && self.has_user(job)
    }

    /// A job that is asked for by id is also found through the cluster that it was sent to.
    pub fn holds_named(&self, job: &Job) -> bool {
        (self.has_cluster(&job.cluster) || self.has_cluster(&job.home)) && self.has_user(job)
    }
}

/// Of the jobs that have had a native id, those that the scheduler means by it now: the latest of
/// each task, and none from before the id was last given out.
fn current(jobs: Vec<Job>, native_id: &str) -> Vec<Job> {
    let whole = |job: &Job| job.copies.iter().any(|c| c.native_id.as_deref() == Some(native_id));
    let newest_whole = jobs.iter().rposition(whole);
    let mut tasks = BTreeMap::new();
    for (index, job) in jobs.into_iter().enumerate() {
        match newest_whole {
            Some(newest) if index < newest => {}
            Some(newest) if index == newest => drop(tasks.insert(None, job)),
            _ => {
                tasks.remove(&None);
                tasks.insert(job.native_id().map(str::to_owned), job);
            }
        }
    }
    let mut jobs: Vec<Job> = tasks.into_values().collect();
    jobs.sort_by_key(|job| job.id);
    jobs
}

fn no_such_job(name: impl std::fmt::Display) -> BrokerError {
    let hint = "'onequeue jobs --all' lists the jobs; name a scheduler's own id as CLUSTER:ID";
    ErrorKind::NotFound.because(format!("there is no job {name}"), hint)
}

impl Broker {
    pub(crate) fn scope<'a>(
        &self,
        site: &Site,
        clusters: Option<&'a str>,
        users: Option<&'a str>,
    ) -> Result<Scope<'a>, BrokerError> {
        let clusters = items(clusters).filter(|names| !names.contains(&"all"));
        let known = |name: &str| {
            site.config.clusters.contains_key(name)
                || self.roster.lock().remembered.contains_key(name)
        };
        match clusters.iter().flatten().find(|name| !known(name)) {
            Some(name) => Err(ErrorKind::Invalid.of(unknown_cluster(site, name))),
            None => Ok(Scope { clusters, users: items(users) }),
        }
    }

    /// The jobs that a name stands for: one, or the tasks of an array. Never none.
    pub(crate) async fn resolve(&self, name: &str) -> Result<Vec<Arc<Job>>, BrokerError> {
        let hint = "give the id that submit printed, or CLUSTER:NATIVE_ID";
        let jobs: Vec<_> = match name.parse().map_err(|e| ErrorKind::Invalid.because(e, hint))? {
            JobRef::Id(id) => self.ledger.job(id).await?.into_iter().collect(),
            JobRef::Native { cluster, native_id } => {
                self.scope(&self.site(), Some(&cluster), None)?;
                let read = self.ledger.read(move |records| {
                    Ok(current(records.by_native_id(&cluster, &native_id)?, &native_id))
                });
                read.await?.into_iter().map(Arc::new).collect()
            }
        };
        if jobs.is_empty() { Err(no_such_job(name)) } else { Ok(jobs) }
    }

    /// An array is shown by a task that has not finished, if it has one.
    pub(crate) async fn resolve_one(&self, name: &str) -> Result<Arc<Job>, BrokerError> {
        let jobs = self.resolve(name).await?.into_iter();
        let order = |job: &Arc<Job>| (job.state.is_final(), job.state == State::Completed);
        jobs.min_by_key(order).ok_or_else(|| no_such_job(name))
    }

    /// The job once it is `ready`, or as it is at the deadline.
    pub(crate) async fn job_when(
        &self,
        id: JobId,
        deadline: Instant,
        ready: impl Fn(&Job) -> bool,
    ) -> Result<Arc<Job>, BrokerError> {
        let mut commits = self.ledger.commits();
        loop {
            commits.mark_unchanged();
            let job = self.ledger.job(id).await?.ok_or_else(|| no_such_job(id))?;
            if ready(&job) || !matches!(timeout_at(deadline, commits.changed()).await, Ok(Ok(()))) {
                return Ok(job);
            }
        }
    }

    pub async fn jobs(&self, filter: &api::JobFilter) -> Result<Vec<api::Job>, BrokerError> {
        let site = self.warmed_up().await;
        let scope = self.scope(&site, filter.cluster.as_deref(), filter.user.as_deref())?;
        let states = items(filter.state.as_deref()).map(states).transpose()?;
        let in_state = |job: &Job| states.as_ref().is_none_or(|states| states.contains(&job.state));

        let mut jobs = Vec::new();
        if let Some(names) = items(filter.id.as_deref()) {
            for name in names {
                jobs.extend(self.resolve(name).await?);
            }
            jobs.retain(|job| scope.holds_named(job) && in_state(job));
        } else {
            let finished = states.as_ref().map_or(filter.all, |s| s.iter().any(|s| s.is_final()));
            let wanted = |job: &Job| {
                (finished || !job.state.is_final())
                    && !job.unlisted
                    && scope.holds(job)
                    && in_state(job)
            };
            // Both in one turn of the ledger's thread, so that no job moves between them unseen.
            jobs = if finished {
                let ledger = self.ledger.clone();
                let (open, closed) = self
                    .ledger
                    .read(move |r| Ok((ledger.open_jobs(|_| true), r.jobs(true)?)))
                    .await?;
                open.into_iter()
                    .chain(closed.into_iter().map(Arc::new))
                    .filter(|j| wanted(j))
                    .collect()
            } else {
                self.ledger.open_jobs(wanted)
            };
        }
        jobs.sort_by_key(|job| job.id);
        jobs.dedup_by_key(|job| job.id);
        Ok(jobs.iter().map(|job| view::job(&site, job)).collect())
    }

    pub async fn show(&self, name: &str) -> Result<api::JobDetail, BrokerError> {
        let site = self.warmed_up().await;
        let id = self.resolve_one(name).await?.id;
        let (job, history) = self.ledger.read(move |r| Ok((r.job(id)?, r.history(id)?))).await?;
        Ok(view::detail(&site, &job.ok_or_else(|| no_such_job(name))?, history))
    }

    /// The job once it has ended, or as it is when the time is up.
    pub async fn wait(&self, name: &str, query: &api::WaitQuery) -> Result<api::Job, BrokerError> {
        let deadline = Instant::now() + Duration::from_millis(query.timeout_ms).min(LONGEST_WAIT);
        for task in self.resolve(name).await? {
            self.job_when(task.id, deadline, |job| job.state.is_final()).await?;
        }
        Ok(view::job(&self.site(), &*self.resolve_one(name).await?))
    }
}

fn states(names: Vec<&str>) -> Result<Vec<State>, BrokerError> {
    let hint = format!("the states are {}", State::ALL.map(State::as_str).join(", "));
    let wrong = |name| ErrorKind::Invalid.because(format!("'{name}' is not a state"), &hint);
    names.into_iter().map(|name| name.to_lowercase().parse().map_err(|_| wrong(name))).collect()
}

#[cfg(test)]
mod tests {
    use onequeue_model::JobCopy;

    use super::*;

    fn meant(native_ids: &[&str]) -> Vec<u64> {
        let job = |(id, native_id): (u64, &&str)| Job {
            id: JobId(id),
            copies: vec![JobCopy { native_id: Some(native_id.to_string()), ..JobCopy::default() }],
            ..Job::default()
        };
        current((1..).zip(native_ids).map(job).collect(), "7").iter().map(|job| job.id.0).collect()
    }

    #[test]
    fn reissued_native_id_means_its_latest_job_or_array() {
        assert_eq!(meant(&["7", "7"]), [2]);
        assert_eq!(meant(&["7_1", "7_2", "7"]), [3]);
        assert_eq!(meant(&["7", "7_1", "7_2"]), [2, 3]);
        assert_eq!(meant(&["7_1", "7_1"]), [2]);
    }
}
