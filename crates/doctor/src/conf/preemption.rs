//! Preemption settings that contradict each other or have no effect.

use std::collections::HashSet;

use onequeue_api::Finding;
use onequeue_sched::Preempt;
use onequeue_slurm_syntax::conf::{Conf, Entity, Setting};

use super::File;
use crate::Code;
use crate::finding::FindingExt;

/// Whether a `PreemptMode` preempts. `GANG` alone only time-slices nodes.
fn preempts(mode: &&Setting) -> bool {
    ["CANCEL", "REQUEUE", "SUSPEND", "CHECKPOINT", "ON"].iter().any(|word| mode.has(word))
}

fn plugin(conf: &Conf) -> Option<&Setting> {
    conf.settings.get("PreemptType").filter(|setting| !setting.has("preempt/none"))
}

pub(super) fn is_on(conf: &Conf) -> bool {
    conf.settings.get("PreemptMode").is_some_and(|mode| !mode.has("OFF"))
}

pub(super) fn refused(File { conf, .. }: &File<'_>) -> Vec<Finding> {
    let mode = conf.settings.get("PreemptMode");
    let is_complete = conf.unread.is_empty();
    let fault = match (plugin(conf), mode.filter(preempts)) {
        (_, Some(mode)) if mode.has("SUSPEND") && !mode.has("GANG") => mode.fault(
            "GANG is missing, so slurmctld will not start",
            "write PreemptMode=SUSPEND,GANG",
        ),
        (None, Some(mode)) if is_complete => mode.fault(
            "there is no PreemptType to go with it, so slurmctld will not start",
            "add the line PreemptType=preempt/partition_prio",
        ),
        (Some(plugin), None) if is_complete && !is_on(conf) => plugin.fault(
            "the cluster's own PreemptMode is OFF, so slurmctld will not start",
            "add the line PreemptMode=REQUEUE, which each partition's PreemptMode then overrides",
        ),
        _ => return Vec::new(),
    };
    vec![Code::CONF_INVALID.of(&conf.file, &fault)]
}

pub(super) fn without_effect(File { conf, setup, .. }: &File<'_>) -> Vec<Finding> {
    let of_partitions = conf.partitions.iter().filter_map(|line| line.settings.get("PreemptMode"));
    let modes: Vec<&Setting> = of_partitions.filter(preempts).collect();
    let tiers = || setup.layout.partitions.iter().map(|partition| partition.tier);
    let finding = match (plugin(conf), modes.first()) {
        _ if !conf.unread.is_empty() => return Vec::new(),
        (None, Some(first)) => Code::PREEMPTION_IDLE
            .finding(
                &first.place,
                "partitions have a PreemptMode, but there is no PreemptType, so no job is preempted",
                "add the lines PreemptType=preempt/partition_prio and PreemptMode=REQUEUE",
            )
            .with_evidence(modes.iter().map(|mode| format!("{}: PreemptMode={:.40}", mode.place, mode.value))),
        (Some(plugin), _)
            if plugin.has("preempt/partition_prio")
                && tiers().min() == tiers().max()
                && !conf.settings.has("PreemptMode", "WITHIN") =>
        {
            Code::PREEMPTION_IDLE.finding(
                &plugin.place,
                "preemption goes by PriorityTier, and all partitions have the same, so no job is preempted",
                "give a higher PriorityTier to each partition whose jobs may displace others",
            )
        }
        _ => return Vec::new(),
    };
    vec![finding]
}

/// Only Slurm's gang scheduler suspends a job. The embedded scheduler needs none.
pub(super) fn suspends_without_gang(File { conf, setup, .. }: &File<'_>) -> Vec<Finding> {
    // A cluster-wide SUSPEND without GANG is already reported by `refused`.
    let is_settled = ["GANG", "SUSPEND"].iter().any(|mode| conf.settings.has("PreemptMode", mode));
    if is_settled || !conf.unread.is_empty() {
        return Vec::new();
    }
    let partitions = &setup.layout.partitions;
    let top = partitions.iter().map(|partition| partition.tier).max();
    let suspended: HashSet<&String> = (partitions.iter().zip(&setup.rules))
        .filter(|(partition, rules)| {
            rules.preempt == Preempt::Suspend && Some(partition.tier) < top
        })
        .map(|(partition, _)| &partition.name)
        .collect();
    let finding = |line: &Entity| {
        let name = &line.head.value;
        let mode = line.settings.get("PreemptMode")?;
        Some(Code::PREEMPTION_IDLE.finding(
            &mode.place,
            format!(
                "the partition {name:.60} has PreemptMode=SUSPEND, but the cluster's own PreemptMode \
                 lacks GANG, so Slurm preempts none of its jobs"
            ),
            "add GANG to the cluster's PreemptMode, as in PreemptMode=REQUEUE,GANG, or give the \
             partition CANCEL or REQUEUE",
        ))
    };
    conf.partitions
        .iter()
        .filter(|line| suspended.contains(&line.head.value))
        .filter_map(finding)
        .collect()
}
