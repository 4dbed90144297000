//! Nodes that have fewer resources than they had.

use std::collections::{BTreeMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use onequeue_api::Finding;
use onequeue_model::text::counted;

use crate::Code;
use crate::evidence::ClusterEvidence;
use crate::finding::{at_most, hosts, join_first_few};
use crate::history::{ACCEPTED_AFTER_DAYS, CapacityDrop, ClusterHistory, Resource, SettingChange};

/// How far back to look for a cause. A file may be edited long before it is loaded, and an old
/// Slurm shrinks a node only when the node next registers.
const CHANGES_BEFORE: SignedDuration = SignedDuration::from_hours(24);
/// How far ahead to look, since the settings are polled after the nodes.
const CHANGES_AFTER: SignedDuration = SignedDuration::from_mins(10);
const MAX_FINDINGS: usize = 20;

fn time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

fn amount(kind: Resource, amount: u64) -> String {
    match kind {
        Resource::Cpus => counted(amount, "CPU"),
        Resource::Gpus => counted(amount, "GPU"),
        Resource::MemoryMb => format!("{amount} MB of memory"),
    }
}

fn describe_change(SettingChange { key, from, to, .. }: &SettingChange) -> String {
    match (from, to) {
        (Some(from), Some(to)) => format!("{key} went from {from} to {to}"),
        (Some(from), None) => format!("{key}, which was {from}, was removed"),
        (None, to) => format!("{key} was set to {}", to.as_deref().unwrap_or_default()),
    }
}

/// Describes the settings that changed around a drop: the nearest change of each key, nearest
/// first.
fn changes_around(history: &ClusterHistory, capacity_drop: &CapacityDrop) -> String {
    let is_near = |change: &&SettingChange| {
        capacity_drop.after.duration_since(change.seen_at) <= CHANGES_BEFORE
            && change.seen_at.duration_since(capacity_drop.by) <= CHANGES_AFTER
    };
    let mut near: Vec<&SettingChange> = history.changes.iter().filter(is_near).collect();
    let mut keys = HashSet::new();
    near.sort_by_key(|change| {
        (
            change.seen_at < capacity_drop.after,
            change.seen_at.duration_since(capacity_drop.by).abs(),
        )
    });
    near.retain(|change| keys.insert(&change.key));
    match near.is_empty() {
        true if history.knows_settings() => {
            "; no setting was seen to change around then".to_owned()
        }
        true => String::new(),
        false => format!(
            "; around then, {}",
            join_first_few(near.into_iter().map(describe_change), "; ")
        ),
    }
}

pub(super) fn dropped(cluster: &ClusterEvidence) -> Vec<Finding> {
    let Ok(answer) = &cluster.answer else { return Vec::new() };
    // Nodes register one by one, so nodes with the same drop are reported together.
    let mut groups: BTreeMap<_, (CapacityDrop, Vec<&str>)> = BTreeMap::new();
    for (node, kind, capacity_drop) in cluster.history.drops(&answer.layout) {
        let (span, nodes) = groups
            .entry((kind, capacity_drop.from, capacity_drop.to))
            .or_insert((capacity_drop, Vec::new()));
        span.after = span.after.min(capacity_drop.after);
        span.by = span.by.max(capacity_drop.by);
        nodes.push(node);
    }
    let finding = |((kind, from, to), (capacity_drop, nodes)): (
        (Resource, u64, u64),
        (CapacityDrop, Vec<&str>),
    )| {
        let message = format!(
            "{} dropped from {} to {to} between {} and {}{}",
            hosts(nodes),
            amount(kind, from),
            time(capacity_drop.after),
            time(capacity_drop.by),
            changes_around(&cluster.history, &capacity_drop)
        );
        let restore = match (&cluster.slurm, kind) {
            (None, _) => "restore the nodes' resources in the scheduler".to_owned(),
            (Some(_), kind) => {
                let setting = match kind {
                    Resource::Cpus => format!("CPUs={from}"),
                    Resource::Gpus => format!("Gres=gpu:{from}"),
                    Resource::MemoryMb => format!("RealMemory={from}"),
                };
                format!("put {setting} on their NodeName lines, then restart slurmctld and slurmd")
            }
        };
        let hint = format!(
            "{restore}; a drop that was meant is accepted after {ACCEPTED_AFTER_DAYS} days"
        );
        Code::CAPACITY_DROPPED.finding(&cluster.name, message, hint)
    };
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, (_, nodes))| std::cmp::Reverse(nodes.len()));
    at_most(MAX_FINDINGS, groups.into_iter().map(finding), "drops, of fewer nodes,")
}
