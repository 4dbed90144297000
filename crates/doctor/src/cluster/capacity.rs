//! Nodes that offer less than they did.

use std::collections::{BTreeMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use onequeue_api::Finding;
use onequeue_model::text::counted;

use crate::Code;
use crate::chronicle::{ACCEPTED_AFTER_DAYS, Change, Chronicle, Dip, Resource};
use crate::evidence::Case;
use crate::finding::{at_most, hosts, some_of};

/// A file may be edited long before it is loaded, and an old Slurm cuts a node only when it next reports.
const CHANGES_BEFORE: SignedDuration = SignedDuration::from_hours(24);
/// Settings are looked at after the nodes.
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

fn told(Change { key, from, to, .. }: &Change) -> String {
    match (from, to) {
        (Some(from), Some(to)) => format!("{key} went from {from} to {to}"),
        (Some(from), None) => format!("{key}, which was {from}, was removed"),
        (None, to) => format!("{key} was set to {}", to.as_deref().unwrap_or_default()),
    }
}

/// The nearest change of each key, nearest first.
fn changes_around(chronicle: &Chronicle, dip: &Dip) -> String {
    let is_near = |change: &&Change| {
        dip.after.duration_since(change.seen_at) <= CHANGES_BEFORE
            && change.seen_at.duration_since(dip.by) <= CHANGES_AFTER
    };
    let (mut near, mut keys): (Vec<&Change>, _) =
        (chronicle.changes.iter().filter(is_near).collect(), HashSet::new());
    near.sort_by_key(|change| {
        (change.seen_at < dip.after, change.seen_at.duration_since(dip.by).abs())
    });
    near.retain(|change| keys.insert(&change.key));
    match near.is_empty() {
        true if chronicle.knows_settings() => {
            "; no setting was seen to change around then".to_owned()
        }
        true => String::new(),
        false => format!("; around then, {}", some_of(near.into_iter().map(told), "; ")),
    }
}

pub(super) fn dropped(case: &Case) -> Vec<Finding> {
    let Ok(answer) = &case.answer else { return Vec::new() };
    // Nodes report one by one, so those that lost the same are told of together.
    let mut alike: BTreeMap<_, (Dip, Vec<&str>)> = BTreeMap::new();
    for (node, kind, dip) in case.chronicle.dips(&answer.layout) {
        let (span, nodes) = alike.entry((kind, dip.from, dip.to)).or_insert((dip, Vec::new()));
        (span.after, span.by) = (span.after.min(dip.after), span.by.max(dip.by));
        nodes.push(node);
    }
    let finding = |((kind, from, to), (dip, nodes)): ((Resource, u64, u64), (Dip, Vec<&str>))| {
        let message = format!(
            "{} dropped from {} to {to} between {} and {}{}",
            hosts(nodes),
            amount(kind, from),
            time(dip.after),
            time(dip.by),
            changes_around(&case.chronicle, &dip)
        );
        let restore = match (&case.slurm, kind) {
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
        Code::CAPACITY_DROPPED.finding(&case.name, message, hint)
    };
    let mut alike: Vec<_> = alike.into_iter().collect();
    alike.sort_by_key(|(_, (_, nodes))| std::cmp::Reverse(nodes.len()));
    at_most(MAX_FINDINGS, alike.into_iter().map(finding), "drops, of fewer nodes,")
}
