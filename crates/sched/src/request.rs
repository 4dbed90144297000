//! A job's request in one partition, after that partition's defaults and limits are applied.

use std::collections::HashMap;

use onequeue_model::layout::Room;
use onequeue_model::routing::{RuledOut, Shape, fit};
use onequeue_model::text::counted;
use onequeue_model::{Resources, TimeLimit};

use crate::Setup;

/// A request without its time limit, so that jobs which differ only in their limits share one.
pub(crate) struct PartitionRequest {
    pub partition: usize,
    pub resources: Resources,
    pub cpus: u64,
    pub nodes: u32,
    /// Whether enough suitable nodes are up.
    pub is_possible: bool,
}

/// The distinct requests seen so far. Jobs refer to them by index.
#[derive(Default)]
pub(crate) struct Requests {
    pub all: Vec<PartitionRequest>,
    known: HashMap<(usize, Resources), usize>,
}

fn in_partition(setup: &Setup, index: usize, asked: &Resources) -> Resources {
    let partition = &setup.layout.partitions[index];
    let rules = &setup.rules[index];
    let mut resources = Resources { time_limit: None, least_time: None, ..asked.clone() };
    resources.partition = Some(partition.name.clone());
    resources.exclusive |= rules.whole_nodes;
    resources.max_nodes = resources.max_nodes.into_iter().chain(partition.max_nodes).min();
    resources.min_nodes = resources.min_nodes.or(Some(rules.min_nodes).filter(|least| *least > 1));
    if !setup.counts_memory {
        resources.memory_mb = None;
        resources.memory_per_cpu_mb = None;
    } else if resources.memory_mb.or(resources.memory_per_cpu_mb).is_none() {
        resources.memory_mb = rules.default_memory_mb;
        resources.memory_per_cpu_mb = rules.default_memory_per_cpu_mb;
    }
    resources
}

fn time_limit(setup: &Setup, index: usize, asked: &Resources) -> Option<i64> {
    let partition = &setup.layout.partitions[index];
    let minutes = match asked.time_limit {
        Some(TimeLimit::Minutes(minutes)) => Some(minutes),
        Some(_) => None,
        None => partition.default_minutes,
    };
    minutes.into_iter().chain(partition.max_minutes).min().map(|minutes| 60 * i64::from(minutes))
}

impl Requests {
    /// Returns the request's index and the time limit in seconds, for each partition that could run
    /// the job.
    pub fn of(
        &mut self,
        setup: &Setup,
        asked: &Resources,
    ) -> Result<Vec<(usize, Option<i64>)>, RuledOut> {
        let strict = Resources { has_qos: false, has_reservation: false, ..asked.clone() };
        let mut found = Vec::new();
        let mut first_error = None;
        for index in fit::partitions(&strict, &setup.layout)? {
            match self.intern(setup, index, in_partition(setup, index, &strict)) {
                Ok(request) => found.push((request, time_limit(setup, index, asked))),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        let unknown = || RuledOut::new("", "has no such partition");
        if found.is_empty() { Err(first_error.unwrap_or_else(unknown)) } else { Ok(found) }
    }

    fn intern(
        &mut self,
        setup: &Setup,
        index: usize,
        resources: Resources,
    ) -> Result<usize, RuledOut> {
        let key = (index, resources);
        if let Some(known) = self.known.get(&key) {
            return Ok(*known);
        }
        let layout = &setup.layout;
        let shape = Shape::of(&key.1);
        let partition = &layout.partitions[index];
        let min_nodes = setup.rules[index].min_nodes;
        fit::partitions(&key.1, layout)?;
        if shape.min_nodes < min_nodes {
            let min_nodes = counted(min_nodes, "node");
            let name = &partition.name;
            return Err(RuledOut::new(
                "",
                format!("gives no less than {min_nodes} in partition {name}"),
            ));
        }
        let up = layout.nodes_of(partition).filter(|(_, node)| node.up);
        self.all.push(PartitionRequest {
            partition: index,
            resources: key.1.clone(),
            cpus: shape.cpus(),
            nodes: shape.min_nodes,
            is_possible: shape
                .place(up.map(|(node_index, node)| (node_index, node, &node.size)))
                .is_some(),
        });
        self.known.insert(key, self.all.len() - 1);
        Ok(self.all.len() - 1)
    }
}

/// Returns the resources that a job takes on each node, given its number of tasks on each.
pub(crate) fn shares(
    shape: &Shape<'_>,
    placement: &[(usize, u32)],
    room: impl Fn(usize) -> Room,
) -> Vec<(usize, Room)> {
    let mut left: Vec<Room> = placement.iter().map(|(node, _)| room(*node)).collect();
    let mut shares: Vec<_> = placement.iter().map(|(node, _)| *node).zip(left.clone()).collect();
    let tasks: Vec<_> = placement.iter().map(|(_, tasks)| *tasks).enumerate().collect();
    shape.occupy(&tasks, &mut left);
    for ((_, share), left) in shares.iter_mut().zip(&left) {
        share.subtract(left);
        share.gres.retain(|gres| gres.count > 0);
    }
    shares.sort_unstable_by_key(|(node, _)| *node);
    shares
}
