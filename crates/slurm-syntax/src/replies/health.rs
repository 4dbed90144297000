//! Parses what a controller reports and logs about its settings and nodes, for the doctor.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::DateTime;

use super::layout::entities;

pub type Keys = BTreeMap<String, String>;

/// Reads `scontrol show config`: the settings, and the controller's clock.
pub fn config(output: &str) -> (Keys, Option<Timestamp>) {
    let pairs = output.lines().filter_map(|line| line.split_once(" = "));
    let clock = output.lines().find_map(|line| line.strip_prefix("Configuration data as of "));
    (
        pairs.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())).collect(),
        clock.and_then(|text| super::time(text.trim())),
    )
}

fn owned<'a>(keys: impl IntoIterator<Item = (&'a str, &'a str)>) -> Keys {
    keys.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// Reads `scontrol -o show partition`.
pub fn partitions(output: &str) -> Vec<Keys> {
    entities(output, "PartitionName=").map(owned).collect()
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub name: String,
    pub cpus: u32,
    /// `RealMemory`, which includes the memory reserved for the system.
    pub memory_mb: u64,
    pub state: String,
    /// Why the node is down or drained.
    pub reason: Option<String>,
    pub slurmd_started: Option<Timestamp>,
}

/// Reads `scontrol -o show node`.
pub fn nodes(output: &str) -> Vec<Node> {
    let node = |line: &str| {
        let keys = entities(line, "NodeName=").next()?;
        // A reason has spaces, and ends in `[USER@TIME]`.
        let reason = line.split_once(" Reason=").map(|(_, rest)| rest);
        let reason = reason.map(|rest| rest.rsplit_once(" [").map_or(rest, |(reason, _)| reason));
        Some(Node {
            name: (*keys.get("NodeName")?).to_owned(),
            cpus: keys.get("CPUTot")?.parse().ok()?,
            memory_mb: keys.get("RealMemory")?.parse().ok()?,
            state: (*keys.get("State")?).to_owned(),
            reason: reason.map(|reason| reason.trim().to_owned()),
            slurmd_started: keys.get("SlurmdStartTime").and_then(|text| super::time(text)),
        })
    };
    output.lines().filter_map(node).collect()
}

/// Returns the nodes that have registered with a different `slurm.conf` since the controller last
/// read its own. Each comes with the local time of its latest such line in the log.
pub fn nodes_with_other_conf(log: &str) -> BTreeMap<&str, Option<DateTime>> {
    let is_reload = |line: &&str| {
        line.contains("Processing Reconfiguration Request")
            || line.contains("Reconfigure signal")
            || line.contains(" started on cluster ")
    };
    let mut nodes = BTreeMap::new();
    for line in log.lines().rev().take_while(|line| !is_reload(line)) {
        let Some((head, _)) = line.split_once(" appears to have a different slurm.conf") else {
            continue;
        };
        let stamp = head.strip_prefix('[').and_then(|rest| rest.get(..19)?.parse().ok());
        nodes.entry(head.rsplit(' ').next().unwrap_or(head)).or_insert(stamp);
    }
    nodes
}

/// Returns MUNGE's reason for the last refused credential in a log or an error message.
pub fn munge_error(text: &str) -> Option<&str> {
    text.lines().rev().find_map(|line| Some(line.split_once("Munge decode failed: ")?.1.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_reports_since_the_last_reconfigure_count() {
        let report = |node| {
            format!(
                "[2026-01-02T03:04:05.9] error: Node {node} appears to have a different slurm.conf"
            )
        };
        let log =
            [report("a"), "[x] Processing Reconfiguration Request".into(), report("b")].join("\n");
        let at = jiff::civil::datetime(2026, 1, 2, 3, 4, 5, 0);
        assert_eq!(nodes_with_other_conf(&log), [("b", Some(at))].into());
    }

    #[test]
    fn reason_of_a_node_cannot_change_its_other_keys() {
        let line = "NodeName=n1 CPUTot=8 RealMemory=9 State=DRAIN Reason=was CPUTot=1 [root@17]";
        let node = nodes(line).remove(0);
        assert_eq!((node.cpus, node.reason.unwrap().as_str()), (8, "was CPUTot=1"));
    }
}
