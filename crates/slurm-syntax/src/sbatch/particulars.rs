//! What a job's options say of it, in the notation of Slurm's listings.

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

fn tres<'a>(all: impl IntoIterator<Item = &'a Gres>) -> Option<String> {
    let one = |Gres { name, model, count }: &Gres| {
        format!(
            "gres/{name}{}:{count}",
            model.as_ref().map(|it| format!(":{it}")).unwrap_or_default()
        )
    };
    Some(all.into_iter().map(one).collect::<Vec<_>>().join(",")).filter(|it| !it.is_empty())
}

pub fn particulars(options: &[NativeOption], asked: &Resources) -> Vec<(Particular, String)> {
    let (shape, option) =
        (Shape::of(asked), |name: &str| options.iter().rfind(|it| it.name == name));
    let count = |count: Option<u32>| count.filter(|it| *it > 1).map(|it| it.to_string());
    let on_nodes = asked.memory_mb.map(|it| it.saturating_mul(shape.min_nodes.into()));
    let memory = on_nodes.or(asked.memory_per_cpu_mb.map(|it| it.saturating_mul(shape.cpus())));
    let gpus = asked
        .gres
        .iter()
        .filter(|it| it.name == "gpu")
        .map(|it| it.count.saturating_mul(shape.min_nodes.into()));
    let per_task = asked.gpus_per_task.iter().map(|it| it.count.saturating_mul(shape.tasks.into()));
    let gpus = gpus.chain(per_task).chain(asked.gpus.iter().map(|it| it.count)).max();
    let all = [
        Some(format!("cpu={}", shape.cpus())),
        memory.map(|it| format!("mem={it}M")),
        Some(format!("node={}", shape.min_nodes)),
        gpus.map(|it| format!("gres/gpu={it}")),
    ];
    let derived = [
        (Particular::Tres, Some(all.into_iter().flatten().collect::<Vec<_>>().join(","))),
        (Particular::Nodes, count(Some(shape.min_nodes))),
        (Particular::Tasks, count(Some(shape.tasks))),
        (Particular::TasksPerNode, asked.tasks_per_node.map(|it| it.to_string())),
        (Particular::CpusPerTask, count(asked.cpus_per_task)),
        (Particular::MinCpus, count(asked.cpus_per_task)),
        (
            Particular::Memory,
            asked.memory_mb.or(asked.memory_per_cpu_mb).map(|it| format!("{it}M")),
        ),
        (Particular::Oversubscribe, asked.exclusive.then(|| "NO".to_owned())),
        (Particular::Contiguous, option("contiguous").map(|_| "1".to_owned())),
        (
            Particular::Requeue,
            NativeOption::requeues(options).filter(|may| !may).map(|_| "0".to_owned()),
        ),
        (Particular::TresPerNode, tres(&asked.gres)),
        (Particular::TresPerJob, tres(&asked.gpus)),
        (Particular::TresPerTask, tres(&asked.gpus_per_task)),
    ];
    let given = AS_GIVEN.map(|(name, which)| (which, option(name).and_then(|it| it.value.clone())));
    given.into_iter().chain(derived).filter_map(|(which, text)| Some((which, text?))).collect()
}
