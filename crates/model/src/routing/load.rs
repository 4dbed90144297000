//! Estimates when a cluster could start a job, from its free nodes, its queue, and the jobs that
//! have been routed to it since it was last polled.

use std::sync::Arc;

use jiff::Timestamp;

use super::fit;
use super::shape::Shape;
use crate::layout::{ClusterLayout, Node, Partition, Room};
use crate::text::roughly;
use crate::{NativeState, PendingReason, Resources, Row, TimeLimit};

/// The run time that is assumed for a job with no limit.
pub(super) const UNLIMITED_SECONDS: i64 = 24 * 3600;

/// When a job could start. A sooner start compares as less.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Start {
    /// `busy` is the share of the cluster's CPUs that are taken, in millionths.
    Now {
        busy: u64,
    },
    Later {
        seconds: i64,
    },
    Unknown,
    /// A clause that says what must pass first.
    Blocked(String),
}

#[derive(Clone, Debug)]
pub struct Load {
    pub layout: Arc<ClusterLayout>,
    /// What is free on each node, less what is booked.
    free: Vec<Room>,
    idle_cpus: u64,
    /// The queue of each partition.
    lines: Vec<Line>,
    /// How many attempts of raced jobs wait on the cluster, or are about to.
    pub raced: u32,
}

#[derive(Clone, Debug, Default)]
struct Line {
    /// The work that waits for want of room, in CPU seconds.
    backlog: u64,
    /// When each running job's limit is reached, and the CPUs that are free by then; ascending.
    ends: Vec<(i64, u64)>,
}

fn seconds(limit: Option<TimeLimit>, partition: &Partition) -> Option<i64> {
    let minutes = match limit {
        Some(TimeLimit::Minutes(minutes)) => Some(minutes),
        Some(TimeLimit::Unlimited) => None,
        Some(TimeLimit::Partition) => partition.max_minutes,
        None => partition.default_minutes.or(partition.max_minutes),
    };
    minutes.map(|minutes| 60 * i64::from(minutes))
}

/// Returns the longest time limit that the job could get on a cluster, or `None` if it may get none.
pub(super) fn time_limit(asked: &Resources, layout: &ClusterLayout) -> Option<i64> {
    if let Some(TimeLimit::Minutes(minutes)) = asked.time_limit {
        return Some(60 * i64::from(minutes));
    }
    let places = fit::partitions(asked, layout).ok()?;
    let partitions = places.into_iter().filter_map(|place| layout.partitions.get(place));
    let limits = partitions.map(|partition| seconds(asked.time_limit, partition));
    limits.collect::<Option<Vec<_>>>()?.into_iter().max()
}

impl Load {
    /// `known` gives what a waiting row asks for, where more is known than its number of CPUs.
    pub fn new<'a>(
        layout: Arc<ClusterLayout>,
        rows: impl IntoIterator<Item = &'a Row>,
        known: impl Fn(&Row) -> Option<Resources>,
        now: Timestamp,
    ) -> Self {
        let mut load = Self {
            free: layout.nodes.iter().map(|node| node.free.clone()).collect(),
            idle_cpus: layout.idle_cpus().into(),
            lines: vec![Line::default(); layout.partitions.len()],
            raced: 0,
            layout: Arc::clone(&layout),
        };
        let all_cpus = layout.cpus();
        for row in rows {
            let placement = &row.placement;
            let names = row.placement.partition.as_deref();
            let first = names.and_then(|names| names.split(',').next());
            // A job that names no partition may go to any.
            let partitions = layout.partitions.iter().enumerate();
            let mut meant =
                partitions.filter(|(_, partition)| first.is_none_or(|name| name == partition.name));
            let Some((place, partition)) = meant.next() else { continue };
            match (&row.state, row.started_at, load.lines.get_mut(place)) {
                (NativeState::Running, Some(start), Some(line)) => {
                    let limit =
                        seconds(placement.time_limit, partition).unwrap_or(UNLIMITED_SECONDS);
                    line.ends.push((start.as_second() + limit, placement.cpus.unwrap_or(1).into()));
                }
                // Some schedulers take a job that can never start, and run others past it.
                (NativeState::Pending, ..) if placement.cpus > Some(all_cpus) => {}
                (NativeState::Pending, ..) if row.pending_reason == PendingReason::Queue => {
                    let tasks = placement.cpus;
                    let time_limit = placement.time_limit;
                    let listed = || Resources { tasks, time_limit, ..Resources::default() };
                    let places: Vec<_> =
                        [place].into_iter().chain(meant.map(|entry| entry.0)).collect();
                    load.book_in(&places, &Shape::of(&known(row).unwrap_or_else(listed)), now);
                }
                _ => {}
            }
        }
        for line in &mut load.lines {
            line.ends.sort_unstable();
            let mut freed = 0;
            for (_, cpus) in &mut line.ends {
                freed += *cpus;
                *cpus = freed;
            }
        }
        load
    }

    /// Whether it is worth asking if the job could start at once.
    pub(super) fn has_idle_cpus_for(&self, asked: &Resources) -> bool {
        Shape::of(asked).cpus() <= self.idle_cpus
    }

    pub fn start(&self, asked: &Resources, now: Timestamp) -> Start {
        let shape = Shape::of(asked);
        let places = fit::partitions(asked, &self.layout);
        let starts = places.into_iter().flatten().map(|place| self.start_in(place, &shape, now));
        starts.min().filter(|_| !asked.has_reservation).unwrap_or(Start::Unknown)
    }

    /// Counts a job that is on its way to the cluster, so that the next job is not given the same
    /// room.
    pub fn book(&mut self, asked: &Resources, now: Timestamp) {
        let places = fit::partitions(asked, &self.layout).unwrap_or_default();
        self.book_in(&places, &Shape::of(asked), now);
    }

    fn book_in(&mut self, places: &[usize], shape: &Shape<'_>, now: Timestamp) {
        if let Some(nodes) = places.iter().find_map(|place| self.room_in(*place, shape, now)) {
            let cpus = |free: &[Room]| -> u64 {
                nodes
                    .iter()
                    .filter_map(|(place, _)| free.get(*place))
                    .map(|room| u64::from(room.cpus))
                    .sum()
            };
            let before = cpus(&self.free);
            shape.occupy(&nodes, &mut self.free);
            self.idle_cpus = self.idle_cpus.saturating_sub(before - cpus(&self.free));
        } else if let Some(place) = places.first()
            && let Some((line, partition)) =
                self.lines.get_mut(*place).zip(self.layout.partitions.get(*place))
        {
            let time = seconds(shape.asked.time_limit, partition).unwrap_or(UNLIMITED_SECONDS);
            line.backlog =
                line.backlog.saturating_add(shape.cpus().saturating_mul(time.unsigned_abs()));
        }
    }

    /// Returns the start of the first maintenance that a run on this node would reach into.
    fn maintenance(&self, node: usize, time: Option<i64>, now: Timestamp) -> Option<Timestamp> {
        let windows = self.layout.maintenance.iter().filter(|window| {
            window.end > now
                && time.is_none_or(|time| window.start.duration_since(now).as_secs() < time)
                && window.nodes.binary_search(&node).is_ok()
        });
        windows.map(|window| window.start).min()
    }

    /// The nodes that could take the job now, were they empty.
    fn usable<'a>(
        &'a self,
        partition: &'a Partition,
        shape: &Shape<'_>,
        now: Timestamp,
    ) -> impl Iterator<Item = (usize, &'a Node)> + use<'a> {
        let least = shape.asked.least_time.map(TimeLimit::Minutes);
        let time = seconds(least.or(shape.asked.time_limit), partition);
        let nodes = self.layout.nodes_of(partition);
        nodes.filter(move |(place, node)| node.up && self.maintenance(*place, time, now).is_none())
    }

    fn room_in(
        &self,
        place: usize,
        shape: &Shape<'_>,
        now: Timestamp,
    ) -> Option<Vec<(usize, u32)>> {
        let (partition, line) = self.layout.partitions.get(place).zip(self.lines.get(place))?;
        if partition.stopped.is_some() || line.backlog > 0 || shape.cpus() > self.idle_cpus {
            return None;
        }
        let usable = self.usable(partition, shape, now);
        shape.place(usable.filter_map(|(place, node)| Some((place, node, self.free.get(place)?))))
    }

    fn start_in(&self, place: usize, shape: &Shape<'_>, now: Timestamp) -> Start {
        let Some((partition, line)) = self.layout.partitions.get(place).zip(self.lines.get(place))
        else {
            return Start::Unknown;
        };
        if self.room_in(place, shape, now).is_some() {
            let all = u64::from(self.layout.cpus()).max(1);
            return Start::Now { busy: all.saturating_sub(self.idle_cpus) * 1_000_000 / all };
        }
        if let Some(state) = &partition.stopped {
            return Start::Blocked(format!(
                "has its partition {} in the state {state}",
                partition.name
            ));
        }
        if partition.has_unlisted_nodes {
            return Start::Unknown;
        }
        if shape
            .place(self.usable(partition, shape, now).map(|(at, node)| (at, node, &node.size)))
            .is_none()
        {
            return Start::Blocked(self.blockage(partition, shape, now));
        }
        let enough = line.ends.partition_point(|(_, freed)| *freed < shape.cpus());
        let end = line.ends.get(enough).or(line.ends.last()).map(|(end, _)| end - now.as_second());
        let cpus: u64 =
            self.usable(partition, shape, now).map(|(_, node)| u64::from(node.size.cpus)).sum();
        let ahead = i64::try_from(line.backlog / cpus.max(1)).unwrap_or(i64::MAX);
        // With nothing running yet, the jobs that fill the partition are assumed to be like this
        // one.
        let alike = || seconds(shape.asked.time_limit, partition).unwrap_or(UNLIMITED_SECONDS);
        Start::Later { seconds: end.unwrap_or_else(alike).max(0).saturating_add(ahead) }
    }

    fn blockage(&self, partition: &Partition, shape: &Shape<'_>, now: Timestamp) -> String {
        let time = seconds(shape.asked.time_limit, partition);
        let begins =
            partition.nodes.iter().filter_map(|node| self.maintenance(*node, time, now)).min();
        match begins.map(|begins| begins.duration_since(now).as_secs()) {
            Some(..=0) => "is in maintenance".to_owned(),
            Some(left) => format!(
                "has maintenance in {}, and the job's time limit reaches into it",
                roughly(left)
            ),
            None => {
                "has too many of the nodes that the job needs down, drained or reserved".to_owned()
            }
        }
    }
}
