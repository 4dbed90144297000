//! The room that is free or is being left, for preemptors that need no more victims.
//!
//! Each pass promises that room anew to all who wait out a grace time, so one of them must not cost
//! a look at every node.

use std::collections::HashMap;

use onequeue_model::layout::Room;
use onequeue_model::route::Shape;

use crate::ask;
use crate::pass::Pass;
use crate::run::{LEAVING, UNLIMITED};
use crate::scheduler::Choice;

/// It holds until a run starts or changes its phase. In between, promises only shrink that room.
#[derive(Default)]
pub(crate) struct Vacancies {
    /// For each partition, its nodes that have CPUs which are free or being left.
    nodes: HashMap<usize, Vec<usize>>,
    /// For each ask, how many of the first of those have no room for it.
    skipped: HashMap<usize, usize>,
}

impl Pass<'_> {
    /// Promises a job that lasts until `end` its room, if that takes no further victim.
    pub(crate) fn promise_vacancy(&mut self, choice: &Choice, end: i64) -> bool {
        let (layout, ask) = (&self.setup.layout, &self.asks[choice.ask]);
        let (floor, shape) = (&*self.floor, Shape::of(&ask.resources));
        let nodes = self.vacancies.nodes.entry(ask.partition).or_insert_with(|| {
            let up = layout.nodes_of(&layout.partitions[ask.partition]).filter(|(_, it)| it.up);
            let mut nodes: Vec<usize> =
                up.map(|(at, _)| at).filter(|at| floor.cleared(*at, LEAVING).cpus > 0).collect();
            // Nodes that are idle now are left to backfill where others will do.
            nodes.sort_by_key(|at| floor.free[*at].cpus);
            nodes
        });
        let left = |node: usize, end: i64| {
            let mut room = floor.cleared(node, LEAVING);
            self.plan.before(node, end).for_each(|promise| room.subtract(&promise.share));
            room
        };
        // Only promises that begin now stand in the way of a job of any length.
        let is_useless =
            |at: &&usize| shape.slots(&layout.nodes[**at], &left(**at, self.now + 1)) == 0;
        let skipped = self.vacancies.skipped.entry(choice.ask).or_default();
        *skipped += nodes[*skipped..].iter().take_while(is_useless).count();
        let rooms = nodes[*skipped..].iter().map(|at| (*at, &layout.nodes[*at], left(*at, end)));
        let Some(places) = shape.place(rooms) else { return false };
        let shares = ask::shares(&shape, &places, |node| left(node, end)).into_iter();
        let promises: Vec<(usize, Room, Room)> =
            shares.map(|(node, share)| (node, share, left(node, end))).collect();
        let time = self.now..self.now + choice.limit.unwrap_or(UNLIMITED);
        for (node, share, room) in promises {
            self.plan.promise(node, time.clone(), share, room);
        }
        true
    }
}
