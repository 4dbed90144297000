//! Chooses one layout of a job's tasks on nodes, from those that sbatch's options allow.

use onequeue_model::routing::Shape;
use onequeue_model::{Gres, Problem, Resources};

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct TaskLayout {
    /// The number of nodes, or `None` if each task may go to any node.
    pub nodes: Option<u32>,
    pub tasks: u32,
    pub task_cpus: u32,
}

impl TaskLayout {
    pub fn of(asked: &Resources) -> Result<Self, Problem> {
        if asked.memory_mb == Some(0) {
            let hint = "give the amount, with --exclusive for a whole node";
            return Err(Problem::new("does not support --mem=0", hint));
        }
        let Shape { min_nodes, tasks, task_cpus, .. } = Shape::of(asked);
        // A request per node can be translated only if the number of nodes is known.
        let is_free = tasks > 1
            && asked.min_nodes.or(asked.tasks_per_node).is_none()
            && asked.memory_mb.is_none()
            && asked.gres.is_empty()
            && asked.gpus.is_none();
        Ok(Self { nodes: (!is_free).then_some(min_nodes), tasks, task_cpus })
    }

    pub fn cpus(&self) -> u64 {
        u64::from(self.tasks) * u64::from(self.task_cpus)
    }

    /// Returns the generic resources, including GPUs, that a node with `tasks` tasks needs.
    pub fn gres_for(&self, tasks: u32, asked: &Resources) -> Result<Vec<Gres>, Problem> {
        let nodes = u64::from(self.nodes.unwrap_or(1));
        if let Some(gpus) = asked.gpus.as_ref().filter(|gpus| gpus.count % nodes != 0) {
            let message = format!("cannot share --gpus={} evenly among {nodes} nodes", gpus.count);
            return Err(Problem::new(message, "ask with --gpus-per-node"));
        }
        let share =
            asked.gpus.iter().map(|gpus| Gres { count: gpus.count / nodes, ..gpus.clone() });
        let of_tasks = (asked.gpus_per_task.iter())
            .map(|gpus| Gres { count: gpus.count.saturating_mul(tasks.into()), ..gpus.clone() });
        let mut all: Vec<Gres> = Vec::new();
        for gres in asked.gres.iter().cloned().chain(share).chain(of_tasks) {
            if all.iter().any(|other| other.name == gres.name && *other != gres) {
                let message = format!("cannot be asked for {} in two ways at once", gres.name);
                return Err(Problem::new(message, "keep one of --gres and the --gpus options"));
            }
            if gres.count > 0 && !all.contains(&gres) {
                all.push(gres);
            }
        }
        Ok(all)
    }

    /// Returns the memory that a node with `tasks` tasks needs.
    pub fn megabytes_for(&self, tasks: u32, asked: &Resources) -> Option<u64> {
        let cpus = u64::from(tasks) * u64::from(self.task_cpus);
        asked.memory_mb.or(asked.memory_per_cpu_mb.map(|each| each.saturating_mul(cpus)))
    }
}
