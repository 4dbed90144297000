//! sacct's fields, and their values in the row of a job.

use onequeue_model::Attribute::*;
use onequeue_model::usage::Tres;
use onequeue_model::{State, TimeLimit};

use super::entry::Entry;
use super::step_fields::{cpu_field, in_thousands};
use crate::Style;
use crate::style::clock;

/// Each field with its default width, which is negative for a left-justified column.
const FIELDS: &str = "\
    Account:10 AdminComment:15 AllocCPUS:10 AllocNodes:10 AllocTRES:10 AssocID:7 AveCPU:10 \
    AveCPUFreq:10 AveDiskRead:14 AveDiskWrite:14 AvePages:10 AveRSS:10 AveVMSize:10 BlockID:16 \
    Cluster:10 Comment:14 Constraints:19 ConsumedEnergy:14 ConsumedEnergyRaw:17 Container:19 \
    CPUTime:10 CPUTimeRAW:10 DBIndex:-21 DerivedExitCode:15 Elapsed:10 ElapsedRaw:10 Eligible:19 \
    End:19 ExitCode:8 Extra:14 FailedNode:8 Flags:19 GID:6 Group:9 JobID:-12 JobIDRaw:-12 \
    JobName:10 Layout:9 Licenses:10 MaxDiskRead:12 MaxDiskReadNode:15 MaxDiskReadTask:15 \
    MaxDiskWrite:12 MaxDiskWriteNode:16 MaxDiskWriteTask:16 MaxPages:8 MaxPagesNode:12 \
    MaxPagesTask:14 MaxRSS:10 MaxRSSNode:10 MaxRSSTask:10 MaxVMSize:10 MaxVMSizeNode:14 \
    MaxVMSizeTask:14 McsLabel:12 MinCPU:10 MinCPUNode:10 MinCPUTask:10 NCPUS:10 NNodes:8 \
    NodeList:15 NTasks:8 Partition:10 Planned:10 PlannedCPU:10 PlannedCPURAW:13 Priority:10 QOS:10 \
    QOSRAW:6 QOSREQ:10 Reason:22 ReqCPUFreq:10 ReqCPUFreqGov:13 ReqCPUFreqMax:13 ReqCPUFreqMin:13 \
    ReqCPUS:8 ReqMem:10 ReqNodes:8 ReqTRES:10 Reservation:20 ReservationId:8 Restarts:8 SLUID:14 \
    Start:19 State:10 StdErr:20 StdIn:20 StdOut:20 Submit:19 SubmitLine:20 Suspended:10 \
    SystemComment:15 SystemCPU:10 Timelimit:10 TimelimitRaw:10 TotalCPU:10 TRESUsageInAve:14 \
    TRESUsageInMax:14 TRESUsageInMaxNode:18 TRESUsageInMaxTask:18 TRESUsageInMin:14 \
    TRESUsageInMinNode:18 TRESUsageInMinTask:18 TRESUsageInTot:14 TRESUsageOutAve:15 \
    TRESUsageOutMax:15 TRESUsageOutMaxNode:19 TRESUsageOutMaxTask:19 TRESUsageOutMin:15 \
    TRESUsageOutMinNode:19 TRESUsageOutMinTask:19 TRESUsageOutTot:15 UID:6 User:9 UserCPU:10 \
    WCKey:10 WCKeyID:10 WorkDir:20";

pub(super) fn all() -> impl Iterator<Item = (&'static str, i32)> {
    FIELDS
        .split(' ')
        .filter_map(|entry| entry.split_once(':'))
        .map(|(name, width)| (name, width.parse().unwrap_or(10)))
}

/// Finds a field by any prefix of its name, ignoring case.
pub(super) fn named(typed: &str) -> Option<(&'static str, i32)> {
    let typed = if typed.eq_ignore_ascii_case("Reserved") {
        "planned".to_owned()
    } else {
        typed.to_lowercase()
    };
    let begins =
        |(name, _): &(&str, i32)| !typed.is_empty() && name.to_lowercase().starts_with(&typed);
    all().find(|(name, _)| name.eq_ignore_ascii_case(&typed)).or_else(|| all().find(begins))
}

/// Whether a user wrote the field's value.
pub(super) fn is_text(name: &str) -> bool {
    let names = "Account AdminComment Comment Constraints JobName Licenses Partition QOS Reservation StdErr StdIn StdOut SubmitLine WCKey WorkDir";
    names.split(' ').any(|known| known == name)
}

/// Whether the field's value comes from the measurement of a run, or from accounting's record of it.
pub(super) fn is_usage(name: &str) -> bool {
    let starts = "Admin AllocTRES Ave Consumed Derived Layout Max Min NTasks ReqMem SubmitLine Suspended SystemCPU TotalCPU TRES UserCPU";
    starts.split(' ').any(|start| name.starts_with(start))
}

/// Whether the field is an id or a time, which is never truncated.
pub(super) fn is_untruncated(name: &str) -> bool {
    matches!(
        name,
        "JobID" | "JobIDRaw" | "Elapsed" | "CPUTime" | "Planned" | "PlannedCPU" | "Suspended"
    )
}

pub(super) fn value(name: &str, entry: &Entry<'_>, style: &Style) -> String {
    let row = &entry.row;
    let job = row.job;
    let has_run = row.started_at().is_some();
    let now = style.now.timestamp();
    let elapsed = entry.elapsed(now);
    let cpus = row.cpus().min(u32::MAX.into()).cast_signed();
    let if_started = |count: i64| (if has_run { count } else { 0 }).to_string();
    let waited = || row.waited(now);
    let tres = |is_given| style.sizes.tres(&entry.tres(is_given).to_string()).join(",");
    let recorded = |default: &str| entry.recorded(name).unwrap_or(default).to_owned();
    let energy =
        || entry.run.and_then(|run| run.allocation.given.get("energy")).unwrap_or(0).to_string();
    let limit = |write: fn(i64) -> String| match (row.time_limit(), job.placement.time_limit) {
        (Some(seconds), _) => write(seconds),
        (None, Some(TimeLimit::Partition)) => "Partition_Limit".to_owned(),
        (None, _) => "UNLIMITED".to_owned(),
    };
    let text = |attribute| row.or(attribute, "").to_owned();
    match name {
        "Account" => text(Account),
        "AdminComment" | "SubmitLine" => recorded(""),
        "AllocCPUS" | "NCPUS" => if_started(cpus),
        "AllocNodes" => if_started(row.node_count().into()),
        "AllocTRES" if has_run => tres(true),
        "Cluster" => job.cluster.clone(),
        "Comment" => job.comment.clone().unwrap_or_default(),
        "Constraints" => text(Features),
        "ConsumedEnergy" => in_thousands(&energy(), style.sizes),
        "ConsumedEnergyRaw" => energy(),
        "CPUTime" => clock(elapsed.saturating_mul(cpus)),
        "CPUTimeRAW" => elapsed.saturating_mul(cpus).to_string(),
        "DerivedExitCode" => recorded("0:0"),
        "Elapsed" => clock(elapsed),
        "ElapsedRaw" => elapsed.to_string(),
        "Eligible" => style.time_or(row.eligible_at(), "Unknown"),
        "End" => style.time_or(row.ended_at(), "Unknown"),
        "ExitCode" => format!("{}:{}", row.accounted_exit().0, row.accounted_exit().1),
        "GID" => text(GroupId),
        "Group" => text(Group),
        "JobID" => row.id(),
        "JobIDRaw" => row.raw_id.to_string(),
        "JobName" => job.name.clone(),
        "Licenses" => text(Licenses),
        "NNodes" | "ReqNodes" => row.node_count().to_string(),
        "NodeList" => if has_run { row.nodes() } else { "None assigned" }.to_owned(),
        "Partition" => row.partition().to_owned(),
        "Planned" => clock(waited()),
        "PlannedCPU" => clock(waited().saturating_mul(cpus)),
        "PlannedCPURAW" => waited().saturating_mul(cpus).to_string(),
        "Priority" => row.priority().to_string(),
        "QOS" => text(Qos),
        "Reason" => if row.state == State::Pending { row.reason() } else { "None" }.to_owned(),
        "ReqCPUFreq" | "ReqCPUFreqGov" | "ReqCPUFreqMax" | "ReqCPUFreqMin" => "Unknown".to_owned(),
        "ReqCPUS" => cpus.to_string(),
        "ReqMem" => entry
            .tres(false)
            .get(Tres::MEMORY)
            .map(|size| style.sizes.write(size))
            .unwrap_or_default(),
        "ReqTRES" => tres(false),
        "Reservation" => text(Reservation),
        "Restarts" => job.restarts.to_string(),
        "Start" => {
            style.time_or(row.started_at(), if row.state.is_final() { "None" } else { "Unknown" })
        }
        "State" => entry.state_name().to_owned(),
        "StdErr" => row.path(job.stderr.as_ref()).unwrap_or_default(),
        "StdIn" => row.stdin(),
        "StdOut" => row.stdout(),
        "Submit" => style.time(job.submitted_at),
        "Suspended" => clock(entry.suspended_seconds()),
        "SystemCPU" | "TotalCPU" | "UserCPU" => {
            // Slurm sums microseconds, so its figure can differ from the sum of its steps' figures.
            let recorded = entry.recorded(name).filter(|time| *time != "00:00:00");
            recorded.map_or_else(|| cpu_field(name, entry.used()), str::to_owned)
        }
        "Timelimit" => limit(clock),
        "TimelimitRaw" => limit(|seconds| (seconds / 60).to_string()),
        "UID" => job.owner.uid.to_string(),
        "User" => job.owner.name.clone(),
        "WCKey" => text(Wckey),
        "WorkDir" => job.workdir.clone(),
        _ => String::new(),
    }
}
