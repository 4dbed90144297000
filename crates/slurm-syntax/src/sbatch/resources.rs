//! The options that say what a job needs of a cluster.

use onequeue_model::{Resources, TimeLimit};

use crate::units;

/// Applies an option to `resources`, ignoring options that are about something else. The error says
/// what value was expected.
pub(super) fn apply(resources: &mut Resources, name: &str, text: &str) -> Result<(), &'static str> {
    let count = || units::count(text).map(Some).ok_or("a whole number of at least 1");
    let size = || units::megabytes(text).map(Some).ok_or("a whole number, as in 500M or 4G");
    let time = || {
        let limit = units::time_limit(text).filter(|limit| *limit != TimeLimit::Partition);
        limit.ok_or("minutes, MM:SS, HH:MM:SS, D-HH, D-HH:MM or D-HH:MM:SS")
    };
    let gpus = || text.split(',').flat_map(|item| units::gres(&format!("gpu:{item}")));
    let given = || Some(text.to_owned()).filter(|text| !text.is_empty());
    match name {
        "partition" => resources.partition = given(),
        "nodes" => {
            let counts = units::nodes(text).ok_or("a count, or MIN-MAX")?;
            (resources.min_nodes, resources.max_nodes) = Some(counts).unzip();
        }
        "ntasks" => resources.tasks = count()?,
        "ntasks-per-node" | "tasks-per-node" => resources.tasks_per_node = count()?,
        "cpus-per-task" => resources.cpus_per_task = count()?,
        "mem" => resources.memory_mb = size()?,
        "mem-per-cpu" => resources.memory_per_cpu_mb = size()?,
        "exclusive" => resources.exclusive = true,
        "oversubscribe" => resources.exclusive = false,
        "overcommit" => resources.overcommit = true,
        "time" => resources.time_limit = Some(time()?),
        "time-min" => {
            resources.least_time =
                if let TimeLimit::Minutes(minutes) = time()? { Some(minutes) } else { None };
        }
        "gres" => resources.gres.extend(units::gres(text)),
        "gpus-per-node" | "gpus-per-socket" => resources.gres.extend(gpus()),
        "gpus" => resources.gpus = gpus().next(),
        "gpus-per-task" => resources.gpus_per_task = gpus().next(),
        "constraint" => resources.constraint = given(),
        "signal" => {
            units::warning_signal(text).ok_or("[B:]SIGNAL[@SECONDS], as in B:USR1@60")?;
        }
        "qos" => resources.has_qos = !text.is_empty(),
        "reservation" => resources.has_reservation = !text.is_empty(),
        _ => {}
    }
    Ok(())
}
