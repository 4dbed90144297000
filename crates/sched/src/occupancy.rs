//! Tracks what is allocated and what is free on each node.

use std::collections::BTreeMap;

use onequeue_model::layout::Room;

use crate::allocation::{Allocation, Level};
use crate::{Id, Setup};

pub(crate) struct Occupancy {
    /// The free resources of each node. A node that is down has none.
    pub free: Vec<Room>,
    pub idle_cpus: u64,
    /// The jobs on each node, each with the node's index in its [`Allocation::shares`].
    pub allocations: Vec<Vec<(Id, usize)>>,
    /// For each node, what preempting its jobs of each level would free.
    preemptible: Vec<Vec<(Level, Room)>>,
    /// The CPUs that preempting each level would free on all nodes together. No count is zero.
    pub preemptible_cpus: BTreeMap<Level, u64>,
}

impl Occupancy {
    pub fn new(setup: &Setup) -> Self {
        let nodes = &setup.layout.nodes;
        let free: Vec<Room> = nodes
            .iter()
            .map(|node| if node.up { node.size.clone() } else { Room::default() })
            .collect();
        Self {
            idle_cpus: free.iter().map(|room| u64::from(room.cpus)).sum(),
            free,
            allocations: vec![Vec::new(); nodes.len()],
            preemptible: vec![Vec::new(); nodes.len()],
            preemptible_cpus: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, setup: &Setup, id: Id, allocation: &Allocation) {
        for (share_index, (node, share)) in allocation.shares.iter().enumerate() {
            let free = &mut self.free[*node];
            let held = allocation.holds(share);
            self.idle_cpus -= u64::from(held.cpus.min(free.cpus));
            free.subtract(&held);
            self.allocations[*node].push((id, share_index));
            if let Some(level) = allocation.level(setup) {
                let preemptible = &mut self.preemptible[*node];
                let yielded = allocation.yields(setup, share);
                match preemptible.iter_mut().find(|(other, _)| *other == level) {
                    Some((_, room)) => room.add(&yielded),
                    None => preemptible.push((level, yielded.into_owned())),
                }
            }
        }
        if let Some(level) = allocation.level(setup) {
            *self.preemptible_cpus.entry(level).or_default() += allocation.cpus();
        }
    }

    /// Undoes [`Self::add`]. The allocation must not have changed since it was added.
    pub fn remove(&mut self, setup: &Setup, id: Id, allocation: &Allocation) {
        let level = allocation.level(setup);
        for (node, share) in &allocation.shares {
            if setup.layout.nodes[*node].up {
                let held = allocation.holds(share);
                self.free[*node].add(&held);
                self.idle_cpus += u64::from(held.cpus);
            }
            self.allocations[*node].retain(|(other, _)| *other != id);
            for (_, room) in
                self.preemptible[*node].iter_mut().filter(|(other, _)| Some(*other) == level)
            {
                room.subtract(&allocation.yields(setup, share));
            }
        }
        if let Some(cpus) = level.and_then(|level| self.preemptible_cpus.get_mut(&level)) {
            *cpus -= allocation.cpus();
            self.preemptible_cpus.retain(|_, cpus| *cpus > 0);
        }
    }

    /// Returns what the node would have free after preempting all its jobs up to level `ceiling`.
    pub fn free_after_preempting(&self, node: usize, ceiling: Level) -> Room {
        let mut room = self.free[node].clone();
        for (_, preemptible) in self.preemptible[node].iter().filter(|(level, _)| *level <= ceiling)
        {
            room.add(preemptible);
        }
        room
    }
}
