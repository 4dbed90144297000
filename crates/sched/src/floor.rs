//! What is on each node now.

use std::collections::BTreeMap;

use onequeue_model::layout::Room;

use crate::run::{Level, Run};
use crate::{Id, Setup};

pub(crate) struct Floor {
    /// For each node. One that is down has nothing.
    pub free: Vec<Room>,
    pub idle_cpus: u64,
    /// For each node: its runs, each with the place of its share there.
    pub runs: Vec<Vec<(Id, usize)>>,
    /// For each node: what its runs of each level would free.
    loose: Vec<Vec<(Level, Room)>>,
    /// The same for all nodes, in CPUs. No count is zero.
    pub loose_cpus: BTreeMap<Level, u64>,
}

impl Floor {
    pub fn new(setup: &Setup) -> Self {
        let nodes = &setup.layout.nodes;
        let free: Vec<Room> =
            nodes.iter().map(|it| if it.up { it.size.clone() } else { Room::default() }).collect();
        Self {
            idle_cpus: free.iter().map(|room| u64::from(room.cpus)).sum(),
            free,
            runs: vec![Vec::new(); nodes.len()],
            loose: vec![Vec::new(); nodes.len()],
            loose_cpus: BTreeMap::new(),
        }
    }

    pub fn enter(&mut self, setup: &Setup, id: Id, run: &Run) {
        for (place, (node, share)) in run.shares.iter().enumerate() {
            let (free, held) = (&mut self.free[*node], run.holds(share));
            self.idle_cpus -= u64::from(held.cpus.min(free.cpus));
            free.subtract(&held);
            self.runs[*node].push((id, place));
            if let Some(level) = run.level(setup) {
                let (loose, yielded) = (&mut self.loose[*node], run.yields(setup, share));
                match loose.iter_mut().find(|(own, _)| *own == level) {
                    Some((_, room)) => room.add(&yielded),
                    None => loose.push((level, yielded.into_owned())),
                }
            }
        }
        if let Some(level) = run.level(setup) {
            *self.loose_cpus.entry(level).or_default() += run.cpus();
        }
    }

    /// `run` is as it entered.
    pub fn leave(&mut self, setup: &Setup, id: Id, run: &Run) {
        let level = run.level(setup);
        for (node, share) in &run.shares {
            if setup.layout.nodes[*node].up {
                let held = run.holds(share);
                self.free[*node].add(&held);
                self.idle_cpus += u64::from(held.cpus);
            }
            self.runs[*node].retain(|(own, _)| *own != id);
            for (_, room) in self.loose[*node].iter_mut().filter(|(own, _)| Some(*own) == level) {
                room.subtract(&run.yields(setup, share));
            }
        }
        if let Some(cpus) = level.and_then(|level| self.loose_cpus.get_mut(&level)) {
            *cpus -= run.cpus();
            self.loose_cpus.retain(|_, cpus| *cpus > 0);
        }
    }

    /// A node's room once all its runs up to a level have made way.
    pub fn cleared(&self, node: usize, ceiling: Level) -> Room {
        let mut room = self.free[node].clone();
        for (_, loose) in self.loose[node].iter().filter(|(level, _)| *level <= ceiling) {
            room.add(loose);
        }
        room
    }
}
