//! Converts a job's options to the fields of `job_desc`, and the script's changes back to options.

use std::collections::BTreeSet;

use onequeue_model::layout::{ClusterLayout, Partition};
use onequeue_model::{NativeOption, Problem, Resources, TimeLimit};
use onequeue_slurm_syntax::{sbatch, units};
use serde_json::{Value, json};

use crate::codes::{INFINITE, MEM_PER_CPU, NICE_OFFSET, NO_VAL, NO_VAL16, NO_VAL64};
use crate::{FILE, Fields};

/// The text fields, as `FIELD=OPTION` or as one name for both. A field is nil unless its option is
/// given.
const TEXTS: &str = "\
    account array_inx=array burst_buffer=bb cluster_features=cluster-constraint clusters comment \
    dependency exc_nodes=exclude extra features=constraint licenses mail_user=mail-user \
    mcs_label=mcs-label name=job-name network partition prefer qos req_nodes=nodelist reservation \
    route std_err=error std_in=input std_out=output wckey work_dir=chdir";
/// The 16-bit count fields, in the same notation. A field is `NO_VAL16` unless its option is given.
const COUNTS: &str = "\
    cores_per_socket=cores-per-socket cpus_per_task=cpus-per-task ntasks_per_core=ntasks-per-core \
    ntasks_per_node=ntasks-per-node ntasks_per_socket=ntasks-per-socket \
    sockets_per_node=sockets-per-node threads_per_core=threads-per-core";

fn pairs(list: &'static str) -> impl Iterator<Item = (&'static str, &'static str)> {
    list.split(' ').map(|pair| pair.split_once('=').unwrap_or((pair, pair)))
}

/// Returns the fields of `job_desc` that follow from a job's options. A JSON null becomes Lua's
/// nil.
pub fn describe(given: &[NativeOption], resources: &Resources) -> Fields {
    let find = |name: &str| given.iter().rfind(|option| option.name == name);
    let text = |name: &str| find(name)?.value.clone();
    let number = |name: &str| text(name)?.parse::<i64>().ok();
    let or_unset = |number: Option<u32>| number.map_or(NO_VAL, i64::from);
    let gpus = |name: &str| text(name).map(|gpus| format!("gres/gpu:{gpus}"));
    let gres = text("gres").map(|list| format!("gres/{}", list.replace(',', ",gres/")));
    let per_node =
        [gres, gpus("gpus-per-node")].into_iter().flatten().reduce(|a, b| format!("{a},{b}"));
    let per_cpu = resources.memory_per_cpu_mb.map(|memory| json!(memory as f64 + MEM_PER_CPU));
    let switch =
        |off: &str, on: &str| find(off).map(|_| 0).or(find(on).map(|_| 1)).unwrap_or(NO_VAL16);
    let time_limit = match resources.time_limit {
        Some(TimeLimit::Minutes(minutes)) => minutes.into(),
        Some(TimeLimit::Unlimited) => INFINITE,
        Some(TimeLimit::Partition) | None => NO_VAL,
    };
    let tasks = resources.tasks.unwrap_or(
        resources.min_nodes.unwrap_or(1).saturating_mul(resources.tasks_per_node.unwrap_or(1)),
    );
    let others = [
        ("time_limit", json!(time_limit)),
        ("time_min", json!(or_unset(resources.least_time))),
        ("num_tasks", json!(or_unset(resources.tasks))),
        ("min_nodes", json!(or_unset(resources.min_nodes))),
        ("max_nodes", json!(or_unset(resources.max_nodes))),
        ("min_cpus", json!(tasks.saturating_mul(resources.cpus_per_task.unwrap_or(1)))),
        ("min_mem_per_node", json!(resources.memory_mb)),
        ("min_mem_per_cpu", json!(resources.memory_per_cpu_mb)),
        (
            "pn_min_memory",
            resources.memory_mb.map(Value::from).or(per_cpu).unwrap_or(json!(NO_VAL64)),
        ),
        ("gres", json!(per_node)),
        ("tres_per_node", json!(per_node)),
        ("tres_per_job", json!(gpus("gpus"))),
        ("tres_per_task", json!(gpus("gpus-per-task"))),
        ("tres_per_socket", json!(gpus("gpus-per-socket"))),
        ("cpus_per_tres", json!(gpus("cpus-per-gpu"))),
        (
            "mem_per_tres",
            json!(
                text("mem-per-gpu")
                    .and_then(|size| units::megabytes(&size))
                    .map(|mb| format!("gres/gpu:{mb}"))
            ),
        ),
        ("pn_min_cpus", json!(number("mincpus").or(number("cpus-per-task")).unwrap_or(NO_VAL16))),
        // Scripts compare these two with numbers, so they cannot be nil. Only Slurm can parse
        // `--begin`.
        ("begin_time", json!(0)),
        ("bitflags", json!(0)),
        ("shared", json!(switch("exclusive", "oversubscribe"))),
        ("requeue", json!(switch("no-requeue", "requeue"))),
        ("nice", json!(number("nice").map_or(NO_VAL, |nice| nice.saturating_add(NICE_OFFSET)))),
        ("priority", json!(find("hold").map(|_| 0).or(number("priority")).unwrap_or(NO_VAL))),
    ];
    let texts = pairs(TEXTS).map(|(field, option)| (field, json!(text(option))));
    let counts =
        pairs(COUNTS).map(|(field, option)| (field, json!(number(option).unwrap_or(NO_VAL16))));
    texts.chain(counts).chain(others).map(|(field, value)| (field.to_owned(), value)).collect()
}

/// Returns a partition's entry in `part_list`.
pub fn describe_partition(partition: &Partition, layout: &ClusterLayout) -> Fields {
    let cpus: u64 = layout.nodes_of(partition).map(|(_, node)| u64::from(node.size.cpus)).sum();
    let fields = [
        ("name", json!(partition.name)),
        ("flag_default", json!(u8::from(partition.is_default))),
        ("max_time", json!(partition.max_minutes.map_or(INFINITE, i64::from))),
        ("default_time", json!(partition.default_minutes.map_or(NO_VAL, i64::from))),
        ("max_nodes", json!(partition.max_nodes.map_or(INFINITE, i64::from))),
        ("total_nodes", json!(partition.nodes.len())),
        ("total_cpus", json!(cpus)),
    ];
    fields.into_iter().map(|(field, value)| (field.to_owned(), value)).collect()
}

/// Returns a field's value as text for an option, or `None` if the field is nil or empty.
fn text_of(value: Option<&Value>) -> Option<String> {
    match value? {
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        Value::Number(number) => Some(format!("{:.0}", number.as_f64()?.trunc())),
        Value::Null => None,
        other => Some(other.to_string()),
    }
}

/// An option's name, and its value unless the option is a flag.
type Setting = (&'static str, Option<String>);

/// Returns the options that a changed field removes, and the option that it sets, if any. Returns
/// `None` for a field that cannot be set.
fn options_for(field: &str, after: &Fields) -> Option<(Vec<&'static str>, Option<Setting>)> {
    const MEMORY: [&str; 3] = ["mem", "mem-per-cpu", "mem-per-gpu"];
    let text = text_of(after.get(field));
    let unless = |unset: i64, text: Option<String>| text.filter(|text| *text != unset.to_string());
    let set = unless(NO_VAL, text.clone());
    let number = after.get(field).and_then(Value::as_f64);
    let replace =
        |name, value: Option<String>| (vec![name], value.map(|value| (name, Some(value))));
    let without_prefix =
        |text: Option<String>| text.map(|text| text.replace("gres/", "").replace("gres:", ""));
    let gpus = |text| without_prefix(text).map(|text| text.trim_start_matches("gpu:").to_owned());
    let switch = |off, on| {
        (vec![off, on], number.filter(|n| *n < 2.0).map(|n| (if n < 1.0 { off } else { on }, None)))
    };
    Some(match field {
        _ if let Some((_, option)) = pairs(TEXTS).find(|(name, _)| *name == field) => {
            replace(option, text)
        }
        _ if let Some((_, option)) = pairs(COUNTS).find(|(name, _)| *name == field) => {
            replace(option, unless(NO_VAL16, set))
        }
        "time_limit" if number == Some(INFINITE as f64) => {
            replace("time", Some("UNLIMITED".to_owned()))
        }
        "time_limit" => replace("time", set),
        "time_min" => replace("time-min", set),
        "num_tasks" => replace("ntasks", set),
        "min_nodes" | "max_nodes" => {
            let [min, max] =
                ["min_nodes", "max_nodes"].map(|bound| unless(NO_VAL, text_of(after.get(bound))));
            replace(
                "nodes",
                max.map(|max| format!("{}-{max}", min.as_deref().unwrap_or("1"))).or(min),
            )
        }
        "pn_min_memory" if number >= Some(NO_VAL64) => (MEMORY.into(), None),
        "pn_min_memory" if let Some(memory) = number.filter(|n| *n >= MEM_PER_CPU) => {
            (MEMORY.into(), Some(("mem-per-cpu", Some(format!("{:.0}", memory - MEM_PER_CPU)))))
        }
        "min_mem_per_node" | "pn_min_memory" if text.is_some() => {
            (MEMORY.into(), Some(("mem", text)))
        }
        "min_mem_per_cpu" if text.is_some() => (MEMORY.into(), Some(("mem-per-cpu", text))),
        "min_mem_per_node" | "pn_min_memory" => replace("mem", None),
        "min_mem_per_cpu" => replace("mem-per-cpu", None),
        "gres" | "tres_per_node" => {
            (vec!["gres", "gpus-per-node"], replace("gres", without_prefix(text)).1)
        }
        "tres_per_job" => replace("gpus", gpus(text)),
        "tres_per_task" => replace("gpus-per-task", gpus(text)),
        "tres_per_socket" => replace("gpus-per-socket", gpus(text)),
        "cpus_per_tres" => replace("cpus-per-gpu", gpus(text)),
        "mem_per_tres" if text.is_some() => (MEMORY.into(), Some(("mem-per-gpu", gpus(text)))),
        "mem_per_tres" => replace("mem-per-gpu", None),
        "pn_min_cpus" => replace("mincpus", unless(NO_VAL16, set)),
        "shared" => switch("exclusive", "oversubscribe"),
        "requeue" => switch("no-requeue", "requeue"),
        "nice" => {
            replace("nice", set.and(number).map(|nice| format!("{:.0}", nice - NICE_OFFSET as f64)))
        }
        "priority" if number == Some(0.0) => (vec!["hold", "priority"], Some(("hold", None))),
        "priority" => (vec!["hold", "priority"], replace("priority", set).1),
        _ => return None,
    })
}

/// Whether an option's `place` shows that the policy set it, through [`amend`].
pub fn is_policy_place(place: &str) -> bool {
    place.strip_prefix(FILE).is_some_and(|rest| rest.starts_with(", job_desc."))
}

/// Applies the script's changes to the options. Also returns a warning for each change that has no
/// effect.
pub fn amend(
    mut given: Vec<NativeOption>,
    before: &Fields,
    after: &Fields,
) -> Result<(Vec<NativeOption>, Vec<Problem>), Problem> {
    let fields: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let changed = |field: &&String| {
        *field != "environment" && text_of(before.get(*field)) != text_of(after.get(*field))
    };
    let mut warnings = Vec::new();
    for field in fields.into_iter().filter(changed) {
        let place = format!("{FILE}, job_desc.{field:.40}");
        match options_for(field, after) {
            Some((replaced, setting)) => {
                given.retain(|option| !replaced.contains(&option.name.as_str()));
                given.extend(setting.map(|(name, value)| NativeOption {
                    name: name.to_owned(),
                    value,
                    place,
                }));
            }
            None => {
                let hint = "the manual lists the fields that a policy can set";
                warnings.push(Problem::new("setting this field has no effect", hint).at(place));
            }
        }
    }
    Ok((sbatch::merge([given])?, warnings))
}
