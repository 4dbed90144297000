//! Makes the copies that are due on one cluster, one submit at a time and oldest first.
//!
//! The steps are: stage the directory, record the intent, open the gate, submit, record the answer.
//! The daemon may die between any two; the reconciler then finds the copy or shuts the gate on it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use onequeue_adapters::{Launch, native_index, random_token};
use onequeue_model::dispatch::{self, Submitted};
use onequeue_model::gate::{Entry, Gate};
use onequeue_model::{Job, JobCopy, JobId, Poll, Request, Token, array};

use crate::cluster::Cluster;
use crate::plan::{Aim, Plan};
use crate::{Broker, crash};

/// The most tasks in one native array. Each has its settings in the wrapper.
const BATCH: usize = 100;
/// The pause after a cluster has said that it takes no more for now.
const RESPITE: Duration = Duration::from_secs(1);

/// Parts the jobs into submits of at most `size`, keeping their order.
fn batches(jobs: &[Arc<Job>], max_array_size: u32, size: usize) -> Vec<Vec<JobId>> {
    let (mut batches, mut open) = (Vec::<Vec<JobId>>::new(), HashMap::new());
    for job in jobs {
        let fits = native_index(job).is_some_and(|index| index < max_array_size);
        let block = job.array_index.map(|index| index / array::BLOCK);
        let kind = (job.group(), block, job.hold, job.routing.is_race(), &job.routing.barred);
        let batch =
            open.get(&kind).filter(|_| fits).and_then(|place: &usize| batches.get_mut(*place));
        match batch.filter(|batch| batch.len() < size) {
            Some(batch) => batch.push(job.id),
            None => {
                open.extend(fits.then_some((kind, batches.len())));
                batches.push(vec![job.id]);
            }
        }
    }
    batches
}

fn directory(job: &Job) -> PathBuf {
    job.spool.as_ref().map(|spool| PathBuf::from(&spool.dir)).unwrap_or_default()
}

impl Broker {
    pub(crate) async fn dispatch(self: Arc<Self>, cluster: Arc<Cluster>) {
        let mut size = BATCH;
        while !cluster.is_stopped() {
            cluster.wake_dispatcher.notified().await;
            let (site, now) = (self.site(), Timestamp::now());
            let scheduler =
                site.clusters.get(&cluster.name).and_then(|it| it.plan.description.as_ref());
            let due = self.ledger.open_jobs(|job| dispatch::is_due(job, &cluster.name, now));
            for ids in batches(&due, scheduler.map_or(0, |it| it.max_array_size), size) {
                if cluster.is_stopped() || !matches!(cluster.poll(), Poll::Answered(_)) {
                    break;
                }
                match self.make_copies(&cluster, &ids).await {
                    // A limit on queued jobs may leave room for fewer tasks.
                    Some(Submitted::Deferred(_)) => {
                        size = (ids.len() / 2).max(1);
                        tokio::time::sleep(RESPITE / u32::try_from(ids.len()).unwrap_or(1)).await;
                        cluster.wake_dispatcher.notify_one();
                        break;
                    }
                    _ => size = BATCH.min(size * 2),
                }
            }
        }
    }

    /// Gives `None` if it stops short, which leaves the jobs to be tried again or recovered.
    async fn make_copies(&self, cluster: &Cluster, ids: &[JobId]) -> Option<Submitted> {
        let mut turns = Vec::new();
        for id in ids {
            turns.push(self.busy.wait_for(*id).await);
        }
        let (site, now) = (self.site(), Timestamp::now());
        let plan = &site.clusters.get(&cluster.name)?.plan;
        let scheduler = plan.description.as_ref()?;
        let jobs = ids.iter().filter_map(|id| self.ledger.open_job(*id));
        let jobs: Vec<_> = jobs.filter(|job| dispatch::is_due(job, &cluster.name, now)).collect();
        let (group, as_array) = (jobs.first()?.group(), jobs.len() > 1);
        crash::point("recorded");

        let (mut request, gates) = match self.stage(cluster, plan, group, &jobs).await {
            Ok(staged) => staged,
            Err(why) => {
                let (ids, name) = (jobs.iter().map(|job| job.id).collect(), cluster.name.clone());
                self.update_each(ids, move |job, now| dispatch::obstructed(job, &name, &why, now))
                    .await;
                return None;
            }
        };
        plan.file.dialect.translate(&mut request);
        request.cluster_constraint.take_if(|_| plan.reach(&cluster.name).len() == 1);
        let Aim { members, reach, pins } = plan.aim(&cluster.name, &jobs.first()?.routing.barred);
        crash::point("staged");

        let token = random_token();
        let _flight = self.in_flight.take(token.clone());
        let pin = if pins { members.clone() } else { Vec::new() };
        let (via, token) = (cluster.name.clone(), &token);
        let copy =
            JobCopy { token: Some(token.clone()), via, reach, members, ..JobCopy::default() };
        let intended = self.intend(&jobs, gates, copy, as_array).await?;
        crash::point("intended");

        let opened = self.open_gates(cluster, intended, token).await;
        drop(turns);
        let job = opened.first()?;
        crash::point("opened");

        let tasks = if as_array { &opened[..] } else { &[] };
        let (pin, abroad) = (&pin, job.routing.abroad.contains(&cluster.name));
        let launch = Launch { job, tasks, request: &request, token, scheduler, pin, abroad };
        let result = cluster.adapter.submit(&launch).await;
        crash::point("submitted");

        self.record_answer(opened.iter().map(|job| job.id).collect(), token, &result).await;
        crash::point("answered");
        for member in plan.reach(&cluster.name).iter().filter_map(|name| site.clusters.get(name)) {
            member.cluster.expect_change();
        }
        if job.via != cluster.name {
            site.wake_reconciler(&job.via);
        }
        Some(result)
    }

    /// Makes the jobs' directories in this cluster's spool. Gives their request and their gates.
    async fn stage(
        &self,
        cluster: &Cluster,
        plan: &Plan,
        group: JobId,
        jobs: &[Arc<Job>],
    ) -> Result<(Request, Vec<Gate>), String> {
        let request = self.ledger.read(move |records| records.request(group)).await;
        let request =
            request.map_err(|error| error.to_string())?.ok_or("the ledger has lost its script")?;
        let (spool, mut dirs) = (self.spool_of(plan), Vec::new());
        for job in jobs {
            dirs.push(self.bring_into(&spool, cluster, job).await?);
        }
        let first = dirs.first().cloned().unwrap_or_default();
        let gates = cluster.runner.stage(dirs, &request).await;
        Ok((
            request,
            gates.map_err(|error| {
                format!("its directory {} cannot be made: {error}", first.display())
            })?,
        ))
    }

    /// The job's directory. One in another spool is removed first, so only one gate ever stands.
    async fn bring_into(
        &self,
        spool: &Path,
        cluster: &Cluster,
        job: &Job,
    ) -> Result<PathBuf, String> {
        let old = directory(job);
        let new = spool.join(old.file_name().unwrap_or_default());
        if new == old || job.active_copy().is_some() {
            return Ok(old);
        }
        // Its copies are withdrawn, but the gate's last entry may still be a claim.
        if let Err(error) = cluster.runner.remove_directory(old.clone()).await
            && job.copies.iter().any(|copy| copy.claim.is_some())
        {
            return Err(format!("its gate in {} is out of reach: {error}", old.display()));
        }
        let dir = new.display().to_string();
        let update =
            self.ledger.update(job.id, move |job, _| (dispatch::relocate(job, &dir), Vec::new()));
        update.await.map(|_| new).map_err(|error| error.to_string())
    }

    /// Gives each job that is still due, with the `open` for its gate and that entry's place.
    async fn intend(
        &self,
        jobs: &[Arc<Job>],
        gates: Vec<Gate>,
        copy: JobCopy,
        as_array: bool,
    ) -> Option<Vec<(Job, usize, Entry)>> {
        let ids: Vec<JobId> = jobs.iter().map(|job| job.id).collect();
        let write = self.ledger.write(move |transaction| {
            let mut intended = Vec::new();
            for (id, gate) in ids.into_iter().zip(gates) {
                let intend = |job: &mut Job, now| {
                    let copy = JobCopy {
                        native_index: native_index(job).filter(|_| as_array),
                        ..copy.clone()
                    };
                    let open = dispatch::intend(job, copy, &gate, now);
                    (open.map(|open| (job.clone(), gate.0.len(), open)), Vec::new())
                };
                intended.extend(transaction.update(id, intend)?.flatten());
            }
            Ok(intended)
        });
        self.stored(write.await)
    }

    /// Gives the jobs whose gates are now open to the new copy.
    async fn open_gates(
        &self,
        cluster: &Cluster,
        intended: Vec<(Job, usize, Entry)>,
        token: &Token,
    ) -> Vec<Job> {
        let mut opened = Vec::new();
        for (job, index, open) in intended {
            let result = match cluster.runner.append(directory(&job), index, open).await {
                Ok(true) => {
                    opened.push(job);
                    continue;
                }
                Ok(false) => Submitted::Deferred("its gate was taken first".to_owned()),
                Err(error) => Submitted::NotSent(format!("its gate cannot be opened: {error}")),
            };
            self.record_answer(vec![job.id], token, &result).await;
        }
        opened
    }

    async fn record_answer(&self, ids: Vec<JobId>, token: &Token, result: &Submitted) {
        let (token, result) = (token.clone(), result.clone());
        self.update_each(ids, move |job, now| dispatch::answered(job, &token, &result, now)).await;
    }

    pub(crate) fn spool_of(&self, plan: &Plan) -> PathBuf {
        let own = plan.file.spool.as_ref().map(|spool| spool.replace("%u", &self.user.name));
        own.map_or_else(|| self.paths.spool(), PathBuf::from)
    }
}
