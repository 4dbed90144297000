//! The simulated schedulers, behind the traits that the broker knows adapters by.

use std::sync::Arc;

use async_trait::async_trait;
use onequeue_adapters::capabilities::{Accounting, AccountingQuery, Messages};
use onequeue_adapters::{
    Adapter, AdapterError, AdapterFactory, ListQuery, Refusal, SchedulerInfo, SubmitRequest, Target,
};
use onequeue_model::control::JobAction;
use onequeue_model::dispatch::Submitted;
use onequeue_model::layout::ClusterLayout;
use onequeue_model::lifecycle::CommandKind;
use onequeue_model::{Job, Listing, NativeOption, Problem, Record};
use onequeue_slurm_syntax::replies::messages;
use onequeue_spool::{job_directory, native_index};

use super::link::Link;
use super::{Operation, replies};
use crate::world::{
    Actor, Batch, ClusterId, Command, NativeKey, Submission, Unanswered, World, Wrapping,
};

pub struct Schedulers(pub Arc<Link>);

impl AdapterFactory for Schedulers {
    fn adapter(&self, target: Target<'_>) -> Arc<dyn Adapter> {
        let link = Arc::clone(&self.0);
        let cluster = link.cluster_named(target.member.unwrap_or(target.name)).unwrap_or_default();
        let host = target.host.and_then(|host| link.cluster_named(host));
        let is_slurm = link.world.lock().clusters[cluster].is_slurm();
        Arc::new(Scheduler { link, cluster, host, is_slurm })
    }
}

struct Scheduler {
    link: Arc<Link>,
    cluster: ClusterId,
    host: Option<ClusterId>,
    is_slurm: bool,
}

impl From<Unanswered> for AdapterError {
    fn from(error: Unanswered) -> Self {
        Self(error.to_string())
    }
}

impl Scheduler {
    async fn ask<T: Send + 'static>(
        &self,
        cluster: ClusterId,
        work: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> Result<T, Unanswered> {
        self.send(None, cluster, work).await
    }

    async fn send<T: Send + 'static>(
        &self,
        operation: Option<Operation>,
        cluster: ClusterId,
        work: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> Result<T, Unanswered> {
        let host = self.host;
        self.link
            .call(operation, move |world, reply| world.ask_controller(host, cluster, work, reply))
            .await
    }

    async fn listing(&self, is_own_only: bool) -> Result<Listing, AdapterError> {
        let asked_at = onequeue_clock::now();
        let cluster = self.cluster;
        let owner = self.link.user.clone();
        let list = move |world: &mut World| {
            let jobs = world.clusters[cluster].queue.jobs.iter();
            let mut rows: Vec<_> =
                jobs.map(|(key, job)| replies::row(world, cluster, *key, job, &owner)).collect();
            let unreadable = world.unreadable_row(rows.len()).map(|place| rows.remove(place));
            Listing::new(asked_at, rows, unreadable.is_none())
        };
        let mut listing = self.ask(cluster, list).await?;
        listing.is_own_only = is_own_only;
        Ok(listing)
    }

    fn members(&self, names: &[String]) -> Vec<ClusterId> {
        names.iter().filter_map(|name| self.link.cluster_named(name)).collect()
    }

    fn submission(&self, submit: &SubmitRequest<'_>, job: &Job) -> Option<Submission> {
        let script = *self.link.names.get(&job.name)?.get(&job.array_index())?;
        let directory = job_directory(job).display().to_string();
        self.link.world.lock().label_directory(&directory, script);
        let wrapping = Some(Wrapping { submission_id: submit.token.clone(), directory });
        Some(Submission { script, name: job.name.clone(), wrapping })
    }
}

#[async_trait]
impl Adapter for Scheduler {
    async fn describe(&self) -> Result<SchedulerInfo, AdapterError> {
        let cluster = self.cluster;
        Ok(self.ask(cluster, move |world| replies::describe(world, cluster)).await?)
    }

    fn is_slurm(&self) -> bool {
        self.is_slurm
    }

    fn check(&self, _: &[NativeOption]) -> Result<Vec<Problem>, Problem> {
        Ok(Vec::new())
    }

    async fn list(&self, query: ListQuery<'_>) -> Result<Listing, AdapterError> {
        self.listing(query.own_only).await
    }

    async fn list_by_id(&self, _: &[String]) -> Result<Option<Listing>, AdapterError> {
        Ok(if self.is_slurm { Some(self.listing(false).await?) } else { None })
    }

    async fn submit(&self, submit: &SubmitRequest<'_>) -> Submitted {
        let jobs: Option<Vec<_>> = match submit.tasks {
            [] => self.submission(submit, submit.job).map(|job| vec![(None, job)]),
            tasks => tasks
                .iter()
                .map(|task| Some((native_index(task), self.submission(submit, task)?)))
                .collect(),
        };
        let Some(jobs) = jobs else {
            return Submitted::NotSent("the scenario has no such job".to_owned());
        };
        let viable = self.members(submit.pin);
        // sbatch -M makes one of the named members the origin.
        let origin = viable.first().copied().unwrap_or(self.cluster);
        let batch = Batch { jobs, is_held: submit.job.hold, is_parked: submit.is_parked(), viable };
        match self
            .send(Some(Operation::Submit), origin, move |world| world.submit(origin, batch))
            .await
        {
            Ok(Ok(id)) => messages::submitted(Some(0), &format!("Submitted batch job {id}"), ""),
            Ok(Err(stderr)) => messages::submitted(Some(1), "", stderr),
            Err(error @ Unanswered::NotConnected) => Submitted::Postponed(error.to_string()),
            Err(error) => messages::submitted(Some(1), "", &error.to_string()),
        }
    }

    async fn control(
        &self,
        instruction: &CommandKind,
        native_ids: &[String],
    ) -> Result<Vec<Refusal>, AdapterError> {
        let command = match instruction {
            CommandKind::Apply(JobAction::Cancel) => Command::Cancel,
            CommandKind::Apply(JobAction::Hold) => Command::Hold,
            CommandKind::Apply(JobAction::Release) => Command::Release,
            CommandKind::Apply(JobAction::Requeue) => Command::Requeue,
            CommandKind::CancelWaiting => Command::CancelIfWaiting,
            CommandKind::Unpark(_) => Command::Unpark,
            CommandKind::KeepTo(members) => Command::KeepTo(self.members(members)),
        };
        let operation = match command {
            Command::Cancel | Command::CancelIfWaiting => Operation::Cancel,
            _ => Operation::OtherCommand,
        };
        let cluster = self.cluster;
        let native_ids = native_ids.to_vec();
        let control = move |world: &mut World| {
            let refusal = |native_id: String| {
                let why =
                    world.control(cluster, native_id.parse().ok()?, &command, Actor::Daemon)?;
                Some(Refusal { native_id, why: why.to_owned() })
            };
            native_ids.into_iter().filter_map(refusal).collect()
        };
        Ok(self.send(Some(operation), cluster, control).await?)
    }

    async fn nodes(&self, _: bool) -> Result<ClusterLayout, AdapterError> {
        let cluster = self.cluster;
        Ok(self.ask(cluster, move |world| replies::layout(world, cluster)).await?)
    }

    fn accounting(&self) -> Option<&dyn Accounting> {
        Some(self)
    }

    fn messages(&self) -> Option<&dyn Messages> {
        if self.is_slurm { Some(self) } else { None }
    }
}

#[async_trait]
impl Accounting for Scheduler {
    async fn final_records(
        &self,
        attempts: &[AccountingQuery],
    ) -> Result<Vec<Option<Record>>, AdapterError> {
        let Self { cluster, host, .. } = *self;
        let attempts = attempts.to_vec();
        let look_up = move |world: &mut World| {
            if world.is_accounting_down(cluster) {
                return Err(AdapterError(
                    "sacct: error: Problem talking to the database".to_owned(),
                ));
            }
            let record = |query: &AccountingQuery| {
                let key: NativeKey = query.native_id.parse().ok()?;
                let is_the_job = |submission: &Submission, time| match &query.token {
                    Some(id) => submission.wrapping.iter().any(|own| own.submission_id == *id),
                    None => query.submitted.contains(&replies::printed_time(world, cluster, time)),
                };
                Some(replies::record(world, cluster, world.last_record(cluster, key, is_the_job)?))
            };
            Ok(attempts.iter().map(record).collect())
        };
        self.link.call(None, move |world, reply| world.run_on_host(host, look_up, reply)).await?
    }
}

impl Messages for Scheduler {
    fn stated_end(&self, log: &str) -> Option<Record> {
        messages::stated_end(log)
    }
}
