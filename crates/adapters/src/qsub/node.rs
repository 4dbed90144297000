//! The settings that `node.bash` reads.

use onequeue_model::route::Shape;

use super::options;
use crate::{Launch, wrapper};

/// Slurm's variables, as far as they are known before the job starts.
pub(crate) fn settings(cluster: &str, launch: &Launch<'_>) -> String {
    let (asked, options) = (&launch.request.resources, &launch.request.options);
    let count = |count: Option<u32>| count.map(|it| it.to_string());
    let tasks = count(asked.tasks.or(asked.tasks_per_node).map(|_| Shape::of(asked).tasks));
    let variables = [
        ("CLUSTER_NAME", Some(cluster.to_owned())),
        ("NTASKS", tasks.clone()),
        ("NPROCS", tasks),
        ("NTASKS_PER_NODE", count(asked.tasks_per_node)),
        ("CPUS_PER_TASK", count(asked.cpus_per_task)),
        ("MEM_PER_NODE", asked.memory_mb.map(|it| it.to_string())),
        ("MEM_PER_CPU", asked.memory_per_cpu_mb.map(|it| it.to_string())),
        ("GPUS", asked.gpus.as_ref().map(|it| it.count.to_string())),
        ("JOB_ACCOUNT", options::value(options, "account").map(str::to_owned)),
    ];
    let set = variables.into_iter().filter_map(|(name, it)| Some(format!("SLURM_{name}={}", it?)));
    format!("_oq_asked=({})\n", wrapper::words(set))
}
