//! `scontrol`. Its `update` has a module of its own.

use futures_util::future::join_all;
use onequeue_api::{self as api, Verdict};
use onequeue_broker::adoption::Wanted;
use onequeue_broker::query::ClusterScope;
use onequeue_model::control::JobAction;
use onequeue_model::{Attribute, Job, State};
use onequeue_shims::scontrol::{Query, Request};
use onequeue_shims::{Id, NO_SUCH_JOB, Output, harmless};

use super::{ACCESS_DENIED, ALREADY_FINISHED, ALREADY_STARTED};
use crate::Answer;
use crate::ids::Found;
use crate::invocation::Invocation;
use crate::sections::combined_scope;
use crate::selection::min_job_age_ago;

impl Invocation<'_> {
    pub async fn scontrol(&self) -> Result<Answer, Output> {
        let query =
            Query::read(&self.call.arguments, &self.call.environment, onequeue_clock::wall())?;
        let scope = combined_scope(&self.sections(query.clusters.as_deref(), query.local)?);
        match &query.request {
            Request::Jobs(None) => self.show_all_jobs(&query, &scope).await.map(Answer::Report),
            Request::Jobs(Some(id)) => self.show_job(&query, id, &scope).await.map(Answer::Report),
            Request::Nodes(_) | Request::Partitions(_) => {
                let named = self.inventories(&scope).await?;
                let inventories: Vec<_> = named.iter().map(|(_, inventory)| &**inventory).collect();
                Ok(Answer::Report(query.records(&inventories)))
            }
            Request::Config => {
                let named = self.inventories(&scope).await?;
                let config = named.first().map(|(name, inventory)| inventory.config(name));
                Ok(Answer::Report(Output::of(config.unwrap_or_default())))
            }
            Request::Ping => {
                let host = onequeue_exec::host_name();
                Ok(Answer::Report(Output::of(format!("Slurmctld(primary) at {host} is UP\n"))))
            }
            Request::Control(action, ids) => {
                self.catch_up_with_id_ranges(&scope).await;
                self.control(*action, ids, &scope).await.map(Answer::Change)
            }
            Request::Update(ids, arguments) => {
                self.catch_up_with_id_ranges(&scope).await;
                self.update(ids, arguments, &scope).await.map(Answer::Change)
            }
            Request::Real(job) => self.pass_through(job.as_deref()).await,
        }
    }

    async fn show_all_jobs(&self, query: &Query, scope: &ClusterScope) -> Result<Output, Output> {
        let _permit = self.history_permit().await;
        let since = min_job_age_ago();
        let mut jobs = self.jobs_in(scope, since).await?;
        let wanted = Wanted { since, ..Wanted::default() };
        let mut warnings = Output::default();
        self.add_other_users_jobs(&mut jobs, scope, wanted, &mut warnings).await;
        let printed = self.print_rows(&jobs, false, |_| true, |rows| query.jobs(rows)).await?;
        Ok(Output { stderr: warnings.stderr + &printed.stderr, ..printed })
    }

    async fn show_job(
        &self,
        query: &Query,
        id: &str,
        scope: &ClusterScope,
    ) -> Result<Output, Output> {
        let jobs = self.jobs_with_ids(Id::parse(id).as_slice(), scope, false).await?;
        if jobs.is_empty() {
            return Err(Output::failure(format_args!("slurm_load_jobs error: {NO_SUCH_JOB}")));
        }
        self.print_rows(&jobs, false, |_| true, |rows| query.jobs(rows)).await
    }

    /// Returns the jobs of an id. The inner error is Slurm's message for why the caller cannot
    /// change them, and concerns only this id.
    pub(super) async fn find_to_change(
        &self,
        id: &str,
        scope: &ClusterScope,
    ) -> Result<Result<Found, &'static str>, Output> {
        let Some(id) = Id::parse(id) else { return Ok(Err(NO_SUCH_JOB)) };
        let Some(found) = self.find(&id, scope, false).await? else { return Ok(Err(NO_SUCH_JOB)) };
        let may_change = found.jobs.iter().all(|selected| self.caller.controls(&selected.job));
        Ok(if may_change { Ok(found) } else { Err(ACCESS_DENIED) })
    }

    /// Holds, releases or requeues the jobs of each id.
    async fn control(
        &self,
        action: JobAction,
        ids: &[String],
        scope: &ClusterScope,
    ) -> Result<Output, Output> {
        let mut requests = Vec::new();
        for id in ids {
            let found = self.find_to_change(id, scope).await?;
            requests.push(async move { self.control_one(action, found?).await });
        }
        let mut output = Output::default();
        let mut last_error = None;
        // The requests run concurrently, since each can wait its full time for an unreachable
        // cluster.
        for (id, result) in ids.iter().zip(join_all(requests).await) {
            if let Err(why) = result {
                let why = why.split(" for job ").next().unwrap_or_default().to_owned();
                output = output.failing(format_args!("{why} for job {id}"));
                last_error = Some(why);
            }
        }
        // Slurm repeats the last error of a hold or a release.
        if let Some(why) = last_error
            && action != JobAction::Requeue
        {
            output.say(format_args!("slurm_suspend error: {why}"));
        }
        Ok(output)
    }

    /// Makes the control request for one id. Where Slurm would refuse it, the error is Slurm's
    /// message.
    async fn control_one(&self, action: JobAction, found: Found) -> Result<(), String> {
        let jobs = || found.jobs.iter().map(|selected| &*selected.job);
        let states = || jobs().map(|job| job.state);
        let is_held_or_unsubmitted = |job: &Job| job.active_attempt().is_none() || job.hold;
        let forbids_requeue = |job: &Job| job.asked.get(Attribute::Requeue) == Some("0");
        match action {
            JobAction::Requeue
                if states().all(State::is_waiting) && jobs().all(is_held_or_unsubmitted) =>
            {
                return Err("Job is pending execution".to_owned());
            }
            JobAction::Requeue if jobs().any(forbids_requeue) => {
                return Err("Requested operation is presently disabled".to_owned());
            }
            JobAction::Hold | JobAction::Release if states().all(State::is_final) => {
                return Err(ALREADY_FINISHED.to_owned());
            }
            JobAction::Release if !states().any(State::is_waiting) => return Ok(()),
            JobAction::Hold if !states().any(State::is_waiting) => {
                return Err(ALREADY_STARTED.to_owned());
            }
            _ => {}
        }
        let request = api::ControlRequest { jobs: found.names, ..api::ControlRequest::default() };
        let results = self.broker.control.request(self.caller, action, &request).await;
        let results = results.map_err(|error| error.problem.message)?;
        let refused = results.into_iter().find(|result| result.verdict == Verdict::Refused);
        match refused.and_then(|result| result.problem) {
            Some(problem) => Err(harmless(&problem.message)),
            None => Ok(()),
        }
    }
}
