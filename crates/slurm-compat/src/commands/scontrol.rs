//! `scontrol`. Its `update` has a module of its own.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use onequeue_api::{self as api, Verdict};
use onequeue_broker::adoption::Wanted;
use onequeue_broker::query::ClusterScope;
use onequeue_model::control::JobAction;
use onequeue_model::{Attribute, Job, State};
use onequeue_shims::scontrol::{Query, Request, update};
use onequeue_shims::{Id, NO_SUCH_JOB, Output, harmless};

use super::scontrol_update::is_kept_by_onequeue;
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
                // Slurm tells an admin's hold from a user's. A requeue has to be recorded here.
                if *action != JobAction::Requeue
                    && let Some(real) = self.as_caller(&ids.join(","), &scope).await?
                {
                    return Ok(real);
                }
                self.control(*action, ids, &scope).await.map(Answer::Change)
            }
            Request::Update(ids, arguments) => {
                self.catch_up_with_id_ranges(&scope).await;
                if !update::changes(arguments)?.options.iter().any(is_kept_by_onequeue)
                    && let Some(real) = self.as_caller(ids, &scope).await?
                {
                    return Ok(real);
                }
                self.update(ids, arguments, &scope).await.map(Answer::Change)
            }
            Request::BatchScript(id, _) => self.batch_script(id, &scope).await,
            Request::Real(job) => self.pass_through(job.as_deref()).await,
        }
    }

    /// Returns Slurm's own command if the jobs are other users' and Slurm has them. The daemon acts
    /// only as a job's owner, whereas Slurm may give the caller more rights than the owner has.
    async fn as_caller(&self, ids: &str, scope: &ClusterScope) -> Result<Option<Answer>, Output> {
        let uid = self.caller.owner().uid;
        for id in ids.split(',') {
            let Some(id) = Id::parse(id) else { return Ok(None) };
            let is_queued = |job: &Job| job.state.is_final() || job.active_attempt().is_some();
            let is_slurms = match self.find(&id, scope, false).await? {
                Some(found) => found.jobs.iter().map(|selected| &selected.job).all(|job| {
                    job.owner.uid != uid
                        && job.array().map_or(is_queued(job), |array| array.unexpanded.is_empty())
                }),
                None => !self.broker.users.is_multi_user && uid == 0,
            };
            if !is_slurms {
                return Ok(None);
            }
        }
        // The arguments must have the ids as one list, for all of them to be translated.
        let is_one_list = self.call.arguments.iter().any(|word| word.ends_with(ids));
        Ok(if is_one_list { self.pass_through(Some(ids)).await.ok() } else { None })
    }

    /// Answers with the job's script in Base64, which the client writes to a file. Slurm has only the
    /// wrapper of a job that Onequeue submitted.
    async fn batch_script(&self, id: &str, scope: &ClusterScope) -> Result<Answer, Output> {
        let failure = |why| Output::failure(format_args!("job script retrieval failed: {why}"));
        let found = self.find_to_change(id, scope).await?.map_err(failure)?;
        let job = &found.jobs.first().ok_or_else(|| failure(NO_SUCH_JOB))?.job;
        match self
            .broker
            .jobs
            .ledger
            .request(job)
            .await
            .map_err(|error| self.failure(error.into()))?
        {
            Some(request) => {
                Ok(Answer::Report(Output::of(BASE64_STANDARD.encode(&request.script.0))))
            }
            None => self.pass_through(Some(id)).await,
        }
    }

    async fn show_all_jobs(&self, query: &Query, scope: &ClusterScope) -> Result<Output, Output> {
        let _permit = self.history_permit().await;
        let since = min_job_age_ago();
        let mut jobs = self.jobs_in(scope, since).await?;
        let wanted = Wanted { since, ..Wanted::default() };
        let mut warnings = Output::default();
        self.add_other_users_jobs(&mut jobs, scope, wanted, &mut warnings).await;
        let printed = self
            .print_rows(&jobs, false, |_| true, |rows| query.jobs(rows, &self.origin()))
            .await?;
        Ok(Output { stderr: warnings.stderr + &printed.stderr, ..printed })
    }

    async fn show_job(
        &self,
        query: &Query,
        id: &str,
        scope: &ClusterScope,
    ) -> Result<Output, Output> {
        let jobs = self.jobs_with_ids(Id::parse(id).as_slice(), scope, false).await?;
        if jobs.is_empty() && !query.is_json {
            return Err(Output::failure(format_args!("slurm_load_jobs error: {NO_SUCH_JOB}")));
        }
        self.print_rows(&jobs, false, |_| true, |rows| query.jobs(rows, &self.origin())).await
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
