//! The room that one pass has promised to jobs that cannot start yet.

use std::borrow::Cow;
use std::ops::Range;

use onequeue_model::layout::Room;

/// One job's promise on one node.
#[derive(Clone)]
pub(crate) struct Promise {
    pub time: Range<i64>,
    pub share: Room,
    /// What the node will have left beside it, and so can give to a job that runs into its time.
    pub spare: Room,
}

pub(crate) struct Plan {
    by_node: Vec<Vec<Promise>>,
    nodes: Vec<usize>,
}

impl Plan {
    pub fn new(nodes: usize) -> Self {
        Self { by_node: vec![Vec::new(); nodes], nodes: Vec::new() }
    }

    pub fn clear(&mut self) {
        self.nodes.drain(..).for_each(|node| self.by_node[node].clear());
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// `room` is what the node has for the job when its time comes.
    pub fn promise(&mut self, node: usize, time: Range<i64>, share: Room, mut room: Room) {
        room.subtract(&share);
        self.by_node[node].push(Promise { time, share, spare: room });
        self.nodes.push(node);
    }

    /// The promises that a job which lasts until `end` runs into.
    pub fn before(&self, node: usize, end: i64) -> impl Iterator<Item = &Promise> {
        self.by_node[node].iter().filter(move |promise| promise.time.start < end)
    }

    /// How much of a node's free room a job can have from now until `end`.
    pub fn open<'a>(&self, node: usize, free: &'a Room, end: i64) -> Cow<'a, Room> {
        let mut room = Cow::Borrowed(free);
        self.before(node, end).for_each(|promise| room.to_mut().limit_to(&promise.spare));
        room
    }

    /// Notes that a job has taken its share until `end`.
    pub fn spend(&mut self, node: usize, share: &Room, end: i64) {
        for promise in self.by_node[node].iter_mut().filter(|it| it.time.start < end) {
            promise.spare.subtract(share);
        }
    }
}
