//! The scheduler's settings, as read from a `slurm.conf`.

mod nodes;
mod partitions;
mod unmodelled;
mod values;

use std::collections::BTreeMap;

use onequeue_model::Problem;
use onequeue_model::layout::ClusterLayout;
use onequeue_slurm_syntax::conf::Conf;
pub use unmodelled::unmodelled;

use self::values::Reader;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Setup {
    /// `ClusterName`
    pub name: Option<String>,
    /// The nodes and partitions, with every node idle.
    pub layout: ClusterLayout,
    /// The rules of each partition, in the order of the layout.
    pub rules: Vec<Rules>,
    pub weights: Weights,
    /// How many of a partition's jobs are tried behind a blocked one. Zero without backfill.
    pub backfill_depth: u32,
    /// Whether memory is a consumable resource.
    pub counts_memory: bool,
    /// Whether jobs may be requeued by default.
    pub requeues: bool,
}

// No field is a float.
impl Eq for Setup {}

/// What happens to a partition's job when a job of a higher tier needs its resources.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Preempt {
    #[default]
    Off,
    Cancel,
    Requeue,
    Suspend,
}

/// A partition's settings other than its nodes, tier and limits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    pub job_factor: u32,
    pub preempt: Preempt,
    pub grace_seconds: u32,
    pub min_nodes: u32,
    pub whole_nodes: bool,
    pub default_memory_mb: Option<u64>,
    pub default_memory_per_cpu_mb: Option<u64>,
    /// `AllowGroups`. Empty if all groups are allowed.
    pub groups: Vec<String>,
}

/// The settings of multifactor priority. The five weights are zero under `priority/basic`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Weights {
    pub age: u32,
    pub fair_share: u32,
    pub size: u32,
    pub partition: u32,
    pub qos: u32,
    pub max_age_seconds: i64,
    /// Zero for usage that never fades.
    pub half_life_seconds: i64,
    /// How often the priorities of waiting jobs are recalculated.
    pub period_seconds: i64,
    pub favor_small: bool,
    /// The priority of each QOS, which Slurm keeps in its database and not in the file.
    pub qos_priorities: BTreeMap<String, u32>,
}

const DAY: i64 = 24 * 3600;

fn weights(conf: &Conf, reader: &mut Reader) -> Weights {
    let settings = &conf.settings;
    let is_multifactor = !settings.has("PriorityType", "priority/basic");
    let [age, fair_share, size, partition, qos] =
        ["Age", "Fairshare", "JobSize", "Partition", "QOS"].map(|factor| {
            let weight = reader.number(settings, &format!("PriorityWeight{factor}"));
            if is_multifactor { weight.unwrap_or(0) } else { 0 }
        });
    Weights {
        age,
        fair_share,
        size,
        partition,
        qos,
        max_age_seconds: reader.seconds(settings, "PriorityMaxAge").unwrap_or(7 * DAY),
        half_life_seconds: reader.seconds(settings, "PriorityDecayHalfLife").unwrap_or(7 * DAY),
        period_seconds: reader.seconds(settings, "PriorityCalcPeriod").unwrap_or(300),
        favor_small: reader.switch(settings, "PriorityFavorSmall").unwrap_or(false),
        qos_priorities: BTreeMap::new(),
    }
}

fn backfill_depth(conf: &Conf) -> u32 {
    let parameters = conf
        .settings
        .get("SchedulerParameters")
        .into_iter()
        .flat_map(|setting| setting.value.split(','));
    let depth = parameters
        .filter_map(|parameter| {
            parameter.to_lowercase().strip_prefix("bf_max_job_test=")?.parse().ok()
        })
        .next_back();
    if conf.settings.has("SchedulerType", "sched/builtin") { 0 } else { depth.unwrap_or(500) }
}

impl Setup {
    /// Reads as much of the file as is valid, and returns the errors in the values that the
    /// scheduler uses.
    pub fn read(conf: &Conf) -> (Self, Vec<Problem>) {
        let mut reader = Reader::default();
        let settings = &conf.settings;
        let nodes = nodes::read(conf, &mut reader);
        let (partitions, rules) = partitions::read(conf, &nodes, &mut reader).into_iter().unzip();
        let consumed =
            settings.get("SelectTypeParameters").map(|setting| setting.value.to_lowercase());
        let setup = Self {
            name: settings.get("ClusterName").map(|setting| setting.value.to_lowercase()),
            layout: ClusterLayout { nodes: nodes.all, partitions, ..ClusterLayout::default() },
            rules,
            weights: weights(conf, &mut reader),
            backfill_depth: backfill_depth(conf),
            counts_memory: consumed.is_none_or(|parameters| parameters.contains("memory")),
            requeues: reader.switch(settings, "JobRequeue").unwrap_or(true),
        };
        (setup, reader.faults)
    }

    /// Fails with the file's first error, which lists the next ten as details.
    pub fn of(conf: &Conf) -> Result<Self, Problem> {
        let (setup, faults) = Self::read(conf);
        let lacks = |what: &str, line: &str| {
            Problem::new(format!("it has no {what}"), format!("add a line such as '{line}'"))
                .at(&conf.file)
        };
        let missing = match (&setup.layout.nodes[..], &setup.layout.partitions[..]) {
            ([], _) => Some(lacks("nodes", "NodeName=n[1-4] CPUs=8")),
            (_, []) => Some(lacks("partitions", "PartitionName=all Nodes=ALL Default=YES")),
            _ => None,
        };
        let mut problems = conf.faults.iter().chain(&conf.unread).chain(&faults);
        match problems.next().or(missing.as_ref()) {
            Some(first) => Err(Problem {
                details: problems.take(10).map(|problem| format!("also {problem}")).collect(),
                ..first.clone()
            }),
            None => Ok(setup),
        }
    }
}
