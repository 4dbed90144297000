//! `PartitionName` lines.

use std::collections::HashSet;

use onequeue_model::layout::Partition;
use onequeue_slurm_syntax::conf::{Conf, Setting};

use super::nodes::Nodes;
use super::values::Reader;
use super::{Preempt, Rules};

/// Reads a `PreemptMode`. `owner` names the cluster or the partition in the error.
fn mode(setting: &Setting, owner: &str, reader: &mut Reader) -> Preempt {
    let lower = setting.value.to_lowercase();
    // These flags say how jobs share nodes or how victims are chosen, not what happens to a victim.
    let modes: Vec<&str> =
        lower.split(',').filter(|mode| !["gang", "within", "priority"].contains(mode)).collect();
    match modes[..] {
        ["off" | "cluster"] | [] => Preempt::Off,
        ["cancel"] => Preempt::Cancel,
        ["requeue"] => Preempt::Requeue,
        ["suspend" | "on"] => Preempt::Suspend,
        _ => {
            let why = format_args!("{owner} has a mode that is not supported");
            reader.fault(setting.fault(why, "give one of OFF, CANCEL, REQUEUE and SUSPEND"));
            Preempt::Off
        }
    }
}

pub(super) fn read(conf: &Conf, nodes: &Nodes, reader: &mut Reader) -> Vec<(Partition, Rules)> {
    let global = &conf.settings;
    let mut names = HashSet::new();
    let mut partitions = Vec::<(Partition, Rules)>::new();
    let default_mode = global
        .get("PreemptMode")
        .map(|setting| mode(setting, "the cluster", reader))
        .unwrap_or_default();
    for line in &conf.partitions {
        let name = &line.head.value;
        let settings = &line.settings;
        if !names.insert(name) {
            reader.fault(
                line.head.fault("the partition is declared a second time", "keep one of the two"),
            );
            continue;
        }
        let partition = Partition {
            name: name.clone(),
            is_default: reader.switch(settings, "Default").unwrap_or(false),
            tier: reader.number(settings, "PriorityTier").unwrap_or(1),
            stopped: settings
                .get("State")
                .filter(|state| !state.has("UP"))
                .map(|state| state.value.to_uppercase()),
            max_minutes: reader.minutes(settings, "MaxTime"),
            default_minutes: reader.minutes(settings, "DefaultTime"),
            max_nodes: reader.number(settings, "MaxNodes"),
            nodes: settings
                .get("Nodes")
                .map(|list| nodes.indices(list, reader))
                .unwrap_or_default(),
            has_unlisted_nodes: false,
        };
        let preempt = settings.get("PreemptMode").map_or(default_mode, |setting| {
            mode(setting, &format!("the partition {name}"), reader)
        });
        let memory = if settings.get("DefMemPerCPU").or(settings.get("DefMemPerNode")).is_some() {
            settings
        } else {
            global
        };
        let groups = settings.get("AllowGroups").filter(|setting| !setting.has("ALL")).into_iter();
        let rules = Rules {
            job_factor: reader.number(settings, "PriorityJobFactor").unwrap_or(1),
            preempt: if global.has("PreemptType", "preempt/partition_prio") {
                preempt
            } else {
                Preempt::Off
            },
            grace_seconds: reader.number(settings, "GraceTime").unwrap_or(0),
            min_nodes: reader.number(settings, "MinNodes").unwrap_or(0),
            whole_nodes: settings.has("OverSubscribe", "EXCLUSIVE")
                || settings.has("Exclusive", "NODE")
                || global.has("SelectType", "select/linear"),
            default_memory_mb: reader.megabytes(memory, "DefMemPerNode").filter(|mb| *mb > 0),
            default_memory_per_cpu_mb: reader
                .megabytes(memory, "DefMemPerCPU")
                .filter(|mb| *mb > 0),
            groups: groups
                .flat_map(|setting| setting.value.split(','))
                .filter(|group| !group.is_empty())
                .map(str::to_owned)
                .collect(),
        };
        // As in Slurm, the last default counts.
        if partition.is_default {
            partitions.iter_mut().for_each(|(earlier, _)| earlier.is_default = false);
        }
        partitions.push((partition, rules));
    }
    partitions
}
