//! The backfill reservations of one pass: resources held for jobs that cannot start yet.

use std::borrow::Cow;
use std::ops::Range;

use onequeue_model::layout::Room;

/// One job's reservation on one node.
#[derive(Clone)]
pub(crate) struct Reservation {
    pub time: Range<i64>,
    pub share: Room,
    /// What the node has left during the reservation. A job that overlaps the reservation may use
    /// this much.
    pub spare: Room,
}

pub(crate) struct Reservations {
    by_node: Vec<Vec<Reservation>>,
    nodes: Vec<usize>,
}

impl Reservations {
    pub fn new(nodes: usize) -> Self {
        Self { by_node: vec![Vec::new(); nodes], nodes: Vec::new() }
    }

    pub fn clear(&mut self) {
        self.nodes.drain(..).for_each(|node| self.by_node[node].clear());
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Reserves `share`. `room` is what the node will have available at the start of `time`.
    pub fn reserve(&mut self, node: usize, time: Range<i64>, share: Room, mut room: Room) {
        room.subtract(&share);
        self.by_node[node].push(Reservation { time, share, spare: room });
        self.nodes.push(node);
    }

    /// Returns the node's reservations that start before `end`.
    pub fn before(&self, node: usize, end: i64) -> impl Iterator<Item = &Reservation> {
        self.by_node[node].iter().filter(move |reservation| reservation.time.start < end)
    }

    /// Returns how much of a node's free resources a job can use from now until `end`.
    pub fn available<'a>(&self, node: usize, free: &'a Room, end: i64) -> Cow<'a, Room> {
        let mut room = Cow::Borrowed(free);
        self.before(node, end).for_each(|reservation| room.to_mut().limit_to(&reservation.spare));
        room
    }

    /// Records that a job uses `share` until `end`, which leaves less beside the reservations that
    /// it overlaps.
    pub fn spend(&mut self, node: usize, share: &Room, end: i64) {
        for reservation in
            self.by_node[node].iter_mut().filter(|reservation| reservation.time.start < end)
        {
            reservation.spare.subtract(share);
        }
    }
}
