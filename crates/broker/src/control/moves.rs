//! Moves waiting jobs to other clusters.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

use onequeue_api::{self as api, Verdict};
use onequeue_model::control::ControlError;
use onequeue_model::routing::{self, Routing, Unavailability};
use onequeue_model::{ErrorKind, Job, JobId, NativeOption, Problem, RequestError};
use onequeue_slurm_syntax::sbatch::{COMMAND_LINE, Options};
use tokio::time::Instant;

use super::Control;
use super::cancel_hold_release::{cannot, without_noise};
use crate::access::Caller;
use crate::admission::{Origin, PolicyInput};
use crate::clusters::{ManagedCluster, Recency, SiteSnapshot};
use crate::query::job_view;

/// Whether the move is complete: the new cluster has accepted the job, or the job has ended, or it
/// waits in Onequeue for something else.
fn has_arrived(job: &Job) -> bool {
    let waits_in_onequeue = job.dependency.is_some() || job.is_array() || job.array_id().is_some();
    match job.active_attempt() {
        Some(_) => {
            job.live_attempts().all(|attempt| attempt.unwanted.is_none() && attempt.is_accepted())
        }
        None => job.state.is_final() || (waits_in_onequeue && job.routing.targets.is_empty()),
    }
}

impl Control {
    /// Moves the named jobs. Fails without changing any job if one of them cannot run there.
    pub async fn move_jobs(
        self: &Arc<Self>,
        caller: &Caller,
        move_request: &api::Move,
    ) -> Result<Vec<api::ControlResult>, RequestError> {
        self.clusters.reload().await;
        let site = self.clusters.await_first_polls().await;
        let mut jobs = self.query.named(caller, &move_request.jobs, false).await?;
        self.check_permission(caller, "move", &jobs).await?;
        jobs.retain(|_, (job, named)| *named || job.state.is_waiting());
        let mut routings = BTreeMap::new();
        for (job, _) in jobs.values().filter(|(job, _)| !job.is_adopted() && !job.state.is_final())
        {
            if let Entry::Vacant(entry) = routings.entry(job.group()) {
                entry.insert(
                    self.reroute(
                        &site,
                        &self.callers.for_owner(job, caller).await?,
                        job,
                        &move_request.to,
                    )
                    .await?,
                );
            }
        }

        // A move must not undo a cancel or a hold that was just given with the scheduler's own command.
        self.poll_clusters_of(&site, &jobs).await;

        let ids: Vec<JobId> = jobs.keys().copied().collect();
        let by = caller.name();
        let write = self.jobs.ledger.write(move |transaction| {
            let nowhere = Routing::default();
            let record_move = |job: &mut Job, now| match routing::move_to(
                job,
                routings.get(&job.group()).unwrap_or(&nowhere),
                &by,
                now,
            ) {
                Ok(events) => ((job.id, None), events),
                Err(error) => ((job.id, Some(error)), Vec::new()),
            };
            ids.into_iter()
                .filter_map(|id| transaction.update(id, record_move).transpose())
                .collect()
        });
        let recorded: Vec<(JobId, Option<ControlError>)> = write.await?;
        let site = self.wake(&jobs).await;

        let deadline = Instant::now() + site.confirm_wait();
        let mut results = Vec::new();
        for (id, error) in recorded {
            let settled =
                |job: &Job| error.is_some() || job.control_refused.is_some() || has_arrived(job);
            let job = self.jobs.wait_until(id, deadline, settled).await?;
            let (verdict, problem) =
                match error.map(|error| error.to_string()).or(job.control_refused.clone()) {
                    Some(why) => (Verdict::Refused, cannot("move", &job, &why)),
                    None if has_arrived(&job) => (Verdict::Done, None),
                    None => (Verdict::Recorded, None),
                };
            results.push(api::ControlResult {
                verdict,
                problem,
                taken_off: Vec::new(),
                job: job_view(&site, &job),
            });
        }
        Ok(without_noise(results, &jobs))
    }

    /// Returns the routing that the job would get if it were submitted with `-M` set to `to`.
    async fn reroute(
        &self,
        site: &SiteSnapshot,
        owner: &Caller,
        job: &Job,
        to: &str,
    ) -> Result<Routing, RequestError> {
        let refused = |problem| ErrorKind::Refused.of(problem);
        let request = self.jobs.ledger.request(job).await?.unwrap_or_default();
        let option = |name: &str, value: &str| NativeOption {
            name: name.to_owned(),
            value: Some(value.to_owned()),
            place: COMMAND_LINE.to_owned(),
        };
        let constraint = request
            .cluster_constraint
            .iter()
            .map(|features| option("cluster-constraint", features));
        let given: Vec<_> = request
            .options
            .iter()
            .cloned()
            .chain(constraint)
            .chain([option("clusters", to)])
            .collect();
        let login =
            request.environment.get("ONEQUEUE_CLUSTER").map(|name| String::from_utf8_lossy(name));
        let input = PolicyInput {
            options: Options::of(&given).map_err(|error| ErrorKind::Invalid.of(error))?,
            given,
            name: &job.name,
            directory: &job.workdir,
            script: &request.script,
            arguments: &request.arguments,
            environment: &request.environment,
            login: login.as_deref(),
        };
        // The policy may change where the job goes. The job's other options stay as they were at
        // its submit.
        let judged =
            self.admission.apply_policy(site, owner, input).await.map_err(refused)?.options;
        let options = Options { resources: request.resources.clone(), ..judged };
        let origin = Origin {
            job_cluster: None,
            login: login.as_deref(),
            is_remote: job.routing.origin_host.is_some(),
            copies_files: job.copies_files(),
        };
        let mut routing =
            self.admission.destinations(site, owner, &options, &origin).map_err(refused)?;
        self.admission
            .admit(site, &mut routing, &request, Recency::Fresh)
            .await
            .map_err(refused)?;

        let unavailability = |name: &String| {
            let unavailability = site.clusters.get(name).and_then(ManagedCluster::unavailability);
            unavailability
                .filter(|why| *why != Unavailability::NotPolledYet)
                .or_else(|| self.clusters.drain_ahead(site, &routing, name))
                .map(|why| format!("{name} {why}"))
        };
        match routing.candidates.iter().map(unavailability).collect::<Option<Vec<_>>>() {
            Some(details) => {
                let problem = Problem::new(
                    format!("{to} takes no jobs for now"),
                    "the job stays where it is; name another cluster",
                );
                Err(refused(Problem { details, ..problem }))
            }
            None => Ok(routing),
        }
    }
}
