//! Moves virtual time from event to event, and plays the part of the jobs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use onequeue_model::route::Route;
use onequeue_model::{Resources, State};
use onequeue_sched::{Decision, Id, Job, Phase, Preempt, Scheduler, Usage};

use crate::Cluster;
use crate::router::Router;
use crate::workload::Work;

/// A time for which a job had CPUs.
#[derive(Clone, Debug)]
pub struct Span {
    pub start: i64,
    pub end: i64,
    pub cpus: u64,
    /// Places among the clusters, and among that one's partitions and nodes.
    pub cluster: usize,
    pub partition: usize,
    pub first_node: usize,
    /// How it was preempted, and for which of the workload's jobs.
    pub displaced: Option<(Preempt, usize)>,
    /// Its work came to nothing.
    pub is_lost: bool,
}

/// What became of one job.
#[derive(Clone, Debug, Default)]
pub struct Fate {
    /// `Failed` if it was refused, and `Pending` if it never could start.
    pub state: State,
    pub reason: Option<String>,
    /// Of its last run.
    pub start: Option<i64>,
    pub end: Option<i64>,
    pub restarts: u32,
    pub spans: Vec<Span>,
}

/// A cluster's scheduler, and the job of the workload that each of its ids stands for.
pub(crate) struct Queue {
    pub scheduler: Scheduler,
    pub works: Vec<usize>,
    /// It has changed since its last pass.
    is_stirred: bool,
}

pub(crate) struct World<'a> {
    pub clusters: &'a [Cluster],
    pub works: &'a [Work],
    pub queues: Vec<Queue>,
    pub fates: Vec<Fate>,
    /// For each job, its id on each cluster that has it.
    pub attempts: Vec<Vec<(usize, Id)>>,
    /// When jobs may end. An entry is void if the job has been preempted since.
    ends: BinaryHeap<Reverse<(i64, usize)>>,
    pub now: i64,
}

impl World<'_> {
    pub fn resources(&self, work: usize) -> Resources {
        let Work { resources, any_partition, .. } = &self.works[work];
        let mut partitions = self.clusters.iter().flat_map(|it| &it.setup.layout.partitions);
        let counts = |name: &String| !any_partition || partitions.any(|it| it.name == *name);
        Resources { partition: resources.partition.clone().filter(counts), ..resources.clone() }
    }

    /// Fails with why the cluster refuses it.
    pub fn submit(&mut self, work: usize, cluster: usize) -> Result<(), String> {
        let (Work { user, qos, requeue, .. }, resources) =
            (&self.works[work], &self.resources(work));
        let job =
            Job { user, resources, qos: qos.as_deref(), requeue: *requeue, queued_at: self.now };
        let (queue, name) = (&mut self.queues[cluster], &self.clusters[cluster].name);
        let id = queue
            .scheduler
            .submit(&job, self.now)
            .map_err(|it| format!("{name} {}", it.in_full()))?;
        queue.works.push(work);
        queue.is_stirred = true;
        self.attempts[work].push((cluster, id));
        Ok(())
    }

    pub fn refuse(&mut self, work: usize, why: String) {
        (self.fates[work].state, self.fates[work].reason) = (State::Failed, Some(why));
    }

    pub fn withdraw(&mut self, work: usize, from: impl Fn(usize) -> bool) {
        for (cluster, id) in self.attempts[work].extract_if(.., |(cluster, _)| from(*cluster)) {
            self.queues[cluster].scheduler.remove(id, self.now);
            self.queues[cluster].is_stirred = true;
        }
    }

    /// When and how the job's run ends, as things stand.
    fn end(&self, work: usize) -> Option<(i64, State)> {
        let (cluster, id) = *self.attempts[work].first()?;
        let (run, runtime) = (self.queues[cluster].scheduler.run(id)?, self.works[work].runtime);
        let limit = run.limit.filter(|limit| *limit < runtime);
        let own = run.since + limit.unwrap_or(runtime) - run.ran;
        match run.phase {
            Phase::Suspending | Phase::Suspended => None,
            Phase::Leaving(at) if at < own => Some((at, State::Preempted)),
            _ => Some((own, limit.map_or(State::Completed, |_| State::Timeout))),
        }
    }

    fn end_runs(&mut self) {
        while let Some(&Reverse((at, work))) = self.ends.peek().filter(|it| it.0.0 <= self.now) {
            self.ends.pop();
            let Some((_, state)) = self.end(work).filter(|(end, _)| *end == at) else { continue };
            let (fate, (cluster, id)) = (&mut self.fates[work], self.attempts[work][0]);
            let Some(span) = fate.spans.last_mut() else { continue };
            (span.end, span.displaced) = (at, span.displaced.filter(|_| state == State::Preempted));
            let is_requeued = matches!(span.displaced, Some((Preempt::Requeue, _)));
            if state == State::Preempted {
                fate.spans.iter_mut().for_each(|span| span.is_lost = true);
            }
            if is_requeued {
                (fate.state, fate.start, fate.restarts) = (State::Pending, None, fate.restarts + 1);
                self.queues[cluster].scheduler.requeue(id, at);
                self.queues[cluster].is_stirred = true;
            } else {
                (fate.state, fate.end) = (state, Some(at));
                self.withdraw(work, |_| true);
            }
        }
    }

    fn apply(&mut self, cluster: usize, decision: Decision) {
        let (Decision::Start(id) | Decision::Resume(id) | Decision::Preempt { victim: id, .. }) =
            decision;
        let (queue, now) = (&mut self.queues[cluster], self.now);
        let (work, Some(run)) = (queue.works[id], queue.scheduler.run(id)) else { return };
        let fate = &mut self.fates[work];
        if let Decision::Preempt { how, by, .. } = decision {
            if let Some(span) = fate.spans.last_mut() {
                (span.end, span.displaced) = (now, Some((how, queue.works[by])));
            }
            fate.state = if how == Preempt::Suspend { State::Suspended } else { fate.state };
            queue.is_stirred = true;
        } else {
            fate.spans.push(Span {
                start: now,
                end: now,
                cpus: run.cpus(),
                cluster,
                partition: run.partition.unwrap_or(0),
                first_node: run.shares.first().map_or(0, |(node, _)| *node),
                displaced: None,
                is_lost: false,
            });
            (fate.state, fate.start) = (State::Running, fate.start.or(Some(now)));
            self.withdraw(work, |other| other != cluster);
        }
        self.ends.extend(self.end(work).map(|(at, _)| Reverse((at, work))));
    }

    /// Lets the schedulers act until they have nothing more to do at this time.
    fn settle(&mut self) {
        self.end_runs();
        while let Some(cluster) = self.queues.iter().position(|queue| queue.is_stirred) {
            self.queues[cluster].is_stirred = false;
            for decision in self.queues[cluster].scheduler.pass(self.now, false) {
                self.apply(cluster, decision);
            }
            self.end_runs();
        }
    }
}

/// A fate for each job. `route` chooses among the clusters, if there are several. With none, a job
/// goes where it should start soonest, and is never moved.
pub fn simulate(clusters: &[Cluster], works: &[Work], route: Option<Route>) -> Vec<Fate> {
    let queue = |cluster: &Cluster| Queue {
        scheduler: Scheduler::new(Arc::clone(&cluster.setup), Usage::default()),
        works: Vec::new(),
        is_stirred: false,
    };
    let (fates, attempts) = (vec![Fate::default(); works.len()], vec![Vec::new(); works.len()]);
    let queues = clusters.iter().map(queue).collect();
    let mut world =
        World { clusters, works, queues, fates, attempts, ends: BinaryHeap::new(), now: 0 };
    let mut router = (clusters.len() > 1).then(|| Router::new(route));
    let mut arrivals: Vec<usize> = (0..works.len()).collect();
    arrivals.sort_by_key(|work| works[*work].submit);
    let mut arrivals = arrivals.into_iter().peekable();
    loop {
        let (end, arrival) =
            (world.ends.peek().map(|it| it.0.0), arrivals.peek().map(|it| works[*it].submit));
        let alarm = router.as_mut().and_then(|router| router.next_alarm(world.now));
        let Some(now) = [end, arrival, alarm].into_iter().flatten().min() else { break };
        world.now = now;
        world.end_runs();
        while let Some(work) = arrivals.next_if(|work| works[*work].submit <= now) {
            match &mut router {
                Some(router) => router.take(&world, work),
                None => world.submit(work, 0).unwrap_or_else(|why| world.refuse(work, why)),
            }
        }
        world.settle();
        if let Some(router) = &mut router {
            router.steer(&mut world);
            world.settle();
        }
    }
    for fate in world.fates.iter_mut().filter(|fate| !fate.state.is_final()) {
        fate.reason =
            Some("its partition starts no jobs, or nodes that it needs are down".to_owned());
    }
    world.fates
}
