//! The attributes that follow from a job's options, written as Slurm's listings would show them.

use onequeue_model::routing::Shape;
use onequeue_model::{Attribute, Gres, NativeOption, Resources};

const AS_GIVEN: [(&str, Attribute); 13] = [
    ("account", Attribute::Account),
    ("constraint", Attribute::Features),
    ("core-spec", Attribute::CoreSpec),
    ("cores-per-socket", Attribute::Cores),
    ("exclude", Attribute::ExcludedNodes),
    ("licenses", Attribute::Licenses),
    ("nice", Attribute::Nice),
    ("nodelist", Attribute::RequiredNodes),
    ("qos", Attribute::Qos),
    ("reservation", Attribute::Reservation),
    ("sockets-per-node", Attribute::Sockets),
    ("threads-per-core", Attribute::Threads),
    ("wckey", Attribute::Wckey),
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

pub fn attributes(options: &[NativeOption], resources: &Resources) -> Vec<(Attribute, String)> {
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
        (Attribute::Tres, Some(requested_tres.into_iter().flatten().collect::<Vec<_>>().join(","))),
        (Attribute::Nodes, count(Some(shape.min_nodes))),
        (Attribute::Tasks, count(Some(shape.tasks))),
        (Attribute::TasksPerNode, resources.tasks_per_node.map(|tasks| tasks.to_string())),
        (Attribute::CpusPerTask, count(resources.cpus_per_task)),
        (Attribute::MinCpus, count(resources.cpus_per_task)),
        (
            Attribute::Memory,
            resources
                .memory_mb
                .or(resources.memory_per_cpu_mb)
                .map(|megabytes| format!("{megabytes}M")),
        ),
        (Attribute::Oversubscribe, resources.exclusive.then(|| "NO".to_owned())),
        (Attribute::Contiguous, option("contiguous").map(|_| "1".to_owned())),
        (
            Attribute::Requeue,
            NativeOption::requeues(options).filter(|may| !may).map(|_| "0".to_owned()),
        ),
        (
            Attribute::Eligible,
            option("begin")
                .and_then(|begin| Some(begin.value.as_ref()?.strip_prefix("uts")?.into())),
        ),
        (Attribute::TresPerNode, tres(&resources.gres)),
        (Attribute::TresPerJob, tres(&resources.gpus)),
        (Attribute::TresPerTask, tres(&resources.gpus_per_task)),
    ];
    let given = AS_GIVEN
        .map(|(name, attribute)| (attribute, option(name).and_then(|option| option.value.clone())));
    given
        .into_iter()
        .chain(derived)
        .filter_map(|(attribute, text)| Some((attribute, text?)))
        .collect()
}
