//! Cancel, hold, release and requeue: each is recorded, and then awaited for a moment.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use onequeue_api::{self as api, Verdict};
use onequeue_model::order::{self, OrderError, Verb};
use onequeue_model::{Job, JobId, Problem, State};
use tokio::time::Instant;

use crate::site::Site;
use crate::{Broker, BrokerError, ErrorKind, view};

const EFFECT_WAIT: Duration = Duration::from_secs(3);

/// How an order stands, given what came of recording it and the job as it is now.
fn verdict(verb: Verb, given: &Result<(), OrderError>, job: &Job) -> (Verdict, Option<Problem>) {
    let hint = format!("'onequeue show {}' has its history", job.id);
    let problem = |why: &dyn std::fmt::Display| {
        Some(Problem::new(format!("cannot {verb} job {}: {why}", job.id), &hint))
    };
    match (given, &job.order_refused) {
        (Err(error @ OrderError::Needless(_)), _) => (Verdict::Needless, problem(error)),
        (Err(error), _) => (Verdict::Refused, problem(error)),
        _ if verb == Verb::Cancel && job.state == State::Cancelled => (Verdict::Done, None),
        _ if verb == Verb::Cancel && job.state.is_final() => {
            (Verdict::Needless, problem(&format!("it ended first, as {}", job.state)))
        }
        (_, Some(why)) => (Verdict::Refused, problem(why)),
        _ if order::is_carried_out(job) => (Verdict::Done, None),
        _ => (Verdict::Recorded, None),
    }
}

impl Broker {
    pub async fn order(
        self: &Arc<Self>,
        verb: Verb,
        order: &api::Order,
    ) -> Result<Vec<api::OrderResult>, BrokerError> {
        let site = self.warmed_up().await;
        let jobs = self.addressees(&site, verb, order).await?;
        if verb == Verb::Requeue {
            self.await_starts(&site, &jobs).await?;
        }
        let by = self.user.name.clone();
        if order.dry_run {
            let plan = |job: &Arc<Job>| {
                let given =
                    order::give(&mut Job::clone(job), verb, &by, Timestamp::now()).map(drop);
                let (verdict, problem) = if given.is_ok() {
                    (Verdict::Planned, None)
                } else {
                    verdict(verb, &given, job)
                };
                api::OrderResult {
                    verdict,
                    problem: problem.map(Into::into),
                    job: view::job(&site, job),
                }
            };
            return Ok(jobs.iter().map(plan).collect());
        }

        let ids: Vec<JobId> = jobs.iter().map(|job| job.id).collect();
        let write = self.ledger.write(move |transaction| {
            let give = |job: &mut Job, now| match order::give(job, verb, &by, now) {
                Ok(events) => ((job.id, Ok(())), events),
                Err(error) => ((job.id, Err(error)), Vec::new()),
            };
            ids.into_iter().filter_map(|id| transaction.update(id, give).transpose()).collect()
        });
        let given: Vec<(JobId, Result<(), OrderError>)> = write.await?;
        if jobs.iter().any(|job| !site.clusters.contains_key(&job.home)) {
            self.rebuild().await;
        }
        let site = self.site();
        for cluster in jobs.iter().flat_map(|job| site.related(&job.home)) {
            cluster.expect_change();
            cluster.wake_reconciler.notify_one();
        }

        let (deadline, mut results) = (Instant::now() + EFFECT_WAIT, Vec::new());
        for (id, given) in given {
            let settled = |job: &Job| {
                given.is_err() || job.order_refused.is_some() || order::is_carried_out(job)
            };
            let job = self.job_when(id, deadline, settled).await?;
            let (verdict, problem) = verdict(verb, &given, &job);
            let (problem, job) = (problem.map(Into::into), view::job(&site, &job));
            results.push(api::OrderResult { verdict, problem, job });
        }
        Ok(results)
    }

    /// A job that was last listed as pending may have started since, which its user can have seen.
    async fn await_starts(&self, site: &Site, jobs: &[Arc<Job>]) -> Result<(), BrokerError> {
        let deadline = Instant::now() + EFFECT_WAIT;
        for job in jobs.iter().filter(|job| job.state == State::Pending) {
            site.related(&job.home).for_each(|cluster| cluster.expect_change());
            self.job_when(job.id, deadline, |job| job.state != State::Pending).await?;
        }
        Ok(())
    }

    /// Fails, so that nothing is touched, if any id is wrong or lies outside the filters.
    async fn addressees(
        &self,
        site: &Site,
        verb: Verb,
        order: &api::Order,
    ) -> Result<Vec<Arc<Job>>, BrokerError> {
        let (cluster, user) = (order.cluster.as_deref(), order.user.as_deref());
        if order.jobs.is_empty() {
            if cluster.is_none() && user.is_none() {
                let hint = "give ids, or choose jobs with -M CLUSTER or -u USER";
                return Err(ErrorKind::Invalid.because(format!("no job is named to {verb}"), hint));
            }
            let scope = self.scope(site, cluster, user.or(Some(&self.user.name)))?;
            return Ok(self.ledger.open_jobs(|job| !job.state.is_final() && scope.holds(job)));
        }
        let (scope, mut jobs) = (self.scope(site, cluster, user)?, Vec::new());
        for name in &order.jobs {
            let named = self.resolve(name).await?;
            if let Some(job) = named.iter().find(|job| !scope.holds_named(job)) {
                let (user, cluster) = (&job.owner.name, &job.cluster);
                let message =
                    format!("job {name} is {user}'s on {cluster}, which -M or -u rules out");
                return Err(ErrorKind::Invalid.because(message, "drop the filter, or the id"));
            }
            jobs.extend(named);
        }
        jobs.sort_by_key(|job| job.id);
        jobs.dedup_by_key(|job| job.id);
        Ok(jobs)
    }
}
