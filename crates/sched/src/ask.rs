//! What a job needs of one partition, once that partition's defaults and limits are applied.

use std::collections::HashMap;

use onequeue_model::layout::Room;
use onequeue_model::route::{RuledOut, Shape, fit};
use onequeue_model::text::counted;
use onequeue_model::{Resources, TimeLimit};

use crate::Setup;

/// Jobs that differ only in their time share one.
pub(crate) struct Ask {
    pub partition: usize,
    pub resources: Resources,
    pub cpus: u64,
    pub nodes: u32,
    /// Enough of the nodes that it needs are up.
    pub is_possible: bool,
}

#[derive(Default)]
pub(crate) struct Asks {
    pub all: Vec<Ask>,
    known: HashMap<(usize, Resources), usize>,
}

fn in_partition(setup: &Setup, place: usize, asked: &Resources) -> Resources {
    let (partition, rules) = (&setup.layout.partitions[place], &setup.rules[place]);
    let mut own = Resources { time_limit: None, least_time: None, ..asked.clone() };
    own.partition = Some(partition.name.clone());
    own.exclusive |= rules.whole_nodes;
    own.max_nodes = own.max_nodes.into_iter().chain(partition.max_nodes).min();
    own.min_nodes = own.min_nodes.or(Some(rules.min_nodes).filter(|least| *least > 1));
    if !setup.counts_memory {
        (own.memory_mb, own.memory_per_cpu_mb) = (None, None);
    } else if own.memory_mb.or(own.memory_per_cpu_mb).is_none() {
        own.memory_mb = rules.default_memory_mb;
        own.memory_per_cpu_mb = rules.default_memory_per_cpu_mb;
    }
    own
}

fn time_limit(setup: &Setup, place: usize, asked: &Resources) -> Option<i64> {
    let partition = &setup.layout.partitions[place];
    let minutes = match asked.time_limit {
        Some(TimeLimit::Minutes(minutes)) => Some(minutes),
        Some(_) => None,
        None => partition.default_minutes,
    };
    minutes.into_iter().chain(partition.max_minutes).min().map(|it| 60 * i64::from(it))
}

impl Asks {
    /// For each partition that could run the job, its ask and its time limit in seconds.
    pub fn of(
        &mut self,
        setup: &Setup,
        asked: &Resources,
    ) -> Result<Vec<(usize, Option<i64>)>, RuledOut> {
        let strict = Resources { has_qos: false, has_reservation: false, ..asked.clone() };
        let (mut found, mut objection) = (Vec::new(), None);
        for place in fit::partitions(&strict, &setup.layout)? {
            match self.intern(setup, place, in_partition(setup, place, &strict)) {
                Ok(ask) => found.push((ask, time_limit(setup, place, asked))),
                Err(why) => objection = objection.or(Some(why)),
            }
        }
        let unknown = || RuledOut::new("", "has no such partition");
        if found.is_empty() { Err(objection.unwrap_or_else(unknown)) } else { Ok(found) }
    }

    fn intern(&mut self, setup: &Setup, place: usize, own: Resources) -> Result<usize, RuledOut> {
        let key = (place, own);
        if let Some(known) = self.known.get(&key) {
            return Ok(*known);
        }
        let (layout, shape) = (&setup.layout, Shape::of(&key.1));
        let (partition, least) = (&layout.partitions[place], setup.rules[place].min_nodes);
        fit::partitions(&key.1, layout)?;
        if shape.min_nodes < least {
            let (least, name) = (counted(least, "node"), &partition.name);
            return Err(RuledOut::new(
                "",
                format!("gives no less than {least} in partition {name}"),
            ));
        }
        let up = layout.nodes_of(partition).filter(|(_, node)| node.up);
        self.all.push(Ask {
            partition: place,
            resources: key.1.clone(),
            cpus: shape.cpus(),
            nodes: shape.min_nodes,
            is_possible: shape.place(up.map(|(at, node)| (at, node, &node.size))).is_some(),
        });
        self.known.insert(key, self.all.len() - 1);
        Ok(self.all.len() - 1)
    }
}

/// What a job that is laid on these nodes takes of each one's room.
pub(crate) fn shares(
    shape: &Shape<'_>,
    places: &[(usize, u32)],
    room: impl Fn(usize) -> Room,
) -> Vec<(usize, Room)> {
    let mut left: Vec<Room> = places.iter().map(|(node, _)| room(*node)).collect();
    let mut shares: Vec<_> = places.iter().map(|(node, _)| *node).zip(left.clone()).collect();
    let tasks: Vec<_> = places.iter().map(|(_, tasks)| *tasks).enumerate().collect();
    shape.occupy(&tasks, &mut left);
    for ((_, share), left) in shares.iter_mut().zip(&left) {
        share.subtract(left);
        share.gres.retain(|gres| gres.count > 0);
    }
    shares.sort_unstable_by_key(|(node, _)| *node);
    shares
}
