//! `scontrol`

use futures_util::future::join_all;
use onequeue_api::{self as api, Verdict};
use onequeue_broker::adoption::Wanted;
use onequeue_broker::query::ClusterScope;
use onequeue_model::control::JobAction;
use onequeue_model::{Attribute, State};
use onequeue_shims::scontrol::{Query, Request};
use onequeue_shims::{Id, NO_SUCH_JOB, Output, SelectedJob, harmless};

use crate::ids::Found;
use crate::scancel::DENIED;
use crate::{Answer, Shim};

pub(crate) const FINISHED: &str = "Job has already finished";
pub(crate) const STARTED: &str = "Job is no longer pending execution";

impl Shim<'_> {
    /// The jobs of an id, or Slurm's words for why the caller cannot change them.
    pub(crate) async fn to_change(
        &self,
        text: &str,
        scope: &ClusterScope,
    ) -> Result<Result<Found, &'static str>, Output> {
        let found = match Id::parse(text) {
            Some(id) => self.find(&id, scope, false).await?,
            None => None,
        };
        let is_callers =
            |found: &Found| found.entries.iter().all(|it| self.caller.controls(&it.job));
        Ok(found
            .ok_or(NO_SUCH_JOB)
            .and_then(|it| if is_callers(&it) { Ok(it) } else { Err(DENIED) }))
    }

    async fn give(&self, verb: JobAction, Found { entries, names }: Found) -> Result<(), String> {
        let all =
            |is: fn(State) -> bool| entries.iter().all(|SelectedJob { job, .. }| is(job.state));
        match verb {
            JobAction::Requeue
                if all(State::is_waiting)
                    && entries
                        .iter()
                        .all(|it| it.job.active_attempt().is_none() || it.job.hold) =>
            {
                return Err("Job is pending execution".to_owned());
            }
            JobAction::Requeue
                if entries.iter().any(|it| it.job.asked.get(Attribute::Requeue) == Some("0")) =>
            {
                return Err("Requested operation is presently disabled".to_owned());
            }
            JobAction::Hold | JobAction::Release if all(State::is_final) => {
                return Err(FINISHED.to_owned());
            }
            JobAction::Release if all(|state| !state.is_waiting()) => return Ok(()),
            JobAction::Hold if all(|state| !state.is_waiting()) => return Err(STARTED.to_owned()),
            _ => {}
        }
        let order = api::Order { jobs: names, ..api::Order::default() };
        let results = self
            .broker
            .control
            .request(self.caller, verb, &order)
            .await
            .map_err(|it| it.problem.message)?;
        let refusal =
            results.into_iter().find(|it| it.verdict == Verdict::Refused).and_then(|it| it.problem);
        refusal.map_or(Ok(()), |problem| Err(harmless(&problem.message)))
    }

    async fn order(
        &self,
        verb: JobAction,
        ids: &[String],
        scope: &ClusterScope,
    ) -> Result<Output, Output> {
        let mut orders = Vec::new();
        for text in ids {
            let found = self.to_change(text, scope).await?;
            orders.push(async move { self.give(verb, found?).await });
        }
        let (mut output, mut last) = (Output::default(), None);
        // Side by side, since each can wait its full time for a silent cluster.
        for (text, given) in ids.iter().zip(join_all(orders).await) {
            if let Err(why) = given {
                let why = why.split(" for job ").next().unwrap_or_default().to_owned();
                output = output.failing(format_args!("{why} for job {text}"));
                last = Some(why).filter(|_| verb != JobAction::Requeue);
            }
        }
        last.into_iter().for_each(|why| output.say(format_args!("slurm_suspend error: {why}")));
        Ok(output)
    }

    pub(crate) async fn scontrol(&self) -> Result<Answer, Output> {
        let query =
            Query::read(&self.call.arguments, &self.call.environment, onequeue_clock::wall())?;
        let scope = Self::scope(&self.sections(query.clusters.as_deref(), query.local)?);
        if matches!(query.request, Request::Control(..) | Request::Update(..)) {
            self.catch_up_with_ids(&scope).await;
        }
        Ok(Answer::Report(match &query.request {
            Request::Jobs(None) => {
                let _seat = self.history_seat().await;
                let (since, mut notes) = (self.lately(), Output::default());
                let mut entries = self.listed(&scope, since).await?;
                let wanted = Wanted { since, ..Wanted::default() };
                self.add_others_jobs(&mut entries, &scope, wanted, &mut notes).await;
                let printed =
                    self.print_rows(&entries, false, |_| true, |rows| query.jobs(rows)).await?;
                Output { stderr: notes.stderr + &printed.stderr, ..printed }
            }
            Request::Jobs(Some(text)) => {
                match self.named(Id::parse(text).as_slice(), &scope, false).await? {
                    entries if entries.is_empty() => {
                        Output::failure(format_args!("slurm_load_jobs error: {NO_SUCH_JOB}"))
                    }
                    entries => {
                        self.print_rows(&entries, false, |_| true, |rows| query.jobs(rows)).await?
                    }
                }
            }
            Request::Nodes(_) | Request::Partitions(_) => query.records(
                &self.inventories(&scope).await?.iter().map(|(_, it)| &**it).collect::<Vec<_>>(),
            ),
            Request::Config => {
                let inventories = self.inventories(&scope).await?;
                Output::of(
                    inventories.first().map(|(name, it)| it.config(name)).unwrap_or_default(),
                )
            }
            Request::Ping => {
                Output::of(format!("Slurmctld(primary) at {} is UP\n", onequeue_exec::host_name()))
            }
            Request::Control(verb, ids) => {
                return self.order(*verb, ids, &scope).await.map(Answer::Change);
            }
            Request::Update(id, words) => {
                return self.update(id, words, &scope).await.map(Answer::Change);
            }
            Request::Real(job) => return self.real(job.as_deref()).await,
        }))
    }
}
