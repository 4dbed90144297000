//! A running controller's settings, and the file that they should come from.

use std::collections::HashMap;

use onequeue_api::{Finding, Severity};
use onequeue_sched::Setup;
use onequeue_slurm_syntax::conf::Conf;
use onequeue_slurm_syntax::replies::health::Keys;

use crate::evidence::{ClusterEvidence, Controller};
use crate::finding::{FindingExt, hosts};
use crate::tiers::{self, PartitionRank};
use crate::{Code, conf};

const COMPARED: [&str; 5] =
    ["PreemptType", "PriorityType", "PriorityWeightPartition", "SchedulerType", "SelectType"];

fn rank(keys: &Keys) -> Option<PartitionRank<'_>> {
    Some(PartitionRank {
        partition: keys.get("PartitionName")?,
        tier: keys.get("PriorityTier")?.parse().ok()?,
        job_factor: keys.get("PriorityJobFactor")?.parse().ok()?,
    })
}

/// Checks the controller rather than its file, since `scontrol update` does not change the file.
pub(super) fn tier_not_in_priority(cluster: &ClusterEvidence) -> Vec<Finding> {
    let Some(controller) = cluster.controller() else { return Vec::new() };
    let weight = controller.setting("PriorityWeightPartition").parse().ok();
    let is_basic = controller.setting("PriorityType") == "priority/basic";
    let weight = if is_basic { None } else { weight };
    let ranks: Vec<PartitionRank<'_>> = controller.partitions.iter().filter_map(rank).collect();
    Vec::from_iter(tiers::not_in_priority(&cluster.name, weight.unwrap_or(0), &ranks))
}

fn is_loaded(cluster: &ClusterEvidence, conf: &Conf) -> bool {
    cluster.host.conf.as_ref() == Some(&conf.file)
        && cluster.controller().is_some_and(|controller| controller.setting("HASH_VAL") == "Match")
}

/// Runs the checks of `slurm.conf`. The cluster is answering, so no finding is worse than a
/// warning.
pub(super) fn of_file(cluster: &ClusterEvidence) -> Vec<Finding> {
    let Some((slurm, controller)) = cluster.slurm.as_ref().zip(cluster.controller()) else {
        return Vec::new();
    };
    let Some(file) = slurm.own_conf().filter(|conf| !conf.nodes.is_empty()) else {
        return Vec::from_iter(single_cpus(cluster, controller));
    };
    // A submit host's copy of the file may leave parts out.
    let matters = |finding: &Finding| {
        let is_disproved = (Code::CONF_INVALID.is(finding) || Code::KEY_MISSPELT.is(finding))
            && is_loaded(cluster, file);
        !is_disproved
            && !Code::CONF_INCOMPLETE.is(finding)
            && !Code::TIER_NOT_IN_PRIORITY.is(finding)
    };
    conf::check(file)
        .into_iter()
        .filter(matters)
        .map(|finding| of_cluster(cluster, finding))
        .collect()
}

fn of_cluster(cluster: &ClusterEvidence, of_file: Finding) -> Finding {
    Finding {
        message: format!("{}: {}", of_file.subject, of_file.message),
        subject: cluster.name.clone(),
        severity: of_file.severity.max(Severity::Warning),
        ..of_file
    }
}

pub(super) fn of_local_file(cluster: &ClusterEvidence) -> Vec<Finding> {
    let found = cluster.local_conf.iter().flat_map(conf::check_local);
    let local = |finding: Finding| Finding {
        hint: format!("{}; on a local cluster the edit is enough", finding.hint),
        ..finding
    };
    found.map(|finding| local(of_cluster(cluster, finding))).collect()
}

/// Reports nodes with one CPU, which is all that can be checked without the file.
fn single_cpus(cluster: &ClusterEvidence, controller: &Controller) -> Option<Finding> {
    let single = controller.nodes.iter().filter(|node| node.cpus == 1);
    let names =
        Some(hosts(single.map(|node| node.name.as_str()))).filter(|names| !names.is_empty())?;
    let message = format!(
        "Slurm counts one CPU on {names}, as it does where none are declared; their NodeName lines \
         cannot be read from {}",
        cluster.host_name()
    );
    let hint = "if they have more, add the CPUs= that 'slurmd -C' prints there, then restart slurmctld and slurmd";
    Some(Code::NODE_CPUS_UNDECLARED.finding(&cluster.name, message, hint))
}

fn differences(conf: &Conf, controller: &Controller) -> Vec<String> {
    let setup = Setup::read(conf).0;
    let mut lines = Vec::new();
    let mut compare = |what: String, file: String, live: String| {
        if !file.eq_ignore_ascii_case(&live) {
            lines.push(format!(
                "{what} is {file:.60} in the file, and {live:.60} on the controller"
            ));
        }
    };
    for (key, setting) in COMPARED.iter().filter_map(|key| Some((key, conf.settings.get(key)?))) {
        // A newer Slurm prints no name for a plugin that does nothing.
        if !setting.value.ends_with("/none") && controller.settings.contains_key(*key) {
            compare((*key).to_owned(), setting.value.clone(), controller.setting(key).to_owned());
        }
    }
    let ranks: HashMap<&str, PartitionRank<'_>> =
        controller.partitions.iter().filter_map(rank).map(|rank| (rank.partition, rank)).collect();
    for (partition, rules) in setup.layout.partitions.iter().zip(&setup.rules) {
        let Some(live) = ranks.get(partition.name.as_str()) else { continue };
        let of = |key| format!("{key} of {}", partition.name);
        compare(of("PriorityTier"), partition.tier.to_string(), live.tier.to_string());
        compare(of("PriorityJobFactor"), rules.job_factor.to_string(), live.job_factor.to_string());
    }
    // A node's memory in `setup` equals RealMemory only if that is given and MemSpecLimit is not.
    let is_plain = |key| conf.nodes.iter().filter(|line| line.settings.get(key).is_some()).count();
    let has_memory = (is_plain("RealMemory"), is_plain("MemSpecLimit")) == (conf.nodes.len(), 0);
    let nodes: HashMap<&String, _> =
        controller.nodes.iter().map(|node| (&node.name, node)).collect();
    for (node, live) in
        setup.layout.nodes.iter().filter_map(|node| Some((node, nodes.get(&node.name)?)))
    {
        let of = |key| format!("{key} of {}", node.name);
        compare(of("CPUs"), node.size.cpus.to_string(), live.cpus.to_string());
        if has_memory {
            compare(of("RealMemory"), node.size.memory_mb.to_string(), live.memory_mb.to_string());
        }
    }
    lines
}

pub(super) fn conf_differs(cluster: &ClusterEvidence) -> Vec<Finding> {
    let conf = cluster.slurm.as_ref().and_then(|slurm| slurm.own_conf());
    let Some((conf, controller)) = conf.zip(cluster.controller()) else { return Vec::new() };
    // HASH_VAL is about the file that the commands read.
    let is_hashed = cluster.host.conf.as_ref() == Some(&conf.file)
        && !controller.setting("HASH_VAL").is_empty();
    let found = if is_loaded(cluster, conf) { Vec::new() } else { differences(conf, controller) };
    let severity = match found.is_empty() {
        true if !is_hashed || is_loaded(cluster, conf) => return Vec::new(),
        true => Severity::Note,
        false => Severity::Warning,
    };
    let message =
        format!("{} on {} is not what the controller has loaded", conf.file, cluster.host_name());
    let hint = "if it was edited, copy it to every host and run 'scontrol reconfigure'; if it is out of \
                date, copy the controller's";
    vec![
        Code::CONF_DIFFERS
            .finding(&cluster.name, message, hint)
            .with_severity(severity)
            .with_evidence(found),
    ]
}
