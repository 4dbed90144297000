//! Whether one job would fit, while runs are taken off a partition's nodes and put back.

use std::collections::BTreeSet;

use onequeue_model::layout::{Node, Room};
use onequeue_model::route::Shape;

use crate::ask;

/// One node of the trial.
pub(crate) struct Seat<'a> {
    pub place: usize,
    pub node: &'a Node,
    pub room: Room,
    /// What is promised to others. It can be more than the room.
    pub owed: Room,
}

impl Seat<'_> {
    pub fn left(&self) -> Room {
        let mut left = self.room.clone();
        left.subtract(&self.owed);
        left
    }
}

pub(crate) struct Trial<'a> {
    pub shape: &'a Shape<'a>,
    /// By ascending place.
    pub seats: Vec<Seat<'a>>,
    /// For each seat, the tasks that fit there.
    slots: Vec<u32>,
    offering: BTreeSet<usize>,
    all_slots: u64,
    /// The seats that could be its fullest node.
    roomy: usize,
}

impl<'a> Trial<'a> {
    pub fn new(shape: &'a Shape<'a>, seats: Vec<Seat<'a>>) -> Self {
        let (slots, offering) = (vec![0; seats.len()], BTreeSet::new());
        let mut trial = Self { shape, seats, slots, offering, all_slots: 0, roomy: 0 };
        (0..trial.seats.len()).for_each(|seat| trial.change(seat, |_| {}));
        trial
    }

    pub fn seat_of(&self, place: usize) -> Option<usize> {
        self.seats.binary_search_by_key(&place, |seat| seat.place).ok()
    }

    pub fn change(&mut self, index: usize, change: impl FnOnce(&mut Seat<'a>)) {
        let seat = &mut self.seats[index];
        change(seat);
        let now = self.shape.slots(seat.node, &seat.left());
        let before = std::mem::replace(&mut self.slots[index], now);
        let is_roomy = |slots: u32| usize::from(u64::from(slots) >= self.shape.tasks_on_one_node());
        self.roomy = self.roomy + is_roomy(now) - is_roomy(before);
        self.all_slots = self.all_slots + u64::from(now) - u64::from(before);
        match (before, now) {
            (0, 1..) => drop(self.offering.insert(index)),
            (1.., 0) => drop(self.offering.remove(&index)),
            _ => {}
        }
    }

    /// False where the totals alone rule it out.
    fn may_fit(&self) -> bool {
        self.roomy > 0
            && self.all_slots >= self.shape.tasks.into()
            && self.offering.len() >= self.shape.min_nodes as usize
    }

    fn place<'s>(&self, seats: impl Iterator<Item = &'s usize>) -> Option<Vec<(usize, u32)>> {
        self.shape.place(seats.map(|at| (*at, self.seats[*at].node, self.seats[*at].left())))
    }

    pub fn fits(&self) -> bool {
        self.may_fit() && self.place(self.offering.iter()).is_some()
    }

    /// Its share of each seat that it would take, trying those with the lowest `key` first.
    pub fn shares(&self, key: impl Fn(usize) -> u32) -> Option<Vec<(usize, Room)>> {
        let mut seats: Vec<usize> =
            self.may_fit().then_some(&self.offering)?.iter().copied().collect();
        seats.sort_by_key(|seat| key(self.seats[*seat].place));
        Some(ask::shares(self.shape, &self.place(seats.iter())?, |seat| self.seats[seat].left()))
    }
}
