//! The scheduler's state, and all that changes it between passes. Times are in seconds.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use onequeue_model::Resources;
use onequeue_model::layout::ClusterLayout;
use onequeue_model::line::Factor;
use onequeue_model::route::RuledOut;

use crate::ask::Asks;
use crate::floor::Floor;
use crate::pass::Pass;
use crate::plan::Plan;
use crate::priority::{self, Reckoning, Scale};
use crate::{Decision, Phase, Run, Setup, Usage, Wait};

/// Priorities are worked out anew for no more than so many waiting jobs for each pass since the
/// last time, so that a long queue does not make a simulation quadratic.
const RECKONED_PER_PASS: usize = 1000;

/// Counts up from 0. Between jobs of equal tier and priority, the lower goes first.
pub type Id = usize;

pub struct Job<'a> {
    pub user: &'a str,
    pub resources: &'a Resources,
    pub qos: Option<&'a str>,
    /// Whether it may be requeued, if it says.
    pub requeue: Option<bool>,
    /// Its age counts from this time.
    pub queued_at: i64,
}

/// A job's chance in one partition.
#[derive(Clone, Copy)]
pub(crate) struct Choice {
    pub ask: usize,
    pub limit: Option<i64>,
    priority: u32,
}

pub(crate) enum State {
    Waiting,
    Placed(Run),
    Gone,
}

pub(crate) struct Slot {
    pub user: usize,
    pub qos: u32,
    pub queued_at: i64,
    pub requeues: bool,
    pub choices: Vec<Choice>,
    pub state: State,
}

impl Slot {
    pub fn run(&self) -> Option<&Run> {
        if let State::Placed(run) = &self.state { Some(run) } else { None }
    }
}

/// A place in line: tier and priority, the job, and the place of its choice.
pub(crate) type Rank = (Reverse<(u32, u32)>, Id, usize);

pub struct Scheduler {
    setup: Arc<Setup>,
    asks: Asks,
    jobs: Vec<Slot>,
    /// One for each partition, and then one of the suspended jobs.
    lines: Vec<BTreeSet<Rank>>,
    floor: Floor,
    plan: Plan,
    usage: Usage,
    scale: Scale,
    reckoned_at: Option<i64>,
    passes_since: usize,
    waits: HashMap<Id, Wait>,
}

impl Scheduler {
    pub fn new(setup: Arc<Setup>, usage: Usage) -> Self {
        Self {
            asks: Asks::default(),
            jobs: Vec::new(),
            lines: vec![BTreeSet::new(); setup.rules.len() + 1],
            floor: Floor::new(&setup),
            plan: Plan::new(setup.layout.nodes.len()),
            usage,
            scale: Scale::of(&setup),
            reckoned_at: None,
            passes_since: 0,
            waits: HashMap::new(),
            setup,
        }
    }

    fn add(&mut self, job: &Job<'_>, choices: Vec<Choice>, state: State) -> Id {
        let qos = job.qos.and_then(|name| self.setup.weights.qos_priorities.get(name));
        self.jobs.push(Slot {
            user: self.usage.user(job.user),
            qos: qos.copied().unwrap_or(0),
            queued_at: job.queued_at,
            requeues: job.requeue.unwrap_or(self.setup.requeues),
            choices,
            state,
        });
        self.jobs.len() - 1
    }

    /// Fails for a job that no partition could ever run.
    pub fn submit(&mut self, job: &Job<'_>, now: i64) -> Result<Id, RuledOut> {
        let asks = self.asks.of(&self.setup, job.resources)?.into_iter();
        let choices = asks.map(|(ask, limit)| Choice { ask, limit, priority: 0 }).collect();
        let id = self.add(job, choices, State::Waiting);
        self.line_up(id, now);
        Ok(id)
    }

    /// Takes up a run that an earlier scheduler started.
    pub fn restore(&mut self, job: &Job<'_>, run: Run) -> Id {
        let id = self.jobs.len();
        self.floor.enter(&self.setup, id, &run);
        self.add(job, Vec::new(), State::Placed(run));
        self.set_in_line(id, true);
        id
    }

    /// The job has ended, or is withdrawn.
    pub fn remove(&mut self, id: Id, now: i64) {
        self.set_in_line(id, false);
        let job = &mut self.jobs[id];
        if let State::Placed(run) = std::mem::replace(&mut job.state, State::Gone) {
            self.floor.leave(&self.setup, id, &run);
            if run.phase != Phase::Suspended {
                let half_life = self.setup.weights.half_life_seconds;
                self.usage.charge(job.user, run.cpus(), run.since..now, half_life);
            }
        }
    }

    /// A run of a job that was submitted here has ended, and the job waits again.
    pub fn requeue(&mut self, id: Id, now: i64) {
        self.remove(id, now);
        (self.jobs[id].state, self.jobs[id].queued_at) = (State::Waiting, now);
        self.line_up(id, now);
    }

    fn reckoning(&self, id: Id, choice: &Choice, now: i64) -> Reckoning<'_> {
        let (job, ask) = (&self.jobs[id], &self.asks.all[choice.ask]);
        Reckoning { setup: &self.setup, scale: &self.scale, job, ask, now }
    }

    fn reckon(&mut self, id: Id, choice: usize, now: i64) -> u32 {
        let priority = self.reckoning(id, &self.jobs[id].choices[choice], now).priority();
        self.jobs[id].choices[choice].priority = priority;
        priority
    }

    fn line_up(&mut self, id: Id, now: i64) {
        (0..self.jobs[id].choices.len()).for_each(|choice| _ = self.reckon(id, choice, now));
        self.set_in_line(id, true);
    }

    /// Puts the job in the lines that its state calls for, or takes it out of them.
    fn set_in_line(&mut self, id: Id, is_in: bool) {
        let mut set = |line: usize, rank: Rank| match is_in {
            true => self.lines[line].insert(rank),
            false => self.lines[line].remove(&rank),
        };
        let job = &self.jobs[id];
        match &job.state {
            State::Placed(run) if run.phase == Phase::Suspended => {
                let height = (run.tier(&self.setup), priority::SUSPENDED);
                set(self.setup.rules.len(), (Reverse(height), id, 0));
            }
            state => {
                for (place, choice) in job.choices.iter().enumerate() {
                    let ask = &self.asks.all[choice.ask];
                    let partition = &self.setup.layout.partitions[ask.partition];
                    let can_start = ask.is_possible && partition.stopped.is_none();
                    if !is_in || (can_start && matches!(state, State::Waiting)) {
                        set(ask.partition, (Reverse((partition.tier, choice.priority)), id, place));
                    }
                }
            }
        }
    }

    fn reckon_all(&mut self, now: i64) {
        if self.setup.weights.fair_share > 0 {
            let runs = self.floor.runs.iter().flatten().filter(|(_, share)| *share == 0);
            for job in runs.map(|(id, _)| &self.jobs[*id]) {
                if let Some(run) = job.run().filter(|run| run.phase != Phase::Suspended) {
                    let half_life = self.setup.weights.half_life_seconds;
                    self.usage.charge(job.user, run.cpus(), run.since..now, half_life);
                }
            }
            self.usage.fade(now, self.setup.weights.half_life_seconds);
            self.scale.ranks = self.usage.ranks();
        }
        for line in 0..self.setup.rules.len() {
            let ranks = std::mem::take(&mut self.lines[line]).into_iter();
            let anew = |(Reverse((tier, _)), id, choice): Rank| {
                (Reverse((tier, self.reckon(id, choice, now))), id, choice)
            };
            self.lines[line] = ranks.map(anew).collect();
        }
        (self.reckoned_at, self.passes_since) = (Some(now), 0);
    }

    /// Tries the waiting jobs in order. A pass that preempts is to be followed by another, once the
    /// runs that it ended at once are removed. `explain` works out when each first in line starts.
    pub fn pass(&mut self, now: i64, explain: bool) -> Vec<Decision> {
        let (weights, waiting) =
            (&self.setup.weights, self.lines.iter().map(BTreeSet::len).sum::<usize>());
        self.passes_since += 1;
        let is_due = |at: i64| {
            now - at >= weights.period_seconds.max(1)
                && (2..=self.passes_since * RECKONED_PER_PASS).contains(&waiting)
        };
        if (weights.age > 0 || weights.fair_share > 0) && self.reckoned_at.is_none_or(is_due) {
            self.reckon_all(now);
        }
        let Self { setup, asks, jobs, floor, plan, usage, .. } = self;
        let decisions;
        (decisions, self.waits) =
            Pass::new(setup, &asks.all, jobs, floor, plan, usage, now).go(&self.lines, explain);
        for decision in &decisions {
            match *decision {
                Decision::Start(id) => self.set_in_line(id, false),
                Decision::Resume(id) => {
                    self.lines[self.setup.rules.len()].retain(|(_, own, _)| *own != id)
                }
                Decision::Preempt { victim, .. } => self.set_in_line(victim, true),
            }
        }
        decisions
    }

    pub fn run(&self, id: Id) -> Option<&Run> {
        self.jobs[id].run()
    }

    /// Why a waiting job was not started by the last pass.
    pub fn wait(&self, id: Id) -> Wait {
        let asks = || self.jobs[id].choices.iter().map(|choice| &self.asks.all[choice.ask]);
        let open =
            || asks().filter(|it| self.setup.layout.partitions[it.partition].stopped.is_none());
        match self.waits.get(&id) {
            Some(wait) => *wait,
            None if open().next().is_none() => Wait::Partition,
            None if open().all(|ask| !ask.is_possible) => Wait::Nodes,
            None => Wait::Behind,
        }
    }

    /// The partitions that a job waits in, best first, each with its priority there and its CPUs.
    pub fn standing(&self, id: Id) -> Vec<(usize, u32, u64)> {
        let one = |it: &Choice| {
            (self.asks.all[it.ask].partition, it.priority, self.asks.all[it.ask].cpus)
        };
        let mut all: Vec<_> = self.jobs[id].choices.iter().map(one).collect();
        all.sort_by_key(|(at, priority, _)| {
            Reverse((self.setup.layout.partitions[*at].tier, *priority))
        });
        all
    }

    pub fn factors(&self, id: Id, partition: usize, now: i64) -> Vec<Factor> {
        let choice =
            self.jobs[id].choices.iter().find(|it| self.asks.all[it.ask].partition == partition);
        choice.map(|choice| self.reckoning(id, choice, now).factors()).unwrap_or_default()
    }

    pub fn usage(&self) -> &Usage {
        &self.usage
    }

    /// With what is free now.
    pub fn layout(&self) -> ClusterLayout {
        let mut layout = self.setup.layout.clone();
        layout
            .nodes
            .iter_mut()
            .zip(&self.floor.free)
            .for_each(|(node, free)| node.free = free.clone());
        layout
    }
}
