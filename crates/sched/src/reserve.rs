//! The earliest time at which a job is sure to fit, by the time limits.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use onequeue_model::route::Shape;

use crate::Id;
use crate::pass::Pass;
use crate::run::{Level, UNLIMITED};
use crate::scheduler::Choice;
use crate::trial::{Seat, Trial};

/// What gives a seat more room.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Release {
    /// A run, and the place of its share.
    Run(Id, usize),
    /// By its place among the node's promises.
    Promise(usize),
}

impl<'a> Pass<'a> {
    /// The partition's nodes, with the runs up to `ceiling` gone, for a job that lasts until `end`.
    pub(crate) fn seats(&self, partition: usize, ceiling: Level, end: i64) -> Vec<Seat<'a>> {
        let layout = &self.setup.layout;
        let up = layout.nodes_of(&layout.partitions[partition]).filter(|(_, node)| node.up);
        let seat = |(place, node)| {
            let room = self.floor.cleared(place, ceiling);
            let mut seat = Seat { place, node, room, owed: Default::default() };
            self.plan.before(place, end).for_each(|promise| seat.owed.add(&promise.share));
            seat
        };
        up.map(seat).collect()
    }

    /// Promises the job what it would take of the trial's nodes. False if it does not fit.
    pub(crate) fn promise(&mut self, trial: &Trial<'_>, choice: &Choice, start: i64) -> bool {
        // Nodes that are idle now are left to backfill where others will do.
        let Some(shares) = trial.shares(|node| self.floor.free[node].cpus) else { return false };
        for (seat, share) in shares {
            let (seat, end) = (&trial.seats[seat], start + choice.limit.unwrap_or(UNLIMITED));
            self.plan.promise(seat.place, start..end, share, seat.left());
        }
        true
    }

    /// Keeps room for the job from then on. Nothing if only a suspended job's end would make room.
    pub(crate) fn reserve(&mut self, choice: &Choice) -> Option<i64> {
        let (setup, ask) = (self.setup, &self.asks[choice.ask]);
        let (shape, ceiling) = (Shape::of(&ask.resources), self.ceiling(ask.partition));
        let mut trial = Trial::new(&shape, self.seats(ask.partition, ceiling, i64::MAX));
        let mut releases = Vec::new();
        for (index, seat) in trial.seats.iter().enumerate() {
            for (id, share) in &self.floor.runs[seat.place] {
                let end = self.jobs[*id].run().and_then(|run| run.end());
                releases.extend(end.map(|end| Reverse((end, index, Release::Run(*id, *share)))));
            }
            let promises = self.plan.before(seat.place, i64::MAX).enumerate();
            releases.extend(
                promises.map(|(at, it)| Reverse((it.time.end, index, Release::Promise(at)))),
            );
        }
        let (mut releases, mut start) = (BinaryHeap::from(releases), self.now);
        loop {
            let next = releases.peek().map(|Reverse((time, ..))| *time);
            if next.is_none_or(|next| next > start) && self.promise(&trial, choice, start) {
                return Some(start);
            }
            let Reverse((time, seat, release)) = releases.pop()?;
            start = start.max(time);
            trial.change(seat, |seat| match release {
                Release::Run(id, share) => {
                    let Some(run) = self.jobs[id].run() else { return };
                    let share = &run.shares[share].1;
                    seat.room.add(share);
                    if run.level(setup).is_some_and(|level| level <= ceiling) {
                        seat.room.subtract(&run.yields(setup, share));
                    }
                }
                Release::Promise(at) => {
                    let promise = self.plan.before(seat.place, i64::MAX).nth(at);
                    promise.into_iter().for_each(|it| seat.owed.subtract(&it.share));
                }
            });
        }
    }
}
