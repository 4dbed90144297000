//! The attributes that follow from a job's options, written as Slurm's listings would show them.

use onequeue_model::route::Shape;
use onequeue_model::{Gres, NativeOption, Particular, Resources};

const AS_GIVEN: [(&str, Particular); 13] = [
    ("account", Particular::Account),
    ("constraint", Particular::Features),
    ("core-spec", Particular::CoreSpec),
    ("cores-per-socket", Particular::Cores),
    ("exclude", Particular::ExcludedNodes),
    ("licenses", Particular::Licenses),
    ("nice", Particular::Nice),
    ("nodelist", Particular::RequiredNodes),
    ("qos", Particular::Qos),
    ("reservation", Particular::Reservation),
    ("sockets-per-node", Particular::Sockets),
    ("threads-per-core", Particular::Threads),
    ("wckey", Particular::Wckey),
];

fn tres<'a>(resources: impl IntoIterator<Item = &'a Gres>) -> Option<String> {
    let describe = |Gres { name, model, count }: &Gres| {
        format!(
            "gres/{name}{}:{count}",
            model.as_ref().map(|model| format!(":{model}")).unwrap_or_default()
        )
    };
    Some(resources.into_iter().map(describe).collect::<Vec<_>>().join(","))
        .filter(|list| !list.is_empty())
}

pub fn particulars(options: &[NativeOption], resources: &Resources) -> Vec<(Particular, String)> {
    let shape = Shape::of(resources);
    let option = |name: &str| options.iter().rfind(|option| option.name == name);
    let count =
        |count: Option<u32>| count.filter(|count| *count > 1).map(|count| count.to_string());
    let on_nodes =
        resources.memory_mb.map(|per_node| per_node.saturating_mul(shape.min_nodes.into()));
    let memory = on_nodes
        .or(resources.memory_per_cpu_mb.map(|per_cpu| per_cpu.saturating_mul(shape.cpus())));
    let gpus = resources
        .gres
        .iter()
        .filter(|gres| gres.name == "gpu")
        .map(|gres| gres.count.saturating_mul(shape.min_nodes.into()));
    let per_task =
        resources.gpus_per_task.iter().map(|gres| gres.count.saturating_mul(shape.tasks.into()));
    let gpus = gpus.chain(per_task).chain(resources.gpus.iter().map(|gres| gres.count)).max();
    let requested_tres = [
        Some(format!("cpu={}", shape.cpus())),
        memory.map(|megabytes| format!("mem={megabytes}M")),
        Some(format!("node={}", shape.min_nodes)),
        gpus.map(|count| format!("gres/gpu={count}")),
    ];
    let derived = [
        (
            Particular::Tres,
            Some(requested_tres.into_iter().flatten().collect::<Vec<_>>().join(",")),
        ),
        (Particular::Nodes, count(Some(shape.min_nodes))),
        (Particular::Tasks, count(Some(shape.tasks))),
        (Particular::TasksPerNode, resources.tasks_per_node.map(|tasks| tasks.to_string())),
        (Particular::CpusPerTask, count(resources.cpus_per_task)),
        (Particular::MinCpus, count(resources.cpus_per_task)),
        (
            Particular::Memory,
            resources
                .memory_mb
                .or(resources.memory_per_cpu_mb)
                .map(|megabytes| format!("{megabytes}M")),
        ),
        (Particular::Oversubscribe, resources.exclusive.then(|| "NO".to_owned())),
        (Particular::Contiguous, option("contiguous").map(|_| "1".to_owned())),
        (
            Particular::Requeue,
            NativeOption::requeues(options).filter(|may| !may).map(|_| "0".to_owned()),
        ),
        (Particular::TresPerNode, tres(&resources.gres)),
        (Particular::TresPerJob, tres(&resources.gpus)),
        (Particular::TresPerTask, tres(&resources.gpus_per_task)),
    ];
    let given = AS_GIVEN
        .map(|(name, attribute)| (attribute, option(name).and_then(|option| option.value.clone())));
    given
        .into_iter()
        .chain(derived)
        .filter_map(|(attribute, text)| Some((attribute, text?)))
        .collect()
}
