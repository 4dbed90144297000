//! The fewest runs whose room lets a job start.
//!
//! That is a covering problem. One victim is always found where one is enough, and the true least
//! where there are few runs to choose from; otherwise none is chosen that could be spared.

use std::cmp::Reverse;
use std::collections::HashSet;

use onequeue_model::layout::Room;

use crate::floor::Floor;
use crate::run::{LEAVING, Level};
use crate::scheduler::Slot;
use crate::trial::Trial;
use crate::{Id, Run, Setup};

/// How many sets of victims are tried for one job. All those of 12 runs are fewer.
const SETS: usize = 4096;

pub(crate) struct Search<'a, 'b> {
    pub setup: &'a Setup,
    pub jobs: &'a [Slot],
    pub floor: &'a Floor,
    /// Has the room of no victim, until the search has ended.
    pub trial: &'a mut Trial<'b>,
    pub ceiling: Level,
}

impl<'a> Search<'a, '_> {
    /// The runs on a node that may be preempted, each with its share there.
    fn on(&self, node: usize) -> impl Iterator<Item = (Id, &'a Run, &'a Room)> + use<'a> {
        let (setup, jobs, levels) = (self.setup, self.jobs, LEAVING + 1..=self.ceiling);
        self.floor.runs[node].iter().filter_map(move |(id, share)| {
            let run = jobs[*id].run()?;
            levels.contains(&run.level(setup)?).then(|| (*id, run, &run.shares[*share].1))
        })
    }

    fn set(&mut self, id: Id, is_gone: bool) {
        let Some(run) = self.jobs[id].run() else { return };
        for (node, share) in &run.shares {
            let Some(seat) = self.trial.seat_of(*node) else { continue };
            let (change, room) =
                (if is_gone { Room::add } else { Room::subtract }, run.yields(self.setup, share));
            self.trial.change(seat, |seat| change(&mut seat.room, &room));
        }
    }

    /// The first set of `size` that is enough, of no more than `tries`.
    fn enough(&mut self, among: &[Id], size: usize, tries: &mut usize) -> Option<Vec<Id>> {
        if size == 0 {
            *tries -= 1;
            return self.trial.fits().then(Vec::new);
        }
        for (place, id) in among.iter().enumerate().take((among.len() + 1).saturating_sub(size)) {
            if *tries == 0 {
                break;
            }
            self.set(*id, true);
            let rest = self.enough(&among[place + 1..], size - 1, tries);
            self.set(*id, false);
            if let Some(rest) = rest {
                return Some([vec![*id], rest].concat());
            }
        }
        None
    }

    /// Takes runs in this order until the job fits, then spares those that it can.
    fn greedily(&mut self, order: impl Iterator<Item = Id>) -> Vec<Id> {
        let (mut taken, mut seen) = (Vec::new(), HashSet::new());
        for id in order.filter(|id| seen.insert(*id)) {
            self.set(id, true);
            taken.push(id);
            if self.trial.fits() {
                break;
            }
        }
        taken.reverse();
        taken.retain(|id| {
            self.set(*id, false);
            let is_needed = !self.trial.fits();
            if is_needed {
                self.set(*id, true);
            }
            is_needed
        });
        taken.iter().for_each(|id| self.set(*id, false));
        taken
    }

    /// Node by node, those first where one victim makes room for most tasks.
    fn by_node(&self) -> Vec<Id> {
        let shape = self.trial.shape;
        let asked = shape.asked;
        let asks_gres =
            !asked.gres.is_empty() || asked.gpus.is_some() || asked.gpus_per_task.is_some();
        let mut nodes = Vec::new();
        for seat in &self.trial.seats {
            let mut runs: Vec<_> = self.on(seat.place).collect();
            runs.sort_unstable_by_key(|(id, _, it)| {
                (Reverse((asks_gres && !it.gres.is_empty(), it.cpus, it.memory_mb)), *id)
            });
            let (mut room, mut best) = (seat.room.clone(), (0, 0));
            for (count, (_, run, share)) in (1..).zip(&runs) {
                room.add(&run.yields(self.setup, share));
                let mut left = room.clone();
                left.subtract(&seat.owed);
                let slots = shape.slots(seat.node, &left).min(shape.tasks);
                best = if slots > best.0 { (slots, count) } else { best };
            }
            let is_small = u64::from(best.0) < shape.tasks_on_one_node();
            let cost = (best.1 << 20) / (best.0 as usize).max(1);
            nodes.push((
                is_small,
                cost,
                runs.iter().take(best.1).map(|it| it.0).collect::<Vec<_>>(),
            ));
        }
        nodes.sort_by_key(|(is_small, cost, _)| (*is_small, *cost));
        nodes.into_iter().flat_map(|(.., ids)| ids).collect()
    }

    /// The job must fit once all runs up to the ceiling are gone. Leaves the victims' room in the
    /// trial, and returns them with the number of runs that were weighed.
    pub fn choose(mut self) -> (Vec<Id>, usize) {
        // Between equals, as in Slurm: the lower tier, then the job on fewer nodes, then the older.
        let all = self.trial.seats.iter().flat_map(|seat| self.on(seat.place));
        let mut all: Vec<_> =
            all.map(|(id, run, _)| (run.tier(self.setup), run.shares.len(), id)).collect();
        all.sort_unstable();
        all.dedup();
        let all: Vec<Id> = all.into_iter().map(|(.., id)| id).collect();

        let victims = self.enough(&all, 1, &mut all.len()).unwrap_or_else(|| {
            let mut widest = all.clone();
            widest.sort_by_cached_key(|id| Reverse(self.jobs[*id].run().map(Run::cpus)));
            let mut best = self.greedily(self.by_node().into_iter().chain(widest.clone()));
            if self.trial.shape.max_nodes.min(self.trial.shape.tasks) > 1 {
                best = std::cmp::min_by_key(best, self.greedily(widest.into_iter()), Vec::len);
            }
            let mut tries = SETS;
            (2..=best.len().min(12))
                .find_map(|size| self.enough(&all, size, &mut tries))
                .unwrap_or(best)
        });
        victims.iter().for_each(|id| self.set(*id, true));
        (victims, all.len())
    }
}
