//! squeue's fields.

use std::fmt::{Display, Write};

use onequeue_model::Attribute::*;
use onequeue_model::State;

use crate::columns::Kind::{Plain, Text, Untruncated};
use crate::columns::{Field, field};
use crate::style::{SizeUnit, write_duration};
use crate::{JobRow, Style};

pub(super) type Fill = fn(&JobRow<'_>, &Style, &mut String);

const NULL: &str = "(null)";

fn put(out: &mut String, value: impl Display) {
    let _ = write!(out, "{value}");
}

fn write_limit(seconds: Option<i64>, out: &mut String) {
    match seconds {
        Some(seconds) => write_duration(seconds, out),
        None => out.push_str("UNLIMITED"),
    }
}

fn nodes_or_reason(job: &JobRow<'_>, _: &Style, out: &mut String) {
    match job.state {
        State::Pending
        | State::Held
        | State::Failed
        | State::Lost
        | State::Timeout
        | State::OutOfMemory => {
            out.extend(["(", job.reason(), ")"]);
        }
        _ => out.push_str(job.nodes()),
    }
}

fn end_time(job: &JobRow<'_>, style: &Style, out: &mut String) {
    out.push_str(
        &style.time_or(job.end_time(), if job.start_time().is_some() { "NONE" } else { "N/A" }),
    );
}

fn pending_time(job: &JobRow<'_>, style: &Style, out: &mut String) {
    let until = job.started_at().or(job.ended_at()).unwrap_or(style.now.timestamp());
    put(out, (until.as_second() - job.job.submitted_at.as_second()).max(0));
}

fn task_ids(job: &JobRow<'_>, _: &Style, out: &mut String) {
    if job.indices.is_empty() { out.push_str("N/A") } else { job.write_indices(out) }
}

#[rustfmt::skip]
pub(super) static FIELDS: &[Field<Fill>] = &[
    field('a', "Account", "ACCOUNT", Text, |row, _, out| out.push_str(row.or(Account, NULL))),
    field('A', "JobID", "JOBID", Untruncated, |row, _, out| put(out, row.raw_id)),
    field('b', "tres-per-node", "TRES_PER_NODE", Text, |row, _, out| out.push_str(row.or(TresPerNode, "N/A"))),
    field('B', "BatchHost", "EXEC_HOST", Plain, |row, _, out| out.push_str(row.batch_host().unwrap_or("n/a"))),
    field('c', "MinCpus", "MIN_CPUS", Plain, |row, _, out| out.push_str(row.or(MinCpus, "1"))),
    field('C', "NumCPUs", "CPUS", Plain, |row, _, out| put(out, row.cpus())),
    field('d', "MinTmpDisk", "MIN_TMP_DISK", Plain, |row, style, out| put(out, style.sizes.convert(row.or(TmpDisk, "0")))),
    field('D', "NumNodes", "NODES", Plain, |row, _, out| put(out, row.node_count())),
    field('e', "EndTime", "END_TIME", Plain, end_time),
    field('E', "Dependency", "DEPENDENCY", Plain, |row, _, out| out.push_str(&row.dependency())),
    field('f', "Feature", "FEATURES", Text, |row, _, out| out.push_str(row.or(Features, NULL))),
    field('F', "ArrayJobID", "ARRAY_JOB_ID", Untruncated, |row, _, out| put(out, row.base)),
    field('g', "GroupName", "GROUP", Plain, |row, _, out| out.push_str(row.or(Group, NULL))),
    field('G', "GroupID", "GROUP", Plain, |row, _, out| out.push_str(row.or(GroupId, "N/A"))),
    field('h', "OverSubscribe", "OVER_SUBSCRIBE", Plain, |row, _, out| out.push_str(row.or(Oversubscribe, "OK"))),
    field('H', "Sockets", "SOCKETS_PER_NODE", Text, |row, _, out| out.push_str(row.or(Sockets, "*"))),
    field('i', "JobArrayID", "JOBID", Untruncated, |row, _, out| row.write_id(out)),
    field('I', "Cores", "CORES_PER_SOCKET", Text, |row, _, out| out.push_str(row.or(Cores, "*"))),
    field('j', "Name", "NAME", Text, |row, _, out| out.push_str(&row.job.name)),
    field('J', "Threads", "THREADS_PER_CORE", Text, |row, _, out| out.push_str(row.or(Threads, "*"))),
    field('k', "Comment", "COMMENT", Text, |row, _, out| out.push_str(row.job.comment.as_deref().unwrap_or(NULL))),
    field('K', "ArrayTaskID", "ARRAY_TASK_ID", Plain, task_ids),
    field('l', "TimeLimit", "TIME_LIMIT", Untruncated, |row, _, out| write_limit(row.time_limit(), out)),
    field('L', "TimeLeft", "TIME_LEFT", Untruncated, |row, style, out| write_limit(row.time_limit().map(|limit| limit - row.elapsed(style.now.timestamp())), out)),
    field('m', "MinMemory", "MIN_MEMORY", Plain, |row, style, out| put(out, style.sizes.convert(row.or(Memory, "0")))),
    field('M', "TimeUsed", "TIME", Untruncated, |row, style, out| write_duration(row.elapsed(style.now.timestamp()), out)),
    field('n', "ReqNodes", "REQ_NODES", Text, |row, _, out| out.push_str(row.or(RequiredNodes, ""))),
    field('N', "NodeList", "NODELIST", Untruncated, |row, _, out| out.push_str(row.nodes())),
    field('o', "Command", "COMMAND", Text, |row, _, out| out.push_str(row.or(Command, NULL))),
    field('O', "Contiguous", "CONTIGUOUS", Plain, |row, _, out| out.push_str(row.or(Contiguous, "0"))),
    field('p', "Priority", "PRIORITY", Plain, |row, _, out| put(out, format_args!("{:.14}", f64::from(row.priority()) / f64::from(u32::MAX)))),
    field('P', "Partition", "PARTITION", Text, |row, _, out| out.push_str(row.partition())),
    field('q', "QOS", "QOS", Text, |row, _, out| out.push_str(row.or(Qos, NULL))),
    field('Q', "PriorityLong", "PRIORITY", Plain, |row, _, out| put(out, row.priority())),
    field('r', "Reason", "REASON", Plain, |row, _, out| out.push_str(row.reason())),
    field('R', "ReasonList", "NODELIST(REASON)", Plain, nodes_or_reason),
    field('S', "StartTime", "START_TIME", Plain, |row, style, out| put(out, style.time_or(row.start_time(), "N/A"))),
    field('t', "StateCompact", "ST", Plain, |row, _, out| out.push_str(row.state_code())),
    field('T', "State", "STATE", Plain, |row, _, out| out.push_str(row.state_name())),
    field('u', "UserName", "USER", Plain, |row, _, out| out.push_str(&row.job.owner.name)),
    field('U', "UserID", "UID", Plain, |row, _, out| put(out, row.job.owner.uid)),
    field('v', "Reservation", "RESERVATION", Text, |row, _, out| out.push_str(row.or(Reservation, NULL))),
    field('V', "SubmitTime", "SUBMIT_TIME", Plain, |row, style, out| put(out, style.time(row.job.submitted_at))),
    field('w', "WCKey", "WCKEY", Text, |row, _, out| out.push_str(row.or(Wckey, NULL))),
    field('W', "Licenses", "LICENSES", Text, |row, _, out| out.push_str(row.or(Licenses, NULL))),
    field('x', "ExcNodes", "EXC_NODES", Text, |row, _, out| out.push_str(row.or(ExcludedNodes, ""))),
    field('X', "CoreSpec", "CORE_SPEC", Text, |row, _, out| out.push_str(row.or(CoreSpec, "N/A"))),
    field('y', "Nice", "NICE", Text, |row, _, out| out.push_str(row.or(Nice, "0"))),
    field('Y', "SchedNodes", "SCHEDNODES", Plain, |row, _, out| out.push_str(row.row.and_then(|listed| listed.expected_nodes.as_deref()).unwrap_or(NULL))),
    field('z', "SCT", "S:C:T", Text, |row, _, out| put(out, [Sockets, Cores, Threads].map(|attribute| row.or(attribute, "*")).join(":"))),
    field('Z', "WorkDir", "WORK_DIR", Text, |row, _, out| out.push_str(&row.job.workdir)),
    field(' ', "AllocNodes", "ALLOC_NODES", Text, |row, _, out| out.push_str(row.or(SubmitHost, NULL))),
    field(' ', "BatchFlag", "BATCH_FLAG", Plain, |_, _, out| out.push('1')),
    field(' ', "Cluster", "CLUSTER", Plain, |row, _, out| out.push_str(if row.job.cluster.is_empty() { "N/A" } else { &row.job.cluster })),
    field(' ', "cpus-per-task", "CPUS_PER_TASK", Plain, |row, _, out| out.push_str(row.or(CpusPerTask, "1"))),
    field(' ', "EligibleTime", "ELIGIBLE_TIME", Plain, |row, style, out| put(out, style.time_or(row.eligible_at(), "N/A"))),
    field(' ', "exit_code", "EXIT_CODE", Plain, |row, _, out| put(out, format_args!("{}:{}", row.exit().0, row.exit().1))),
    field(' ', "gres", "TRES_PER_NODE", Text, |row, _, out| out.push_str(row.or(TresPerNode, "N/A"))),
    field(' ', "ntpernode", "NTASKS_PER_NODE", Plain, |row, _, out| out.push_str(row.or(TasksPerNode, "0"))),
    field(' ', "NumTasks", "TASKS", Plain, |row, _, out| out.push_str(row.or(Tasks, "1"))),
    field(' ', "PendingTime", "PENDING_TIME", Plain, pending_time),
    field(' ', "Requeue", "REQUEUE", Plain, |row, _, out| out.push_str(row.or(Requeue, "1"))),
    field(' ', "RestartCnt", "RESTART_COUNT", Plain, |row, _, out| put(out, row.job.restarts)),
    field(' ', "STDERR", "STDERR", Text, |row, _, out| out.push_str(row.path(row.job.stderr.as_ref()).as_deref().unwrap_or(NULL))),
    field(' ', "STDIN", "STDIN", Text, |row, _, out| put(out, row.stdin())),
    field(' ', "STDOUT", "STDOUT", Text, |row, _, out| put(out, row.stdout())),
    field(' ', "tres", "TRES_ALLOC", Plain, |row, _, out| put(out, SizeUnit::Auto.tres(&row.tres()).join(","))),
    field(' ', "tres-alloc", "TRES_ALLOC", Plain, |row, _, out| put(out, SizeUnit::Auto.tres(&row.tres()).join(","))),
    field(' ', "tres-per-job", "TRES_PER_JOB", Text, |row, _, out| out.push_str(row.or(TresPerJob, "N/A"))),
    field(' ', "tres-per-task", "TRES_PER_TASK", Text, |row, _, out| out.push_str(row.or(TresPerTask, "N/A"))),
];
