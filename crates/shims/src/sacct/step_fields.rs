//! sacct's fields in the row of a step. Most come from Slurm's statistics over the step's tasks.

use onequeue_model::usage::{Step, Tres, Used};
use onequeue_slurm_syntax::replies::usage::tres_value;

use super::entry::{Entry, exit_of};
use crate::Style;
use crate::style::{SizeUnit, clock};

/// The end of a field's name, and where its figure is: under `TRESUsageIn` or `TRESUsageOut`, and as which
/// resource.
const STATISTICS: [(&str, &str, &str); 6] = [
    ("CPU", "In", "cpu"),
    ("DiskRead", "In", "fs/disk"),
    ("DiskWrite", "Out", "fs/disk"),
    ("Pages", "In", "pages"),
    ("RSS", "In", "mem"),
    ("VMSize", "In", "vmem"),
];

/// Slurm shows milliseconds only below an hour, and shows a time that it does not know as zero.
fn cpu_time(milliseconds: Option<u64>) -> String {
    match milliseconds.unwrap_or(0) {
        time @ ..3_600_000 if time % 1000 > 0 => {
            format!("{:02}:{:02}.{:03}", time / 60_000, time / 1000 % 60, time % 1000)
        }
        time => clock((time / 1000).cast_signed()),
    }
}

/// Returns one of the three fields of CPU time, which jobs and steps have alike.
pub(super) fn cpu_field(name: &str, Used { cpu_ms, system_ms, .. }: Used) -> String {
    cpu_time(match name {
        "SystemCPU" => system_ms,
        "UserCPU" => cpu_ms.map(|total| total.saturating_sub(system_ms.unwrap_or(0))),
        _ => cpu_ms,
    })
}

/// Rewrites a number of joules or kilohertz in its largest unit.
pub(super) fn in_thousands(number: &str, sizes: SizeUnit) -> String {
    let (digits, unit) = number.strip_suffix('K').map_or((number, 0), |digits| (digits, 1));
    digits.parse().map_or(number.to_owned(), |amount| sizes.write_in_thousands(amount, unit))
}

/// Returns a field such as `MaxRSS`, `AveCPU` or `MaxPagesNode`.
fn statistic(name: &str, step: &Step, sizes: SizeUnit) -> Option<String> {
    let (which, rest) = name.split_at_checked(3)?;
    let (holder, direction, resource) =
        STATISTICS.iter().find_map(|(part, direction, resource)| {
            Some((rest.strip_prefix(part)?, direction, *resource))
        })?;
    let value =
        tres_value(step.fields.get(&format!("TRESUsage{direction}{which}{holder}"))?, resource)?;
    let Some(amount) = value.parse::<f64>().ok().filter(|_| holder.is_empty()) else {
        return Some(value.to_owned());
    };
    let megabytes = amount / f64::from(1 << 20);
    Some(match resource {
        "fs/disk" if megabytes > 1.0 => sizes.write_from(megabytes, 2),
        "fs/disk" if megabytes > 0.0 => format!("{megabytes:.2}M"),
        _ => sizes.write_from(amount, 0),
    })
}

fn usage_list(name: &str, list: &str, sizes: SizeUnit) -> String {
    let item = |item: &str| match item.split_once('=') {
        Some((resource, value))
            if !name.ends_with("Task")
                && !name.ends_with("Node")
                && !matches!(resource, "energy" | "gres/gpuutil")
                && let Ok(amount) = value.parse() =>
        {
            format!("{resource}={}", sizes.write_from(amount, 0))
        }
        _ => item.to_owned(),
    };
    list.split(',').map(item).collect::<Vec<_>>().join(",")
}

pub(super) fn value(name: &str, entry: &Entry<'_>, step: &Step, style: &Style) -> String {
    let row = &entry.row;
    let elapsed = entry.elapsed_in(step, style.now.timestamp());
    let [start, end] = entry.times_of(step);
    let cpus = step.given.get(Tres::CPUS).unwrap_or(0).min(u32::MAX.into()).cast_signed();
    let recorded = |name: &str| step.fields.get(name).map_or("", String::as_str);
    match name {
        "Account" | "Cluster" | "Reservation" => super::fields::value(name, entry, style),
        "AllocCPUS" | "NCPUS" | "ReqCPUS" => cpus.to_string(),
        "AllocNodes" | "NNodes" | "ReqNodes" => {
            step.given.get(Tres::NODES).unwrap_or(1).to_string()
        }
        "AllocTRES" => style.sizes.tres(&step.given.to_string()).join(","),
        "AveCPUFreq" => in_thousands(recorded(name), style.sizes),
        "ConsumedEnergy" => in_thousands(recorded("ConsumedEnergyRaw"), style.sizes),
        "CPUTime" => clock(elapsed.saturating_mul(cpus)),
        "CPUTimeRAW" => elapsed.saturating_mul(cpus).to_string(),
        "Elapsed" => clock(elapsed),
        "ElapsedRaw" => elapsed.to_string(),
        "Eligible" | "Start" | "Submit" => style.time_or(start, "Unknown"),
        "End" => style.time_or(end, "Unknown"),
        "ExitCode" => format!("{}:{}", exit_of(step).0, exit_of(step).1),
        "JobID" => format!("{}.{}", row.id(), step.id),
        "JobIDRaw" => format!("{}.{}", row.raw_id, step.id),
        "JobName" => step.name.clone(),
        "NodeList" => step.nodes.clone().unwrap_or_default(),
        "NTasks" => step.tasks.unwrap_or(1).to_string(),
        "ReqCPUFreq" | "ReqCPUFreqGov" | "ReqCPUFreqMax" | "ReqCPUFreqMin" => {
            if step.id == "batch" { "0" } else { "Unknown" }.to_owned()
        }
        "State" => step.state.clone(),
        "Suspended" => clock(step.period.suspended_seconds.cast_signed()),
        "UserCPU" if !recorded(name).is_empty() => recorded(name).to_owned(),
        "SystemCPU" | "TotalCPU" | "UserCPU" => cpu_field(name, step.used),
        _ if name.starts_with("TRESUsage") => usage_list(name, recorded(name), style.sizes),
        _ => statistic(name, step, style.sizes).unwrap_or_else(|| recorded(name).to_owned()),
    }
}
