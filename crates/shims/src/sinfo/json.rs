//! A group of nodes in one partition, as `sinfo --json` prints it.

use onequeue_model::TimeLimit;
use onequeue_slurm_syntax::units;
use serde_json::{Value, json};

use super::fields::Member;
use crate::inventory::Record;
use crate::json::{limit, number, unset};

/// The keys of a node's record. Nodes share an entry only if they agree in all of them.
pub(super) const GROUPED_BY: [&str; 18] = [
    "State",
    "Port",
    "CPUTot",
    "CPULoad",
    "Sockets",
    "CoresPerSocket",
    "ThreadsPerCore",
    "RealMemory",
    "AllocMem",
    "FreeMem",
    "TmpDisk",
    "Weight",
    "AvailableFeatures",
    "ActiveFeatures",
    "Gres",
    "GresUsed",
    "Reason",
    "Comment",
];

/// Returns a value, which is empty where scontrol prints a word for "none" or for "any".
fn text<'a>(record: &'a Record, key: &str) -> &'a str {
    Some(record.or(key, ""))
        .filter(|text| !matches!(*text, "(null)" | "N/A" | "ALL" | "NONE"))
        .unwrap_or_default()
}

fn minutes(record: &Record, key: &str) -> Option<u32> {
    match units::time_limit(record.or(key, ""))? {
        TimeLimit::Minutes(minutes) => Some(minutes),
        _ => None,
    }
}

fn partition(record: &Record) -> Value {
    let text = |key| text(record, key);
    let count = |key| record.or(key, "").parse::<u64>().ok();
    // Slurm marks a size for each CPU with the highest bit.
    let memory = |kind: &str| {
        let per_cpu = record.or(&format!("{kind}MemPerCPU"), "").parse::<u64>().ok();
        let per_node = record.number(&format!("{kind}MemPerNode"));
        let raw = per_cpu.map_or(per_node, |size| size | 1 << 63);
        (raw, number(per_cpu), number(per_cpu.is_none().then_some(per_node)))
    };
    let (default, maximum) = (memory("Def"), memory("Max"));
    let (mode, jobs) = record
        .or("OverSubscribe", "NO")
        .split_once(':')
        .unwrap_or((record.or("OverSubscribe", "NO"), "1"));
    let jobs = if mode == "EXCLUSIVE" { 0 } else { jobs.parse::<u64>().unwrap_or(1) };
    let is_forced = mode == "FORCE";
    json!({
        "name": record.or("PartitionName", ""),
        "cluster": "",
        "partition": { "state": [record.or("State", "UP")] },
        "nodes": { "allowed_allocation": text("AllocNodes"), "configured": text("Nodes"), "total": record.number("TotalNodes") },
        "node_sets": record.or("NodeSets", ""),
        "accounts": { "allowed": text("AllowAccounts"), "deny": text("DenyAccounts") },
        "groups": { "allowed": text("AllowGroups") },
        "qos": { "allowed": text("AllowQos"), "deny": text("DenyQos"), "assigned": text("QoS") },
        "alternate": text("Alternate"),
        "tres": { "billing_weights": text("TRESBillingWeights"), "configured": text("TRES") },
        "select_type": [],
        "cpus": { "task_binding": 0, "total": record.number("TotalCPUs") },
        "defaults": {
            "memory_per_cpu": default.0,
            "partition_memory_per_cpu": default.1,
            "partition_memory_per_node": default.2,
            "time": number(minutes(record, "DefaultTime")),
            "job": text("JobDefaults"),
        },
        "maximums": {
            "cpus_per_node": limit(count("MaxCPUsPerNode")),
            "cpus_per_socket": limit(count("MaxCPUsPerSocket")),
            "memory_per_cpu": maximum.0,
            "partition_memory_per_cpu": maximum.1,
            "partition_memory_per_node": maximum.2,
            "nodes": limit(count("MaxNodes")),
            "shares": jobs | u64::from(is_forced) << 15,
            "oversubscribe": { "jobs": jobs, "flags": if is_forced { vec!["force"] } else { Vec::new() } },
            "time": limit(minutes(record, "MaxTime")),
            "over_time_limit": number(count("OverTimeLimit")),
        },
        "minimums": { "nodes": record.number("MinNodes") },
        "grace_time": record.number("GraceTime"),
        "priority": { "job_factor": record.number("PriorityJobFactor"), "tier": record.number("PriorityTier") },
        "timeouts": { "resume": unset(), "suspend": unset() },
        "suspend_time": unset(),
    })
}

/// Splits `TEXT [USER@SECONDS]`.
fn reason(node: &Record) -> Value {
    let whole = text(node, "Reason");
    let stamp = whole.strip_suffix(']').and_then(|rest| rest.rsplit_once(" ["));
    let parts = stamp.and_then(|(description, stamp)| Some((description, stamp.rsplit_once('@')?)));
    let (description, (user, time)) = parts.unwrap_or((whole, ("", "")));
    json!({ "description": description, "user": user, "time": time.parse::<u64>().unwrap_or(0) })
}

pub(super) fn record(group: &[Member<'_>]) -> Option<Value> {
    let first = group.first()?;
    let node = first.node?;
    let state = first.state();
    let count = group.len() as u64;
    let range = |value: Value| json!({ "minimum": value, "maximum": value });
    let same = |key| range(node.number(key).into());
    let [cpus, load, free] =
        ["CPUTot", "CPULoad", "FreeMem"].map(|key| node.or(key, "").parse::<f64>().ok());
    let cpus = cpus.unwrap_or(0.0) as u64;
    let allocated: u64 =
        group.iter().filter_map(|member| Some(member.node?.number("CPUAlloc"))).sum();
    let unused = (cpus * count).saturating_sub(allocated);
    let if_so = |condition: bool, amount: u64| if condition { amount } else { 0 };
    let words: Vec<&str> =
        node.or("State", "UNKNOWN").split('+').map(|word| word.trim_end_matches('*')).collect();
    Some(json!({
        "port": node.number("Port"),
        "node": { "state": words },
        "nodes": {
            "allocated": if_so(state.is_busy(), count),
            "idle": if_so(!state.is_busy() && state.is_open(), count),
            "other": if_so(!state.is_busy() && !state.is_open(), count),
            "total": count,
            "hostnames": [],
            "addresses": [],
            "nodes": group.iter().map(Member::name).collect::<Vec<_>>(),
        },
        "cpus": {
            "allocated": allocated,
            "idle": if_so(state.is_open(), unused),
            "other": if_so(!state.is_open(), unused),
            "total": cpus * count,
            "minimum": cpus,
            "maximum": cpus,
            "load": range(((load.unwrap_or(0.0) * 100.0).round() as u64).into()),
            "per_node": { "max": limit(first.partition.or("MaxCPUsPerNode", "").parse::<u64>().ok()) },
        },
        "sockets": same("Sockets"),
        "cores": same("CoresPerSocket"),
        "threads": same("ThreadsPerCore"),
        "disk": same("TmpDisk"),
        "weight": same("Weight"),
        "memory": {
            "minimum": node.number("RealMemory"),
            "maximum": node.number("RealMemory"),
            "free": range(number(free.map(|size| size as u64))),
            "allocated": node.number("AllocMem"),
        },
        "features": { "total": text(node, "AvailableFeatures"), "active": text(node, "ActiveFeatures") },
        "gres": { "total": text(node, "Gres"), "used": text(node, "GresUsed") },
        "cluster": if first.is_home { "" } else { first.cluster },
        "comment": text(node, "Comment"),
        "extra": text(node, "Extra"),
        "reason": reason(node),
        "reservation": text(node, "ReservationName"),
        "resource_spec": { "cpus": text(node, "CPUSpecList"), "memory": node.number("MemSpecLimit") },
        "partition": partition(first.partition),
    }))
}
