//! Chooses the fewest jobs to preempt so that another job can start.
//!
//! This is a covering problem. If one victim is enough, the search always finds one. With few
//! candidates it finds the true minimum. Otherwise it only ensures that no chosen victim could be
//! spared.

use std::cmp::Reverse;
use std::collections::HashSet;

use onequeue_model::layout::Room;

use crate::allocation::{LEAVING, Level};
use crate::occupancy::Occupancy;
use crate::scheduler::JobRecord;
use crate::trial::Trial;
use crate::{Allocation, Id, Setup};

/// How many sets of victims are tried for one job. This covers all the subsets of 12 candidates.
const MAX_SETS: usize = 4096;

pub(crate) struct VictimSearch<'a, 'b> {
    pub setup: &'a Setup,
    pub jobs: &'a [JobRecord],
    pub occupancy: &'a Occupancy,
    /// The victims' resources are freed in the trial only when the search has ended.
    pub trial: &'a mut Trial<'b>,
    pub ceiling: Level,
}

impl<'a> VictimSearch<'a, '_> {
    /// Returns the jobs on a node that may be preempted, each with its share of the node.
    fn candidates_on(
        &self,
        node: usize,
    ) -> impl Iterator<Item = (Id, &'a Allocation, &'a Room)> + use<'a> {
        let setup = self.setup;
        let jobs = self.jobs;
        let levels = LEAVING + 1..=self.ceiling;
        self.occupancy.allocations[node].iter().filter_map(move |(id, share)| {
            let allocation = jobs[*id].allocation()?;
            levels
                .contains(&allocation.level(setup)?)
                .then(|| (*id, allocation, &allocation.shares[*share].1))
        })
    }

    fn set_preempted(&mut self, id: Id, is_preempted: bool) {
        let Some(allocation) = self.jobs[id].allocation() else { return };
        for (node, share) in &allocation.shares {
            let Some(position) = self.trial.position_of(*node) else { continue };
            let change = if is_preempted { Room::add } else { Room::subtract };
            let room = allocation.yields(self.setup, share);
            self.trial.change(position, |trial_node| change(&mut trial_node.room, &room));
        }
    }

    /// Returns the first set of `size` victims that lets the job fit. Each set that is tested uses
    /// up one of `tries`.
    fn find_set(&mut self, among: &[Id], size: usize, tries: &mut usize) -> Option<Vec<Id>> {
        if size == 0 {
            *tries -= 1;
            return self.trial.fits().then(Vec::new);
        }
        for (position, id) in among.iter().enumerate().take((among.len() + 1).saturating_sub(size))
        {
            if *tries == 0 {
                break;
            }
            self.set_preempted(*id, true);
            let rest = self.find_set(&among[position + 1..], size - 1, tries);
            self.set_preempted(*id, false);
            if let Some(rest) = rest {
                return Some([vec![*id], rest].concat());
            }
        }
        None
    }

    /// Takes victims in the given order until the job fits, then spares those that turn out not to
    /// be needed.
    fn greedily(&mut self, order: impl Iterator<Item = Id>) -> Vec<Id> {
        let mut taken = Vec::new();
        let mut seen = HashSet::new();
        for id in order.filter(|id| seen.insert(*id)) {
            self.set_preempted(id, true);
            taken.push(id);
            if self.trial.fits() {
                break;
            }
        }
        taken.reverse();
        taken.retain(|id| {
            self.set_preempted(*id, false);
            let is_needed = !self.trial.fits();
            if is_needed {
                self.set_preempted(*id, true);
            }
            is_needed
        });
        taken.iter().for_each(|id| self.set_preempted(*id, false));
        taken
    }

    /// Returns the candidates node by node, starting with the nodes where one victim frees room for
    /// the most tasks.
    fn by_node(&self) -> Vec<Id> {
        let shape = self.trial.shape;
        let asked = shape.asked;
        let asks_gres =
            !asked.gres.is_empty() || asked.gpus.is_some() || asked.gpus_per_task.is_some();
        let mut nodes = Vec::new();
        for trial_node in &self.trial.nodes {
            let mut allocations: Vec<_> = self.candidates_on(trial_node.index).collect();
            allocations.sort_unstable_by_key(|(id, _, share)| {
                (Reverse((asks_gres && !share.gres.is_empty(), share.cpus, share.memory_mb)), *id)
            });
            let mut room = trial_node.room.clone();
            let mut best = (0, 0);
            for (count, (_, allocation, share)) in (1..).zip(&allocations) {
                room.add(&allocation.yields(self.setup, share));
                let mut left = room.clone();
                left.subtract(&trial_node.reserved);
                let slots = shape.slots(trial_node.node, &left).min(shape.tasks);
                best = if slots > best.0 { (slots, count) } else { best };
            }
            let is_small = u64::from(best.0) < shape.tasks_on_one_node();
            let cost = (best.1 << 20) / (best.0 as usize).max(1);
            nodes.push((
                is_small,
                cost,
                allocations.iter().take(best.1).map(|candidate| candidate.0).collect::<Vec<_>>(),
            ));
        }
        nodes.sort_by_key(|(is_small, cost, _)| (*is_small, *cost));
        nodes.into_iter().flat_map(|(.., ids)| ids).collect()
    }

    /// Returns the victims and the number of candidates examined, and frees the victims' resources
    /// in the trial. The job must fit once all jobs up to the ceiling are preempted.
    pub fn choose(mut self) -> (Vec<Id>, usize) {
        // Ties are broken as in Slurm: the lower tier, then the job on fewer nodes, then the older
        // job.
        let candidates =
            self.trial.nodes.iter().flat_map(|trial_node| self.candidates_on(trial_node.index));
        let mut candidates: Vec<_> = candidates
            .map(|(id, allocation, _)| (allocation.tier(self.setup), allocation.shares.len(), id))
            .collect();
        candidates.sort_unstable();
        candidates.dedup();
        let candidates: Vec<Id> = candidates.into_iter().map(|(.., id)| id).collect();

        let victims = self.find_set(&candidates, 1, &mut candidates.len()).unwrap_or_else(|| {
            let mut widest = candidates.clone();
            widest.sort_by_cached_key(|id| {
                Reverse(self.jobs[*id].allocation().map(Allocation::cpus))
            });
            let mut best = self.greedily(self.by_node().into_iter().chain(widest.clone()));
            if self.trial.shape.max_nodes.min(self.trial.shape.tasks) > 1 {
                best = std::cmp::min_by_key(best, self.greedily(widest.into_iter()), Vec::len);
            }
            let mut tries = MAX_SETS;
            (2..=best.len().min(12))
                .find_map(|size| self.find_set(&candidates, size, &mut tries))
                .unwrap_or(best)
        });
        victims.iter().for_each(|id| self.set_preempted(*id, true));
        (victims, candidates.len())
    }
}
