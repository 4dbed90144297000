//! The demo's settings and clusters.

use std::net::SocketAddr;

use serde_json::json;

const SETTINGS: &str = "\
default: campus
federations:
  campus: {clusters: [alpha, beta, gamma], route: earliest}
poll_seconds: 2
move_after_seconds: 10
usage: {quota_files: [quotas.json], balance_files: [balances.json]}
notify: {minutes_before_limit: 1}
portal:
  title: Onequeue demo
  announcement: This is a **demo**. Its jobs are real but small, and all run on this machine.
";

const TIERS: &str = "\
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=2000
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PriorityType=priority/multifactor
PriorityWeightPartition=100000
PriorityWeightAge=1000
PriorityWeightFairshare=1000
PartitionName=DEFAULT MaxTime=1-00:00:00 DefaultTime=00:30:00
PartitionName=windfall Nodes=ALL PriorityTier=100 PriorityJobFactor=100 PreemptMode=CANCEL
PartitionName=batch Nodes=ALL PriorityTier=200 PriorityJobFactor=200 PreemptMode=REQUEUE Default=YES
PartitionName=urgent Nodes=ALL PriorityTier=300 PriorityJobFactor=300 PreemptMode=OFF MaxTime=01:00:00
";

/// Each cluster's name, title, features and nodes.
const CLUSTERS: [(&str, &str, &str, &str); 3] = [
    ("alpha", "Alpha", "", "a[01-08] CPUs=16 RealMemory=64000"),
    ("beta", "Beta", "bigmem", "b[01-04] CPUs=32 RealMemory=512000 Features=bigmem"),
    ("gamma", "Gamma", "gpu", "g[01-02] CPUs=16 RealMemory=128000 Gres=gpu:4 Features=gpu"),
];

/// Returns made-up quotas and balances, in the files that a site would produce.
fn allowances(user: &str) -> [(String, String); 2] {
    let quota = |path, gigabytes: u64, limit: u64, files: u64| {
        json!({
            "user": user, "path": path, "total_block_usage": gigabytes << 20, "block_limit": limit << 20,
            "total_file_usage": files, "file_limit": 1_000_000,
        })
    };
    let quotas =
        [quota("/example/home", 48, 50, 212_400), quota("/example/scratch", 730, 4096, 18_950)];
    let balances = [("climate", 48_200), ("engineering", 9150), ("genomics", 21_700)]
        .map(|(project, value)| json!({ "user": user, "project": project, "value": value }));
    let balances = json!({ "version": 1, "config": { "unit": "CPU hours" }, "balances": balances });
    [("quotas.json", json!({ "version": 1, "quotas": quotas })), ("balances.json", balances)]
        .map(|(name, content)| (name.to_owned(), content.to_string()))
}

/// Returns each configuration file's relative path and text.
pub fn files(listen: Option<SocketAddr>, user: &str) -> Vec<(String, String)> {
    let listen = listen.map(|address| format!("  listen: '{address}'\n")).unwrap_or_default();
    let mut files = vec![("onequeue.yml".to_owned(), format!("{SETTINGS}{listen}"))];
    for (name, title, features, nodes) in CLUSTERS {
        let cluster = format!(
            "v2:\n  metadata: {{title: {title}}}\n  job: {{adapter: local, conf: {name}.conf}}\n  \
             custom: {{onequeue: {{features: [{features}]}}}}\n"
        );
        let conf = format!("ClusterName={name}\nNodeName={nodes}\n{TIERS}");
        files.extend([(format!("clusters.d/{name}.yml"), cluster), (format!("{name}.conf"), conf)]);
    }
    files.extend(allowances(user));
    files
}
