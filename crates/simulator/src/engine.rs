//! Advances virtual time from event to event, starting and ending the workload's jobs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use onequeue_model::routing::Route;
use onequeue_model::{Resources, State};
use onequeue_sched::{Decision, Id, Job, Phase, Preempt, Scheduler, Usage};

use crate::Cluster;
use crate::router::Router;
use crate::workload::TraceJob;

/// A period during which a job had CPUs.
#[derive(Clone, Debug)]
pub struct Span {
    pub start: i64,
    pub end: i64,
    pub cpus: u64,
    /// An index into the clusters. `partition` and `first_node` are indices within that cluster.
    pub cluster: usize,
    pub partition: usize,
    pub first_node: usize,
    /// How the job was preempted, and the index of the preemptor in the workload.
    pub preempted: Option<(Preempt, usize)>,
    /// Whether the work done in this period was lost to preemption.
    pub is_lost: bool,
}

/// What became of one job.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// `Failed` if the job was refused, and `Pending` if it could never start.
    pub state: State,
    pub reason: Option<String>,
    /// The start of the job's last run.
    pub start: Option<i64>,
    pub end: Option<i64>,
    pub restarts: u32,
    pub spans: Vec<Span>,
}

/// A cluster's scheduler.
pub(crate) struct Queue {
    pub scheduler: Scheduler,
    /// Maps each of the scheduler's ids to an index in the workload.
    pub job_indices: Vec<usize>,
    /// Whether anything has changed since the scheduler's last pass.
    needs_pass: bool,
}

pub(crate) struct Simulation<'a> {
    pub clusters: &'a [Cluster],
    pub trace_jobs: &'a [TraceJob],
    pub queues: Vec<Queue>,
    pub outcomes: Vec<Outcome>,
    /// For each job, its id on each cluster that has it.
    pub attempts: Vec<Vec<(usize, Id)>>,
    /// When jobs are due to end. An entry is out of date if its job has been preempted since.
    ends: BinaryHeap<Reverse<(i64, usize)>>,
    pub now: i64,
}

impl Simulation<'_> {
    pub fn resources(&self, job_index: usize) -> Resources {
        let TraceJob { resources, any_partition, .. } = &self.trace_jobs[job_index];
        let mut partitions =
            self.clusters.iter().flat_map(|cluster| &cluster.setup.layout.partitions);
        let counts =
            |name: &String| !any_partition || partitions.any(|partition| partition.name == *name);
        Resources { partition: resources.partition.clone().filter(counts), ..resources.clone() }
    }

    /// Submits a job to a cluster, or returns why the cluster refuses it.
    pub fn submit(&mut self, job_index: usize, cluster: usize) -> Result<(), String> {
        let TraceJob { user, qos, requeue, .. } = &self.trace_jobs[job_index];
        let resources = &self.resources(job_index);
        let job =
            Job { user, resources, qos: qos.as_deref(), requeue: *requeue, queued_at: self.now };
        let queue = &mut self.queues[cluster];
        let name = &self.clusters[cluster].name;
        let id = queue
            .scheduler
            .submit(&job, self.now)
            .map_err(|reason| format!("{name} {}", reason.in_full()))?;
        queue.job_indices.push(job_index);
        queue.needs_pass = true;
        self.attempts[job_index].push((cluster, id));
        Ok(())
    }

    pub fn refuse(&mut self, job_index: usize, why: String) {
        self.outcomes[job_index].state = State::Failed;
        self.outcomes[job_index].reason = Some(why);
    }

    pub fn withdraw(&mut self, job_index: usize, from: impl Fn(usize) -> bool) {
        for (cluster, id) in self.attempts[job_index].extract_if(.., |(cluster, _)| from(*cluster))
        {
            self.queues[cluster].scheduler.remove(id, self.now);
            self.queues[cluster].needs_pass = true;
        }
    }

    /// Returns when and how the job's run will end, unless something else happens first.
    fn end(&self, job_index: usize) -> Option<(i64, State)> {
        let (cluster, id) = *self.attempts[job_index].first()?;
        let run = self.queues[cluster].scheduler.allocation(id)?;
        let runtime = self.trace_jobs[job_index].runtime;
        let limit = run.limit.filter(|limit| *limit < runtime);
        let natural_end = run.since + limit.unwrap_or(runtime) - run.ran;
        match run.phase {
            Phase::Suspending | Phase::Suspended => None,
            Phase::Leaving(at) if at < natural_end => Some((at, State::Preempted)),
            _ => Some((natural_end, limit.map_or(State::Completed, |_| State::Timeout))),
        }
    }

    fn end_runs(&mut self) {
        while let Some(&Reverse((at, job_index))) =
            self.ends.peek().filter(|end| end.0.0 <= self.now)
        {
            self.ends.pop();
            let Some((_, state)) = self.end(job_index).filter(|(end, _)| *end == at) else {
                continue;
            };
            let outcome = &mut self.outcomes[job_index];
            let (cluster, id) = self.attempts[job_index][0];
            let Some(span) = outcome.spans.last_mut() else { continue };
            span.end = at;
            if state != State::Preempted {
                span.preempted = None;
            }
            let is_requeued = matches!(span.preempted, Some((Preempt::Requeue, _)));
            if state == State::Preempted {
                outcome.spans.iter_mut().for_each(|span| span.is_lost = true);
            }
            if is_requeued {
                outcome.state = State::Pending;
                outcome.start = None;
                outcome.restarts += 1;
                self.queues[cluster].scheduler.requeue(id, at);
                self.queues[cluster].needs_pass = true;
            } else {
                outcome.state = state;
                outcome.end = Some(at);
                self.withdraw(job_index, |_| true);
            }
        }
    }

    fn apply(&mut self, cluster: usize, decision: Decision) {
        let (Decision::Start(id) | Decision::Resume(id) | Decision::Preempt { victim: id, .. }) =
            decision;
        let queue = &mut self.queues[cluster];
        let now = self.now;
        let job_index = queue.job_indices[id];
        let Some(run) = queue.scheduler.allocation(id) else { return };
        let outcome = &mut self.outcomes[job_index];
        if let Decision::Preempt { how, by, .. } = decision {
            if let Some(span) = outcome.spans.last_mut() {
                span.end = now;
                span.preempted = Some((how, queue.job_indices[by]));
            }
            outcome.state = if how == Preempt::Suspend { State::Suspended } else { outcome.state };
            queue.needs_pass = true;
        } else {
            outcome.spans.push(Span {
                start: now,
                end: now,
                cpus: run.cpus(),
                cluster,
                partition: run.partition.unwrap_or(0),
                first_node: run.shares.first().map_or(0, |(node, _)| *node),
                preempted: None,
                is_lost: false,
            });
            outcome.state = State::Running;
            outcome.start = outcome.start.or(Some(now));
            self.withdraw(job_index, |other| other != cluster);
        }
        self.ends.extend(self.end(job_index).map(|(at, _)| Reverse((at, job_index))));
    }

    /// Lets the schedulers act until they have nothing more to do at this time.
    fn settle(&mut self) {
        self.end_runs();
        while let Some(cluster) = self.queues.iter().position(|queue| queue.needs_pass) {
            self.queues[cluster].needs_pass = false;
            for decision in self.queues[cluster].scheduler.pass(self.now, false) {
                self.apply(cluster, decision);
            }
            self.end_runs();
        }
    }
}

/// Runs the workload, and returns an outcome for each job.
///
/// `route` chooses among the clusters, if there are several. Without a route, a job goes where it
/// should start soonest and is never moved.
pub fn simulate(
    clusters: &[Cluster],
    trace_jobs: &[TraceJob],
    route: Option<Route>,
) -> Vec<Outcome> {
    let queue = |cluster: &Cluster| Queue {
        scheduler: Scheduler::new(Arc::clone(&cluster.setup), Usage::default()),
        job_indices: Vec::new(),
        needs_pass: false,
    };
    let outcomes = vec![Outcome::default(); trace_jobs.len()];
    let attempts = vec![Vec::new(); trace_jobs.len()];
    let queues = clusters.iter().map(queue).collect();
    let mut simulation = Simulation {
        clusters,
        trace_jobs,
        queues,
        outcomes,
        attempts,
        ends: BinaryHeap::new(),
        now: 0,
    };
    let mut router = (clusters.len() > 1).then(|| Router::new(route));
    let mut arrivals: Vec<usize> = (0..trace_jobs.len()).collect();
    arrivals.sort_by_key(|job_index| trace_jobs[*job_index].submit);
    let mut arrivals = arrivals.into_iter().peekable();
    loop {
        let end = simulation.ends.peek().map(|end| end.0.0);
        let arrival = arrivals.peek().map(|job_index| trace_jobs[*job_index].submit);
        let wake_time = router.as_mut().and_then(|router| router.next_wake_time(simulation.now));
        let Some(now) = [end, arrival, wake_time].into_iter().flatten().min() else { break };
        simulation.now = now;
        simulation.end_runs();
        while let Some(job_index) =
            arrivals.next_if(|job_index| trace_jobs[*job_index].submit <= now)
        {
            match &mut router {
                Some(router) => router.add(&simulation, job_index),
                None => simulation
                    .submit(job_index, 0)
                    .unwrap_or_else(|why| simulation.refuse(job_index, why)),
            }
        }
        simulation.settle();
        if let Some(router) = &mut router {
            router.place_jobs(&mut simulation);
            simulation.settle();
        }
    }
    for outcome in simulation.outcomes.iter_mut().filter(|outcome| !outcome.state.is_final()) {
        outcome.reason =
            Some("its partition starts no jobs, or nodes that it needs are down".to_owned());
    }
    simulation.outcomes
}
