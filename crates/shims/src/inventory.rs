//! A cluster's nodes, partitions and settings, as the records that `scontrol show` prints.

use std::collections::HashMap;

use onequeue_model::layout::{ClusterLayout, Node, Partition, Room};
use onequeue_model::text::printable;
use onequeue_slurm_syntax::hostlist;

use crate::MIN_JOB_AGE;
use crate::style::{SizeUnit, clock};

/// The separator between the lines of a record.
pub(crate) const NEXT_LINE: &str = "\n   ";

#[derive(Clone, Debug)]
pub struct Record {
    /// The record's text, without the empty line after it.
    pub(crate) text: String,
    values: HashMap<String, String>,
}

impl Record {
    fn new(text: String) -> Self {
        let mut values = HashMap::new();
        for line in text.lines().map(str::trim) {
            // The values of these keys run to the end of their line.
            let is_prose =
                ["Reason=", "Comment=", "OS=", "Extra="].iter().any(|key| line.starts_with(key));
            for (key, value) in line
                .splitn(if is_prose { 1 } else { usize::MAX }, ' ')
                .filter_map(|word| word.split_once('='))
            {
                values.entry(key.to_owned()).or_insert_with(|| value.to_owned());
            }
        }
        Self { text, values }
    }

    pub(crate) fn or<'a>(&'a self, key: &str, default: &'a str) -> &'a str {
        self.values.get(key).map_or(default, String::as_str)
    }

    pub(crate) fn number(&self, key: &str) -> u64 {
        self.or(key, "").parse().unwrap_or(0)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub(crate) nodes: Vec<Record>,
    pub(crate) partitions: Vec<Record>,
    config: String,
}

fn records(output: &str, first: &str) -> Vec<Record> {
    let starts = output.split("\n\n").filter_map(|text| text.get(text.find(first)?..));
    starts.map(|text| Record::new(text.trim_end_matches('\n').to_owned())).collect()
}

fn tres(room: &Room, nodes: Option<usize>) -> String {
    let gres = room
        .gres
        .iter()
        .filter(|gres| gres.count > 0)
        .map(|gres| format!("gres/{}={}", gres.name, gres.count));
    let memory =
        (room.memory_mb > 0).then(|| format!("mem={}", SizeUnit::Auto.write(room.memory_mb)));
    let all =
        [Some(format!("cpu={}", room.cpus)), memory, nodes.map(|count| format!("node={count}"))];
    all.into_iter().flatten().chain(gres).collect::<Vec<_>>().join(",")
}

fn node(Node { name, features, size, free, up }: &Node, partitions: &[&str]) -> Record {
    let mut used = size.clone();
    used.subtract(if *up { free } else { size });
    let listed =
        |items: Vec<String>| if items.is_empty() { "(null)".to_owned() } else { items.join(",") };
    let gres = |room: &Room| {
        let model = |model: &Option<String>| {
            model.iter().map(|model| format!(":{model}")).collect::<String>()
        };
        listed(
            room.gres
                .iter()
                .map(|gres| format!("{}{}:{}", gres.name, model(&gres.model), gres.count))
                .collect(),
        )
    };
    let state = match used.cpus {
        _ if !up => "DOWN",
        0 => "IDLE",
        cpus if cpus < size.cpus => "MIXED",
        _ => "ALLOCATED",
    };
    let features = listed(features.clone());
    let cpus = size.cpus;
    let lines = [
        format!("NodeName={name} CoresPerSocket=1 "),
        format!("CPUAlloc={} CPUEfctv={cpus} CPUTot={cpus} CPULoad=N/A", used.cpus),
        format!("AvailableFeatures={features}"),
        format!("ActiveFeatures={features}"),
        format!("Gres={}", gres(size)),
        format!("GresUsed={}", gres(&used)),
        format!("NodeAddr={name} NodeHostName={name} "),
        format!(
            "RealMemory={} AllocMem={} FreeMem=N/A Sockets={cpus} Boards=1",
            size.memory_mb, used.memory_mb
        ),
        format!("State={state} ThreadsPerCore=1 TmpDisk=0 Weight=1 Owner=N/A MCS_label=N/A"),
        format!("Partitions={} ", partitions.join(",")),
        format!("CfgTRES={}", tres(size, None)),
        format!("AllocTRES={}", if used.cpus > 0 { tres(&used, None) } else { String::new() }),
    ];
    Record::new(lines.join(NEXT_LINE))
}

fn partition(layout: &ClusterLayout, partition: &Partition) -> Record {
    let Partition {
        name,
        is_default,
        tier,
        stopped,
        max_minutes,
        default_minutes,
        max_nodes,
        nodes,
        ..
    } = partition;
    let mut total = Room::default();
    let mut names = Vec::new();
    for (_, node) in layout.nodes_of(partition) {
        total.add(&node.size);
        names.push(node.name.as_str());
    }
    let time = |minutes: &Option<u32>, default: &str| {
        minutes.map_or(default.to_owned(), |minutes| clock(60 * i64::from(minutes)))
    };
    let state = if stopped.is_some() { "DOWN" } else { "UP" };
    let lines = [
        format!("PartitionName={name}"),
        "AllowGroups=ALL AllowAccounts=ALL AllowQos=ALL".to_owned(),
        format!("AllocNodes=ALL Default={} QoS=N/A", if *is_default { "YES" } else { "NO" }),
        format!("DefaultTime={} Hidden=NO", time(default_minutes, "NONE")),
        format!(
            "MaxNodes={} MaxTime={} MinNodes=0 MaxCPUsPerNode=UNLIMITED",
            max_nodes.map_or("UNLIMITED".to_owned(), |count| count.to_string()),
            time(max_minutes, "UNLIMITED")
        ),
        format!(
            "Nodes={}",
            if names.is_empty() { "(null)".to_owned() } else { hostlist::compress(names) }
        ),
        format!("PriorityTier={tier} RootOnly=NO OverSubscribe=NO"),
        format!("State={state} TotalCPUs={} TotalNodes={}", total.cpus, nodes.len()),
        "DefMemPerNode=UNLIMITED MaxMemPerNode=UNLIMITED".to_owned(),
        format!("TRES={}", tres(&total, Some(nodes.len()))),
    ];
    Record::new(lines.join(NEXT_LINE))
}

impl Inventory {
    /// Reads the output of `scontrol show`, with `--details` for the nodes. For a scheduler that
    /// has no such output, the records are made from `layout`.
    pub fn new(nodes: &str, partitions: &str, config: &str, layout: &ClusterLayout) -> Self {
        let nodes = records(nodes, "NodeName=");
        let partitions = records(partitions, "PartitionName=");
        if !partitions.is_empty() {
            return Self { nodes, partitions, config: config.to_owned() };
        }
        let mut memberships = vec![Vec::new(); layout.nodes.len()];
        for partition in &layout.partitions {
            layout
                .nodes_of(partition)
                .for_each(|(index, _)| memberships[index].push(partition.name.as_str()));
        }
        Self {
            nodes: layout
                .nodes
                .iter()
                .zip(&memberships)
                .map(|(member, partitions)| node(member, partitions))
                .collect(),
            partitions: layout.partitions.iter().map(|member| partition(layout, member)).collect(),
            config: config.to_owned(),
        }
    }

    /// Returns the inventory with every node down, or else drained, for this reason.
    pub fn closed(&self, is_down: bool, why: &str) -> Self {
        let close = |node: &Record| {
            let state = node.or("State", "UNKNOWN");
            let closed = match state.contains("DRAIN") {
                _ if is_down => "DOWN+NOT_RESPONDING".to_owned(),
                true => return node.clone(),
                false => format!("{state}+DRAIN"),
            };
            let text =
                node.text.replacen(&format!(" State={state}"), &format!(" State={closed}"), 1);
            let mut lines: Vec<&str> = text.split(NEXT_LINE).collect();
            lines.retain(|line| !line.starts_with("Reason="));
            Record::new(format!("{}{NEXT_LINE}Reason={}", lines.join(NEXT_LINE), printable(why)))
        };
        Self { nodes: self.nodes.iter().map(close).collect(), ..self.clone() }
    }

    pub fn is_empty(&self) -> bool {
        self.partitions.is_empty()
    }

    /// Returns each partition that takes jobs, with the accounts that it allows and those that it
    /// denies. The default partition comes first.
    pub fn open_partitions(&self) -> Vec<(&str, [Vec<String>; 2])> {
        let is_open = |partition: &&Record| {
            partition.or("Hidden", "NO") == "NO" && partition.or("State", "UP") == "UP"
        };
        let mut open: Vec<_> = self.partitions.iter().filter(is_open).collect();
        open.sort_by_key(|partition| partition.or("Default", "NO") != "YES");
        let accounts = |partition: &Record, key| {
            partition
                .or(key, "ALL")
                .split(',')
                .filter(|account| *account != "ALL")
                .map(str::to_owned)
                .collect()
        };
        let rules = |partition: &Record| {
            ["AllowAccounts", "DenyAccounts"].map(|key| accounts(partition, key))
        };
        open.into_iter()
            .map(|partition| (partition.or("PartitionName", ""), rules(partition)))
            .collect()
    }

    pub fn weights(&self) -> Option<[u32; 6]> {
        onequeue_slurm_syntax::replies::sprio::weights(&self.config)
    }

    /// Returns the text of `scontrol show config`, with Onequeue's own values for the limits that
    /// Onequeue enforces.
    pub fn config(&self, cluster: &str) -> String {
        let overrides =
            [("MaxArraySize", "4000001".to_owned()), ("MinJobAge", format!("{MIN_JOB_AGE} sec"))];
        let line = |(key, value): &(&str, String)| format!("{key:23} = {value}\n");
        if !self.config.contains("MinJobAge") {
            let name = ("ClusterName", cluster.to_owned());
            return [name]
                .iter()
                .chain(&overrides)
                .map(line)
                .chain([self.config.clone()])
                .collect();
        }
        let replaced = |text: &str| {
            overrides
                .iter()
                .find(|(key, _)| text.split(' ').next() == Some(key))
                .map_or(text.to_owned(), line)
        };
        self.config.split_inclusive('\n').map(replaced).collect()
    }
}
