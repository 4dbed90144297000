//! The order in which a scheduler tries its waiting jobs, and what their priorities are made of.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use crate::layout::{ClusterLayout, Partition};
use crate::{NativeState, PendingReason, Row};

/// One term of a priority.
#[derive(Clone, Debug, PartialEq)]
pub struct Factor {
    pub name: &'static str,
    /// A term without a weight and a value is a plain number of points.
    pub weight: Option<u32>,
    /// From 0 to 1.
    pub value: Option<f64>,
    pub points: f64,
    /// What the value comes from.
    pub basis: Option<String>,
}

/// A waiting job's priority in one partition.
#[derive(Clone, Debug, PartialEq)]
pub struct Score {
    pub native_id: String,
    pub partition: String,
    pub priority: u32,
    pub factors: Vec<Factor>,
}

/// A waiting job's place in the request.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    pub row: &'a Row,
    /// Counts from 1. `None` for a job that waits for more than its turn, and so is ahead of no
    /// other job.
    pub number: Option<usize>,
    /// The partition of the highest tier among the partitions that the job waits in.
    pub partition: &'a Partition,
    pub priority: u32,
    pub score: Option<&'a Score>,
}

/// Returns the waiting jobs from first to last. Held jobs have no place, and nor have the jobs of a
/// scheduler that gives no priority. A job's score, if it has one, is newer than its row and tells
/// its partitions apart.
pub fn order<'a>(
    rows: &'a [Row],
    layout: &'a ClusterLayout,
    scores: &'a [Score],
) -> Vec<Place<'a>> {
    let scores: HashMap<_, _> =
        scores.iter().map(|score| ((&*score.native_id, &*score.partition), score)).collect();
    let place = |row: &'a Row| {
        let names = row.placement.partition.as_deref()?;
        let named = layout
            .partitions
            .iter()
            .filter(|partition| names.split(',').any(|n| n == partition.name));
        let places = named.filter_map(|partition| {
            let score = |id| scores.get(&(id, &*partition.name)).copied();
            // An array's waiting tasks have one score, under the array's id.
            let array = || {
                score(row.native_id.bare_array()?)
                    .filter(|score| Some(score.priority) == row.priority)
            };
            let score = score(row.native_id.as_str()).or_else(array);
            Some(Place {
                row,
                number: None,
                partition,
                priority: score.map(|score| score.priority).or(row.priority)?,
                score,
            })
        });
        places.min_by_key(|place| Reverse((place.partition.tier, place.priority)))
    };
    let waiting = rows.iter().filter(|row| row.state == NativeState::Pending);
    let mut places: Vec<_> = waiting.filter_map(place).collect();
    places.sort_by_cached_key(|Place { row, partition, priority, .. }| {
        let id = row.native_id.bare_number();
        (Reverse((partition.tier, *priority)), row.submitted_at, id, row.array_index)
    });
    let in_line =
        places.iter_mut().filter(|place| place.row.pending_reason == PendingReason::Queue);
    in_line.zip(1..).for_each(|(place, number)| place.number = Some(number));
    places
}

impl Partition {
    pub fn shares_nodes_with(&self, other: &Self) -> bool {
        let own: HashSet<&usize> = self.nodes.iter().collect();
        other.nodes.iter().any(|node| own.contains(node))
    }
}
