//! sinfo's fields.

use onequeue_slurm_syntax::{hostlist, units};

use self::Source::{Alike, Range, Sum};
use super::state::State;
use crate::Style;
use crate::columns::Field;
use crate::columns::Kind::{Plain, Text, Whole};
use crate::inventory::Record;
use crate::style::brief;

/// A node in one of its partitions.
pub(super) struct Seat<'a> {
    pub cluster: &'a str,
    pub is_home: bool,
    pub partition: &'a Record,
    /// The partition's place among all.
    pub rank: usize,
    pub node: Option<&'a Record>,
    pub style: Style,
}

pub(super) enum Source {
    /// Nodes that differ in it have rows of their own.
    Alike(fn(&Seat<'_>) -> String),
    /// The least value of some keys, with a plus if there are others.
    Range(&'static [&'static str]),
    Sum(fn(&[&Seat<'_>]) -> String),
}

impl Source {
    pub fn likeness(&self, seat: &Seat<'_>, is_exact: bool) -> Option<String> {
        match self {
            Alike(text) => Some(text(seat)),
            Range(_) if is_exact => Some(self.text(std::slice::from_ref(seat))),
            Range(_) | Sum(_) => None,
        }
    }

    pub fn text(&self, group: &[Seat<'_>]) -> String {
        let nodes: Vec<&Seat<'_>> = group.iter().filter(|seat| seat.node.is_some()).collect();
        let range = |key: &&str| {
            let values = || group.iter().filter_map(|seat| Some(seat.node?.number(key)));
            format!(
                "{}{}",
                values().min().unwrap_or(0),
                if values().min() == values().max() { "" } else { "+" }
            )
        };
        match self {
            Alike(text) => group.first().map(text).unwrap_or_default(),
            Range(keys) => keys.iter().map(range).collect::<Vec<_>>().join(":"),
            Sum(text) => text(&nodes),
        }
    }
}

impl<'a> Seat<'a> {
    fn of_node(&self, key: &str, usual: &'a str) -> &'a str {
        self.node.map_or(usual, |node| node.or(key, usual))
    }

    fn of_partition(&self, key: &str) -> String {
        self.partition.or(key, "N/A").to_owned()
    }

    pub fn name(&self) -> &'a str {
        self.of_node("NodeName", "")
    }

    pub fn state(&self) -> State<'a> {
        State::of(self.of_node("State", ""))
    }

    pub fn partition_label(&self) -> String {
        self.of_partition("PartitionName")
            + if self.is_home && self.partition.or("Default", "") == "YES" { "*" } else { "" }
    }

    fn limit(&self, key: &str, usual: &str) -> String {
        let mut text = String::new();
        match units::time_limit(self.partition.or(key, "")) {
            Some(onequeue_model::TimeLimit::Minutes(minutes)) => {
                brief(60 * i64::from(minutes), &mut text)
            }
            _ => text += usual,
        }
        text
    }

    fn job_size(&self) -> String {
        let (least, most) =
            (self.partition.number("MinNodes").max(1).to_string(), self.of_partition("MaxNodes"));
        if least == most {
            least
        } else {
            format!("{least}-{}", most.replace("UNLIMITED", "infinite"))
        }
    }

    /// Why it is down or drained, by whom, and since when.
    fn reason(&self) -> [String; 3] {
        let text = self.of_node("Reason", "none");
        let signed = text
            .strip_suffix(']')
            .and_then(|it| it.rsplit_once(" ["))
            .and_then(|(why, it)| Some((why, it.split_once('@')?)));
        let (why, (user, time)) = signed.unwrap_or((text, ("Unknown", "Unknown")));
        let time = time.parse().ok().and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
        [why.to_owned(), user.to_owned(), self.style.time_or(time, "Unknown")]
    }
}

/// Allocated, idle, other and total.
fn nodes_by_state(seats: &[&Seat<'_>]) -> [usize; 4] {
    let busy = seats.iter().filter(|it| it.state().is_busy()).count();
    let idle = seats.iter().filter(|it| !it.state().is_busy() && it.state().is_open()).count();
    [busy, idle, seats.len() - busy - idle, seats.len()]
}

fn cpus_by_state(seats: &[&Seat<'_>]) -> String {
    let sum = |key, all: bool| -> u64 {
        seats
            .iter()
            .filter(|it| all || it.state().is_open())
            .filter_map(|it| Some(it.node?.number(key)))
            .sum()
    };
    let (busy, all, idle) = (
        sum("CPUAlloc", true),
        sum("CPUTot", true),
        sum("CPUTot", false).saturating_sub(sum("CPUAlloc", false)),
    );
    format!("{busy}/{idle}/{}/{all}", all.saturating_sub(busy + idle))
}

/// `LEAST-MOST`, or the one value.
fn span(seats: &[&Seat<'_>], key: &str) -> String {
    let mut values: Vec<&str> = seats.iter().map(|it| it.of_node(key, "N/A")).collect();
    values.sort_by(|a, b| a.parse().unwrap_or(f64::MAX).total_cmp(&b.parse().unwrap_or(f64::MAX)));
    values.dedup();
    match values[..] {
        [least, .., most] => format!("{least}-{most}"),
        _ => values.first().unwrap_or(&"N/A").to_string(),
    }
}

fn node_list(seats: &[&Seat<'_>]) -> String {
    let mut names: Vec<&str> = seats.iter().map(|it| it.name()).collect();
    names.sort_by_key(|name| hostlist::sort_key(name));
    hostlist::compress(names)
}

#[rustfmt::skip]
pub(super) static FIELDS: &[Field<Source>] = &[
    Field('a', "Available", "AVAIL", Plain, Alike(|s| s.of_partition("State").to_lowercase().replace("inactive", "inact"))),
    Field('A', "NodeAI", "NODES(A/I)", Plain, Sum(|all| format!("{}/{}", nodes_by_state(all)[0], nodes_by_state(all)[1]))),
    Field('b', "features_act", "ACTIVE_FEATURES", Plain, Alike(|s| s.of_node("ActiveFeatures", "(null)").into())),
    Field('B', "MaxCPUsPerNode", "MAX_CPUS_PER_NODE", Plain, Alike(|s| s.of_partition("MaxCPUsPerNode"))),
    Field('c', "CPUs", "CPUS", Plain, Range(&["CPUTot"])),
    Field('C', "CPUsState", "CPUS(A/I/O/T)", Plain, Sum(cpus_by_state)),
    Field('d', "Disk", "TMP_DISK", Plain, Range(&["TmpDisk"])),
    Field('D', "Nodes", "NODES", Plain, Sum(|all| all.len().to_string())),
    Field('e', "FreeMem", "FREE_MEM", Plain, Sum(|all| span(all, "FreeMem"))),
    Field('E', "Reason", "REASON", Text, Alike(|s| s.reason()[0].clone())),
    Field('f', "Features", "AVAIL_FEATURES", Plain, Alike(|s| s.of_node("AvailableFeatures", "(null)").into())),
    Field('F', "NodeAIOT", "NODES(A/I/O/T)", Plain, Sum(|all| nodes_by_state(all).map(|it| it.to_string()).join("/"))),
    Field('g', "Groups", "GROUPS", Plain, Alike(|s| s.of_partition("AllowGroups").replace("ALL", "all"))),
    Field('G', "Gres", "GRES", Plain, Alike(|s| s.of_node("Gres", "(null)").into())),
    Field('h', "OverSubscribe", "OVERSUBSCRIBE", Plain, Alike(|s| s.of_partition("OverSubscribe"))),
    Field('H', "TimeStamp", "TIMESTAMP", Plain, Alike(|s| s.reason()[2].clone())),
    Field('i', "Reservation", "RESERVATION", Plain, Alike(|s| s.of_node("ReservationName", "").into())),
    Field('I', "PriorityJobFactor", "PRIO_JOB_FACTOR", Plain, Alike(|s| s.of_partition("PriorityJobFactor"))),
    Field('l', "Time", "TIMELIMIT", Whole, Alike(|s| s.limit("MaxTime", "infinite"))),
    Field('L', "DefaultTime", "DEFAULTTIME", Whole, Alike(|s| s.limit("DefaultTime", "n/a"))),
    Field('m', "Memory", "MEMORY", Plain, Range(&["RealMemory"])),
    Field('M', "PreemptMode", "PREEMPT_MODE", Plain, Alike(|s| s.of_partition("PreemptMode"))),
    Field('n', "NodeHost", "HOSTNAMES", Plain, Alike(|s| s.of_node("NodeHostName", "").into())),
    Field('N', "NodeList", "NODELIST", Whole, Sum(node_list)),
    Field('o', "NodeAddr", "NODE_ADDR", Plain, Alike(|s| s.of_node("NodeAddr", "").into())),
    Field('O', "CPUsLoad", "CPU_LOAD", Plain, Sum(|all| span(all, "CPULoad"))),
    Field('p', "PriorityTier", "PRIO_TIER", Plain, Alike(|s| s.of_partition("PriorityTier"))),
    Field('P', "Partition", "PARTITION", Plain, Alike(|s| s.partition_label())),
    Field('r', "Root", "ROOT", Plain, Alike(|s| s.of_partition("RootOnly").to_lowercase())),
    Field('R', "PartitionName", "PARTITION", Plain, Alike(|s| s.of_partition("PartitionName"))),
    Field('s', "Size", "JOB_SIZE", Plain, Alike(|s| s.job_size())),
    Field('S', "AllocNodes", "ALLOCNODES", Plain, Alike(|s| s.of_partition("AllocNodes").replace("ALL", "all"))),
    Field('t', "StateCompact", "STATE", Plain, Alike(|s| s.state().names()[1].clone())),
    Field('T', "StateLong", "STATE", Plain, Alike(|s| s.state().names()[0].clone())),
    Field('u', "User", "USER", Plain, Alike(|s| s.reason()[1].clone())),
    Field('U', "UserLong", "USER", Plain, Alike(|s| s.reason()[1].clone())),
    Field('v', "Version", "VERSION", Plain, Alike(|s| s.of_node("Version", "N/A").into())),
    Field('V', "Cluster", "CLUSTER", Plain, Alike(|s| s.cluster.into())),
    Field('w', "Weight", "WEIGHT", Plain, Range(&["Weight"])),
    Field('X', "Sockets", "SOCKETS", Plain, Range(&["Sockets"])),
    Field('Y', "Cores", "CORES", Plain, Range(&["CoresPerSocket"])),
    Field('z', "SocketCoreThread", "S:C:T", Plain, Range(&["Sockets", "CoresPerSocket", "ThreadsPerCore"])),
    Field('Z', "Threads", "THREADS", Plain, Range(&["ThreadsPerCore"])),
    Field(' ', "AllocMem", "ALLOCMEM", Plain, Alike(|s| s.of_node("AllocMem", "0").into())),
    Field(' ', "Comment", "COMMENT", Text, Alike(|s| s.of_node("Comment", "(null)").into())),
    Field(' ', "GresUsed", "GRES_USED", Plain, Alike(|s| s.of_node("GresUsed", "(null)").into())),
    Field(' ', "Port", "PORT", Plain, Alike(|s| s.of_node("Port", "6818").into())),
    Field(' ', "StateComplete", "STATECOMPLETE", Plain, Alike(|s| s.of_node("State", "n/a").to_lowercase())),
];
