//! The daemon's history of one cluster: its nodes' sizes, and the changes to its settings.
//!
//! The ledger stores these types as JSON, so a field must keep its name and a new one needs a
//! default.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::{SignedDuration, Timestamp};
use onequeue_model::layout::{ClusterLayout, Room};
use onequeue_slurm_syntax::conf::Conf;
use onequeue_slurm_syntax::replies::health::Keys;
use serde::{Deserialize, Serialize};

use crate::evidence::Slurm;

/// After this long, a node's smaller size becomes its usual size, and a missing node is forgotten.
pub(crate) const ACCEPTED_AFTER_DAYS: i64 = 30;
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(24 * ACCEPTED_AFTER_DAYS);
const MAX_CHANGES: usize = 2000;
const MAX_SETTINGS: usize = 50_000;
/// Adapters report at least this value for an amount that the scheduler does not state.
const UNSTATED: u64 = u32::MAX as u64;
/// The memory that a kernel reports varies a little from one boot to the next.
const MEMORY_SLACK_MB: u64 = 16;
/// Keys that are not tracked, because they change by themselves or are only totals of other keys.
const UNTRACKED_KEYS: [&str; 8] =
    ["NEXT_JOB_ID", "HASH_VAL", "BOOT_TIME", "TotalCPUs", "TotalNodes", "TRES", "State", "Reason"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterHistory {
    nodes: BTreeMap<String, Node>,
    settings: Snapshot,
    /// Oldest first.
    pub(crate) changes: Vec<SettingChange>,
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
    drops: BTreeMap<Resource, CapacityDrop>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct CapacityDrop {
    /// The drop happened after this poll.
    pub after: Timestamp,
    /// The poll that first showed the drop.
    pub by: Timestamp,
    pub from: u64,
    pub to: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SettingChange {
    pub seen_at: Timestamp,
    pub key: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// The settings at one moment, by their source. A source that could not be read is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot(BTreeMap<String, Keys>);

/// Collects the tracked settings. Each comes with a suffix that names its owner, such as " of
/// partition gpu".
fn keys<'a>(settings: impl Iterator<Item = (String, &'a String, &'a String)>) -> Keys {
    let is_setting = |key: &str| {
        !UNTRACKED_KEYS.iter().any(|other| key.eq_ignore_ascii_case(other))
            && !key.ends_with("Pass")
    };
    let settings = settings.filter(|(_, key, _)| is_setting(key)).take(MAX_SETTINGS);
    settings
        .map(|(owner, key, value)| (format!("{key:.60}{owner}"), format!("{value:.200}")))
        .collect()
}

impl Snapshot {
    /// Takes the settings of a file's `NodeName` lines. Only these show whether a size was
    /// declared; the controller does not say.
    pub fn of_file(conf: Option<&Conf>) -> Self {
        let source = conf.filter(|conf| conf.unread.is_empty()).map(|conf| {
            let nodes = conf.nodes.iter().flat_map(|line| {
                let owner = format!(" of NodeName={:.100}", line.head.value);
                line.settings
                    .0
                    .iter()
                    .map(move |setting| (owner.clone(), &setting.key, &setting.value))
            });
            ("file".to_owned(), keys(nodes))
        });
        Self(source.into_iter().collect())
    }

    pub fn of(slurm: &Slurm) -> Self {
        let mut snapshot = Self::of_file(slurm.own_conf());
        if let Some(controller) = &slurm.controller {
            let global = controller.settings.iter().map(|(key, value)| (String::new(), key, value));
            let partitions = controller.partitions.iter().flat_map(|keys| {
                let name = keys.get("PartitionName").map_or("", String::as_str);
                keys.iter()
                    .map(move |(key, value)| (format!(" of partition {name:.60}"), key, value))
            });
            snapshot.0.insert("controller".to_owned(), keys(global.chain(partitions)));
        }
        snapshot
    }
}

/// Returns the amounts of a node's resources that the scheduler states.
fn amounts(size: &Room) -> impl Iterator<Item = (Resource, u64)> {
    let gpus = size.gres.iter().filter(|gres| gres.name.eq_ignore_ascii_case("gpu"));
    let all = [
        (Resource::Cpus, size.cpus.into()),
        (Resource::Gpus, gpus.fold(0, |sum, gres| gres.count.saturating_add(sum))),
        (Resource::MemoryMb, size.memory_mb),
    ];
    all.into_iter()
        .filter(|(kind, amount)| *amount < UNSTATED && (*amount > 0 || *kind == Resource::Gpus))
}

impl Node {
    /// Records an amount. Returns whether the usual size or the drop has changed.
    fn observe(&mut self, kind: Resource, amount: u64, now: Timestamp) -> bool {
        let before = (self.usual.get(&kind).copied(), self.drops.get(&kind).copied());
        let usual = self.usual.entry(kind).or_insert(amount);
        let slack = if kind == Resource::MemoryMb { MEMORY_SLACK_MB } else { 0 };
        match before.1.filter(|capacity_drop| capacity_drop.to.abs_diff(amount) <= slack) {
            Some(capacity_drop) if now.duration_since(capacity_drop.by) < KEPT_FOR => {}
            None if amount + slack < *usual => {
                let capacity_drop =
                    CapacityDrop { after: self.seen_at, by: now, from: *usual, to: amount };
                self.drops.insert(kind, capacity_drop);
            }
            lasted => {
                *usual = if lasted.is_some() { amount } else { amount.max(*usual) };
                self.drops.remove(&kind);
            }
        }
        before != (self.usual.get(&kind).copied(), self.drops.get(&kind).copied())
    }
}

impl ClusterHistory {
    /// Records the nodes' sizes. Returns whether anything but the times has changed.
    pub fn observe_nodes(&mut self, layout: &ClusterLayout, now: Timestamp) -> bool {
        let mut has_changed = false;
        for seen in &layout.nodes {
            let node = self.nodes.entry(seen.name.clone()).or_default();
            for (kind, amount) in amounts(&seen.size) {
                has_changed |= node.observe(kind, amount, now);
            }
            node.seen_at = now;
        }
        self.nodes.retain(|_, node| now.duration_since(node.seen_at) < KEPT_FOR);
        has_changed
    }

    pub fn observe_settings(&mut self, Snapshot(sources): Snapshot, now: Timestamp) {
        for (source, new) in sources {
            if let Some(old) = self.settings.0.get(&source) {
                let keys: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
                let changed = keys.into_iter().filter(|key| old.get(*key) != new.get(*key));
                self.changes.extend(changed.map(|key| SettingChange {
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

    /// Returns the current drops of the nodes that are still in the layout.
    pub(crate) fn drops(&self, layout: &ClusterLayout) -> Vec<(&str, Resource, CapacityDrop)> {
        let present: HashSet<&String> = layout.nodes.iter().map(|node| &node.name).collect();
        let nodes = self.nodes.iter().filter(|(name, _)| present.contains(name));
        nodes
            .flat_map(|(name, node)| {
                node.drops
                    .iter()
                    .map(|(kind, capacity_drop)| (name.as_str(), *kind, *capacity_drop))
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

    /// Returns the drops that remain after these polls of one node. Each poll is a day, CPUs, GRES
    /// and memory.
    fn drops(polls: &[(i64, u32, &str, u64)]) -> Vec<(Resource, CapacityDrop)> {
        let mut history = ClusterHistory::default();
        let mut layout = ClusterLayout::default();
        for &(at, cpus, gres, memory_mb) in polls {
            let size = Room { cpus, memory_mb, gres: units::gres(gres) };
            layout.nodes = vec![layout::Node { size, ..Default::default() }];
            history.observe_nodes(&layout, day(at));
        }
        history
            .drops(&layout)
            .into_iter()
            .map(|(_, kind, capacity_drop)| (kind, capacity_drop))
            .collect()
    }

    #[test]
    fn drop_keeps_the_time_at_which_it_was_first_seen() {
        let polls = [(1, 8, "gpu:2", 900), (2, 8, "gpu:2", 900), (3, 8, "", 500), (9, 8, "", 500)];
        let capacity_drop = |from, to| CapacityDrop { after: day(2), by: day(3), from, to };
        assert_eq!(
            drops(&polls),
            [(Resource::Gpus, capacity_drop(2, 0)), (Resource::MemoryMb, capacity_drop(900, 500))]
        );
    }

    #[test]
    fn drop_ends_when_it_is_repaired_or_has_lasted_a_month() {
        assert_eq!(drops(&[(1, 8, "", 1), (2, 1, "", 1), (3, 8, "", 1)]), []);
        assert_eq!(
            drops(&[(1, 8, "", 1), (2, 4, "", 1), (20, 4, "", 1), (33, 4, "", 1), (34, 4, "", 1)]),
            []
        );
        assert_eq!(drops(&[(1, 8, "", 1), (2, 1, "", 1), (3, 4, "", 1)])[0].1.to, 4);
    }

    #[test]
    fn amount_that_is_unstated_or_barely_less_is_no_drop() {
        assert_eq!(drops(&[(1, 8, "", UNSTATED), (2, 0, "", 9000), (3, 8, "", 8990)]), []);
    }
}
