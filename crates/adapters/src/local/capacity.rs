//! What this machine has, what a request takes of it, and which options it can honour.

use onequeue_model::layout::{Layout, Node, Partition, Room};
use onequeue_model::{NativeOption, Problem, Resources};
use procfs::Current;
use serde::{Deserialize, Serialize};

use crate::host_name;

pub(super) const PARTITION: &str = "local";
/// Options that are honoured, or that only label a job.
const HONOURED: &str = "\
    comment cpus-per-task exclusive get-user-env mem mem-per-cpu no-requeue nodes ntasks \
    ntasks-per-node partition requeue tasks-per-node time wckey";
/// Options that ask for nothing which a job could depend on.
const WITHOUT_EFFECT: &str =
    "account hint mail-type mail-user nice oversubscribe priority qos time-min";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Size {
    pub cpus: u32,
    pub memory_mb: u64,
}

impl Size {
    pub fn of_this_machine() -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let memory = procfs::Meminfo::current().map_or(0, |info| info.mem_total);
        Self { cpus: u32::try_from(cpus).unwrap_or(u32::MAX), memory_mb: memory >> 20 }
    }

    pub fn asked(resources: &Resources, machine: Self) -> Self {
        let tasks = resources.tasks.or(resources.tasks_per_node).unwrap_or(1);
        let cpus = tasks.saturating_mul(resources.cpus_per_task.unwrap_or(1));
        let memory_mb = match (resources.memory_mb, resources.memory_per_cpu_mb) {
            (Some(0), _) => machine.memory_mb,
            (Some(memory), _) => memory,
            (None, per_cpu) => per_cpu.unwrap_or(0).saturating_mul(cpus.into()),
        };
        Self { cpus: if resources.exclusive { cpus.max(machine.cpus) } else { cpus }, memory_mb }
    }

    pub fn fits_in(self, room: Self) -> bool {
        self.cpus <= room.cpus && self.memory_mb <= room.memory_mb
    }

    pub fn less(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.saturating_sub(other.cpus),
            memory_mb: self.memory_mb.saturating_sub(other.memory_mb),
        }
    }
}

pub(super) fn layout(machine: Size, free: Size) -> Layout {
    let room = |Size { cpus, memory_mb }| Room { cpus, memory_mb, gres: Vec::new() };
    let node = Node {
        name: host_name(),
        size: room(machine),
        free: room(free),
        up: true,
        ..Node::default()
    };
    let partition = Partition {
        name: PARTITION.to_owned(),
        is_default: true,
        nodes: vec![0],
        ..Partition::default()
    };
    Layout { nodes: vec![node], partitions: vec![partition], ..Layout::default() }
}

pub(super) fn check(cluster: &str, options: &[NativeOption]) -> Result<Vec<Problem>, Problem> {
    let mut warnings = Vec::new();
    for NativeOption { name, place, .. } in options {
        let listed = |list: &str| list.split(' ').any(|listed| listed == name);
        let remove = format!("leave --{name} out, or name a Slurm cluster with -M");
        if listed(WITHOUT_EFFECT) {
            warnings.push(
                Problem::new(format!("--{name} has no effect on {cluster}"), remove).at(place),
            );
        } else if !listed(HONOURED) {
            return Err(Problem::new(format!("does not support --{name}"), remove).at(place));
        }
    }
    Ok(warnings)
}
