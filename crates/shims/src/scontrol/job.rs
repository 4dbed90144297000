//! A job's record, as `scontrol show job` prints it.

use onequeue_model::Attribute::*;

use crate::columns::sanitize;
use crate::inventory::NEXT_LINE;
use crate::style::clock;
use crate::{JobRow, Style};

/// Sanitizes a user's text, so that no word of it reads as another `KEY=VALUE`.
fn text(text: &str) -> String {
    let mut text = text.to_owned();
    sanitize(&mut text, &[], true);
    text.split_once(char::is_whitespace)
        .map_or(text.clone(), |(first, rest)| format!("{first} {}", rest.replace('=', "_")))
}

fn identity(row: &JobRow<'_>) -> String {
    let mut line = format!("JobId={} ", row.raw_id);
    if !row.indices.is_empty() {
        line += &format!("ArrayJobId={} ArrayTaskId=", row.base);
        row.write_indices(&mut line);
        line += &row.limit.map_or(" ".to_owned(), |limit| format!(" ArrayTaskThrottle={limit} "));
    }
    format!("{line}JobName={}", text(&row.job.name))
}

pub(super) fn record(row: &JobRow<'_>, style: &Style) -> String {
    let job = row.job;
    let has_run = row.started_at().is_some();
    let or = |attribute, default| text(row.or(attribute, default));
    let null = |attribute| text(row.or(attribute, "(null)"));
    let time = |time| style.time_or(time, "Unknown");
    let tres = style.sizes.tres(&row.tres()).join(",");
    let optional =
        |key: &str, value: Option<&str>| value.map(|value| format!("{key}={}", text(value)));
    let lines = [
        Some(identity(row)),
        Some(format!(
            "UserId={}({}) GroupId={}({}) MCS_label=N/A",
            job.owner.name,
            job.owner.uid,
            null(Group),
            or(GroupId, "0")
        )),
        Some(format!(
            "Priority={} Nice={} Account={} QOS={}",
            row.priority(),
            or(Nice, "0"),
            null(Account),
            null(Qos)
        )),
        Some(format!(
            "JobState={} Reason={} Dependency={}",
            row.state_name(),
            row.reason(),
            row.dependency()
        )),
        Some(format!(
            "Requeue={} Restarts={} BatchFlag=1 Reboot=0 ExitCode={}:{}",
            or(Requeue, "1"),
            job.restarts,
            row.exit().0,
            row.exit().1
        )),
        Some(format!(
            "RunTime={} TimeLimit={} TimeMin=N/A",
            clock(row.elapsed(style.now.timestamp())),
            row.time_limit().map_or("UNLIMITED".to_owned(), clock)
        )),
        Some(format!(
            "SubmitTime={} EligibleTime={}",
            style.time(job.submitted_at),
            time(row.eligible_at())
        )),
        Some(format!(
            "StartTime={} EndTime={} Deadline=N/A",
            time(row.start_time()),
            time(row.end_time())
        )),
        Some(format!("Partition={} AllocNode:Sid={}:0", text(row.partition()), null(SubmitHost))),
        Some(format!("ReqNodeList={} ExcNodeList={}", null(RequiredNodes), null(ExcludedNodes))),
        Some(format!("NodeList={}", row.nodes())),
        optional("BatchHost", row.batch_host()),
        Some(format!(
            "NumNodes={} NumCPUs={} NumTasks={} CPUs/Task={} ReqB:S:C:T=0:0:{}:{}",
            match row.node_count() {
                count if row.state.is_waiting() => format!("{count}-{count}"),
                count => count.to_string(),
            },
            row.cpus(),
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
            if row.is_memory_per_cpu() { "CPU" } else { "Node" },
            style.sizes.convert(row.or(Memory, "0")),
            style.sizes.convert(row.or(TmpDisk, "0"))
        )),
        Some(format!("Features={} DelayBoot=00:00:00", null(Features))),
        optional("Reservation", row.get(Reservation)),
        Some(format!(
            "OverSubscribe={} Contiguous={} Licenses={} Network=(null)",
            or(Oversubscribe, "OK"),
            or(Contiguous, "0"),
            null(Licenses)
        )),
        Some(format!("Command={}", null(Command))),
        optional("WorkDir", Some(&job.workdir)),
        optional("Comment", job.comment.as_deref()).map(|line| line + " "),
        optional("StdErr", Some(&row.path(job.stderr.as_ref()).unwrap_or_else(|| row.stdout()))),
        optional("StdIn", Some(&row.stdin())),
        optional("StdOut", Some(&row.stdout())),
        optional("TresPerJob", row.get(TresPerJob)),
        optional("TresPerNode", row.get(TresPerNode)),
        optional("TresPerTask", row.get(TresPerTask)),
        Some(String::new()),
    ];
    lines.into_iter().flatten().collect::<Vec<_>>().join(NEXT_LINE)
}
