//! How a job's tasks can be laid on nodes.

use std::borrow::Borrow;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::constraint;
use crate::layout::{Node, Room};
use crate::{Gres, Resources};

pub struct Shape<'a> {
    pub asked: &'a Resources,
    pub min_nodes: u32,
    pub max_nodes: u32,
    pub tasks: u32,
    pub task_cpus: u32,
    /// The least and the most tasks on one node.
    node_tasks: (u32, u32),
}

impl<'a> Shape<'a> {
    pub fn of(asked: &'a Resources) -> Self {
        let tasks = asked.tasks;
        let per_node = asked.tasks_per_node.map(|n| n.max(1));
        // Slurm gives a job no more nodes than it has tasks.
        let named = asked.min_nodes.unwrap_or(1).min(tasks.unwrap_or(u32::MAX)).max(1);
        let min_nodes = named.max(tasks.zip(per_node).map_or(1, |(all, each)| all.div_ceil(each)));
        let (tasks, node_tasks) = match (tasks, per_node) {
            _ if asked.overcommit => (min_nodes, (1, 1)),
            (Some(tasks), most) => (tasks, (1, most.unwrap_or(u32::MAX))),
            (None, Some(each)) => (each.saturating_mul(min_nodes), (each, each)),
            (None, None) => (min_nodes, (1, u32::MAX)),
        };
        let max_nodes = asked.max_nodes.unwrap_or(u32::MAX).max(min_nodes);
        let task_cpus = asked.cpus_per_task.unwrap_or(1).max(1);
        Self { asked, min_nodes, max_nodes, tasks, task_cpus, node_tasks }
    }

    pub fn cpus(&self) -> u64 {
        u64::from(self.tasks) * u64::from(self.task_cpus)
    }

    /// Returns how many tasks the job's fullest node must hold.
    pub fn tasks_on_one_node(&self) -> u64 {
        self.tasks.div_ceil(self.max_nodes).max(self.node_tasks.0).into()
    }

    pub fn has_features(&self, node: &Node) -> bool {
        self.asked
            .constraint
            .as_ref()
            .is_none_or(|expression| constraint::admits(expression, &node.features))
    }

    /// Returns how many of the job's tasks fit in `room` on this node.
    pub fn slots(&self, node: &Node, room: &Room) -> u32 {
        if room.cpus < self.task_cpus {
            return 0;
        }
        let asked = self.asked;
        let fits = (!asked.exclusive || room.cpus == node.size.cpus)
            && asked.memory_mb.is_none_or(|memory| {
                room.memory_mb >= if memory == 0 { node.size.memory_mb } else { memory }
            })
            && asked.gres.iter().all(|gres| room.count_of(gres) >= gres.count)
            && asked.gpus.as_ref().is_none_or(|gpus| room.count_of(gpus) >= gpus.count.min(1));
        let task_memory =
            asked.memory_per_cpu_mb.unwrap_or(0).saturating_mul(self.task_cpus.into());
        let by_gpus = |gpus: &Gres| room.count_of(gpus).checked_div(gpus.count);
        let bounds = [
            room.memory_mb.checked_div(task_memory),
            asked.gpus_per_task.as_ref().and_then(by_gpus),
        ];
        let bounds = bounds.into_iter().flatten().filter_map(|bound| u32::try_from(bound).ok());
        let slots = bounds.fold((room.cpus / self.task_cpus).min(self.node_tasks.1), u32::min);
        if fits && slots >= self.node_tasks.0 && self.has_features(node) { slots } else { 0 }
    }

    /// Returns the nodes that the job would take, each with its number of tasks.
    pub fn place<'n>(
        &self,
        nodes: impl Iterator<Item = (usize, &'n Node, impl Borrow<Room>)>,
    ) -> Option<Vec<(usize, u32)>> {
        let gpus_asked = self.asked.gpus.as_ref().map_or(0, |gpus| gpus.count);
        // The best offers so far, at most one for each node that the job may have. The search ends
        // as soon as the offers suffice.
        let mut offers = BinaryHeap::new();
        let mut all_slots = 0;
        let mut all_gpus = 0;
        for (place, node, room) in nodes {
            let room = room.borrow();
            let slots = self.slots(node, room);
            if slots == 0 {
                continue;
            }
            let gpus = self.asked.gpus.as_ref().map_or(0, |gpus| room.count_of(gpus));
            offers.push(Reverse((gpus, slots, place)));
            all_slots += u64::from(slots);
            all_gpus += u128::from(gpus);
            if offers.len() > self.max_nodes as usize
                && let Some(Reverse((gpus, slots, _))) = offers.pop()
            {
                all_slots -= u64::from(slots);
                all_gpus -= u128::from(gpus);
            }
            if offers.len() >= self.min_nodes as usize
                && all_slots >= self.tasks.into()
                && all_gpus >= gpus_asked.into()
            {
                let best_first = offers.into_sorted_vec().into_iter().map(|Reverse(offer)| offer);
                return Some(self.spread(best_first, gpus_asked));
            }
        }
        None
    }

    /// Deals the job's tasks out to offers of GPUs and slots that are known to suffice.
    fn spread(
        &self,
        offers: impl Iterator<Item = (u64, u32, usize)>,
        mut gpus_missing: u64,
    ) -> Vec<(usize, u32)> {
        let mut taken = Vec::new();
        let mut tasks_missing = self.tasks;
        for ((gpus, slots, place), count) in offers.zip(1..) {
            let kept_for_others = self.min_nodes.saturating_sub(count);
            let tasks = slots.min(tasks_missing.saturating_sub(kept_for_others)).max(1);
            tasks_missing = tasks_missing.saturating_sub(tasks);
            gpus_missing = gpus_missing.saturating_sub(gpus);
            taken.push((place, tasks));
            if count >= self.min_nodes && tasks_missing == 0 && gpus_missing == 0 {
                break;
            }
        }
        taken
    }

    /// Takes what [`Self::place`] found out of the nodes' free room.
    pub fn occupy(&self, places: &[(usize, u32)], free: &mut [Room]) {
        let asked = self.asked;
        let mut gpus_missing = asked.gpus.as_ref().map_or(0, |gpus| gpus.count);
        for (place, tasks) in places {
            let Some(room) = free.get_mut(*place) else { continue };
            let cpus =
                if asked.exclusive { room.cpus } else { tasks.saturating_mul(self.task_cpus) };
            let per_cpu = asked.memory_per_cpu_mb.unwrap_or(0).saturating_mul(cpus.into());
            room.cpus = room.cpus.saturating_sub(cpus);
            room.memory_mb = match asked.memory_mb {
                Some(0) => 0,
                memory => room.memory_mb.saturating_sub(memory.unwrap_or(per_cpu)),
            };
            for gres in &asked.gres {
                room.take(gres, gres.count);
            }
            if let Some(gpus) = &asked.gpus_per_task {
                room.take(gpus, gpus.count.saturating_mul((*tasks).into()));
            }
            if let Some(gpus) = &asked.gpus {
                gpus_missing = room.take(gpus, gpus_missing);
            }
        }
    }
}
