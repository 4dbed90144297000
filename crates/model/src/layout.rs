//! A cluster's nodes and partitions, and how much of them is free, as the scheduler last reported.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Gres;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterLayout {
    pub nodes: Vec<Node>,
    pub partitions: Vec<Partition>,
    pub maintenance: Vec<Maintenance>,
    /// A submit plugin may give a job a partition.
    pub rewrites_jobs: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub features: Vec<String>,
    pub size: Room,
    pub free: Room,
    /// The node takes new jobs: it is not down, drained or reserved.
    pub up: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Room {
    pub cpus: u32,
    pub memory_mb: u64,
    pub gres: Vec<Gres>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partition {
    pub name: String,
    pub is_default: bool,
    /// The partition's jobs go before the jobs of a lower tier, and may preempt them.
    pub tier: u32,
    /// The scheduler's name for the partition's state, if the partition starts no jobs.
    pub stopped: Option<String>,
    pub max_minutes: Option<u32>,
    pub default_minutes: Option<u32>,
    pub max_nodes: Option<u32>,
    /// Indices into [`ClusterLayout::nodes`].
    pub nodes: Vec<usize>,
    /// The partition has nodes that were not listed, so its known hardware rules no job out.
    pub has_unlisted_nodes: bool,
}

/// A time for which some nodes are kept free of jobs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Maintenance {
    pub start: Timestamp,
    pub end: Timestamp,
    /// Indices into [`ClusterLayout::nodes`], ascending.
    pub nodes: Vec<usize>,
}

impl ClusterLayout {
    pub fn nodes_of<'a>(
        &'a self,
        partition: &'a Partition,
    ) -> impl Iterator<Item = (usize, &'a Node)> {
        partition.nodes.iter().filter_map(|place| Some((*place, self.nodes.get(*place)?)))
    }

    pub fn cpus(&self) -> u32 {
        self.nodes.iter().fold(0, |sum, node| sum.saturating_add(node.size.cpus))
    }

    pub fn idle_cpus(&self) -> u32 {
        let up = self.nodes.iter().filter(|node| node.up);
        up.fold(0, |sum, node| sum.saturating_add(node.free.cpus))
    }
}

impl Gres {
    pub fn is_same_kind(&self, other: &Self) -> bool {
        self.name == other.name && self.model == other.model
    }

    fn serves(&self, asked: &Self) -> bool {
        let same = |a: &str, b: &str| a.eq_ignore_ascii_case(b);
        let is_model = |asked: &String| self.model.as_ref().is_some_and(|own| same(own, asked));
        same(&self.name, &asked.name) && asked.model.as_ref().is_none_or(is_model)
    }
}

impl Room {
    pub fn add(&mut self, other: &Self) {
        self.cpus = self.cpus.saturating_add(other.cpus);
        self.memory_mb = self.memory_mb.saturating_add(other.memory_mb);
        for more in &other.gres {
            match self.gres.iter_mut().find(|own| own.is_same_kind(more)) {
                Some(own) => own.count = own.count.saturating_add(more.count),
                None => self.gres.push(more.clone()),
            }
        }
    }

    /// Subtracts each resource, and stops at zero.
    pub fn subtract(&mut self, other: &Self) {
        self.cpus = self.cpus.saturating_sub(other.cpus);
        self.memory_mb = self.memory_mb.saturating_sub(other.memory_mb);
        for less in &other.gres {
            if let Some(own) = self.gres.iter_mut().find(|own| own.is_same_kind(less)) {
                own.count = own.count.saturating_sub(less.count);
            }
        }
    }

    /// Lowers each resource to no more than `other` has.
    pub fn limit_to(&mut self, other: &Self) {
        self.cpus = self.cpus.min(other.cpus);
        self.memory_mb = self.memory_mb.min(other.memory_mb);
        for own in &mut self.gres {
            let most = other.gres.iter().find(|gres| gres.is_same_kind(own));
            own.count = own.count.min(most.map_or(0, |gres| gres.count));
        }
    }

    /// Returns the amount of the generic resource that is asked for.
    pub fn count_of(&self, asked: &Gres) -> u64 {
        let serving = self.gres.iter().filter(|own| own.serves(asked));
        serving.fold(0, |sum, own| sum.saturating_add(own.count))
    }

    /// Takes up to `count` of the generic resource that is asked for. Returns how many were
    /// missing.
    pub fn take(&mut self, asked: &Gres, mut count: u64) -> u64 {
        for own in self.gres.iter_mut().filter(|own| own.serves(asked)) {
            let taken = own.count.min(count);
            own.count -= taken;
            count -= taken;
        }
        count
    }
}
