//! Reads the nodes of `pbsnodes -a` and the queues of `qstat -Q`.

use onequeue_config::PbsKeys;
use onequeue_model::Gres;
use onequeue_model::layout::{ClusterLayout, Node, Partition, Room};
use serde_json::Value;

use super::json::{self, Object};
use super::submit::gpu_resource;
use crate::qsub::units;

/// The states of a node that works, whether or not it has room.
const UP: [&str; 4] = ["free", "job-busy", "job-exclusive", "job-sharing"];

fn node(name: &str, node: &Value, keys: &PbsKeys) -> Node {
    let amount = |section: &str, resource: &str| node.get(section)?.get(resource)?.as_str();
    let count =
        |section, resource| amount(section, resource).and_then(|text| text.parse::<u32>().ok());
    let left = |resource| {
        count("resources_available", resource)
            .map(|all| all.saturating_sub(count("resources_assigned", resource).unwrap_or(0)))
    };
    let memory = |section| amount(section, "mem").and_then(units::megabytes);
    let memory_mb = memory("resources_available").unwrap_or(u32::MAX.into());
    let cpus = count("resources_available", "ncpus").unwrap_or(0);
    let mut size = Room { cpus, memory_mb, gres: Vec::new() };
    let mut free = Room {
        cpus: left("ncpus").unwrap_or(0),
        memory_mb: memory_mb.saturating_sub(memory("resources_assigned").unwrap_or(0)),
        gres: Vec::new(),
    };

    let model = keys
        .gpu_model_resource
        .as_deref()
        .and_then(|resource| amount("resources_available", resource));
    let resources = node.get("resources_available").and_then(Value::as_object);
    for own in resources.into_iter().flat_map(Object::keys).filter(|own| *own != "ncpus") {
        let Some((all, left)) = count("resources_available", own).zip(left(own)) else { continue };
        let (name, model) =
            if own == gpu_resource(keys) { ("gpu", model) } else { (&own[..], None) };
        let gres = Gres { name: name.into(), model: model.map(str::to_owned), count: all.into() };
        free.gres.push(Gres { count: left.into(), ..gres.clone() });
        size.gres.push(gres);
    }
    let state = json::text(node, "/state").unwrap_or_default();
    if state != "free" {
        free.cpus = 0;
    }
    let up = state.split(',').all(|state| UP.contains(&state));
    Node { name: name.to_owned(), features: Vec::new(), size, free, up }
}

fn partition(name: &str, queue: &Value, nodes: &Object, default: Option<&str>) -> Partition {
    let minutes =
        |path| json::text(queue, path).and_then(units::seconds).map(|seconds| seconds / 60);
    let tied_to = |queue: Option<&str>| -> Vec<usize> {
        let tied =
            nodes.values().enumerate().filter(|(_, node)| json::text(node, "/queue") == queue);
        tied.map(|(place, _)| place).collect()
    };
    let routes =
        json::text(queue, "/queue_type").is_some_and(|kind| kind.eq_ignore_ascii_case("route"));
    let stopped = [("/enabled", "disabled"), ("/started", "stopped")];
    let leads_away = json::text(queue, "/route_destinations")
        .is_some_and(|destinations| destinations.contains('@'));
    Partition {
        tier: 0,
        name: name.to_owned(),
        is_default: default == Some(name),
        stopped: stopped
            .iter()
            .find(|(key, _)| !json::is_true(queue, key))
            .map(|flag| flag.1.to_owned()),
        max_minutes: minutes("/resources_max/walltime"),
        default_minutes: minutes("/resources_default/walltime"),
        max_nodes: json::number(queue, "/resources_max/nodect"),
        // A queue with nodes of its own runs jobs only there.
        nodes: match tied_to(Some(name)) {
            _ if routes => (0..nodes.len()).collect(),
            own if own.is_empty() => tied_to(None),
            own => own,
        },
        has_unlisted_nodes: leads_away,
    }
}

pub(super) fn of(
    nodes: &Object,
    queues: &Object,
    default: Option<&str>,
    keys: &PbsKeys,
) -> ClusterLayout {
    ClusterLayout {
        nodes: nodes.iter().map(|(name, attributes)| node(name, attributes, keys)).collect(),
        partitions: queues
            .iter()
            .map(|(name, attributes)| partition(name, attributes, nodes, default))
            .collect(),
        ..ClusterLayout::default()
    }
}
