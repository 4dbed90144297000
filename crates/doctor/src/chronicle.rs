//! What the daemon remembers of one cluster: its nodes' sizes, and the changes of its settings.
//!
//! The ledger stores these types as JSON: a new field needs a default.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::{SignedDuration, Timestamp};
use onequeue_model::layout::{ClusterLayout, Room};
use onequeue_slurm_syntax::conf::Conf;
use onequeue_slurm_syntax::replies::health::Keys;
use serde::{Deserialize, Serialize};

use crate::evidence::Slurm;

/// A smaller size that has lasted so long is the usual one, and a node that is gone is forgotten.
pub(crate) const ACCEPTED_AFTER_DAYS: i64 = 30;
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(24 * ACCEPTED_AFTER_DAYS);
const MAX_CHANGES: usize = 2000;
const MAX_SETTINGS: usize = 50_000;
/// Adapters give at least this for an amount that the scheduler does not state.
const UNTOLD: u64 = u32::MAX as u64;
/// What a kernel reports varies a little from one boot to the next.
const MEMORY_SLACK_MB: u64 = 16;
/// These change by themselves, or only sum up others.
const NO_SETTINGS: [&str; 8] =
    ["NEXT_JOB_ID", "HASH_VAL", "BOOT_TIME", "TotalCPUs", "TotalNodes", "TRES", "State", "Reason"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Chronicle {
    nodes: BTreeMap<String, Node>,
    settings: Snapshot,
    /// Oldest first.
    pub(crate) changes: Vec<Change>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Resource {
    Cpus,
    Gpus,
    MemoryMb,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
struct Node {
    seen_at: Timestamp,
    usual: BTreeMap<Resource, u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    drops: BTreeMap<Resource, Dip>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Dip {
    /// It happened between these two looks.
    pub after: Timestamp,
    pub by: Timestamp,
    pub from: u64,
    pub to: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Change {
    pub seen_at: Timestamp,
    pub key: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// The settings at one moment, by their source. One that could not be read is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot(BTreeMap<String, Keys>);

/// Each setting comes with the words that say whose it is.
fn keys<'a>(all: impl Iterator<Item = (String, &'a String, &'a String)>) -> Keys {
    let is_setting = |key: &str| {
        !NO_SETTINGS.iter().any(|it| key.eq_ignore_ascii_case(it)) && !key.ends_with("Pass")
    };
    let all = all.filter(|(_, key, _)| is_setting(key)).take(MAX_SETTINGS);
    all.map(|(of, key, value)| (format!("{key:.60}{of}"), format!("{value:.200}"))).collect()
}

impl Snapshot {
    /// Its `NodeName` lines, which say what no controller does: whether a size was declared.
    pub fn of_file(conf: Option<&Conf>) -> Self {
        let source = conf.filter(|conf| conf.unread.is_empty()).map(|conf| {
            let nodes = conf.nodes.iter().flat_map(|line| {
                let of = format!(" of NodeName={:.100}", line.head.value);
                line.settings.0.iter().map(move |it| (of.clone(), &it.key, &it.value))
            });
            ("file".to_owned(), keys(nodes))
        });
        Self(source.into_iter().collect())
    }

    pub fn of(slurm: &Slurm) -> Self {
        let mut snapshot = Self::of_file(slurm.own_conf());
        if let Some(controller) = &slurm.controller {
            let own = controller.settings.iter().map(|(key, value)| (String::new(), key, value));
            let partitions = controller.partitions.iter().flat_map(|keys| {
                let name = keys.get("PartitionName").map_or("", String::as_str);
                keys.iter()
                    .map(move |(key, value)| (format!(" of partition {name:.60}"), key, value))
            });
            snapshot.0.insert("controller".to_owned(), keys(own.chain(partitions)));
        }
        snapshot
    }
}

/// The amounts that are known.
fn amounts(size: &Room) -> impl Iterator<Item = (Resource, u64)> {
    let gpus = size.gres.iter().filter(|gres| gres.name.eq_ignore_ascii_case("gpu"));
    let all = [
        (Resource::Cpus, size.cpus.into()),
        (Resource::Gpus, gpus.fold(0, |sum, gres| gres.count.saturating_add(sum))),
        (Resource::MemoryMb, size.memory_mb),
    ];
    all.into_iter()
        .filter(|(kind, amount)| *amount < UNTOLD && (*amount > 0 || *kind == Resource::Gpus))
}

impl Node {
    /// Returns whether its size is news.
    fn observe(&mut self, kind: Resource, amount: u64, now: Timestamp) -> bool {
        let before = (self.usual.get(&kind).copied(), self.drops.get(&kind).copied());
        let usual = self.usual.entry(kind).or_insert(amount);
        let slack = if kind == Resource::MemoryMb { MEMORY_SLACK_MB } else { 0 };
        match before.1.filter(|dip| dip.to.abs_diff(amount) <= slack) {
            Some(dip) if now.duration_since(dip.by) < KEPT_FOR => {}
            None if amount + slack < *usual => {
                let dip = Dip { after: self.seen_at, by: now, from: *usual, to: amount };
                self.drops.insert(kind, dip);
            }
            lasted => {
                *usual = if lasted.is_some() { amount } else { amount.max(*usual) };
                self.drops.remove(&kind);
            }
        }
        before != (self.usual.get(&kind).copied(), self.drops.get(&kind).copied())
    }
}

impl Chronicle {
    /// Returns whether any node's size is news.
    pub fn observe_nodes(&mut self, layout: &ClusterLayout, now: Timestamp) -> bool {
        let mut is_news = false;
        for seen in &layout.nodes {
            let node = self.nodes.entry(seen.name.clone()).or_default();
            for (kind, amount) in amounts(&seen.size) {
                is_news |= node.observe(kind, amount, now);
            }
            node.seen_at = now;
        }
        self.nodes.retain(|_, node| now.duration_since(node.seen_at) < KEPT_FOR);
        is_news
    }

    pub fn observe_settings(&mut self, Snapshot(sources): Snapshot, now: Timestamp) {
        for (source, new) in sources {
            if let Some(old) = self.settings.0.get(&source) {
                let keys: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
                let changed = keys.into_iter().filter(|key| old.get(*key) != new.get(*key));
                self.changes.extend(changed.map(|key| Change {
                    seen_at: now,
                    key: key.clone(),
                    from: old.get(key).cloned(),
                    to: new.get(key).cloned(),
                }));
            }
            self.settings.0.insert(source, new);
        }
        self.changes.retain(|change| now.duration_since(change.seen_at) < 2 * KEPT_FOR);
        self.changes.drain(..self.changes.len().saturating_sub(MAX_CHANGES));
    }

    pub(crate) fn knows_settings(&self) -> bool {
        !self.settings.0.is_empty()
    }

    /// Those of the nodes that the layout still has.
    pub(crate) fn dips(&self, layout: &ClusterLayout) -> Vec<(&str, Resource, Dip)> {
        let present: HashSet<&String> = layout.nodes.iter().map(|node| &node.name).collect();
        let nodes = self.nodes.iter().filter(|(name, _)| present.contains(name));
        nodes
            .flat_map(|(name, node)| {
                node.drops.iter().map(|(kind, dip)| (name.as_str(), *kind, *dip))
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use onequeue_model::layout;
    use onequeue_slurm_syntax::units;

    use super::*;

    fn day(day: i64) -> Timestamp {
        Timestamp::from_second(day * 86_400).unwrap()
    }

    /// The drops that stand after these looks at one node: the day, CPUs, GRES and memory.
    fn dips(looks: &[(i64, u32, &str, u64)]) -> Vec<(Resource, Dip)> {
        let (mut chronicle, mut layout) = (Chronicle::default(), ClusterLayout::default());
        for &(at, cpus, gres, memory_mb) in looks {
            let size = Room { cpus, memory_mb, gres: units::gres(gres) };
            layout.nodes = vec![layout::Node { size, ..Default::default() }];
            chronicle.observe_nodes(&layout, day(at));
        }
        chronicle.dips(&layout).into_iter().map(|(_, kind, dip)| (kind, dip)).collect()
    }

    #[test]
    fn drop_keeps_the_time_at_which_it_was_first_seen() {
        let looks = [(1, 8, "gpu:2", 900), (2, 8, "gpu:2", 900), (3, 8, "", 500), (9, 8, "", 500)];
        let dip = |from, to| Dip { after: day(2), by: day(3), from, to };
        assert_eq!(
            dips(&looks),
            [(Resource::Gpus, dip(2, 0)), (Resource::MemoryMb, dip(900, 500))]
        );
    }

    #[test]
    fn drop_ends_when_it_is_mended_or_has_lasted_a_month() {
        assert_eq!(dips(&[(1, 8, "", 1), (2, 1, "", 1), (3, 8, "", 1)]), []);
        assert_eq!(
            dips(&[(1, 8, "", 1), (2, 4, "", 1), (20, 4, "", 1), (33, 4, "", 1), (34, 4, "", 1)]),
            []
        );
        assert_eq!(dips(&[(1, 8, "", 1), (2, 1, "", 1), (3, 4, "", 1)])[0].1.to, 4);
    }

    #[test]
    fn amount_that_is_untold_or_barely_less_is_no_drop() {
        assert_eq!(dips(&[(1, 8, "", UNTOLD), (2, 0, "", 9000), (3, 8, "", 8990)]), []);
    }
}
