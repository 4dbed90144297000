//! Whether a cluster could ever run a job. Where its layout leaves doubt, the cluster decides.

use super::RuledOut;
use super::shape::Shape;
use crate::layout::{ClusterLayout, Node, Partition};
use crate::text::{counted, suggestion};
use crate::{Gres, Resources, TimeLimit};

/// Returns the indices in the layout of the partitions that could run the job. The error names no
/// cluster.
pub fn partitions(asked: &Resources, layout: &ClusterLayout) -> Result<Vec<usize>, RuledOut> {
    let all = || layout.partitions.iter().enumerate();
    let mut meant: Vec<(usize, &Partition)> = match &asked.partition {
        Some(list) => all()
            .filter(|(_, partition)| list.split(',').any(|name| name == partition.name))
            .collect(),
        None => {
            all().filter(|(_, partition)| partition.is_default && !layout.rewrites_jobs).collect()
        }
    };
    if meant.is_empty() {
        // A queue on another server or host, or a pattern, is the scheduler's to judge.
        if asked.partition.as_ref().is_some_and(|list| list.contains(['@', '*'])) {
            return Ok(Vec::new());
        }
        let names: Vec<&str> = all().map(|(_, partition)| partition.name.as_str()).collect();
        if let Some(list) =
            asked.partition.as_ref().filter(|_| !layout.rewrites_jobs && !names.is_empty())
        {
            let guess = suggestion(list, names.iter().copied());
            let hint = format!("{guess}name one of {} with -p", names.join(", "));
            return Err(lacks(
                format!("the partition '{list}'"),
                "has no such partition".into(),
                hint,
            ));
        }
        meant = all().collect();
    }
    let shape = Shape::of(asked);
    let mut fitting = Vec::new();
    let mut objection = None;
    for (place, partition) in meant {
        match within_limits(&shape, partition).and_then(|()| on_hardware(&shape, partition, layout))
        {
            Ok(()) => fitting.push(place),
            Err(found) => drop(objection.get_or_insert(found)),
        }
    }
    objection.filter(|_| fitting.is_empty()).map_or(Ok(fitting), Err)
}

fn lacks(asks: String, why: String, hint: String) -> RuledOut {
    RuledOut { asks: Some(asks), why, hint: Some(hint), ..RuledOut::default() }
}

/// Formats a time limit as Slurm does.
fn clock(minutes: u32) -> String {
    let days = if minutes < 1440 { String::new() } else { format!("{}-", minutes / 1440) };
    format!("{days}{:02}:{:02}:00", minutes / 60 % 24, minutes % 60)
}

fn within_limits(shape: &Shape<'_>, partition: &Partition) -> Result<(), RuledOut> {
    let asked = shape.asked;
    let name = &partition.name;
    if asked.has_qos || asked.has_reservation {
        return Ok(());
    }
    let time = asked.least_time.map(TimeLimit::Minutes).or(asked.time_limit);
    let too_long = match (time, partition.max_minutes) {
        (Some(TimeLimit::Unlimited), Some(most)) => Some(("unlimited time".to_owned(), most)),
        (Some(TimeLimit::Minutes(minutes)), Some(most)) if minutes > most => {
            Some((format!("a time of {}", clock(minutes)), most))
        }
        _ => None,
    };
    if let Some((asks, most)) = too_long {
        let why = format!("has a time limit of {} in partition {name}", clock(most));
        return Err(lacks(asks, why, format!("ask for at most -t {}", clock(most))));
    }
    match partition.max_nodes.filter(|most| shape.min_nodes > *most) {
        Some(most) => Err(lacks(
            counted(shape.min_nodes, "node"),
            format!("has a limit of {} for a job in partition {name}", counted(most, "node")),
            format!("ask for at most -N {most}"),
        )),
        None => Ok(()),
    }
}

fn on_hardware(
    shape: &Shape<'_>,
    partition: &Partition,
    layout: &ClusterLayout,
) -> Result<(), RuledOut> {
    let whole = layout.nodes_of(partition).map(|(place, node)| (place, node, &node.size));
    if partition.has_unlisted_nodes || partition.nodes.is_empty() || shape.place(whole).is_some() {
        return Ok(());
    }
    let within = match layout.partitions.len() {
        1 => String::new(),
        _ => format!(" in partition {}", partition.name),
    };
    let objection = shortage(shape, layout.nodes_of(partition).map(|(_, node)| node).collect());
    Err(RuledOut { why: objection.why + &within, ..objection })
}

fn gres_words(gres: &Gres, count: u64) -> String {
    let model = gres.model.as_ref().map(|model| format!("{model} ")).unwrap_or_default();
    match gres.name.as_str() {
        "gpu" => counted(count, &format!("{model}GPU")),
        name => format!("{count} {model}{name}"),
    }
}

/// Describes the first resource that the nodes have too little of.
fn shortage(shape: &Shape<'_>, mut nodes: Vec<&Node>) -> RuledOut {
    let asked = shape.asked;
    nodes.retain(|node| shape.has_features(node));
    if let Some(constraint) = asked.constraint.as_ref().filter(|_| nodes.is_empty()) {
        let hint = "correct --constraint, or name a cluster that has such nodes with -M";
        let asks = format!("nodes with the features '{constraint}'");
        return lacks(asks, "has no node with those features".into(), hint.into());
    }

    // Keeps the nodes that have enough. If none has, returns the most that any node has.
    let mut narrow = |needed: u64, has: &dyn Fn(&Node) -> u64| {
        let most = nodes.iter().map(|node| has(node)).max().unwrap_or(0);
        nodes.retain(|node| has(node) >= needed);
        nodes.is_empty().then_some(most)
    };
    let tasks = shape.tasks_on_one_node();
    let on_one = |what: String| what + " on one node";
    let per_task = asked.gpus_per_task.iter().map(|gres| (gres, gres.count.saturating_mul(tasks)));
    let in_all = asked.gpus.iter().map(|gres| (gres, gres.count.div_ceil(shape.max_nodes.into())));
    for (gres, needed) in
        asked.gres.iter().map(|gres| (gres, gres.count)).chain(per_task).chain(in_all)
    {
        if let Some(most) = narrow(needed, &|node| node.size.count_of(gres)) {
            let why = format!("has at most {} on a node", gres_words(gres, most));
            let why = if most == 0 {
                format!("has {}", gres_words(gres, 0).replacen('0', "no", 1))
            } else {
                why
            };
            let hint = "ask for fewer, or name a cluster or partition that has them with -M or -p";
            return lacks(on_one(gres_words(gres, needed)), why, hint.into());
        }
    }
    let cpus = tasks.saturating_mul(shape.task_cpus.into());
    if let Some(most) = narrow(cpus, &|node| node.size.cpus.into()) {
        let hint = format!(
            "ask for {most} or fewer with -c, or spread the work over nodes with -N and -n"
        );
        return lacks(
            on_one(counted(cpus, "CPU")),
            format!("largest node has {}", counted(most, "CPU")),
            hint,
        );
    }
    let memory = asked
        .memory_mb
        .or(asked.memory_per_cpu_mb.map(|per_cpu| per_cpu.saturating_mul(cpus)))
        .unwrap_or(0);
    if let Some(most) = narrow(memory, &|node| node.size.memory_mb) {
        let asks = format!("{memory} MB of memory");
        let why = format!("largest node has {most} MB");
        return lacks(on_one(asks), why, format!("ask for at most --mem={most}M"));
    }

    let count = u32::try_from(nodes.len()).unwrap_or(u32::MAX);
    let total = |has: &dyn Fn(&Node) -> u64| {
        nodes.iter().fold(0, |sum, node| has(node).saturating_add(sum))
    };
    let per_task = asked
        .gpus_per_task
        .iter()
        .map(|gres| (gres, gres.count.saturating_mul(shape.tasks.into())));
    let gpus = asked.gpus.iter().map(|gres| (gres, gres.count)).chain(per_task);
    let mut gpus =
        gpus.map(|(gres, needed)| (gres, needed, total(&|node| node.size.count_of(gres))));
    let cpus = total(&|node| node.size.cpus.into());
    if shape.min_nodes > count {
        let why = format!("has {} that could serve", counted(count, "node"));
        lacks(counted(shape.min_nodes, "node"), why, format!("ask for at most -N {count}"))
    } else if let Some((gres, needed, has)) = gpus.find(|(_, needed, has)| needed > has) {
        let why = format!("has {} in all", gres_words(gres, has));
        lacks(gres_words(gres, needed), why, format!("ask for {has} or fewer"))
    } else if shape.cpus() > cpus {
        let why = format!("has {} in all", counted(cpus, "CPU"));
        lacks(counted(shape.cpus(), "CPU"), why, format!("ask for {cpus} or fewer with -n and -c"))
    } else {
        let asks =
            format!("{} of {}", counted(shape.tasks, "task"), counted(shape.task_cpus, "CPU"));
        let hint = "ask for fewer tasks, or for less for each";
        lacks(asks, "has no set of nodes that holds them all".into(), hint.into())
    }
}
