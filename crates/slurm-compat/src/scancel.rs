//! `scancel`

use std::collections::{BTreeSet, HashSet};

use onequeue_adapters::capabilities::JobUpdate;
use onequeue_api::{self as api, Verdict};
use onequeue_broker::adoption::array_of;
use onequeue_broker::query::ClusterScope;
use onequeue_broker::reconcile::{LEFT_THE_QUEUE, confirm_native_id};
use onequeue_model::array::Array;
use onequeue_model::control::JobAction;
use onequeue_model::control::exclusion::{self, Overlap};
use onequeue_model::{Indices, Job, JobId, Poll, RequestError, State};
use onequeue_shims::scancel::Query;
use onequeue_shims::{NO_SUCH_JOB, Output, SelectedJob, harmless};
use onequeue_spool::steps;

use crate::Shim;
use crate::ids::Found;

pub(crate) const DENIED: &str = "Access/permission denied";
/// Slurm's exit code for a job that cannot be signalled yet.
const NOT_NOW: u8 = 228;

fn complain(output: &mut Output, id: &str, why: &str) {
    output.say(format_args!("scancel: error: Kill job error on job id {id}: {}", harmless(why)));
}

impl Shim<'_> {
    /// Makes a change to the job's copy. False if its scheduler has no way to.
    pub(crate) async fn amend(&self, job: &Job, what: &JobUpdate) -> Result<bool, String> {
        let attempt = job.active_attempt().ok_or("no scheduler has it")?;
        let cluster =
            &self.site.clusters.get(&attempt.cluster).ok_or("its cluster is gone")?.cluster;
        // A native id is used only on the word of a listing.
        let native_id = match self.broker.clusters.caught_up(cluster, &job.owner).await {
            Poll::Answered(listing) => {
                listing.find(attempt, &job.owner).map(|row| row.native_id.clone())
            }
            _ => return Err(format!("{} is not answering", cluster.name)),
        };
        let (native_id, adapter) =
            (native_id.ok_or(LEFT_THE_QUEUE)?, cluster.adapter_as(Some(job.owner.uid)));
        confirm_native_id(&*adapter, job, &native_id).await.map_err(|why| why.0)?;
        let Some(updates) = adapter.job_updates() else { return Ok(false) };
        let amended = updates.update(&native_id, what).await.map(|()| true);
        amended.map_err(|why| why.0.trim_end_matches(&format!(" for job {native_id}")).to_owned())
    }

    async fn signal(
        &self,
        job: &Job,
        (name, reach): (&'static str, &'static str),
    ) -> Result<(), String> {
        if self.amend(job, &JobUpdate::Signal(name, reach)).await? {
            return Ok(());
        }
        let request = self.broker.jobs.ledger.request(job).await;
        if !request.map_err(|it| it.to_string())?.is_some_and(|it| it.has_steps()) {
            return Err(format!(
                "on {}, only a job from Onequeue's sbatch takes signals",
                job.cluster
            ));
        }
        let asked = self
            .broker
            .clusters
            .spool_files(job)
            .put(steps::signal_file(job), &format!("{reach} {name}\n"))
            .await;
        asked.map_err(|error| error.to_string())
    }

    /// The unfinished jobs that the filters choose.
    async fn chosen(
        &self,
        query: &Query,
        clusters: Option<&[String]>,
    ) -> Result<Vec<SelectedJob>, Output> {
        let names: Vec<&String> =
            clusters.map_or(self.site.clusters.keys().collect(), |all| all.iter().collect());
        self.broker.clusters.catch_up(&self.site, names.into_iter()).await;
        let mut entries = self.listed(&ClusterScope::ALL, None).await?;
        let is_anyones = query.filter.users.is_some() || self.caller.owner().uid == 0;
        entries.retain(|SelectedJob { job, .. }| {
            (is_anyones || job.owner.uid == self.caller.owner().uid)
                && clusters.is_none_or(|it| exclusion::overlap(job, it) != Overlap::Nothing)
        });
        Ok(entries)
    }

    fn passing(&self, query: &Query, entries: &[SelectedJob]) -> Vec<SelectedJob> {
        let listings = self.listings();
        let passes = |entry: &&SelectedJob| {
            !listings
                .rows([*entry], false, |it| !it.state.is_final() && query.filter.passes(it))
                .is_empty()
        };
        entries.iter().filter(passes).cloned().collect()
    }

    /// The names by which an order with the query's states reaches these jobs and no others.
    fn names_of(&self, query: &Query, entries: &[SelectedJob]) -> Vec<String> {
        let states = query.filter.states.as_ref();
        let chosen: HashSet<JobId> = entries.iter().map(|it| it.job.id).collect();
        let others = self.broker.jobs.ledger.open_jobs(|job| {
            let is_task = job.is_adopted() || job.array_id().is_some_and(|it| chosen.contains(&it));
            is_task && !job.state.is_final() && !chosen.contains(&job.id)
        });
        let only_waiting = states.is_some_and(|states| states.iter().all(|it| it.is_waiting()));
        let spared = others.iter().filter(|job| !only_waiting || job.state.is_waiting());
        let partial: HashSet<_> = spared.filter_map(|job| array_of(job)).collect();
        let spares_a_task = |whole: &Job, array: &Array| {
            others.iter().filter(|it| it.array_id() == Some(whole.id)).any(|task| {
                states.is_none_or(|states| states.contains(&task.state))
                    && task.array_index().is_some_and(|it| array.unexpanded.position(it).is_none())
            })
        };
        let name = |entry @ SelectedJob { job, only, .. }: &SelectedJob| match (
            job.array(),
            array_of(job),
        ) {
            // An array's record stands for its tasks that have none.
            (Some(array), _) if only.is_some() || spares_a_task(job, array) => {
                let rest: Indices =
                    array.unexpanded.iter().filter(|it| entry.is_asked(*it)).collect();
                (!rest.is_empty()).then(|| format!("{}_[{rest}]", job.id))
            }
            // The whole array's name also reaches the tasks that have no id yet.
            (_, Some(whole))
                if (states.is_none() || only_waiting)
                    && only.is_none()
                    && !partial.contains(&whole) =>
            {
                Some(format!("{}:{}", whole.0, whole.1))
            }
            _ => Some(job.id.to_string()),
        };
        entries.iter().filter_map(name).collect::<BTreeSet<_>>().into_iter().collect()
    }

    async fn cancel(
        &self,
        query: &Query,
        jobs: Vec<String>,
        clusters: Option<&[String]>,
        output: &mut Output,
    ) -> Result<(), RequestError> {
        let state = query
            .filter
            .states
            .as_ref()
            .map(|all| all.iter().map(|it| it.as_str()).collect::<Vec<_>>().join(","));
        let order = api::Order {
            jobs,
            cluster: clusters.map(|all| all.join(",")),
            state,
            ..api::Order::default()
        };
        let results = if order.jobs.is_empty() {
            Vec::new()
        } else {
            self.broker.control.request_matching(self.caller, JobAction::Cancel, &order).await?
        };
        for api::OrderResult { verdict, problem, job, .. } in results {
            if query.is_verbose && verdict != Verdict::Needless {
                output.say(format_args!("scancel: Terminating job {}", job.display_id));
            }
            if verdict == Verdict::Refused {
                complain(
                    output,
                    &job.display_id,
                    &problem.map(|it| it.message).unwrap_or_default(),
                );
                output.code = 1;
            }
        }
        Ok(())
    }

    pub(crate) async fn scancel(&self) -> Result<Output, Output> {
        let (query, mut output) = (
            Query::read(&self.call.arguments, &self.call.environment, self.me())?,
            Output::default(),
        );
        if let Some(name) = self.stranger(&query.filter.users).await {
            return Err(Output::failure(format_args!("scancel: error: Invalid user name: {name}")));
        }
        let named =
            query.clusters.as_deref().filter(|names| names.iter().all(|name| name != "all"));
        let scope = Self::scope(&self.sections(named, false)?);
        // A named job may have started since the last poll. The order itself checks the opposite case.
        let wants_running =
            query.filter.states.as_ref().is_some_and(|it| it.contains(&State::Running));
        if wants_running && !query.ids.is_empty() {
            let names = self.site.clusters.keys().filter(|name| scope.has(name));
            self.broker.clusters.catch_up(&self.site, names.collect::<Vec<_>>().into_iter()).await;
        }
        if !query.ids.is_empty() {
            self.catch_up_with_ids(&scope).await;
        }
        // Each id with the names of its jobs, and those of them that the filters let through.
        let mut targets = Vec::new();
        for id in &query.ids {
            if id.step.is_some() {
                return Err(Output::unsupported("scancel", format_args!("the step {}", id.text)));
            }
            let found = match self.find(id, &scope, false).await {
                Ok(found) => found,
                Err(failure) => {
                    (output.stderr, output.code) = (output.stderr + &failure.stderr, failure.code);
                    continue;
                }
            };
            let is_over = found.iter().flat_map(|it| &it.entries).all(|it| it.job.state.is_final());
            if is_over && !query.is_quiet && (query.is_verbose || query.signal.is_some()) {
                let has_ended = found.is_some() && query.signal.is_none();
                output.stderr.extend(
                    query.is_verbose.then(|| format!("scancel: Terminating job {}\n", id.number)),
                );
                complain(
                    &mut output,
                    &id.text,
                    if has_ended {
                        "Job/step already completing or completed"
                    } else {
                        NO_SUCH_JOB
                    },
                );
                output.code |= u8::from(query.signal.is_some());
            }
            targets.extend(found.map(|Found { entries, names }| {
                let jobs = self.passing(&query, &entries);
                let is_task = |job: &Job| match job.array() {
                    Some(array) => {
                        !array.unexpanded.is_empty() && array.unexpanded_state.is_waiting()
                    }
                    None => !job.state.is_final(),
                };
                let is_all = jobs.iter().filter(|it| is_task(&it.job)).count()
                    == entries.iter().filter(|it| is_task(&it.job)).count();
                (is_all.then_some(names), jobs)
            }));
        }
        let clusters = named.filter(|_| query.ids.is_empty()).map(|names| {
            names.iter().map(|it| self.clusters_of(it)).collect::<Result<Vec<_>, _>>()
        });
        let clusters = clusters.transpose()?.map(|all| all.concat());
        if query.ids.is_empty() {
            targets.push((
                None,
                self.passing(&query, &self.chosen(&query, clusters.as_deref()).await?),
            ));
        }

        let mut names = Vec::new();
        for (own_names, mut jobs) in targets {
            for SelectedJob { job, .. } in
                jobs.extract_if(.., |it| !self.caller.controls(&it.job)).take(10)
            {
                complain(&mut output, &job.label(), DENIED);
                output.code = 1;
            }
            jobs.retain(|it| self.caller.controls(&it.job));
            let Some(signal) = query.signal else {
                let each = || self.names_of(&query, &jobs);
                names.extend(
                    own_names
                        .filter(|_| !jobs.is_empty() && query.filter.states.is_none())
                        .unwrap_or_else(each),
                );
                continue;
            };
            for SelectedJob { job, .. } in jobs.iter().filter(|it| !it.job.is_array()) {
                let (code, why) = match job.state {
                    State::Running | State::Suspended => (1, self.signal(job, signal).await.err()),
                    _ if job.array_index().is_some() || query.ids.is_empty() => continue,
                    _ => (NOT_NOW, Some("Job can not be altered now, try again later".to_owned())),
                };
                if let Some(why) = why {
                    complain(&mut output, &job.label(), &why);
                    output.code = code;
                }
            }
        }
        let cancelled = self.cancel(&query, names, clusters.as_deref(), &mut output).await;
        cancelled.map(|()| output).map_err(|error| self.failure(error))
    }
}
