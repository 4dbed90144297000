//! Reads `qstat -xml -F`: the hosts as nodes, and the cluster queues as partitions.

use std::collections::{BTreeMap, HashSet};

use onequeue_config::GridEngineKeys;
use onequeue_model::Gres;
use onequeue_model::layout::{ClusterLayout, Node, Partition, Room};

use super::cell::Cell;
use super::{qstat, xml};
use crate::AdapterError;
use crate::qsub::units;

/// Stands for an amount that the cell does not report. It is large enough to rule out no job.
const UNKNOWN_AMOUNT: u64 = u32::MAX as u64;

/// One queue on one host.
struct Instance<'a> {
    queue: &'a str,
    host: &'a str,
    size: Room,
    free: Room,
    up: bool,
    max_minutes: Option<u32>,
}

/// Returns each resource that jobs can request with `--gres`: its name in that option, and its name
/// in the cell.
fn generic<'a>(cell: &'a Cell, keys: &'a GridEngineKeys) -> Vec<(&'a str, &'a str)> {
    let others = cell.resources.keys().map(String::as_str);
    let others = others.filter(|name| cell.consumes(name) && !matches!(*name, "slots" | "gpu"));
    cell.gpus(keys)
        .map(|own| ("gpu", own))
        .into_iter()
        .chain(others.map(|name| (name, name)))
        .collect()
}

/// The argument for `-F`.
pub(super) fn wanted(cell: &Cell, keys: &GridEngineKeys) -> String {
    let mut names = vec!["slots", "h_rt", "mem_total", cell.memory(keys)];
    names.extend(generic(cell, keys).into_iter().map(|(_, own)| own));
    names.extend(keys.gpu_model_resource.as_deref());
    names.join(",")
}

fn instance<'a>(
    list: roxmltree::Node<'a, 'a>,
    cell: &Cell,
    keys: &GridEngineKeys,
    listed: &HashSet<String>,
) -> Option<Instance<'a>> {
    let (queue, host) = xml::text(list, "name")?.split_once('@')?;
    let number = |node, tag| xml::text(node, tag).and_then(|text| text.parse::<u32>().ok());
    let resource = |name| xml::named(list, "resource", name);
    let count = |name| Some(resource(name)?.parse::<f64>().ok()? as u32);
    let slots = number(list, "slots_total")?;
    let used = number(list, "slots_used")?;
    // The cluster's load already counts a job that the last listing showed as waiting, so that
    // job's slots count as free here.
    let newcomers = xml::all(list, "job_list").filter(|job| {
        let id = xml::text(*job, "JB_job_number").unwrap_or_default();
        !listed.contains(&qstat::native_id(id, xml::text(*job, "tasks")))
    });
    let open = count("slots").unwrap_or(slots.saturating_sub(used));
    let cpus = newcomers.filter_map(|job| number(job, "slots")).fold(open, u32::saturating_add);

    let memory_mb = resource("mem_total").and_then(units::megabytes).unwrap_or(UNKNOWN_AMOUNT);
    let left = resource(cell.memory(keys)).and_then(units::megabytes).unwrap_or(memory_mb);
    let mut size = Room { cpus: slots, memory_mb: memory_mb.max(left), gres: Vec::new() };
    let mut free = Room { cpus: cpus.min(slots), memory_mb: left, gres: Vec::new() };
    for (name, own) in generic(cell, keys) {
        let Some(count) = count(own).map(u64::from) else { continue };
        let model = keys.gpu_model_resource.as_deref().filter(|_| name == "gpu").and_then(resource);
        let gres = Gres { name: name.to_owned(), model: model.map(str::to_owned), count };
        // qstat reports the free amount, but not the total.
        size.gres.push(Gres { count: UNKNOWN_AMOUNT, ..gres.clone() });
        free.gres.push(gres);
    }
    let up = xml::text(list, "state").is_none();
    let max_minutes = resource("h_rt").and_then(units::seconds).map(|seconds| seconds / 60);
    Some(Instance { queue, host, size, free, up, max_minutes })
}

/// A host's queues may share its slots, so the host is taken to have the most that any one of them
/// has.
fn widen(room: &mut Room, other: &Room) {
    room.cpus = room.cpus.max(other.cpus);
    room.memory_mb = room.memory_mb.max(other.memory_mb);
    for gres in &other.gres {
        match room.gres.iter_mut().find(|own| own.name == gres.name) {
            Some(own) => own.count = own.count.max(gres.count),
            None => room.gres.push(gres.clone()),
        }
    }
}

/// `listed` are the native ids that took up slots in the latest listing.
pub(super) fn parse(
    output: &str,
    cell: &Cell,
    keys: &GridEngineKeys,
    listed: &HashSet<String>,
) -> Result<ClusterLayout, AdapterError> {
    let text = xml::repaired(output, "job_info")?;
    let document = xml::parse(&text)?;
    let mut layout = ClusterLayout::default();
    let mut places = BTreeMap::new();
    let mut queues = BTreeMap::<_, Vec<_>>::new();
    for list in xml::all(document.root(), "Queue-List") {
        let Some(instance) = instance(list, cell, keys, listed) else { continue };
        let place = *places.entry(instance.host).or_insert_with(|| {
            layout.nodes.push(Node { name: instance.host.to_owned(), ..Node::default() });
            layout.nodes.len() - 1
        });
        if let Some(node) = layout.nodes.get_mut(place) {
            widen(&mut node.size, &instance.size);
            if instance.up {
                widen(&mut node.free, &instance.free);
                node.up = true;
            }
        }
        queues.entry(instance.queue).or_default().push((place, instance));
    }
    for (name, instances) in queues {
        let limits: Option<Vec<u32>> =
            instances.iter().map(|(_, instance)| instance.max_minutes).collect();
        layout.partitions.push(Partition {
            name: name.to_owned(),
            // A job that names no queue may go to any.
            is_default: true,
            stopped: instances
                .iter()
                .all(|(_, instance)| !instance.up)
                .then(|| "unavailable".to_owned()),
            max_minutes: limits.and_then(|limits| limits.into_iter().max()),
            nodes: instances.iter().map(|(place, _)| *place).collect(),
            ..Partition::default()
        });
    }
    Ok(layout)
}
