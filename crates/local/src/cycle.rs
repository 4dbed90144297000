//! One scheduling cycle over the queue's jobs. The scheduler is rebuilt from the jobs each time, so
//! a restart of the daemon or a changed `slurm.conf` is no special case.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use onequeue_model::layout::{ClusterLayout, Room};
use onequeue_model::preemption::Preemptor;
use onequeue_model::routing::Shape;
use onequeue_model::{PendingReason, Record};
use onequeue_sched::{Allocation, Decision, Id, Phase, Preempt, Scheduler, Setup, Usage};

use crate::spec::{Grant, JobSpec, Preemption, RunState};

pub(crate) enum Progress {
    Waiting,
    Held,
    Running(Timestamp),
    Ended(Record),
}

pub(crate) struct Queued {
    pub spec: Arc<JobSpec>,
    pub run_state: RunState,
    pub progress: Progress,
    /// The job's id in this cycle's scheduler, or why the job cannot start or resume.
    pub id: Option<Result<Id, (PendingReason, String)>>,
}

/// What to do for a job whose run state has changed: start it, or only store the new state.
pub(crate) enum Change {
    Start,
    Store,
}

pub(crate) struct Cycle<'a> {
    setup: &'a Setup,
    pub scheduler: Scheduler,
    /// For each of the scheduler's ids, the job's index in the queue.
    queue_indices: Vec<usize>,
    now: Timestamp,
}

/// Picks a run's GPUs from those that are not `taken`. GPUs are numbered across all nodes, since
/// every node is this machine.
fn devices(layout: &ClusterLayout, shares: &[(usize, Room)], taken: &[u64]) -> Option<Vec<u64>> {
    let mut first = 0_u64;
    let mut given = Vec::new();
    for (index, node) in layout.nodes.iter().enumerate() {
        let share = shares.iter().filter(|(own, _)| *own == index).flat_map(|(_, room)| &room.gres);
        for gpus in node.size.gres.iter().filter(|gres| gres.name.eq_ignore_ascii_case("gpu")) {
            let count =
                share.clone().find(|gres| gres.is_same_kind(gpus)).map_or(0, |gres| gres.count);
            let next = first.saturating_add(gpus.count);
            given.extend(
                (first..next)
                    .filter(|device| !taken.contains(device))
                    .take(count.min(1024) as usize),
            );
            first = next;
        }
    }
    (first > 0).then_some(given)
}

fn restored(
    layout: &ClusterLayout,
    nodes: &HashMap<&str, usize>,
    run_state: &RunState,
    started: Timestamp,
) -> Allocation {
    let RunState { grant, displaced, resumed_at, ran, .. } = run_state;
    // If the cluster has one node, that node is this machine, whatever it was called when the run
    // began.
    let index = |name: &str| nodes.get(name).copied().or((nodes.len() == 1).then_some(0));
    let shares =
        grant.shares.iter().filter_map(|(name, share)| Some((index(name)?, share.clone())));
    Allocation {
        partition: layout.partitions.iter().position(|partition| partition.name == grant.partition),
        shares: shares.collect(),
        limit: grant.limit_seconds,
        since: resumed_at.unwrap_or(started).as_second(),
        ran: *ran,
        phase: match displaced {
            Some(_) if run_state.is_suspended() => Phase::Suspended,
            Some(displaced) => Phase::Leaving(displaced.at.as_second()),
            None => Phase::Running,
        },
    }
}

impl<'a> Cycle<'a> {
    /// `jobs` are oldest first.
    pub fn new(
        setup: &'a Arc<Setup>,
        mut usage: Usage,
        jobs: &mut [Queued],
        now: Timestamp,
    ) -> Self {
        for Queued { spec, run_state, progress, .. } in &*jobs {
            if let Progress::Ended(Record { started_at: Some(from), ended_at: Some(to), .. }) =
                progress
                && !run_state.is_suspended()
            {
                let user = usage.user(&spec.owner.name);
                let from = run_state.resumed_at.unwrap_or(*from);
                let time = from.as_second()..to.as_second();
                usage.charge(
                    user,
                    run_state.grant.cpus().into(),
                    time,
                    setup.weights.half_life_seconds,
                );
            }
        }
        let nodes = setup.layout.nodes.iter().map(|node| node.name.as_str()).zip(0..).collect();
        let mut scheduler = Scheduler::new(Arc::clone(setup), usage);
        let mut queue_indices = Vec::new();
        for (index, Queued { spec, run_state, progress, id }) in jobs.iter_mut().enumerate() {
            let job = spec.job(run_state);
            *id = match progress {
                Progress::Waiting => {
                    Some(scheduler.submit(&job, now.as_second()).map_err(|refusal| {
                        (PendingReason::Refusal, format!("the cluster now {}", refusal.in_full()))
                    }))
                }
                Progress::Running(started) => {
                    Some(Ok(scheduler
                        .restore(&job, restored(&setup.layout, &nodes, run_state, *started))))
                }
                Progress::Held | Progress::Ended(_) => None,
            };
            queue_indices.extend(matches!(id, Some(Ok(_))).then_some(index));
        }
        Self { setup, scheduler, queue_indices, now }
    }

    fn grant(&self, run: &Allocation, spec: &JobSpec, jobs: &[Queued]) -> Grant {
        let layout = &self.setup.layout;
        let asked = &spec.resources;
        let running = jobs.iter().filter(|job| matches!(job.progress, Progress::Running(_)));
        let taken: Vec<u64> =
            running.flat_map(|job| job.run_state.grant.devices.iter().flatten()).copied().collect();
        let per_node =
            asked.memory_mb.map(|megabytes| megabytes.saturating_mul(run.shares.len() as u64));
        let per_cpu = asked
            .memory_per_cpu_mb
            .map(|megabytes| megabytes.saturating_mul(Shape::of(asked).cpus()));
        let reserved =
            run.shares.iter().fold(0_u64, |sum, (_, share)| sum.saturating_add(share.memory_mb));
        Grant {
            partition: run
                .partition
                .map(|partition| layout.partitions[partition].name.clone())
                .unwrap_or_default(),
            shares: run
                .shares
                .iter()
                .map(|(at, share)| (layout.nodes[*at].name.clone(), share.clone()))
                .collect(),
            devices: devices(layout, &run.shares, &taken),
            limit_seconds: run.limit,
            memory_mb: per_node.or(per_cpu).max(Some(reserved)).filter(|megabytes| *megabytes > 0),
        }
    }

    /// Changes the jobs as the scheduler decides. Returns the indices of the changed jobs, in the
    /// order of the decisions.
    pub fn decide(&mut self, jobs: &mut [Queued]) -> Vec<(usize, Change)> {
        let mut changes = Vec::new();
        loop {
            let decisions = self.scheduler.pass(self.now.as_second(), true);
            changes.extend(decisions.iter().filter_map(|decision| self.apply(*decision, jobs)));
            if decisions.iter().all(|decision| !matches!(decision, Decision::Preempt { .. })) {
                return changes;
            }
        }
    }

    fn apply(&self, decision: Decision, jobs: &mut [Queued]) -> Option<(usize, Change)> {
        let (Decision::Start(id) | Decision::Resume(id) | Decision::Preempt { victim: id, .. }) =
            decision;
        let index = self.queue_indices[id];
        let run = self.scheduler.allocation(id)?;
        match decision {
            Decision::Start(_) => {
                jobs[index].run_state.grant = self.grant(run, &jobs[index].spec, jobs);
                jobs[index].run_state.host = Some(onequeue_exec::host_name());
                jobs[index].progress = Progress::Running(self.now);
                return Some((index, Change::Start));
            }
            Decision::Resume(_) => {
                let run_state = &mut jobs[index].run_state;
                (run_state.displaced, run_state.resumed_at) = (None, Some(self.now));
            }
            Decision::Preempt { how, at, by, partition, .. } => {
                let partition = &self.setup.layout.partitions[partition];
                let job = jobs[self.queue_indices[by]].spec.label.clone();
                let run_state = &mut jobs[index].run_state;
                run_state.preemptor = Some(Preemptor {
                    job,
                    partition: partition.name.clone(),
                    tier: partition.tier,
                });
                // The scheduler's clock has only whole seconds, and that rounding must not shorten
                // a grace time.
                let grace = jiff::SignedDuration::from_secs(at - self.now.as_second());
                run_state.displaced =
                    Some(Preemption { how, at: self.now.saturating_add(grace).ok()? });
                if how == Preempt::Suspend {
                    run_state.ran = run.ran;
                }
            }
        }
        Some((index, Change::Store))
    }
}
