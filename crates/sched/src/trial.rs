//! Tests whether one job would fit as other jobs are taken off a partition's nodes and put back.

use std::collections::BTreeSet;

use onequeue_model::layout::{Node, Room};
use onequeue_model::routing::Shape;

use crate::request;

/// A node as it would be in the trial.
pub(crate) struct TrialNode<'a> {
    /// The node's index in the cluster's layout.
    pub index: usize,
    pub node: &'a Node,
    pub room: Room,
    /// What is reserved for other jobs. This can exceed `room`.
    pub reserved: Room,
}

impl TrialNode<'_> {
    pub fn left(&self) -> Room {
        let mut left = self.room.clone();
        left.subtract(&self.reserved);
        left
    }
}

pub(crate) struct Trial<'a> {
    pub shape: &'a Shape<'a>,
    /// Sorted by [`TrialNode::index`].
    pub nodes: Vec<TrialNode<'a>>,
    /// How many of the job's tasks fit on each node.
    slots: Vec<u32>,
    /// The positions of the nodes on which at least one task fits.
    usable: BTreeSet<usize>,
    all_slots: u64,
    /// How many nodes could hold the most tasks that the job needs on one node.
    large_enough: usize,
}

impl<'a> Trial<'a> {
    pub fn new(shape: &'a Shape<'a>, nodes: Vec<TrialNode<'a>>) -> Self {
        let slots = vec![0; nodes.len()];
        let usable = BTreeSet::new();
        let mut trial = Self { shape, nodes, slots, usable, all_slots: 0, large_enough: 0 };
        (0..trial.nodes.len()).for_each(|position| trial.change(position, |_| {}));
        trial
    }

    pub fn position_of(&self, index: usize) -> Option<usize> {
        self.nodes.binary_search_by_key(&index, |node| node.index).ok()
    }

    pub fn change(&mut self, position: usize, change: impl FnOnce(&mut TrialNode<'a>)) {
        let trial_node = &mut self.nodes[position];
        change(trial_node);
        let after = self.shape.slots(trial_node.node, &trial_node.left());
        let before = std::mem::replace(&mut self.slots[position], after);
        let is_large_enough =
            |slots: u32| usize::from(u64::from(slots) >= self.shape.tasks_on_one_node());
        self.large_enough = self.large_enough + is_large_enough(after) - is_large_enough(before);
        self.all_slots = self.all_slots + u64::from(after) - u64::from(before);
        match (before, after) {
            (0, 1..) => drop(self.usable.insert(position)),
            (1.., 0) => drop(self.usable.remove(&position)),
            _ => {}
        }
    }

    /// Returns false if the totals alone show that the job does not fit.
    fn may_fit(&self) -> bool {
        self.large_enough > 0
            && self.all_slots >= self.shape.tasks.into()
            && self.usable.len() >= self.shape.min_nodes as usize
    }

    fn place<'s>(&self, nodes: impl Iterator<Item = &'s usize>) -> Option<Vec<(usize, u32)>> {
        self.shape.place(
            nodes.map(|position| {
                (*position, self.nodes[*position].node, self.nodes[*position].left())
            }),
        )
    }

    pub fn fits(&self) -> bool {
        self.may_fit() && self.place(self.usable.iter()).is_some()
    }

    /// Returns what the job would take on each node that it uses, preferring the nodes with the
    /// lowest `key`.
    pub fn shares(&self, key: impl Fn(usize) -> u32) -> Option<Vec<(usize, Room)>> {
        if !self.may_fit() {
            return None;
        }
        let mut nodes: Vec<usize> = self.usable.iter().copied().collect();
        nodes.sort_by_key(|position| key(self.nodes[*position].index));
        Some(request::shares(self.shape, &self.place(nodes.iter())?, |position| {
            self.nodes[position].left()
        }))
    }
}
