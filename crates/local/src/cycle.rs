//! One turn of the embedded scheduler over the queue's jobs. It is built anew from them each time,
//! so that a restart of the daemon, or a changed `slurm.conf`, is no special case.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use onequeue_model::layout::{ClusterLayout, Room};
use onequeue_model::preemption::Preemptor;
use onequeue_model::route::Shape;
use onequeue_model::{PendingReason, Record};
use onequeue_sched::{Allocation, Decision, Id, Phase, Preempt, Scheduler, Setup, Usage};

use crate::entry::{Course, Displacement, Entry, Grant};

pub(crate) enum Progress {
    Waiting,
    Held,
    Running(Timestamp),
    Ended(Record),
}

pub(crate) struct Queued {
    pub entry: Arc<Entry>,
    pub course: Course,
    pub progress: Progress,
    /// Its id in this turn's scheduler, or why it cannot start or resume.
    pub id: Option<Result<Id, (PendingReason, String)>>,
}

/// What is to be done for a job whose course has changed.
pub(crate) enum Change {
    Start,
    Tell,
}

pub(crate) struct Turn<'a> {
    setup: &'a Setup,
    pub scheduler: Scheduler,
    /// For each id, the job's place in the queue.
    places: Vec<usize>,
    now: Timestamp,
}

/// The numbers of the GPUs that a run gets, of those that are not `taken`. They count through all
/// nodes, since all are this machine.
fn devices(layout: &ClusterLayout, shares: &[(usize, Room)], taken: &[u64]) -> Option<Vec<u64>> {
    let (mut first, mut given) = (0_u64, Vec::new());
    for (place, node) in layout.nodes.iter().enumerate() {
        let share = shares.iter().filter(|(own, _)| *own == place).flat_map(|(_, it)| &it.gres);
        for gpus in node.size.gres.iter().filter(|it| it.name.eq_ignore_ascii_case("gpu")) {
            let count = share.clone().find(|it| it.is_same_kind(gpus)).map_or(0, |it| it.count);
            let next = first.saturating_add(gpus.count);
            given.extend(
                (first..next).filter(|it| !taken.contains(it)).take(count.min(1024) as usize),
            );
            first = next;
        }
    }
    (first > 0).then_some(given)
}

fn restored(
    layout: &ClusterLayout,
    nodes: &HashMap<&str, usize>,
    course: &Course,
    started: Timestamp,
) -> Allocation {
    let Course { grant, displaced, resumed_at, ran, .. } = course;
    // The one node of a cluster is this machine, whatever it was called when the run began.
    let place = |name: &str| nodes.get(name).copied().or((nodes.len() == 1).then_some(0));
    let shares = grant.shares.iter().filter_map(|(name, it)| Some((place(name)?, it.clone())));
    Allocation {
        partition: layout.partitions.iter().position(|it| it.name == grant.partition),
        shares: shares.collect(),
        limit: grant.limit_seconds,
        since: resumed_at.unwrap_or(started).as_second(),
        ran: *ran,
        phase: match displaced {
            Some(_) if course.is_suspended() => Phase::Suspended,
            Some(displaced) => Phase::Leaving(displaced.at.as_second()),
            None => Phase::Running,
        },
    }
}

impl<'a> Turn<'a> {
    /// `jobs` are oldest first.
    pub fn new(
        setup: &'a Arc<Setup>,
        mut usage: Usage,
        jobs: &mut [Queued],
        now: Timestamp,
    ) -> Self {
        for Queued { entry, course, progress, .. } in &*jobs {
            if let Progress::Ended(Record { started_at: Some(from), ended_at: Some(to), .. }) =
                progress
                && !course.is_suspended()
            {
                let (user, from) =
                    (usage.user(&entry.owner.name), course.resumed_at.unwrap_or(*from));
                let time = from.as_second()..to.as_second();
                usage.charge(
                    user,
                    course.grant.cpus().into(),
                    time,
                    setup.weights.half_life_seconds,
                );
            }
        }
        let nodes = setup.layout.nodes.iter().map(|it| it.name.as_str()).zip(0..).collect();
        let (mut scheduler, mut places) = (Scheduler::new(Arc::clone(setup), usage), Vec::new());
        for (place, Queued { entry, course, progress, id }) in jobs.iter_mut().enumerate() {
            let job = entry.job(course);
            *id = match progress {
                Progress::Waiting => Some(scheduler.submit(&job, now.as_second()).map_err(|it| {
                    (PendingReason::Refusal, format!("the cluster now {}", it.in_full()))
                })),
                Progress::Running(started) => Some(Ok(
                    scheduler.restore(&job, restored(&setup.layout, &nodes, course, *started))
                )),
                Progress::Held | Progress::Ended(_) => None,
            };
            places.extend(matches!(id, Some(Ok(_))).then_some(place));
        }
        Self { setup, scheduler, places, now }
    }

    fn grant(&self, run: &Allocation, entry: &Entry, jobs: &[Queued]) -> Grant {
        let (layout, asked) = (&self.setup.layout, &entry.resources);
        let running = jobs.iter().filter(|it| matches!(it.progress, Progress::Running(_)));
        let taken: Vec<u64> =
            running.flat_map(|it| it.course.grant.devices.iter().flatten()).copied().collect();
        let per_node = asked.memory_mb.map(|it| it.saturating_mul(run.shares.len() as u64));
        let per_cpu = asked.memory_per_cpu_mb.map(|it| it.saturating_mul(Shape::of(asked).cpus()));
        let reserved =
            run.shares.iter().fold(0_u64, |sum, (_, it)| sum.saturating_add(it.memory_mb));
        Grant {
            partition: run
                .partition
                .map(|it| layout.partitions[it].name.clone())
                .unwrap_or_default(),
            shares: run
                .shares
                .iter()
                .map(|(at, it)| (layout.nodes[*at].name.clone(), it.clone()))
                .collect(),
            devices: devices(layout, &run.shares, &taken),
            limit_seconds: run.limit,
            memory_mb: per_node.or(per_cpu).max(Some(reserved)).filter(|it| *it > 0),
        }
    }

    /// Changes the jobs as the scheduler decides. Returns the places of those changed, in order.
    pub fn decide(&mut self, jobs: &mut [Queued]) -> Vec<(usize, Change)> {
        let mut changes = Vec::new();
        loop {
            let decisions = self.scheduler.pass(self.now.as_second(), true);
            changes.extend(decisions.iter().filter_map(|decision| self.apply(*decision, jobs)));
            if decisions.iter().all(|it| !matches!(it, Decision::Preempt { .. })) {
                return changes;
            }
        }
    }

    fn apply(&self, decision: Decision, jobs: &mut [Queued]) -> Option<(usize, Change)> {
        let (Decision::Start(id) | Decision::Resume(id) | Decision::Preempt { victim: id, .. }) =
            decision;
        let (place, run) = (self.places[id], self.scheduler.allocation(id)?);
        match decision {
            Decision::Start(_) => {
                jobs[place].course.grant = self.grant(run, &jobs[place].entry, jobs);
                jobs[place].progress = Progress::Running(self.now);
                return Some((place, Change::Start));
            }
            Decision::Resume(_) => {
                let course = &mut jobs[place].course;
                (course.displaced, course.resumed_at) = (None, Some(self.now));
            }
            Decision::Preempt { how, at, by, partition, .. } => {
                let (partition, job) = (
                    &self.setup.layout.partitions[partition],
                    jobs[self.places[by]].entry.label.clone(),
                );
                let course = &mut jobs[place].course;
                course.preemptor = Some(Preemptor {
                    job,
                    partition: partition.name.clone(),
                    tier: partition.tier,
                });
                // The scheduler's clock has whole seconds, and a grace time is to be no shorter for it.
                let grace = jiff::SignedDuration::from_secs(at - self.now.as_second());
                course.displaced =
                    Some(Displacement { how, at: self.now.saturating_add(grace).ok()? });
                if how == Preempt::Suspend {
                    course.ran = run.ran;
                }
            }
        }
        Some((place, Change::Tell))
    }
}
