//! One walk along the waiting jobs, by tier and then by priority.
//!
//! - A job starts if it fits in the free room without touching what is promised to one before it.
//! - Else it preempts, if the runs of lower tiers make enough room. That room is promised to it.
//! - Else, if it is the first such job of its partition, it is promised the earliest room there is.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap};

use onequeue_model::layout::Room;
use onequeue_model::route::Shape;

use crate::ask::{self, Ask};
use crate::floor::Floor;
use crate::plan::Plan;
use crate::run::{LEAVING, Level, only_cpus};
use crate::scheduler::{Choice, Rank, Slot, State};
use crate::trial::Trial;
use crate::vacancies::Vacancies;
use crate::victims::Search;
use crate::{Id, Phase, Preempt, Run, Setup, Usage};

/// A pass ends early once its searches for victims have weighed so many nodes and runs.
const WEIGHED_PER_PASS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Start(Id),
    Resume(Id),
    /// `by` is to run in `partition`. The victim is ended `at` that time, or is suspended now.
    Preempt {
        victim: Id,
        how: Preempt,
        at: i64,
        by: Id,
        partition: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// It is first in its partition, and starts by this time unless a job comes before it.
    Room(Option<i64>),
    /// For the jobs that it preempted to end.
    Victims,
    Behind,
    /// Its partition starts no jobs.
    Partition,
    /// Too many of its nodes are down.
    Nodes,
}

/// What a pass has learnt of one ask. Free room only shrinks during a pass, so it stays true.
#[derive(Clone, Copy)]
struct Learnt {
    /// So many of the partition's first nodes have no room for it.
    skipped: usize,
    /// It cannot start, or cannot preempt, if it lasts until this time or longer.
    no_start: Option<i64>,
    no_victims: Option<i64>,
}

pub(crate) struct Pass<'a> {
    pub setup: &'a Setup,
    pub asks: &'a [Ask],
    pub jobs: &'a mut [Slot],
    pub floor: &'a mut Floor,
    pub plan: &'a mut Plan,
    usage: &'a mut Usage,
    pub now: i64,
    learnt: HashMap<usize, Learnt>,
    pub vacancies: Vacancies,
    /// For each partition, how many of its first nodes are full.
    full: Vec<usize>,
    /// Firsts in line whose promises have not been needed yet. Most passes end without them.
    unreserved: Vec<(Id, Choice)>,
    /// Their CPUs stay taken until the pass ends.
    to_suspend: Vec<Id>,
    weighed: usize,
    decisions: Vec<Decision>,
    waits: HashMap<Id, Wait>,
}

impl<'a> Pass<'a> {
    pub fn new(
        setup: &'a Setup,
        asks: &'a [Ask],
        jobs: &'a mut [Slot],
        floor: &'a mut Floor,
        plan: &'a mut Plan,
        usage: &'a mut Usage,
        now: i64,
    ) -> Self {
        plan.clear();
        let (learnt, vacancies, unreserved, to_suspend, decisions, waits) = Default::default();
        let (full, weighed) = (vec![0; setup.rules.len()], 0);
        Self {
            setup,
            asks,
            jobs,
            floor,
            plan,
            usage,
            now,
            learnt,
            vacancies,
            full,
            unreserved,
            to_suspend,
            weighed,
            decisions,
            waits,
        }
    }

    pub fn go(
        mut self,
        lines: &[BTreeSet<Rank>],
        explain: bool,
    ) -> (Vec<Decision>, HashMap<Id, Wait>) {
        let mut lines: Vec<_> = lines.iter().map(|line| (line.iter(), 0)).collect();
        let firsts = lines.iter_mut().enumerate();
        let mut next: BinaryHeap<_> =
            firsts.filter_map(|(line, (ranks, _))| Some(Reverse((*ranks.next()?, line)))).collect();
        while let Some(Reverse(((_, id, choice), line))) =
            next.pop().filter(|_| self.weighed < WEIGHED_PER_PASS)
        {
            let (ranks, blocked) = &mut lines[line];
            match self.jobs[id].state {
                State::Waiting if self.waits.get(&id) != Some(&Wait::Victims) => {
                    let choice = self.jobs[id].choices[choice];
                    if !self.start(id, &choice) && !self.preempt(id, &choice) {
                        if *blocked == 0 {
                            self.waits.insert(id, Wait::Room(None));
                            self.unreserved.push((id, choice));
                        }
                        *blocked += 1;
                    }
                }
                State::Placed(Run { phase: Phase::Suspended, .. }) => self.resume(id),
                _ => {}
            }
            let rank = ranks.next().filter(|_| *blocked <= self.setup.backfill_depth);
            next.extend(rank.map(|rank| Reverse((*rank, line))));
        }
        if explain {
            self.reserve_for_firsts();
        }
        for id in std::mem::take(&mut self.to_suspend) {
            self.change(id, Phase::Suspended);
        }
        (self.decisions, self.waits)
    }

    /// The highest level that the partition's jobs may preempt.
    pub fn ceiling(&self, partition: usize) -> Level {
        self.setup.layout.partitions[partition].tier.into()
    }

    fn reserve_for_firsts(&mut self) {
        for (id, choice) in std::mem::take(&mut self.unreserved) {
            // It may have got somewhere in another of its partitions.
            if self.jobs[id].run().is_none() && self.waits.get(&id) != Some(&Wait::Victims) {
                let start = self.reserve(&choice);
                self.waits.insert(id, Wait::Room(start));
            }
        }
    }

    fn learnt(&mut self, ask: usize) -> &mut Learnt {
        self.learnt.entry(ask).or_insert(Learnt { skipped: 0, no_start: None, no_victims: None })
    }

    /// Without backfill no job may count on ending before a promise's time.
    fn end(&self, start: i64, limit: Option<i64>) -> i64 {
        limit.filter(|_| self.setup.backfill_depth > 0).map_or(i64::MAX, |limit| start + limit)
    }

    fn start(&mut self, id: Id, choice: &Choice) -> bool {
        let (ask, end) = (&self.asks[choice.ask], self.end(self.now, choice.limit));
        if ask.cpus > self.floor.idle_cpus {
            return false;
        }
        let Learnt { mut skipped, no_start, .. } = *self.learnt(choice.ask);
        if no_start.is_some_and(|from| end >= from) {
            return false;
        }
        let (layout, shape) = (&self.setup.layout, Shape::of(&ask.resources));
        let (nodes, free) = (&layout.partitions[ask.partition].nodes, &self.floor.free);
        let full = &mut self.full[ask.partition];
        *full += nodes[*full..].iter().take_while(|node| free[**node].cpus == 0).count();
        skipped = skipped.max(*full);
        let is_useless = |at: &&usize| shape.slots(&layout.nodes[**at], &free[**at]) == 0;
        skipped += nodes[skipped..].iter().take_while(is_useless).count();
        let nodes = nodes[skipped..].iter().map(|at| (*at, &layout.nodes[*at]));
        let mut places = shape.place(nodes.clone().map(|(at, node)| (at, node, &free[at])));
        let failed_from = if places.is_some() { end } else { i64::MIN };
        if places.is_some() {
            self.reserve_for_firsts();
        }
        let open = |node: usize| self.plan.open(node, &self.floor.free[node], end);
        if places.is_some() && !self.plan.is_empty() {
            places = shape.place(nodes.map(|(at, node)| (at, node, open(at))));
        }
        let shares = places.map(|it| ask::shares(&shape, &it, |node| open(node).into_owned()));
        let learnt = self.learnt(choice.ask);
        learnt.skipped = skipped;
        let Some(shares) = shares else {
            learnt.no_start = Some(failed_from);
            return false;
        };
        shares.iter().for_each(|(node, share)| self.plan.spend(*node, share, end));
        let (partition, limit) = (Some(ask.partition), choice.limit);
        let run = Run { partition, shares, limit, since: self.now, ran: 0, phase: Phase::Running };
        self.floor.enter(self.setup, id, &run);
        self.vacancies = Vacancies::default();
        self.jobs[id].state = State::Placed(run);
        self.decisions.push(Decision::Start(id));
        true
    }

    /// Whether the job gets the room of runs that are leaving or are now told to.
    fn preempt(&mut self, id: Id, choice: &Choice) -> bool {
        let (setup, ask) = (self.setup, &self.asks[choice.ask]);
        let mut cpus = self.floor.idle_cpus;
        let levels = self.floor.loose_cpus.range(..=self.ceiling(ask.partition)).filter_map(
            |(level, loose)| {
                cpus += loose;
                (cpus >= ask.cpus).then_some(*level)
            },
        );
        let levels: Vec<Level> = levels.collect();
        let Some(highest) = levels.last() else { return false };
        let grace = setup.rules.iter().map(|rules| rules.grace_seconds).max().unwrap_or(0);
        let end = self.end(self.now + i64::from(grace), choice.limit);
        if self.learnt(choice.ask).no_victims.is_some_and(|from| end >= from) {
            return false;
        }
        self.reserve_for_firsts();
        if levels.first() == Some(&LEAVING) && self.promise_vacancy(choice, end) {
            self.waits.insert(id, Wait::Victims);
            return true;
        }
        let (layout, shape) = (&setup.layout, Shape::of(&ask.resources));
        let fits = |level: &Level| {
            let up = layout.nodes_of(&layout.partitions[ask.partition]).filter(|(_, node)| node.up);
            let rooms = up.map(|(at, node)| {
                let mut room = self.floor.cleared(at, *level);
                self.plan.before(at, end).for_each(|promise| room.subtract(&promise.share));
                (at, node, room)
            });
            shape.place(rooms).is_some()
        };
        let Some(ceiling) = fits(highest).then(|| levels.iter().copied().find(fits)).flatten()
        else {
            self.learnt(choice.ask).no_victims = Some(end);
            return false;
        };
        let mut trial = Trial::new(&shape, self.seats(ask.partition, LEAVING, end));
        if !trial.fits() {
            let (jobs, floor) = (&*self.jobs, &*self.floor);
            let (victims, weighed) =
                Search { setup, jobs, floor, trial: &mut trial, ceiling }.choose();
            self.weighed += weighed + trial.seats.len();
            victims.into_iter().for_each(|victim| self.displace(victim, id, ask.partition));
        }
        self.waits.insert(id, Wait::Victims);
        self.promise(&trial, choice, self.now)
    }

    fn displace(&mut self, victim: Id, by: Id, partition: usize) {
        let job = &self.jobs[victim];
        let Some(rules) = job.run().and_then(|run| self.setup.rules.get(run.partition?)) else {
            return;
        };
        let (how, grace) = match rules.preempt {
            Preempt::Suspend => (Preempt::Suspend, 0),
            Preempt::Requeue if job.requeues => (Preempt::Requeue, rules.grace_seconds),
            _ => (Preempt::Cancel, rules.grace_seconds),
        };
        let at = self.now + i64::from(grace);
        self.decisions.push(Decision::Preempt { victim, how, at, by, partition });
        if how == Preempt::Suspend {
            self.to_suspend.push(victim);
            self.change(victim, Phase::Suspending);
        } else {
            self.change(victim, Phase::Leaving(at));
        }
    }

    fn change(&mut self, id: Id, phase: Phase) {
        let job = &mut self.jobs[id];
        let State::Placed(run) = &mut job.state else { return };
        self.floor.leave(self.setup, id, run);
        match phase {
            Phase::Running => run.since = self.now,
            Phase::Suspended => {
                let half_life = self.setup.weights.half_life_seconds;
                self.usage.charge(job.user, run.cpus(), run.since..self.now, half_life);
                (run.ran, run.since) = (run.ran + self.now - run.since, self.now);
            }
            Phase::Leaving(_) | Phase::Suspending => {}
        }
        run.phase = phase;
        self.floor.enter(self.setup, id, run);
        self.vacancies = Vacancies::default();
    }

    /// A job that cannot resume keeps its CPUs from all that come after it.
    fn resume(&mut self, id: Id) {
        self.reserve_for_firsts();
        let Some(run) = self.jobs[id].run() else { return };
        let (end, left) = (self.end(self.now, run.limit.map(|_| run.time_left())), run.time_left());
        let needs: Vec<(usize, Room)> =
            run.shares.iter().map(|(node, it)| (*node, only_cpus(it))).collect();
        let open = |node: usize| self.plan.open(node, &self.floor.free[node], end).cpus;
        if needs.iter().all(|(node, need)| open(*node) >= need.cpus) {
            needs.iter().for_each(|(node, need)| self.plan.spend(*node, need, end));
            self.change(id, Phase::Running);
            return self.decisions.push(Decision::Resume(id));
        }
        let others = needs.iter().flat_map(|(node, _)| &self.floor.runs[*node]);
        let latest = others.filter_map(|(other, _)| self.jobs[*other].run()?.end()).max();
        let time = self.now..latest.unwrap_or(0).max(self.now) + left;
        for (node, need) in needs {
            let room = self.plan.open(node, &self.floor.free[node], i64::MAX).into_owned();
            self.plan.promise(node, time.clone(), need, room);
        }
    }
}
