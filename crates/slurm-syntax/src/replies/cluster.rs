//! What a controller says about itself.

use std::collections::BTreeMap;

use super::Delimiters;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub name: String,
    /// `HOST:PORT` of the primary controller.
    pub controller: String,
    pub version: Option<String>,
    pub has_accounting: bool,
    /// How long an ended job stays listed. Zero is for ever.
    pub min_job_age: Option<u32>,
    pub appends_output: bool,
}

/// Reads `scontrol show config`.
pub fn config(output: &str) -> Option<Config> {
    let pairs = output.lines().filter_map(|line| line.split_once('='));
    let values: BTreeMap<&str, &str> =
        pairs.map(|(key, value)| (key.trim(), value.trim())).collect();
    let value = |key| values.get(key).copied();
    Some(Config {
        name: value("ClusterName")?.to_owned(),
        controller: format!("{}:{}", value("SlurmctldHost[0]")?, value("SlurmctldPort")?),
        version: value("SLURM_VERSION").map(str::to_owned),
        has_accounting: value("AccountingStorageType").is_some_and(|t| t.ends_with("slurmdbd")),
        min_job_age: value("MinJobAge").and_then(|age| age.split(' ').next()?.parse().ok()),
        appends_output: value("JobFileAppend").is_some_and(|v| matches!(v, "1" | "yes" | "Yes")),
    })
}

/// Reads `scontrol show federation`: its name and this controller's siblings, if it is in one.
pub fn federation(output: &str) -> Option<(String, Vec<String>)> {
    let values = |key| output.lines().filter_map(move |line| Some(line.strip_prefix(key)?.trim()));
    let siblings = values("Sibling:").filter_map(|line| Some(line.split_once(':')?.0.to_owned()));
    Some((values("Federation:").next()?.to_owned(), siblings.collect()))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Nodes {
    pub count: u32,
    pub cpus: u32,
    pub idle_cpus: u32,
}

/// The value for `sinfo -N -O`.
pub fn nodes_format(marks: &Delimiters) -> String {
    format!("CPUsState:{0},NodeList:{0},CPUsState:{1}", marks.field, marks.record)
}

/// Sums up `sinfo -N`, which lists a node once for each of its partitions.
pub fn nodes(output: &str, marks: &Delimiters) -> Nodes {
    let rows = output.split(&marks.record).filter_map(|row| {
        let [_, node, cpus] = row.split(&marks.field).collect::<Vec<_>>()[..] else { return None };
        let [_, idle, _, total] = cpus.split('/').collect::<Vec<_>>()[..] else { return None };
        Some((node, (idle.parse::<u32>().ok()?, total.parse::<u32>().ok()?)))
    });
    let by_node: BTreeMap<&str, (u32, u32)> = rows.collect();
    by_node.values().fold(Nodes::default(), |sum, (idle, total)| Nodes {
        count: sum.count.saturating_add(1),
        cpus: sum.cpus.saturating_add(*total),
        idle_cpus: sum.idle_cpus.saturating_add(*idle),
    })
}
