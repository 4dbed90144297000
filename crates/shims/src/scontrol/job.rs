//! A job's record, as `scontrol show job` prints it.

use onequeue_model::Particular::*;

use crate::columns::sanitize;
use crate::inventory::NEXT_LINE;
use crate::style::clock;
use crate::{Shown, Style};

/// Sanitizes a user's text, so that no word of it reads as another `KEY=VALUE`.
fn text(text: &str) -> String {
    let mut text = text.to_owned();
    sanitize(&mut text, &[], true);
    text.split_once(char::is_whitespace)
        .map_or(text.clone(), |(first, rest)| format!("{first} {}", rest.replace('=', "_")))
}

fn identity(shown: &Shown<'_>) -> String {
    let mut line = format!("JobId={} ", shown.raw_id);
    if !shown.indices.is_empty() {
        line += &format!("ArrayJobId={} ArrayTaskId=", shown.base);
        shown.write_indices(&mut line);
        line += &shown.limit.map_or(" ".to_owned(), |limit| format!(" ArrayTaskThrottle={limit} "));
    }
    format!("{line}JobName={}", text(&shown.job.name))
}

/// Whether the job's memory is per CPU. Slurm's listing shows that only through the total.
fn is_per_cpu(shown: &Shown<'_>) -> bool {
    let asked = &shown.job.routing.resources;
    let megabytes = |size: &str| onequeue_slurm_syntax::units::megabytes(size);
    let total = shown.tres().split(',').find_map(|item| megabytes(item.strip_prefix("mem=")?));
    let each = shown.get(Memory).and_then(megabytes);
    asked.memory_mb.is_none() && each.is_some_and(|each| total == each.checked_mul(shown.cpus()))
}

pub(super) fn record(shown: &Shown<'_>, style: &Style) -> String {
    let job = shown.job;
    let has_run = shown.started_at().is_some();
    let or = |attribute, default| text(shown.or(attribute, default));
    let null = |attribute| text(shown.or(attribute, "(null)"));
    let time = |time| style.time_or(time, "Unknown");
    let tres = style.sizes.tres(&shown.tres()).join(",");
    let optional =
        |key: &str, value: Option<&str>| value.map(|value| format!("{key}={}", text(value)));
    let lines = [
        Some(identity(shown)),
        Some(format!(
            "UserId={}({}) GroupId={}({}) MCS_label=N/A",
            job.owner.name,
            job.owner.uid,
            null(Group),
            or(GroupId, "0")
        )),
        Some(format!(
            "Priority={} Nice={} Account={} QOS={}",
            shown.priority(),
            or(Nice, "0"),
            null(Account),
            null(Qos)
        )),
        Some(format!(
            "JobState={} Reason={} Dependency={}",
            shown.state_name(),
            shown.reason(),
            shown.dependency()
        )),
        Some(format!(
            "Requeue={} Restarts={} BatchFlag=1 Reboot=0 ExitCode={}:{}",
            or(Requeue, "1"),
            job.restarts,
            shown.exit().0,
            shown.exit().1
        )),
        Some(format!(
            "RunTime={} TimeLimit={} TimeMin=N/A",
            clock(shown.elapsed(style.now.timestamp())),
            shown.time_limit().map_or("UNLIMITED".to_owned(), clock)
        )),
        Some(format!(
            "SubmitTime={} EligibleTime={}",
            style.time(job.submitted_at),
            time(shown.eligible_at())
        )),
        Some(format!(
            "StartTime={} EndTime={} Deadline=N/A",
            time(shown.start_time()),
            time(shown.end_time())
        )),
        Some(format!("Partition={} AllocNode:Sid={}:0", text(shown.partition()), null(SubmitHost))),
        Some(format!("ReqNodeList={} ExcNodeList={}", null(RequiredNodes), null(ExcludedNodes))),
        Some(format!("NodeList={}", shown.nodes())),
        optional("BatchHost", shown.batch_host()),
        Some(format!(
            "NumNodes={} NumCPUs={} NumTasks={} CPUs/Task={} ReqB:S:C:T=0:0:{}:{}",
            match shown.node_count() {
                count if shown.state.is_waiting() => format!("{count}-{count}"),
                count => count.to_string(),
            },
            shown.cpus(),
            or(Tasks, "1"),
            or(CpusPerTask, "1"),
            or(Cores, "*"),
            or(Threads, "*")
        )),
        Some(format!("ReqTRES={tres}")),
        Some(format!("AllocTRES={}", if has_run { &tres } else { "(null)" })),
        Some(format!(
            "Socks/Node={} NtasksPerN:B:S:C={}:0:*:* CoreSpec={}",
            or(Sockets, "*"),
            or(TasksPerNode, "0"),
            or(CoreSpec, "*")
        )),
        Some(format!(
            "MinCPUsNode={} MinMemory{}={} MinTmpDiskNode={}",
            or(MinCpus, "1"),
            if is_per_cpu(shown) { "CPU" } else { "Node" },
            style.sizes.convert(shown.or(Memory, "0")),
            style.sizes.convert(shown.or(TmpDisk, "0"))
        )),
        Some(format!("Features={} DelayBoot=00:00:00", null(Features))),
        optional("Reservation", shown.get(Reservation)),
        Some(format!(
            "OverSubscribe={} Contiguous={} Licenses={} Network=(null)",
            or(Oversubscribe, "OK"),
            or(Contiguous, "0"),
            null(Licenses)
        )),
        Some(format!("Command={}", null(Command))),
        optional("WorkDir", Some(&job.workdir)),
        optional("Comment", job.comment.as_deref()).map(|line| line + " "),
        optional(
            "StdErr",
            Some(&shown.path(job.stderr.as_ref()).unwrap_or_else(|| shown.stdout())),
        ),
        optional("StdIn", Some(&shown.stdin())),
        optional("StdOut", Some(&shown.stdout())),
        optional("TresPerJob", shown.get(TresPerJob)),
        optional("TresPerNode", shown.get(TresPerNode)),
        optional("TresPerTask", shown.get(TresPerTask)),
        Some(String::new()),
    ];
    lines.into_iter().flatten().collect::<Vec<_>>().join(NEXT_LINE)
}
