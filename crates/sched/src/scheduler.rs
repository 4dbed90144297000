//! The scheduler's state, and the operations that change it between passes. Times are in seconds.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use onequeue_model::Resources;
use onequeue_model::layout::ClusterLayout;
use onequeue_model::queue_order::Factor;
use onequeue_model::routing::RuledOut;

use crate::occupancy::Occupancy;
use crate::pass::Pass;
use crate::priority::{self, Normalization, PriorityInputs};
use crate::request::Requests;
use crate::reservations::Reservations;
use crate::{Allocation, Decision, Phase, Setup, Usage, Wait};

/// Limits recalculation to this many priorities per pass on average, so that a long queue does not
/// make a simulation quadratic.
const RECALCULATED_PER_PASS: usize = 1000;

/// A job's id, counted from 0. Between jobs of equal tier and priority, the lower id goes first.
pub type Id = usize;

pub struct Job<'a> {
    pub user: &'a str,
    pub resources: &'a Resources,
    pub qos: Option<&'a str>,
    /// The job's `--requeue` or `--no-requeue`, if it has one.
    pub requeue: Option<bool>,
    /// The job's age counts from this time.
    pub queued_at: i64,
}

/// A job's request, time limit and priority in one of its partitions.
#[derive(Clone, Copy)]
pub(crate) struct PartitionChoice {
    pub request: usize,
    pub limit: Option<i64>,
    priority: u32,
}

pub(crate) enum State {
    Waiting,
    Placed(Allocation),
    Gone,
}

pub(crate) struct JobRecord {
    pub user: usize,
    pub qos: u32,
    pub queued_at: i64,
    pub requeues: bool,
    pub choices: Vec<PartitionChoice>,
    pub state: State,
}

impl JobRecord {
    pub fn allocation(&self) -> Option<&Allocation> {
        if let State::Placed(allocation) = &self.state { Some(allocation) } else { None }
    }
}

/// A queue's sort key: the tier and priority, the job, and the index in [`JobRecord::choices`].
pub(crate) type QueueKey = (Reverse<(u32, u32)>, Id, usize);

pub struct Scheduler {
    setup: Arc<Setup>,
    requests: Requests,
    jobs: Vec<JobRecord>,
    /// One queue for each partition, and a last one for the suspended jobs.
    queues: Vec<BTreeSet<QueueKey>>,
    occupancy: Occupancy,
    reservations: Reservations,
    usage: Usage,
    normalization: Normalization,
    priorities_updated_at: Option<i64>,
    passes_since: usize,
    waits: HashMap<Id, Wait>,
}

impl Scheduler {
    pub fn new(setup: Arc<Setup>, usage: Usage) -> Self {
        Self {
            requests: Requests::default(),
            jobs: Vec::new(),
            queues: vec![BTreeSet::new(); setup.rules.len() + 1],
            occupancy: Occupancy::new(&setup),
            reservations: Reservations::new(setup.layout.nodes.len()),
            usage,
            normalization: Normalization::of(&setup),
            priorities_updated_at: None,
            passes_since: 0,
            waits: HashMap::new(),
            setup,
        }
    }

    fn add(&mut self, job: &Job<'_>, choices: Vec<PartitionChoice>, state: State) -> Id {
        let qos = job.qos.and_then(|name| self.setup.weights.qos_priorities.get(name));
        self.jobs.push(JobRecord {
            user: self.usage.user(job.user),
            qos: qos.copied().unwrap_or(0),
            queued_at: job.queued_at,
            requeues: job.requeue.unwrap_or(self.setup.requeues),
            choices,
            state,
        });
        self.jobs.len() - 1
    }

    /// Queues a job. Fails if no partition could ever run it.
    pub fn submit(&mut self, job: &Job<'_>, now: i64) -> Result<Id, RuledOut> {
        let requests = self.requests.of(&self.setup, job.resources)?.into_iter();
        let choices = requests
            .map(|(request, limit)| PartitionChoice { request, limit, priority: 0 })
            .collect();
        let id = self.add(job, choices, State::Waiting);
        self.enqueue(id, now);
        Ok(id)
    }

    /// Adds a job that an earlier scheduler started.
    pub fn restore(&mut self, job: &Job<'_>, allocation: Allocation) -> Id {
        let id = self.jobs.len();
        self.occupancy.add(&self.setup, id, &allocation);
        self.add(job, Vec::new(), State::Placed(allocation));
        self.set_queued(id, true);
        id
    }

    /// Removes a job that has ended or was withdrawn.
    pub fn remove(&mut self, id: Id, now: i64) {
        self.set_queued(id, false);
        let job = &mut self.jobs[id];
        if let State::Placed(allocation) = std::mem::replace(&mut job.state, State::Gone) {
            self.occupancy.remove(&self.setup, id, &allocation);
            if allocation.phase != Phase::Suspended {
                let half_life = self.setup.weights.half_life_seconds;
                self.usage.charge(job.user, allocation.cpus(), allocation.since..now, half_life);
            }
        }
    }

    /// Frees a job's allocation and queues the job again. The job must have come from
    /// [`Self::submit`].
    pub fn requeue(&mut self, id: Id, now: i64) {
        self.remove(id, now);
        self.jobs[id].state = State::Waiting;
        self.jobs[id].queued_at = now;
        self.enqueue(id, now);
    }

    fn priority_inputs(&self, id: Id, choice: &PartitionChoice, now: i64) -> PriorityInputs<'_> {
        let job = &self.jobs[id];
        let request = &self.requests.all[choice.request];
        PriorityInputs { setup: &self.setup, normalization: &self.normalization, job, request, now }
    }

    fn update_priority(&mut self, id: Id, choice: usize, now: i64) -> u32 {
        let priority = self.priority_inputs(id, &self.jobs[id].choices[choice], now).priority();
        self.jobs[id].choices[choice].priority = priority;
        priority
    }

    fn enqueue(&mut self, id: Id, now: i64) {
        (0..self.jobs[id].choices.len())
            .for_each(|choice| _ = self.update_priority(id, choice, now));
        self.set_queued(id, true);
    }

    /// Adds the job to the queues that its state calls for, or removes it from them.
    fn set_queued(&mut self, id: Id, is_queued: bool) {
        let mut set = |queue: usize, key: QueueKey| match is_queued {
            true => self.queues[queue].insert(key),
            false => self.queues[queue].remove(&key),
        };
        let job = &self.jobs[id];
        match &job.state {
            State::Placed(allocation) if allocation.phase == Phase::Suspended => {
                let precedence = (allocation.tier(&self.setup), priority::SUSPENDED);
                set(self.setup.rules.len(), (Reverse(precedence), id, 0));
            }
            state => {
                for (index, choice) in job.choices.iter().enumerate() {
                    let request = &self.requests.all[choice.request];
                    let partition = &self.setup.layout.partitions[request.partition];
                    let can_start = request.is_possible && partition.stopped.is_none();
                    if !is_queued || (can_start && matches!(state, State::Waiting)) {
                        set(
                            request.partition,
                            (Reverse((partition.tier, choice.priority)), id, index),
                        );
                    }
                }
            }
        }
    }

    fn update_priorities(&mut self, now: i64) {
        if self.setup.weights.fair_share > 0 {
            let allocations =
                self.occupancy.allocations.iter().flatten().filter(|(_, share)| *share == 0);
            for job in allocations.map(|(id, _)| &self.jobs[*id]) {
                if let Some(allocation) =
                    job.allocation().filter(|allocation| allocation.phase != Phase::Suspended)
                {
                    let half_life = self.setup.weights.half_life_seconds;
                    self.usage.charge(
                        job.user,
                        allocation.cpus(),
                        allocation.since..now,
                        half_life,
                    );
                }
            }
            self.usage.decay(now, self.setup.weights.half_life_seconds);
            self.normalization.ranks = self.usage.ranks();
        }
        for queue in 0..self.setup.rules.len() {
            let keys = std::mem::take(&mut self.queues[queue]).into_iter();
            let recalculate = |(Reverse((tier, _)), id, choice): QueueKey| {
                (Reverse((tier, self.update_priority(id, choice, now))), id, choice)
            };
            self.queues[queue] = keys.map(recalculate).collect();
        }
        self.priorities_updated_at = Some(now);
        self.passes_since = 0;
    }

    /// Tries the waiting jobs in order. With `explain`, also estimates when the first blocked job
    /// of each partition starts.
    ///
    /// After a pass that preempts, the caller must remove the victims that end at once, and make
    /// another pass.
    pub fn pass(&mut self, now: i64, explain: bool) -> Vec<Decision> {
        let weights = &self.setup.weights;
        let waiting = self.queues.iter().map(BTreeSet::len).sum::<usize>();
        self.passes_since += 1;
        let is_due = |at: i64| {
            now - at >= weights.period_seconds.max(1)
                && (2..=self.passes_since * RECALCULATED_PER_PASS).contains(&waiting)
        };
        if (weights.age > 0 || weights.fair_share > 0)
            && self.priorities_updated_at.is_none_or(is_due)
        {
            self.update_priorities(now);
        }
        let Self { setup, requests, jobs, occupancy, reservations, usage, .. } = self;
        let decisions;
        (decisions, self.waits) =
            Pass::new(setup, &requests.all, jobs, occupancy, reservations, usage, now)
                .schedule(&self.queues, explain);
        for decision in &decisions {
            match *decision {
                Decision::Start(id) => self.set_queued(id, false),
                Decision::Resume(id) => {
                    self.queues[self.setup.rules.len()].retain(|(_, other, _)| *other != id)
                }
                Decision::Preempt { victim, .. } => self.set_queued(victim, true),
            }
        }
        decisions
    }

    pub fn allocation(&self, id: Id) -> Option<&Allocation> {
        self.jobs[id].allocation()
    }

    /// Returns why the last pass did not start a waiting job.
    pub fn wait(&self, id: Id) -> Wait {
        let requests =
            || self.jobs[id].choices.iter().map(|choice| &self.requests.all[choice.request]);
        let open = || {
            requests()
                .filter(|request| self.setup.layout.partitions[request.partition].stopped.is_none())
        };
        match self.waits.get(&id) {
            Some(wait) => *wait,
            None if open().next().is_none() => Wait::Partition,
            None if open().all(|request| !request.is_possible) => Wait::Nodes,
            None => Wait::Behind,
        }
    }

    /// Returns a job's partitions, best first, each with the job's priority and number of CPUs
    /// there.
    pub fn priorities(&self, id: Id) -> Vec<(usize, u32, u64)> {
        let describe = |choice: &PartitionChoice| {
            (
                self.requests.all[choice.request].partition,
                choice.priority,
                self.requests.all[choice.request].cpus,
            )
        };
        let mut partitions: Vec<_> = self.jobs[id].choices.iter().map(describe).collect();
        partitions.sort_by_key(|(index, priority, _)| {
            Reverse((self.setup.layout.partitions[*index].tier, *priority))
        });
        partitions
    }

    pub fn factors(&self, id: Id, partition: usize, now: i64) -> Vec<Factor> {
        let choice = self.jobs[id]
            .choices
            .iter()
            .find(|choice| self.requests.all[choice.request].partition == partition);
        choice.map(|choice| self.priority_inputs(id, choice, now).factors()).unwrap_or_default()
    }

    pub fn usage(&self) -> &Usage {
        &self.usage
    }

    /// Returns the cluster's nodes and partitions, with what is free now.
    pub fn layout(&self) -> ClusterLayout {
        let mut layout = self.setup.layout.clone();
        layout
            .nodes
            .iter_mut()
            .zip(&self.occupancy.free)
            .for_each(|(node, free)| node.free = free.clone());
        layout
    }
}
