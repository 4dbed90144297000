//! A fast path for preemptors that need no more victims, because enough is free or is being
//! vacated.
//!
//! Every pass renews the reservations of all preemptors that are waiting out a grace time, so one
//! such job must not cost a scan of every node.

use std::collections::HashMap;

use onequeue_model::layout::Room;
use onequeue_model::routing::Shape;

use crate::allocation::{LEAVING, UNLIMITED};
use crate::pass::Pass;
use crate::request;
use crate::scheduler::PartitionChoice;

/// A cache that is valid until a job starts or changes phase. Until then, reservations can only
/// shrink what is available.
#[derive(Default)]
pub(crate) struct Vacancies {
    /// For each partition, the nodes with CPUs that are free or being vacated.
    nodes: HashMap<usize, Vec<usize>>,
    /// For each request, how many nodes at the start of that list are too small for it.
    skipped: HashMap<usize, usize>,
}

impl Pass<'_> {
    /// Reserves resources for a job that lasts until `end`, if that takes no new victim. Returns
    /// whether it did.
    pub(crate) fn reserve_vacated(&mut self, choice: &PartitionChoice, end: i64) -> bool {
        let layout = &self.setup.layout;
        let request = &self.requests[choice.request];
        let occupancy = &*self.occupancy;
        let shape = Shape::of(&request.resources);
        let nodes = self.vacancies.nodes.entry(request.partition).or_insert_with(|| {
            let up =
                layout.nodes_of(&layout.partitions[request.partition]).filter(|(_, node)| node.up);
            let mut nodes: Vec<usize> = up
                .map(|(index, _)| index)
                .filter(|index| occupancy.free_after_preempting(*index, LEAVING).cpus > 0)
                .collect();
            // Busy nodes are preferred, which leaves the idle ones to backfill.
            nodes.sort_by_key(|index| occupancy.free[*index].cpus);
            nodes
        });
        let left = |node: usize, end: i64| {
            let mut room = occupancy.free_after_preempting(node, LEAVING);
            self.reservations
                .before(node, end)
                .for_each(|reservation| room.subtract(&reservation.share));
            room
        };
        // The count is shared by jobs of every length, so it considers only the reservations that
        // begin now.
        let is_useless =
            |index: &&usize| shape.slots(&layout.nodes[**index], &left(**index, self.now + 1)) == 0;
        let skipped = self.vacancies.skipped.entry(choice.request).or_default();
        *skipped += nodes[*skipped..].iter().take_while(is_useless).count();
        let rooms = nodes[*skipped..]
            .iter()
            .map(|index| (*index, &layout.nodes[*index], left(*index, end)));
        let Some(placement) = shape.place(rooms) else { return false };
        let shares = request::shares(&shape, &placement, |node| left(node, end)).into_iter();
        let reserved: Vec<(usize, Room, Room)> =
            shares.map(|(node, share)| (node, share, left(node, end))).collect();
        let time = self.now..self.now + choice.limit.unwrap_or(UNLIMITED);
        for (node, share, room) in reserved {
            self.reservations.reserve(node, time.clone(), share, room);
        }
        true
    }
}
