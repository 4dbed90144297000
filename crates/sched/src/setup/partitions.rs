//! `PartitionName` lines.

use std::collections::HashSet;

use onequeue_model::layout::Partition;
use onequeue_slurm_syntax::conf::{Conf, Setting};

use super::nodes::Nodes;
use super::values::Reader;
use super::{Preempt, Rules};

/// `whose` is the cluster, or a partition.
fn mode(setting: &Setting, whose: &str, reader: &mut Reader) -> Preempt {
    let lower = setting.value.to_lowercase();
    // These say how jobs share nodes or are chosen, and not what becomes of one.
    let modes: Vec<&str> =
        lower.split(',').filter(|it| !["gang", "within", "priority"].contains(it)).collect();
    match modes[..] {
        ["off" | "cluster"] | [] => Preempt::Off,
        ["cancel"] => Preempt::Cancel,
        ["requeue"] => Preempt::Requeue,
        ["suspend" | "on"] => Preempt::Suspend,
        _ => {
            let why = format_args!("{whose} has a mode that is not supported");
            reader.fault(setting.fault(why, "give one of OFF, CANCEL, REQUEUE and SUSPEND"));
            Preempt::Off
        }
    }
}

pub(super) fn read(conf: &Conf, nodes: &Nodes, reader: &mut Reader) -> Vec<(Partition, Rules)> {
    let (all, mut names, mut partitions) =
        (&conf.settings, HashSet::new(), Vec::<(Partition, Rules)>::new());
    let usual_mode =
        all.get("PreemptMode").map(|it| mode(it, "the cluster", reader)).unwrap_or_default();
    for line in &conf.partitions {
        let (name, own) = (&line.head.value, &line.settings);
        if !names.insert(name) {
            reader.fault(
                line.head.fault("the partition is declared a second time", "keep one of the two"),
            );
            continue;
        }
        let partition = Partition {
            name: name.clone(),
            is_default: reader.switch(own, "Default").unwrap_or(false),
            tier: reader.number(own, "PriorityTier").unwrap_or(1),
            stopped: own.get("State").filter(|it| !it.has("UP")).map(|it| it.value.to_uppercase()),
            max_minutes: reader.minutes(own, "MaxTime"),
            default_minutes: reader.minutes(own, "DefaultTime"),
            max_nodes: reader.number(own, "MaxNodes"),
            nodes: own.get("Nodes").map(|list| nodes.places(list, reader)).unwrap_or_default(),
            has_unlisted_nodes: false,
        };
        let preempt = own
            .get("PreemptMode")
            .map_or(usual_mode, |it| mode(it, &format!("the partition {name}"), reader));
        let memory =
            if own.get("DefMemPerCPU").or(own.get("DefMemPerNode")).is_some() { own } else { all };
        let groups = own.get("AllowGroups").filter(|it| !it.has("ALL")).into_iter();
        let rules = Rules {
            job_factor: reader.number(own, "PriorityJobFactor").unwrap_or(1),
            preempt: if all.has("PreemptType", "preempt/partition_prio") {
                preempt
            } else {
                Preempt::Off
            },
            grace_seconds: reader.number(own, "GraceTime").unwrap_or(0),
            min_nodes: reader.number(own, "MinNodes").unwrap_or(0),
            whole_nodes: own.has("OverSubscribe", "EXCLUSIVE")
                || own.has("Exclusive", "NODE")
                || all.has("SelectType", "select/linear"),
            default_memory_mb: reader.megabytes(memory, "DefMemPerNode").filter(|mb| *mb > 0),
            default_memory_per_cpu_mb: reader
                .megabytes(memory, "DefMemPerCPU")
                .filter(|mb| *mb > 0),
            groups: groups
                .flat_map(|it| it.value.split(','))
                .filter(|it| !it.is_empty())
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
