//! A job with its steps, as `sacct --json` prints it.

use jiff::Timestamp;
use onequeue_model::Attribute::*;
use onequeue_model::State;
use onequeue_model::usage::{Step, Tres, Used};
use onequeue_slurm_syntax::hostlist;
use onequeue_slurm_syntax::replies::usage::{milliseconds, tres_value};
use serde_json::{Value, json};

use super::{exit_code, number, object, seconds, unset};
use crate::sacct::entry::{Entry, exit_of};

/// The resources whose ids are the same on every cluster, from 1 on. Any other resource has the id 0 here.
const FIXED_IDS: [&str; 8] =
    ["cpu", "mem", "energy", "node", "billing", "fs/disk", "vmem", "pages"];

fn resources<'a>(
    counts: impl Iterator<Item = (&'a str, u64)>,
    more: impl Fn(&str) -> Value,
) -> Value {
    let id = |resource: &str| FIXED_IDS.iter().position(|known| *known == resource);
    let mut counts: Vec<_> = counts.collect();
    counts.sort_by_key(|(resource, _)| id(resource).unwrap_or(usize::MAX));
    let item = |(resource, count): (&str, u64)| {
        let (kind, name) = resource.split_once('/').unwrap_or((resource, ""));
        let id = id(resource).map_or(0, |index| index + 1);
        object(
            [json!({ "type": kind, "name": name, "id": id, "count": count }), more(resource)],
            &[],
        )
    };
    counts.into_iter().map(item).collect()
}

fn counts(tres: &Tres) -> Value {
    resources(tres.iter(), |_| Value::Null)
}

/// `direction` is `In` for what a step has used, and `Out` for what it has written.
fn statistics(step: &Step, direction: &str) -> Value {
    let list = |name: String| {
        step.fields.get(&format!("TRESUsage{direction}{name}")).map_or("", String::as_str)
    };
    let statistic = |which: &str| {
        let count = |item| {
            let (resource, value) = str::split_once(item, '=')?;
            Some((
                resource,
                if resource == "cpu" { milliseconds(value)? } else { value.parse().ok()? },
            ))
        };
        let holder = |resource: &str| {
            let value = |part: &str| tres_value(list(format!("{which}{part}")), resource);
            let task = value("Task").and_then(|task| task.parse::<u64>().ok());
            let holder =
                json!({ "task": task.unwrap_or(0), "node": value("Node").unwrap_or_default() });
            if matches!(which, "Max" | "Min") { holder } else { Value::Null }
        };
        resources(list(which.to_owned()).split(',').filter_map(count), holder)
    };
    json!({ "max": statistic("Max"), "min": statistic("Min"), "average": statistic("Ave"), "total": statistic("Tot") })
}

fn cpu_times(Used { cpu_ms, system_ms, .. }: Used) -> Value {
    let time = |milliseconds: u64| json!({ "seconds": milliseconds / 1000, "microseconds": milliseconds % 1000 * 1000 });
    let (total, system) = (cpu_ms.unwrap_or(0), system_ms.unwrap_or(0));
    json!({ "total": time(total), "system": time(system), "user": time(total.saturating_sub(system)) })
}

fn step(entry: &Entry<'_>, step: &Step, now: Timestamp) -> Value {
    let [start, end] = entry.times_of(step).map(|time| number(Some(seconds(time))));
    let times = json!({
        "elapsed": entry.elapsed_in(step, now),
        "start": start,
        "end": end,
        "suspended": step.period.suspended_seconds,
    });
    let nodes = step.nodes.as_deref().unwrap_or_default();
    let recorded = |name: &str| step.fields.get(name).map_or("", String::as_str);
    let (frequency, governor) =
        if step.id == "batch" { (number(Some(0)), "0") } else { (unset(), "Unknown") };
    json!({
        "step": { "id": format!("{}.{}", entry.row.raw_id, step.id), "name": step.name },
        "state": [step.state],
        "exit_code": exit_code(exit_of(step)),
        "time": object([times, cpu_times(step.used)], &[]),
        "nodes": {
            "count": step.given.get(Tres::NODES).unwrap_or(1),
            "range": nodes,
            "list": hostlist::expand(nodes).unwrap_or_default(),
        },
        "tasks": { "count": step.tasks.unwrap_or(1) },
        "task": { "distribution": step.fields.get("Layout").map_or("Unknown", String::as_str) },
        "pid": "",
        "kill_request_user": "",
        "CPU": { "requested_frequency": { "min": frequency, "max": frequency }, "governor": governor },
        "statistics": {
            "CPU": { "actual_frequency": 0 },
            "energy": { "consumed": number(recorded("ConsumedEnergyRaw").parse::<u64>().ok()) },
        },
        "tres": {
            "requested": statistics(step, "In"),
            "consumed": statistics(step, "Out"),
            "allocated": counts(&step.given),
        },
    })
}

fn times(entry: &Entry<'_>, now: Timestamp) -> Value {
    let row = &entry.row;
    let times = json!({
        "submission": row.job.submitted_at.as_second(),
        "eligible": seconds(row.eligible_at()),
        "start": seconds(row.started_at()),
        "end": seconds(row.ended_at()),
        "elapsed": entry.elapsed(now),
        "planned": number(Some(row.waited(now))),
        "suspended": entry.suspended_seconds(),
        "limit": row.minutes(),
    });
    object([times, cpu_times(entry.used())], &[])
}

pub(crate) fn record<'a>(
    entry: &Entry<'_>,
    steps: impl Iterator<Item = &'a Step>,
    now: Timestamp,
) -> Value {
    let row = &entry.row;
    let job = row.job;
    let has_run = row.started_at().is_some();
    let (index, waiting) = row.tasks();
    let [per_cpu, per_node] = row.memory();
    let recorded = |name| entry.recorded(name).unwrap_or_default();
    let derived = recorded("DerivedExitCode").split_once(':');
    let derived =
        derived.and_then(|(code, signal)| Some((code.parse().ok()?, signal.parse().ok()?)));
    let stderr = row.path(job.stderr.as_ref()).unwrap_or_default();
    let identity = json!({
        "job_id": row.raw_id,
        "name": job.name,
        "cluster": job.cluster,
        "user": job.owner.name,
        "group": row.or(Group, ""),
        "account": row.or(Account, ""),
        "qos": row.or(Qos, ""),
        "array": {
            "job_id": row.array_number(),
            "task_id": number(index),
            "task": waiting,
            "limits": { "max": { "running": { "tasks": row.limit.unwrap_or(0) } } },
        },
        "het": { "job_id": job.component().map_or(0, |_| row.base), "job_offset": number(job.component()) },
        "association": { "account": row.or(Account, ""), "cluster": job.cluster, "partition": "", "user": job.owner.name, "id": 0 },
        "comment": { "job": job.comment.as_deref().unwrap_or_default(), "administrator": recorded("AdminComment"), "system": "" },
        "wckey": { "wckey": row.or(Wckey, ""), "flags": [] },
        "mcs": { "label": "" },
        "submit_line": recorded("SubmitLine"),
        "working_directory": job.workdir,
    });
    let outcome = json!({
        "state": { "current": [entry.state_name()], "reason": if row.state == State::Pending { row.reason() } else { "None" } },
        "hold": row.state == State::Held,
        "priority": number(Some(row.priority())),
        "exit_code": exit_code(row.accounted_exit()),
        "derived_exit_code": exit_code(derived.unwrap_or_default()),
        "restart_cnt": job.restarts,
        "time": times(entry, now),
        "steps": steps.map(|one| step(entry, one, now)).collect::<Value>(),
    });
    let resources = json!({
        "partition": row.partition(),
        "nodes": if has_run { row.nodes() } else { "None assigned" },
        "allocation_nodes": if has_run { row.node_count() } else { 0 },
        "constraints": row.or(Features, ""),
        "licenses": row.or(Licenses, ""),
        "reservation": { "id": 0, "name": row.or(Reservation, "") },
        "required": { "CPUs": row.cpus(), "memory_per_cpu": per_cpu, "memory_per_node": per_node },
        "tres": {
            "allocated": counts(&if has_run { entry.tres(true) } else { Tres::default() }),
            "requested": counts(&entry.tres(false)),
        },
    });
    let defaults = [
        ("block container extra failed_node kill_request_user qosreq script used_gres", json!("")),
        ("flags", json!([])),
        ("stdin stdin_expanded", json!(row.stdin())),
        ("stdout stdout_expanded", json!(row.stdout())),
        ("stderr stderr_expanded", json!(stderr)),
    ];
    object([identity, outcome, resources], &defaults)
}
