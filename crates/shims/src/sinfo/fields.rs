//! sinfo's fields.

use onequeue_slurm_syntax::{hostlist, units};

use self::Source::{Aggregate, Range, Shared};
use super::state::State;
use crate::Style;
use crate::columns::Kind::{Plain, Text, Untruncated};
use crate::columns::{Field, field};
use crate::inventory::Record;
use crate::style::write_duration;

/// A node in one of its partitions.
pub(super) struct Member<'a> {
    pub cluster: &'a str,
    pub is_home: bool,
    pub partition: &'a Record,
    /// The partition's position among all that are listed.
    pub rank: usize,
    /// `None` stands for a partition in which no node matches the filters.
    pub node: Option<&'a Record>,
    pub style: Style,
}

/// How a field's value comes from the nodes of a row.
pub(super) enum Source {
    /// A value that all nodes of a row share. Nodes that differ in it get separate rows.
    Shared(fn(&Member<'_>) -> String),
    /// The least value of each key, with a `+` if some nodes have more.
    Range(&'static [&'static str]),
    /// A value that is computed over all the nodes of a row.
    Aggregate(fn(&[&Member<'_>]) -> String),
}

impl Source {
    /// Returns the value by which nodes are grouped into rows, if this field groups them.
    pub fn grouping_key(&self, member: &Member<'_>, is_exact: bool) -> Option<String> {
        match self {
            Shared(text) => Some(text(member)),
            Range(_) if is_exact => Some(self.text(std::slice::from_ref(member))),
            Range(_) | Aggregate(_) => None,
        }
    }

    pub fn text(&self, group: &[Member<'_>]) -> String {
        let nodes: Vec<&Member<'_>> = group.iter().filter(|member| member.node.is_some()).collect();
        let range = |key: &&str| {
            let values = || group.iter().filter_map(|member| Some(member.node?.number(key)));
            format!(
                "{}{}",
                values().min().unwrap_or(0),
                if values().min() == values().max() { "" } else { "+" }
            )
        };
        match self {
            Shared(text) => group.first().map(text).unwrap_or_default(),
            Range(keys) => keys.iter().map(range).collect::<Vec<_>>().join(":"),
            Aggregate(text) => text(&nodes),
        }
    }
}

impl<'a> Member<'a> {
    fn of_node(&self, key: &str, default: &'a str) -> &'a str {
        self.node.map_or(default, |node| node.or(key, default))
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

    fn limit(&self, key: &str, default: &str) -> String {
        let mut text = String::new();
        match units::time_limit(self.partition.or(key, "")) {
            Some(onequeue_model::TimeLimit::Minutes(minutes)) => {
                write_duration(60 * i64::from(minutes), &mut text)
            }
            _ => text += default,
        }
        text
    }

    fn job_size(&self) -> String {
        let least = self.partition.number("MinNodes").max(1).to_string();
        let most = self.of_partition("MaxNodes");
        if least == most {
            least
        } else {
            format!("{least}-{}", most.replace("UNLIMITED", "infinite"))
        }
    }

    /// Returns why the node is down or drained, by whom, and since when.
    fn reason(&self) -> [String; 3] {
        let text = self.of_node("Reason", "none");
        let signed = text
            .strip_suffix(']')
            .and_then(|rest| rest.rsplit_once(" ["))
            .and_then(|(why, signature)| Some((why, signature.split_once('@')?)));
        let (why, (user, time)) = signed.unwrap_or((text, ("Unknown", "Unknown")));
        let time = time.parse().ok().and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
        [why.to_owned(), user.to_owned(), self.style.time_or(time, "Unknown")]
    }
}

/// Counts the nodes that are allocated, idle, other and total.
fn nodes_by_state(members: &[&Member<'_>]) -> [usize; 4] {
    let busy = members.iter().filter(|member| member.state().is_busy()).count();
    let idle = members
        .iter()
        .filter(|member| !member.state().is_busy() && member.state().is_open())
        .count();
    [busy, idle, members.len() - busy - idle, members.len()]
}

fn cpus_by_state(members: &[&Member<'_>]) -> String {
    let sum = |key, all: bool| -> u64 {
        members
            .iter()
            .filter(|member| all || member.state().is_open())
            .filter_map(|member| Some(member.node?.number(key)))
            .sum()
    };
    let busy = sum("CPUAlloc", true);
    let all = sum("CPUTot", true);
    let idle = sum("CPUTot", false).saturating_sub(sum("CPUAlloc", false));
    format!("{busy}/{idle}/{}/{all}", all.saturating_sub(busy + idle))
}

/// Returns `LEAST-MOST`, or a single value if all the nodes agree.
fn span(members: &[&Member<'_>], key: &str) -> String {
    let mut values: Vec<&str> = members.iter().map(|member| member.of_node(key, "N/A")).collect();
    values.sort_by(|a, b| a.parse().unwrap_or(f64::MAX).total_cmp(&b.parse().unwrap_or(f64::MAX)));
    values.dedup();
    match values[..] {
        [least, .., most] => format!("{least}-{most}"),
        _ => values.first().unwrap_or(&"N/A").to_string(),
    }
}

fn node_list(members: &[&Member<'_>]) -> String {
    let mut names: Vec<&str> = members.iter().map(|member| member.name()).collect();
    names.sort_by_key(|name| hostlist::sort_key(name));
    hostlist::compress(names)
}

#[rustfmt::skip]
pub(super) static FIELDS: &[Field<Source>] = &[
    field('a', "Available", "AVAIL", Plain, Shared(|member| member.of_partition("State").to_lowercase().replace("inactive", "inact"))),
    field('A', "NodeAI", "NODES(A/I)", Plain, Aggregate(|members| format!("{}/{}", nodes_by_state(members)[0], nodes_by_state(members)[1]))),
    field('b', "features_act", "ACTIVE_FEATURES", Plain, Shared(|member| member.of_node("ActiveFeatures", "(null)").into())),
    field('B', "MaxCPUsPerNode", "MAX_CPUS_PER_NODE", Plain, Shared(|member| member.of_partition("MaxCPUsPerNode"))),
    field('c', "CPUs", "CPUS", Plain, Range(&["CPUTot"])),
    field('C', "CPUsState", "CPUS(A/I/O/T)", Plain, Aggregate(cpus_by_state)),
    field('d', "Disk", "TMP_DISK", Plain, Range(&["TmpDisk"])),
    field('D', "Nodes", "NODES", Plain, Aggregate(|members| members.len().to_string())),
    field('e', "FreeMem", "FREE_MEM", Plain, Aggregate(|members| span(members, "FreeMem"))),
    field('E', "Reason", "REASON", Text, Shared(|member| member.reason()[0].clone())),
    field('f', "Features", "AVAIL_FEATURES", Plain, Shared(|member| member.of_node("AvailableFeatures", "(null)").into())),
    field('F', "NodeAIOT", "NODES(A/I/O/T)", Plain, Aggregate(|members| nodes_by_state(members).map(|count| count.to_string()).join("/"))),
    field('g', "Groups", "GROUPS", Plain, Shared(|member| member.of_partition("AllowGroups").replace("ALL", "all"))),
    field('G', "Gres", "GRES", Plain, Shared(|member| member.of_node("Gres", "(null)").into())),
    field('h', "OverSubscribe", "OVERSUBSCRIBE", Plain, Shared(|member| member.of_partition("OverSubscribe"))),
    field('H', "TimeStamp", "TIMESTAMP", Plain, Shared(|member| member.reason()[2].clone())),
    field('i', "Reservation", "RESERVATION", Plain, Shared(|member| member.of_node("ReservationName", "").into())),
    field('I', "PriorityJobFactor", "PRIO_JOB_FACTOR", Plain, Shared(|member| member.of_partition("PriorityJobFactor"))),
    field('l', "Time", "TIMELIMIT", Untruncated, Shared(|member| member.limit("MaxTime", "infinite"))),
    field('L', "DefaultTime", "DEFAULTTIME", Untruncated, Shared(|member| member.limit("DefaultTime", "n/a"))),
    field('m', "Memory", "MEMORY", Plain, Range(&["RealMemory"])),
    field('M', "PreemptMode", "PREEMPT_MODE", Plain, Shared(|member| member.of_partition("PreemptMode"))),
    field('n', "NodeHost", "HOSTNAMES", Plain, Shared(|member| member.of_node("NodeHostName", "").into())),
    field('N', "NodeList", "NODELIST", Untruncated, Aggregate(node_list)),
    field('o', "NodeAddr", "NODE_ADDR", Plain, Shared(|member| member.of_node("NodeAddr", "").into())),
    field('O', "CPUsLoad", "CPU_LOAD", Plain, Aggregate(|members| span(members, "CPULoad"))),
    field('p', "PriorityTier", "PRIO_TIER", Plain, Shared(|member| member.of_partition("PriorityTier"))),
    field('P', "Partition", "PARTITION", Plain, Shared(|member| member.partition_label())),
    field('r', "Root", "ROOT", Plain, Shared(|member| member.of_partition("RootOnly").to_lowercase())),
    field('R', "PartitionName", "PARTITION", Plain, Shared(|member| member.of_partition("PartitionName"))),
    field('s', "Size", "JOB_SIZE", Plain, Shared(|member| member.job_size())),
    field('S', "AllocNodes", "ALLOCNODES", Plain, Shared(|member| member.of_partition("AllocNodes").replace("ALL", "all"))),
    field('t', "StateCompact", "STATE", Plain, Shared(|member| member.state().names()[1].clone())),
    field('T', "StateLong", "STATE", Plain, Shared(|member| member.state().names()[0].clone())),
    field('u', "User", "USER", Plain, Shared(|member| member.reason()[1].clone())),
    field('U', "UserLong", "USER", Plain, Shared(|member| member.reason()[1].clone())),
    field('v', "Version", "VERSION", Plain, Shared(|member| member.of_node("Version", "N/A").into())),
    field('V', "Cluster", "CLUSTER", Plain, Shared(|member| member.cluster.into())),
    field('w', "Weight", "WEIGHT", Plain, Range(&["Weight"])),
    field('X', "Sockets", "SOCKETS", Plain, Range(&["Sockets"])),
    field('Y', "Cores", "CORES", Plain, Range(&["CoresPerSocket"])),
    field('z', "SocketCoreThread", "S:C:T", Plain, Range(&["Sockets", "CoresPerSocket", "ThreadsPerCore"])),
    field('Z', "Threads", "THREADS", Plain, Range(&["ThreadsPerCore"])),
    field(' ', "AllocMem", "ALLOCMEM", Plain, Shared(|member| member.of_node("AllocMem", "0").into())),
    field(' ', "Comment", "COMMENT", Text, Shared(|member| member.of_node("Comment", "(null)").into())),
    field(' ', "GresUsed", "GRES_USED", Plain, Shared(|member| member.of_node("GresUsed", "(null)").into())),
    field(' ', "Port", "PORT", Plain, Shared(|member| member.of_node("Port", "6818").into())),
    field(' ', "StateComplete", "STATECOMPLETE", Plain, Shared(|member| member.of_node("State", "n/a").to_lowercase())),
];
