//! One scheduling pass, which tries the waiting jobs by tier and then by priority.
//!
//! - A job starts if it fits in the free resources without using any that are reserved for a job
//!   ahead of it.
//! - Otherwise the job preempts jobs of lower tiers, if that frees enough. The freed resources are
//!   reserved for it.
//! - Otherwise, if the job is the first blocked job of its partition, it gets a backfill
//!   reservation at the earliest time that it fits.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap};

use onequeue_model::layout::Room;
use onequeue_model::routing::Shape;

use crate::allocation::{LEAVING, Level, only_cpus};
use crate::occupancy::Occupancy;
use crate::request::{self, PartitionRequest};
use crate::reservations::Reservations;
use crate::scheduler::{JobRecord, PartitionChoice, QueueKey, State};
use crate::trial::Trial;
use crate::vacancies::Vacancies;
use crate::victims::VictimSearch;
use crate::{Allocation, Id, Phase, Preempt, Setup, Usage};

/// A pass ends early once its searches for victims have examined this many nodes and jobs.
const EXAMINED_PER_PASS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Start(Id),
    Resume(Id),
    /// Job `by` preempts `victim` to run in `partition`. The victim is killed at time `at`, or is
    /// suspended now.
    Preempt {
        victim: Id,
        how: Preempt,
        at: i64,
        by: Id,
        partition: usize,
    },
}

/// Why a job is still waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// The job is first in its partition. It starts by this time, unless another job gets ahead of
    /// it.
    Room(Option<i64>),
    /// The job waits for the jobs that it preempted to end.
    Victims,
    /// Other jobs are ahead of the job.
    Behind,
    /// None of the job's partitions starts jobs.
    Partition,
    /// Too many of the nodes that the job could use are down.
    Nodes,
}

/// What a pass has found out about one request. Free resources only shrink during a pass, so these
/// facts stay true.
#[derive(Clone, Copy)]
struct RequestCache {
    /// The request fits on none of this many nodes at the start of its partition.
    skipped: usize,
    /// A job with this request cannot start if it would end at this time or later.
    no_start: Option<i64>,
    /// A job with this request cannot preempt if it would end at this time or later.
    no_victims: Option<i64>,
}

pub(crate) struct Pass<'a> {
    pub setup: &'a Setup,
    pub requests: &'a [PartitionRequest],
    pub jobs: &'a mut [JobRecord],
    pub occupancy: &'a mut Occupancy,
    pub reservations: &'a mut Reservations,
    usage: &'a mut Usage,
    pub now: i64,
    cache: HashMap<usize, RequestCache>,
    pub vacancies: Vacancies,
    /// For each partition, how many nodes at the start of its list are full.
    full: Vec<usize>,
    /// The first blocked job of each partition, until its reservation is needed. Most passes end
    /// without needing any.
    unreserved: Vec<(Id, PartitionChoice)>,
    /// The jobs to suspend when the pass ends. Their CPUs stay allocated until then.
    to_suspend: Vec<Id>,
    examined: usize,
    decisions: Vec<Decision>,
    waits: HashMap<Id, Wait>,
}

impl<'a> Pass<'a> {
    pub fn new(
        setup: &'a Setup,
        requests: &'a [PartitionRequest],
        jobs: &'a mut [JobRecord],
        occupancy: &'a mut Occupancy,
        reservations: &'a mut Reservations,
        usage: &'a mut Usage,
        now: i64,
    ) -> Self {
        reservations.clear();
        Self {
            setup,
            requests,
            jobs,
            occupancy,
            reservations,
            usage,
            now,
            cache: HashMap::new(),
            vacancies: Vacancies::default(),
            full: vec![0; setup.rules.len()],
            unreserved: Vec::new(),
            to_suspend: Vec::new(),
            examined: 0,
            decisions: Vec::new(),
            waits: HashMap::new(),
        }
    }

    pub fn schedule(
        mut self,
        queues: &[BTreeSet<QueueKey>],
        explain: bool,
    ) -> (Vec<Decision>, HashMap<Id, Wait>) {
        let mut queues: Vec<_> = queues.iter().map(|queue| (queue.iter(), 0)).collect();
        let heads = queues.iter_mut().enumerate();
        let mut next: BinaryHeap<_> =
            heads.filter_map(|(queue, (keys, _))| Some(Reverse((*keys.next()?, queue)))).collect();
        while let Some(Reverse(((_, id, choice), queue))) =
            next.pop().filter(|_| self.examined < EXAMINED_PER_PASS)
        {
            let (keys, blocked) = &mut queues[queue];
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
                State::Placed(Allocation { phase: Phase::Suspended, .. }) => self.resume(id),
                _ => {}
            }
            let key = keys.next().filter(|_| *blocked <= self.setup.backfill_depth);
            next.extend(key.map(|key| Reverse((*key, queue))));
        }
        if explain {
            self.reserve_for_blocked();
        }
        for id in std::mem::take(&mut self.to_suspend) {
            self.set_phase(id, Phase::Suspended);
        }
        (self.decisions, self.waits)
    }

    /// The highest level that the partition's jobs may preempt.
    pub fn ceiling(&self, partition: usize) -> Level {
        self.setup.layout.partitions[partition].tier.into()
    }

    fn reserve_for_blocked(&mut self) {
        for (id, choice) in std::mem::take(&mut self.unreserved) {
            // The job may have started or preempted in another of its partitions.
            if self.jobs[id].allocation().is_none() && self.waits.get(&id) != Some(&Wait::Victims) {
                let start = self.reserve(&choice);
                self.waits.insert(id, Wait::Room(start));
            }
        }
    }

    fn cache(&mut self, request: usize) -> &mut RequestCache {
        self.cache.entry(request).or_insert(RequestCache {
            skipped: 0,
            no_start: None,
            no_victims: None,
        })
    }

    /// Returns the end time to plan with. Without backfill that is never, so that no job slips in
    /// before a reservation.
    fn end(&self, start: i64, limit: Option<i64>) -> i64 {
        limit.filter(|_| self.setup.backfill_depth > 0).map_or(i64::MAX, |limit| start + limit)
    }

    fn start(&mut self, id: Id, choice: &PartitionChoice) -> bool {
        let request = &self.requests[choice.request];
        let end = self.end(self.now, choice.limit);
        if request.cpus > self.occupancy.idle_cpus {
            return false;
        }
        let RequestCache { mut skipped, no_start, .. } = *self.cache(choice.request);
        if no_start.is_some_and(|from| end >= from) {
            return false;
        }
        let layout = &self.setup.layout;
        let shape = Shape::of(&request.resources);
        let nodes = &layout.partitions[request.partition].nodes;
        let free = &self.occupancy.free;
        let full = &mut self.full[request.partition];
        *full += nodes[*full..].iter().take_while(|node| free[**node].cpus == 0).count();
        skipped = skipped.max(*full);
        let is_useless = |index: &&usize| shape.slots(&layout.nodes[**index], &free[**index]) == 0;
        skipped += nodes[skipped..].iter().take_while(is_useless).count();
        let nodes = nodes[skipped..].iter().map(|index| (*index, &layout.nodes[*index]));
        let mut placement =
            shape.place(nodes.clone().map(|(index, node)| (index, node, &free[index])));
        let failed_from = if placement.is_some() { end } else { i64::MIN };
        if placement.is_some() {
            self.reserve_for_blocked();
        }
        let open = |node: usize| self.reservations.available(node, &self.occupancy.free[node], end);
        if placement.is_some() && !self.reservations.is_empty() {
            placement = shape.place(nodes.map(|(index, node)| (index, node, open(index))));
        }
        let shares =
            placement.map(|tasks| request::shares(&shape, &tasks, |node| open(node).into_owned()));
        let cache = self.cache(choice.request);
        cache.skipped = skipped;
        let Some(shares) = shares else {
            cache.no_start = Some(failed_from);
            return false;
        };
        shares.iter().for_each(|(node, share)| self.reservations.spend(*node, share, end));
        let partition = Some(request.partition);
        let limit = choice.limit;
        let allocation =
            Allocation { partition, shares, limit, since: self.now, ran: 0, phase: Phase::Running };
        self.occupancy.add(self.setup, id, &allocation);
        self.vacancies = Vacancies::default();
        self.jobs[id].state = State::Placed(allocation);
        self.decisions.push(Decision::Start(id));
        true
    }

    /// Reserves the resources of jobs that are being preempted, and preempts more jobs if
    /// necessary. Returns whether the job got such a reservation.
    fn preempt(&mut self, id: Id, choice: &PartitionChoice) -> bool {
        let setup = self.setup;
        let request = &self.requests[choice.request];
        let mut cpus = self.occupancy.idle_cpus;
        let levels =
            self.occupancy.preemptible_cpus.range(..=self.ceiling(request.partition)).filter_map(
                |(level, preemptible)| {
                    cpus += preemptible;
                    (cpus >= request.cpus).then_some(*level)
                },
            );
        let levels: Vec<Level> = levels.collect();
        let Some(highest) = levels.last() else { return false };
        let grace = setup.rules.iter().map(|rules| rules.grace_seconds).max().unwrap_or(0);
        let end = self.end(self.now + i64::from(grace), choice.limit);
        if self.cache(choice.request).no_victims.is_some_and(|from| end >= from) {
            return false;
        }
        self.reserve_for_blocked();
        if levels.first() == Some(&LEAVING) && self.reserve_vacated(choice, end) {
            self.waits.insert(id, Wait::Victims);
            return true;
        }
        let layout = &setup.layout;
        let shape = Shape::of(&request.resources);
        let fits = |level: &Level| {
            let up =
                layout.nodes_of(&layout.partitions[request.partition]).filter(|(_, node)| node.up);
            let rooms = up.map(|(index, node)| {
                let mut room = self.occupancy.free_after_preempting(index, *level);
                self.reservations
                    .before(index, end)
                    .for_each(|reservation| room.subtract(&reservation.share));
                (index, node, room)
            });
            shape.place(rooms).is_some()
        };
        let lowest_enough = if fits(highest) { levels.iter().copied().find(fits) } else { None };
        let Some(ceiling) = lowest_enough else {
            self.cache(choice.request).no_victims = Some(end);
            return false;
        };
        let mut trial = Trial::new(&shape, self.trial_nodes(request.partition, LEAVING, end));
        if !trial.fits() {
            let jobs = &*self.jobs;
            let occupancy = &*self.occupancy;
            let (victims, examined) =
                VictimSearch { setup, jobs, occupancy, trial: &mut trial, ceiling }.choose();
            self.examined += examined + trial.nodes.len();
            victims
                .into_iter()
                .for_each(|victim| self.preempt_victim(victim, id, request.partition));
        }
        self.waits.insert(id, Wait::Victims);
        self.reserve_at(&trial, choice, self.now)
    }

    fn preempt_victim(&mut self, victim: Id, by: Id, partition: usize) {
        let job = &self.jobs[victim];
        let Some(rules) =
            job.allocation().and_then(|allocation| self.setup.rules.get(allocation.partition?))
        else {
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
            self.set_phase(victim, Phase::Suspending);
        } else {
            self.set_phase(victim, Phase::Leaving(at));
        }
    }

    fn set_phase(&mut self, id: Id, phase: Phase) {
        let job = &mut self.jobs[id];
        let State::Placed(allocation) = &mut job.state else { return };
        self.occupancy.remove(self.setup, id, allocation);
        match phase {
            Phase::Running => allocation.since = self.now,
            Phase::Suspended => {
                let half_life = self.setup.weights.half_life_seconds;
                self.usage.charge(
                    job.user,
                    allocation.cpus(),
                    allocation.since..self.now,
                    half_life,
                );
                allocation.ran = allocation.ran + self.now - allocation.since;
                allocation.since = self.now;
            }
            Phase::Leaving(_) | Phase::Suspending => {}
        }
        allocation.phase = phase;
        self.occupancy.add(self.setup, id, allocation);
        self.vacancies = Vacancies::default();
    }

    /// Resumes a suspended job if its CPUs are free. Otherwise reserves them, so that no job behind
    /// it takes them.
    fn resume(&mut self, id: Id) {
        self.reserve_for_blocked();
        let Some(allocation) = self.jobs[id].allocation() else { return };
        let end = self.end(self.now, allocation.limit.map(|_| allocation.time_left()));
        let left = allocation.time_left();
        let needs: Vec<(usize, Room)> =
            allocation.shares.iter().map(|(node, share)| (*node, only_cpus(share))).collect();
        let open =
            |node: usize| self.reservations.available(node, &self.occupancy.free[node], end).cpus;
        if needs.iter().all(|(node, need)| open(*node) >= need.cpus) {
            needs.iter().for_each(|(node, need)| self.reservations.spend(*node, need, end));
            self.set_phase(id, Phase::Running);
            return self.decisions.push(Decision::Resume(id));
        }
        let others = needs.iter().flat_map(|(node, _)| &self.occupancy.allocations[*node]);
        let latest = others.filter_map(|(other, _)| self.jobs[*other].allocation()?.end()).max();
        let time = self.now..latest.unwrap_or(0).max(self.now) + left;
        for (node, need) in needs {
            let room = self
                .reservations
                .available(node, &self.occupancy.free[node], i64::MAX)
                .into_owned();
            self.reservations.reserve(node, time.clone(), need, room);
        }
    }
}
