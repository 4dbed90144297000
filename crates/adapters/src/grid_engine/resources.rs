//! A job's resources as qsub's options, in one cell's names.

use onequeue_config::GridEngineKeys;
use onequeue_model::text::counted;
use onequeue_model::{Gres, Problem, Resources, TimeLimit};

use super::cell::{Cell, Counted};
use crate::qsub::TaskLayout;
use crate::qsub::options::is_plain;

fn lacking(missing: &str, key: &str) -> Problem {
    let hint = format!("if the cell has one, name it in 'custom.onequeue.sge.{key}'");
    Problem::new(format!("has no {missing}"), hint)
}

/// Returns the first parallel environment whose allocation rule gives the required layout.
fn environment<'a>(cell: &'a Cell, layout: &TaskLayout) -> Result<&'a str, Problem> {
    let cpus = layout.cpus();
    let task_cpus = u64::from(layout.task_cpus);
    let first = |suits: &dyn Fn(&str) -> bool| {
        cell.environments.iter().find(|(_, rule)| suits(rule)).map(|(name, _)| name.as_str())
    };
    let on_one = || first(&|rule| rule == "$pe_slots" || rule.parse() == Ok(cpus));
    let (found, place) = match layout.nodes.map(u64::from) {
        Some(1) => (on_one(), "one node".to_owned()),
        Some(nodes) => {
            let is_even = u64::from(layout.tasks) % nodes == 0;
            (first(&|rule| is_even && rule.parse() == Ok(cpus / nodes)), format!("{nodes} nodes"))
        }
        None => {
            let keeps_tasks_whole = |rule: &str| match rule.parse::<u64>() {
                Ok(each) => each % task_cpus == 0 && cpus.checked_rem(each) == Some(0),
                Err(_) => task_cpus == 1 && matches!(rule, "$fill_up" | "$round_robin"),
            };
            (first(&keeps_tasks_whole).or_else(on_one), "any nodes".to_owned())
        }
    };
    let missing = format!("parallel environment for {} on {place}", counted(cpus, "CPU"));
    found.ok_or_else(|| lacking(&missing, "parallel_environments"))
}

/// Returns the amount of a resource to request, so that each node with `slots` slots gets `count`.
fn amount(
    name: &str,
    how: Counted,
    count: u64,
    slots: u64,
    nodes: Option<u32>,
) -> Result<String, Problem> {
    match how {
        Counted::PerSlot if count.is_multiple_of(slots) => Ok((count / slots).to_string()),
        Counted::PerSlotInParts => Ok((count as f64 / slots as f64).to_string()),
        Counted::PerSlot => Err(Problem::new(
            format!("counts {name} for each CPU, so it cannot give {count} to {slots} CPUs"),
            "ask for one CPU, or for the same number of these for each",
        )),
        Counted::PerJob if nodes == Some(1) => Ok(count.to_string()),
        Counted::PerHost | Counted::Not if nodes.is_some() => Ok(count.to_string()),
        _ => Err(Problem::new(
            format!("cannot give {name} to each node of such a job"),
            "keep the job to one node with -N 1",
        )),
    }
}

/// The cell's name for a generic resource, and the request for its model.
fn generic<'a>(
    gres: &'a Gres,
    cell: &Cell,
    keys: &'a GridEngineKeys,
) -> Result<(&'a str, Option<String>), Problem> {
    let name = match gres.name.as_str() {
        "gpu" => cell.gpus(keys).ok_or_else(|| lacking("resource for GPUs", "gpu_resource"))?,
        name if cell.consumes(name) && gres.model.is_none() => name,
        name => {
            let message = format!("has no resource for --gres={name}");
            return Err(Problem::new(message, "'qconf -sc' lists its resources"));
        }
    };
    let model = match (&gres.model, &keys.gpu_model_resource) {
        (None, _) => None,
        (Some(model), Some(resource)) if is_plain(model) => Some(format!("{resource}={model}")),
        (Some(model), _) => {
            return Err(lacking(
                &format!("resource for the GPU model {model}"),
                "gpu_model_resource",
            ));
        }
    };
    Ok((name, model))
}

/// Returns qsub's arguments for the resources. An error is a clause that follows the cluster's
/// name.
pub(super) fn arguments(
    asked: &Resources,
    cell: &Cell,
    keys: &GridEngineKeys,
) -> Result<Vec<String>, Problem> {
    let layout = TaskLayout::of(asked)?;
    let tasks = layout.nodes.map_or(1, |nodes| layout.tasks.div_ceil(nodes));
    let slots = u64::from(tasks) * u64::from(layout.task_cpus);
    let how = |name: &str| cell.resources.get(name).copied().unwrap_or(Counted::PerSlot);
    let mut requests = Vec::new();
    match asked.time_limit {
        Some(TimeLimit::Minutes(minutes)) => {
            requests.push(format!("h_rt={}", u64::from(minutes) * 60))
        }
        Some(TimeLimit::Unlimited) => requests.push("h_rt=INFINITY".to_owned()),
        Some(TimeLimit::Partition) | None => {}
    }
    if let Some(megabytes) = layout.megabytes_for(tasks, asked) {
        let name = cell.memory(keys);
        let megabytes = match how(name) {
            Counted::PerJob => layout.megabytes_for(layout.tasks, asked).unwrap_or(megabytes),
            // Grid Engine multiplies a hard limit by the slots even if the resource is not
            // consumable.
            Counted::Not | Counted::PerHost if !name.starts_with("h_") => megabytes,
            _ => megabytes.div_ceil(slots),
        };
        requests.push(format!("{name}={megabytes}M"));
    }
    for gres in layout.gres_for(tasks, asked)? {
        let (name, model) = generic(&gres, cell, keys)?;
        requests
            .push(format!("{name}={}", amount(name, how(name), gres.count, slots, layout.nodes)?));
        requests.extend(model);
    }
    if asked.exclusive {
        let lacks = || lacking("resource for --exclusive", "exclusive_resource");
        requests.push(format!("{}=true", cell.exclusive(keys).ok_or_else(lacks)?));
    }

    let mut arguments = Vec::new();
    if layout.cpus() > 1 {
        let name = environment(cell, &layout)?;
        arguments.extend(["-pe".to_owned(), name.to_owned(), layout.cpus().to_string()]);
    }
    if !requests.is_empty() {
        arguments.extend(["-l".to_owned(), requests.join(",")]);
    }
    arguments.extend(asked.partition.iter().flat_map(|list| ["-q".to_owned(), list.clone()]));
    Ok(arguments)
}
