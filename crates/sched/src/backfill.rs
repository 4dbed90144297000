//! Finds the earliest time at which a job is sure to fit, going by the time limits of other jobs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use onequeue_model::routing::Shape;

use crate::Id;
use crate::allocation::{Level, UNLIMITED};
use crate::pass::Pass;
use crate::scheduler::PartitionChoice;
use crate::trial::{Trial, TrialNode};

/// Something whose end frees resources on a node.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Release {
    /// A running job, and the node's index in its shares.
    Allocation(Id, usize),
    /// A reservation, by its index among the node's.
    Reservation(usize),
}

impl<'a> Pass<'a> {
    /// Returns the partition's nodes as they would be without the jobs up to level `ceiling`, for a
    /// job that lasts until `end`.
    pub(crate) fn trial_nodes(
        &self,
        partition: usize,
        ceiling: Level,
        end: i64,
    ) -> Vec<TrialNode<'a>> {
        let layout = &self.setup.layout;
        let up = layout.nodes_of(&layout.partitions[partition]).filter(|(_, node)| node.up);
        let to_trial_node = |(index, node)| {
            let room = self.occupancy.free_after_preempting(index, ceiling);
            let mut trial_node = TrialNode { index, node, room, reserved: Default::default() };
            self.reservations
                .before(index, end)
                .for_each(|reservation| trial_node.reserved.add(&reservation.share));
            trial_node
        };
        up.map(to_trial_node).collect()
    }

    /// Reserves what the job would take on the trial's nodes. Returns false if the job does not
    /// fit.
    pub(crate) fn reserve_at(
        &mut self,
        trial: &Trial<'_>,
        choice: &PartitionChoice,
        start: i64,
    ) -> bool {
        // Busy nodes are preferred, which leaves the idle ones to backfill.
        let Some(shares) = trial.shares(|node| self.occupancy.free[node].cpus) else {
            return false;
        };
        for (position, share) in shares {
            let trial_node = &trial.nodes[position];
            let end = start + choice.limit.unwrap_or(UNLIMITED);
            self.reservations.reserve(trial_node.index, start..end, share, trial_node.left());
        }
        true
    }

    /// Makes the job's reservation and returns its start. Returns `None` if the job fits only after
    /// a suspended job ends.
    pub(crate) fn reserve(&mut self, choice: &PartitionChoice) -> Option<i64> {
        let setup = self.setup;
        let request = &self.requests[choice.request];
        let shape = Shape::of(&request.resources);
        let ceiling = self.ceiling(request.partition);
        let mut trial = Trial::new(&shape, self.trial_nodes(request.partition, ceiling, i64::MAX));
        let mut releases = Vec::new();
        for (index, trial_node) in trial.nodes.iter().enumerate() {
            for (id, share) in &self.occupancy.allocations[trial_node.index] {
                let end = self.jobs[*id].allocation().and_then(|allocation| allocation.end());
                releases
                    .extend(end.map(|end| Reverse((end, index, Release::Allocation(*id, *share)))));
            }
            let reserved = self.reservations.before(trial_node.index, i64::MAX).enumerate();
            releases.extend(reserved.map(|(position, reservation)| {
                Reverse((reservation.time.end, index, Release::Reservation(position)))
            }));
        }
        let mut releases = BinaryHeap::from(releases);
        let mut start = self.now;
        loop {
            let next = releases.peek().map(|Reverse((time, ..))| *time);
            if next.is_none_or(|next| next > start) && self.reserve_at(&trial, choice, start) {
                return Some(start);
            }
            let Reverse((time, node_position, release)) = releases.pop()?;
            start = start.max(time);
            trial.change(node_position, |trial_node| match release {
                Release::Allocation(id, share) => {
                    let Some(allocation) = self.jobs[id].allocation() else { return };
                    let share = &allocation.shares[share].1;
                    trial_node.room.add(share);
                    if allocation.level(setup).is_some_and(|level| level <= ceiling) {
                        trial_node.room.subtract(&allocation.yields(setup, share));
                    }
                }
                Release::Reservation(position) => {
                    let mut reservations = self.reservations.before(trial_node.index, i64::MAX);
                    if let Some(reservation) = reservations.nth(position) {
                        trial_node.reserved.subtract(&reservation.share);
                    }
                }
            });
        }
    }
}
