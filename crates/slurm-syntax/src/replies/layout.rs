//! A cluster's nodes, partitions and maintenance.

use std::collections::{BTreeMap, HashMap};

use onequeue_model::TimeLimit;
use onequeue_model::layout::{ClusterLayout, Maintenance, Node, Partition, Room};

use super::{Delimiters, NoHeader, present, time};
use crate::{hostlist, units};

/// The first field is never read: whatever was printed before a row ends up in it.
const FIELDS: [&str; 9] = [
    "Memory",
    "NodeList",
    "PartitionName",
    "CPUsState",
    "Memory",
    "AllocMem",
    "Features",
    "Gres",
    "GresUsed",
];
/// The flags in a node's state that keep it from starting jobs.
const CLOSED: [&str; 10] = [
    "down",
    "drain",
    "fail",
    "maint",
    "reserved",
    "not_responding",
    "future",
    "inval",
    "unknown",
    "reboot",
];

/// Returns the value for `sinfo -N -O`.
pub fn nodes_format(delimiters: &Delimiters) -> String {
    let fields: String =
        FIELDS.iter().map(|field| format!("{field}:{},", delimiters.field)).collect();
    format!("{fields}StateComplete:{}", delimiters.record)
}

/// Parses one row: a node, and one of its partitions.
fn node<'a>(fields: &[&'a str]) -> Option<(Node, &'a str)> {
    let &[_, name, partition, cpus, memory, taken, features, gres, gres_taken, state] = fields
    else {
        return None;
    };
    let [_, idle, _, cpus] = cpus.split('/').collect::<Vec<_>>()[..] else { return None };
    let size =
        Room { cpus: cpus.parse().ok()?, memory_mb: memory.parse().ok()?, gres: units::gres(gres) };
    let memory_mb = size.memory_mb.saturating_sub(taken.parse().unwrap_or(0));
    let mut free = Room { cpus: idle.parse().ok()?, memory_mb, gres: size.gres.clone() };
    for taken in units::gres(gres_taken) {
        free.take(&taken, taken.count);
    }
    let is_closed =
        |part: &str| part.ends_with('*') || CLOSED.iter().any(|closed| part.starts_with(closed));
    let features = present(features).into_iter().flat_map(|list| list.split(','));
    let features = features.map(str::to_owned).collect();
    let up = !state.split('+').any(is_closed);
    Some((Node { name: name.to_owned(), features, size, free, up }, partition))
}

/// Returns the `KEY=VALUE` words of each line of `scontrol -o show` that begins with `first`.
pub(super) fn entities<'a>(
    output: &'a str,
    first: &'a str,
) -> impl Iterator<Item = HashMap<&'a str, &'a str>> {
    let lines = output.lines().filter(move |line| line.starts_with(first));
    // If a key is repeated the first one wins, since a reservation's free-text comment comes last.
    lines.map(|line| line.rsplit(' ').filter_map(|word| word.split_once('=')).collect())
}

/// Combines `sinfo -N`, which lists a node once for each of its partitions, with the partitions and
/// reservations from `scontrol -o show`.
pub fn parse(
    nodes: &str,
    delimiters: &Delimiters,
    partitions: &str,
    reservations: &str,
) -> Result<ClusterLayout, NoHeader> {
    let mut rows =
        nodes.split(&delimiters.record).map(|row| row.split(&delimiters.field).collect::<Vec<_>>());
    rows.find(|header| header.get(1) == Some(&"NODELIST")).ok_or(NoHeader)?;
    let mut layout = ClusterLayout::default();
    let mut indices = HashMap::new();
    let mut members: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (node, partition) in rows.filter_map(|fields| node(&fields)) {
        let index = *indices.entry(node.name.clone()).or_insert_with(|| {
            layout.nodes.push(node);
            layout.nodes.len() - 1
        });
        members.entry(partition).or_default().push(index);
    }

    for keys in entities(partitions, "PartitionName=") {
        let value = |key| keys.get(key).copied().unwrap_or_default();
        let minutes = |key| match units::time_limit(value(key)) {
            Some(TimeLimit::Minutes(minutes)) => Some(minutes),
            _ => None,
        };
        let nodes = members.remove(value("PartitionName")).unwrap_or_default();
        layout.partitions.push(Partition {
            name: value("PartitionName").to_owned(),
            is_default: value("Default") == "YES",
            tier: value("PriorityTier").parse().unwrap_or(0),
            stopped: Some(value("State").to_owned()).filter(|state| state != "UP"),
            max_minutes: minutes("MaxTime"),
            default_minutes: minutes("DefaultTime"),
            max_nodes: value("MaxNodes").parse().ok(),
            has_unlisted_nodes: value("TotalNodes").parse() != Ok(nodes.len()),
            nodes,
        });
    }

    let maintenance = |keys: HashMap<&str, &str>| {
        keys.get("Flags")?.split(',').find(|flag| *flag == "MAINT")?;
        let hosts = hostlist::expand(keys.get("Nodes")?).ok()?;
        let mut nodes: Vec<usize> =
            hosts.iter().filter_map(|host| indices.get(host).copied()).collect();
        nodes.sort_unstable();
        Some(Maintenance {
            start: time(keys.get("StartTime")?)?,
            end: time(keys.get("EndTime")?)?,
            nodes,
        })
    };
    layout.maintenance =
        entities(reservations, "ReservationName=").filter_map(maintenance).collect();
    Ok(layout)
}
