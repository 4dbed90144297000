//! `NodeName`, `DownNodes` and `NodeSet` lines.

use std::collections::HashMap;

use onequeue_model::layout::{Node, Room};
use onequeue_slurm_syntax::conf::{Conf, Setting, Settings};
use onequeue_slurm_syntax::{hostlist, units};

use super::values::Reader;

/// The memory of a node with no `RealMemory`: so much that memory is never the limit.
const AMPLE_MEMORY_MB: u64 = 1 << 32;

#[derive(Default)]
pub(super) struct Nodes {
    pub all: Vec<Node>,
    /// Maps the name of a node or a node set to indices in `all`.
    named: HashMap<String, Vec<usize>>,
}

fn cpus(settings: &Settings, reader: &mut Reader) -> u32 {
    let mut count = |key| reader.number(settings, key).filter(|count| *count > 0);
    let per_board = count("SocketsPerBoard")
        .map(|sockets| sockets.saturating_mul(count("Boards").unwrap_or(1)));
    let topology =
        [per_board.or(count("Sockets")), count("CoresPerSocket"), count("ThreadsPerCore")];
    count("CPUs").unwrap_or(topology.into_iter().flatten().fold(1, u32::saturating_mul))
}

fn is_down(settings: &Settings) -> Option<bool> {
    settings.get("State").map(|state| {
        ["down", "drain", "fail", "failing", "future"].iter().any(|down| state.has(down))
    })
}

pub(super) fn read(conf: &Conf, reader: &mut Reader) -> Nodes {
    let mut nodes = Nodes::default();
    for line in &conf.nodes {
        let settings = &line.settings;
        let text = |key| line.settings.get(key).map_or("", |setting| &setting.value);
        let reserved_mb = reader.megabytes(settings, "MemSpecLimit").unwrap_or(0);
        let memory_mb = reader
            .megabytes(settings, "RealMemory")
            .unwrap_or(AMPLE_MEMORY_MB)
            .saturating_sub(reserved_mb);
        let mut size = Room { cpus: cpus(settings, reader), memory_mb, gres: Vec::new() };
        size.add(&Room { gres: units::gres(text("Gres")), ..Room::default() });
        let features = text("Features")
            .split(',')
            .filter(|feature| !feature.is_empty())
            .map(str::to_owned)
            .collect();
        let node = Node {
            name: String::new(),
            features,
            free: size.clone(),
            size,
            up: is_down(settings) != Some(true),
        };
        let names = reader.hosts(&line.head);
        if nodes.all.len() + names.len() > hostlist::MAX_HOSTS {
            reader.fault(line.head.fault(
                format_args!("the nodes pass the limit of {}", hostlist::MAX_HOSTS),
                "declare fewer",
            ));
            break;
        }
        if let Some(name) = names.iter().find(|name| nodes.named.contains_key(*name)) {
            reader.fault(
                line.head
                    .fault(format_args!("{name} is declared a second time"), "keep one of the two"),
            );
        }
        for name in names {
            nodes.named.entry(name.clone()).or_insert_with(|| {
                nodes.all.push(Node { name, ..node.clone() });
                vec![nodes.all.len() - 1]
            });
        }
    }
    for set in &conf.node_sets {
        let mut indices =
            set.settings.get("Nodes").map(|list| nodes.indices(list, reader)).unwrap_or_default();
        if let Some(feature) = set
            .settings
            .get("Features")
            .filter(|setting| reader.count_names(setting, nodes.all.len()))
        {
            indices.extend(
                nodes
                    .all
                    .iter()
                    .enumerate()
                    .filter(|(_, node)| node.features.contains(&feature.value))
                    .map(|(index, _)| index),
            );
        }
        nodes.named.insert(set.head.value.clone(), indices);
    }
    for line in conf.down_nodes.iter().filter(|line| is_down(&line.settings) != Some(false)) {
        for index in nodes.indices(&line.head, reader) {
            nodes.all.get_mut(index).into_iter().for_each(|node| node.up = false);
        }
    }
    nodes
}

impl Nodes {
    /// Returns the sorted indices of the nodes in a host list, which may also name `ALL` and node
    /// sets.
    pub fn indices(&self, list: &Setting, reader: &mut Reader) -> Vec<usize> {
        if list.has("ALL") {
            return (0..self.all.len()).filter(|_| reader.count_names(list, 1)).collect();
        }
        let mut indices = Vec::new();
        let mut unknown = Vec::new();
        for name in reader.hosts(list) {
            match self.named.get(&name) {
                Some(named) if reader.count_names(list, named.len().saturating_sub(1)) => {
                    indices.extend(named)
                }
                Some(_) => break,
                None => unknown.push(name),
            }
        }
        if let Some(name) = unknown.first() {
            let more = if unknown.len() > 1 {
                format!(", nor {} more", unknown.len() - 1)
            } else {
                String::new()
            };
            reader.fault(list.fault(
                format_args!("no NodeName line declares {name}{more}"),
                "declare it, or take it out of this list",
            ));
        }
        indices.sort_unstable();
        indices.dedup();
        indices
    }
}
