//! squeue's fields.

use std::fmt::{Display, Write};

use onequeue_model::Particular::*;
use onequeue_model::State;

use crate::columns::Field;
use crate::columns::Kind::{Plain, Text, Whole};
use crate::style::{Sizes, brief};
use crate::{Shown, Style};

pub(super) type Fill = fn(&Shown<'_>, &Style, &mut String);

const NULL: &str = "(null)";

fn put(out: &mut String, value: impl Display) {
    let _ = write!(out, "{value}");
}

fn limited(seconds: Option<i64>, out: &mut String) {
    match seconds {
        Some(seconds) => brief(seconds, out),
        None => out.push_str("UNLIMITED"),
    }
}

fn nodes_or_reason(job: &Shown<'_>, _: &Style, out: &mut String) {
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

fn end_time(job: &Shown<'_>, style: &Style, out: &mut String) {
    out.push_str(
        &style.time_or(job.end_time(), if job.start_time().is_some() { "NONE" } else { "N/A" }),
    );
}

fn pending_time(job: &Shown<'_>, style: &Style, out: &mut String) {
    let until = job.started_at().or(job.ended_at()).unwrap_or(style.now.timestamp());
    put(out, (until.as_second() - job.job.submitted_at.as_second()).max(0));
}

fn task_ids(job: &Shown<'_>, _: &Style, out: &mut String) {
    if job.indices.is_empty() { out.push_str("N/A") } else { job.write_indices(out) }
}

#[rustfmt::skip]
pub(super) static FIELDS: &[Field<Fill>] = &[
    Field('a', "Account", "ACCOUNT", Text, |j, _, o| o.push_str(j.or(Account, NULL))),
    Field('A', "JobID", "JOBID", Whole, |j, _, o| put(o, j.raw_id)),
    Field('b', "tres-per-node", "TRES_PER_NODE", Text, |j, _, o| o.push_str(j.or(TresPerNode, "N/A"))),
    Field('B', "BatchHost", "EXEC_HOST", Plain, |j, _, o| o.push_str(j.batch_host().unwrap_or("n/a"))),
    Field('c', "MinCpus", "MIN_CPUS", Plain, |j, _, o| o.push_str(j.or(MinCpus, "1"))),
    Field('C', "NumCPUs", "CPUS", Plain, |j, _, o| put(o, j.cpus())),
    Field('d', "MinTmpDisk", "MIN_TMP_DISK", Plain, |j, s, o| put(o, s.sizes.convert(j.or(TmpDisk, "0")))),
    Field('D', "NumNodes", "NODES", Plain, |j, _, o| put(o, j.node_count())),
    Field('e', "EndTime", "END_TIME", Plain, end_time),
    Field('E', "Dependency", "DEPENDENCY", Plain, |j, _, o| o.push_str(&j.dependency())),
    Field('f', "Feature", "FEATURES", Text, |j, _, o| o.push_str(j.or(Features, NULL))),
    Field('F', "ArrayJobID", "ARRAY_JOB_ID", Whole, |j, _, o| put(o, j.base)),
    Field('g', "GroupName", "GROUP", Plain, |j, _, o| o.push_str(j.or(Group, NULL))),
    Field('G', "GroupID", "GROUP", Plain, |j, _, o| o.push_str(j.or(GroupId, "N/A"))),
    Field('h', "OverSubscribe", "OVER_SUBSCRIBE", Plain, |j, _, o| o.push_str(j.or(Oversubscribe, "OK"))),
    Field('H', "Sockets", "SOCKETS_PER_NODE", Text, |j, _, o| o.push_str(j.or(Sockets, "*"))),
    Field('i', "JobArrayID", "JOBID", Whole, |j, _, o| j.write_id(o)),
    Field('I', "Cores", "CORES_PER_SOCKET", Text, |j, _, o| o.push_str(j.or(Cores, "*"))),
    Field('j', "Name", "NAME", Text, |j, _, o| o.push_str(&j.job.name)),
    Field('J', "Threads", "THREADS_PER_CORE", Text, |j, _, o| o.push_str(j.or(Threads, "*"))),
    Field('k', "Comment", "COMMENT", Text, |j, _, o| o.push_str(j.job.comment.as_deref().unwrap_or(NULL))),
    Field('K', "ArrayTaskID", "ARRAY_TASK_ID", Plain, task_ids),
    Field('l', "TimeLimit", "TIME_LIMIT", Whole, |j, _, o| limited(j.time_limit(), o)),
    Field('L', "TimeLeft", "TIME_LEFT", Whole, |j, s, o| limited(j.time_limit().map(|it| it - j.elapsed(s.now.timestamp())), o)),
    Field('m', "MinMemory", "MIN_MEMORY", Plain, |j, s, o| put(o, s.sizes.convert(j.or(Memory, "0")))),
    Field('M', "TimeUsed", "TIME", Whole, |j, s, o| brief(j.elapsed(s.now.timestamp()), o)),
    Field('n', "ReqNodes", "REQ_NODES", Text, |j, _, o| o.push_str(j.or(RequiredNodes, ""))),
    Field('N', "NodeList", "NODELIST", Whole, |j, _, o| o.push_str(j.nodes())),
    Field('o', "Command", "COMMAND", Text, |j, _, o| o.push_str(j.or(Command, NULL))),
    Field('O', "Contiguous", "CONTIGUOUS", Plain, |j, _, o| o.push_str(j.or(Contiguous, "0"))),
    Field('p', "Priority", "PRIORITY", Plain, |j, _, o| put(o, format_args!("{:.14}", f64::from(j.priority()) / f64::from(u32::MAX)))),
    Field('P', "Partition", "PARTITION", Text, |j, _, o| o.push_str(j.partition())),
    Field('q', "QOS", "QOS", Text, |j, _, o| o.push_str(j.or(Qos, NULL))),
    Field('Q', "PriorityLong", "PRIORITY", Plain, |j, _, o| put(o, j.priority())),
    Field('r', "Reason", "REASON", Plain, |j, _, o| o.push_str(j.reason())),
    Field('R', "ReasonList", "NODELIST(REASON)", Plain, nodes_or_reason),
    Field('S', "StartTime", "START_TIME", Plain, |j, s, o| put(o, s.time_or(j.start_time(), "N/A"))),
    Field('t', "StateCompact", "ST", Plain, |j, _, o| o.push_str(j.state_code())),
    Field('T', "State", "STATE", Plain, |j, _, o| o.push_str(j.state_name())),
    Field('u', "UserName", "USER", Plain, |j, _, o| o.push_str(&j.job.owner.name)),
    Field('U', "UserID", "UID", Plain, |j, _, o| put(o, j.job.owner.uid)),
    Field('v', "Reservation", "RESERVATION", Text, |j, _, o| o.push_str(j.or(Reservation, NULL))),
    Field('V', "SubmitTime", "SUBMIT_TIME", Plain, |j, s, o| put(o, s.time(j.job.submitted_at))),
    Field('w', "WCKey", "WCKEY", Text, |j, _, o| o.push_str(j.or(Wckey, NULL))),
    Field('W', "Licenses", "LICENSES", Text, |j, _, o| o.push_str(j.or(Licenses, NULL))),
    Field('x', "ExcNodes", "EXC_NODES", Text, |j, _, o| o.push_str(j.or(ExcludedNodes, ""))),
    Field('X', "CoreSpec", "CORE_SPEC", Text, |j, _, o| o.push_str(j.or(CoreSpec, "N/A"))),
    Field('y', "Nice", "NICE", Text, |j, _, o| o.push_str(j.or(Nice, "0"))),
    Field('Y', "SchedNodes", "SCHEDNODES", Plain, |j, _, o| o.push_str(j.row.and_then(|it| it.expected_nodes.as_deref()).unwrap_or(NULL))),
    Field('z', "SCT", "S:C:T", Text, |j, _, o| put(o, [Sockets, Cores, Threads].map(|it| j.or(it, "*")).join(":"))),
    Field('Z', "WorkDir", "WORK_DIR", Text, |j, _, o| o.push_str(&j.job.workdir)),
    Field(' ', "AllocNodes", "ALLOC_NODES", Text, |j, _, o| o.push_str(j.or(SubmitHost, NULL))),
    Field(' ', "BatchFlag", "BATCH_FLAG", Plain, |_, _, o| o.push('1')),
    Field(' ', "Cluster", "CLUSTER", Plain, |j, _, o| o.push_str(if j.job.cluster.is_empty() { "N/A" } else { &j.job.cluster })),
    Field(' ', "cpus-per-task", "CPUS_PER_TASK", Plain, |j, _, o| o.push_str(j.or(CpusPerTask, "1"))),
    Field(' ', "EligibleTime", "ELIGIBLE_TIME", Plain, |j, s, o| put(o, s.time_or(j.eligible_at(), "N/A"))),
    Field(' ', "exit_code", "EXIT_CODE", Plain, |j, _, o| put(o, format_args!("{}:{}", j.exit().0, j.exit().1))),
    Field(' ', "gres", "TRES_PER_NODE", Text, |j, _, o| o.push_str(j.or(TresPerNode, "N/A"))),
    Field(' ', "ntpernode", "NTASKS_PER_NODE", Plain, |j, _, o| o.push_str(j.or(TasksPerNode, "0"))),
    Field(' ', "NumTasks", "TASKS", Plain, |j, _, o| o.push_str(j.or(Tasks, "1"))),
    Field(' ', "PendingTime", "PENDING_TIME", Plain, pending_time),
    Field(' ', "Requeue", "REQUEUE", Plain, |j, _, o| o.push_str(j.or(Requeue, "1"))),
    Field(' ', "RestartCnt", "RESTART_COUNT", Plain, |j, _, o| put(o, j.job.restarts)),
    Field(' ', "STDERR", "STDERR", Text, |j, _, o| o.push_str(j.path(j.job.stderr.as_ref()).as_deref().unwrap_or(NULL))),
    Field(' ', "STDIN", "STDIN", Text, |j, _, o| put(o, j.stdin())),
    Field(' ', "STDOUT", "STDOUT", Text, |j, _, o| put(o, j.stdout())),
    Field(' ', "tres", "TRES_ALLOC", Plain, |j, _, o| put(o, Sizes::Fitting.tres(&j.tres()).join(","))),
    Field(' ', "tres-alloc", "TRES_ALLOC", Plain, |j, _, o| put(o, Sizes::Fitting.tres(&j.tres()).join(","))),
    Field(' ', "tres-per-job", "TRES_PER_JOB", Text, |j, _, o| o.push_str(j.or(TresPerJob, "N/A"))),
    Field(' ', "tres-per-task", "TRES_PER_TASK", Text, |j, _, o| o.push_str(j.or(TresPerTask, "N/A"))),
];
