//! What `qstat -f` says of one job.

use jiff::Timestamp;
use onequeue_model::{
    Ending, FileName, NativeId, NativeState, Owner, PendingReason, Placement, Record, Row,
    SubmissionId, TimeLimit,
};
use serde_json::Value;

use super::json;
use crate::AdapterError;
use crate::capabilities::AccountingQuery;
use crate::qsub::units;

/// The substate of a job that was deleted, and of one that came to its end.
const TERMINATED: u32 = 91;
const FINISHED: u32 = 92;

pub(super) struct Status {
    pub id: String,
    attributes: Value,
}

/// The default server's name, and the jobs. An array's own entry is left out: its exit status is 0
/// when a subjob has failed.
pub(super) fn parse(output: &str) -> Result<(String, Vec<Status>), AdapterError> {
    let (server, jobs) = json::section(output, "Jobs")?;
    let jobs = jobs.into_iter().filter(|(id, _)| !id.contains("[]"));
    Ok((server, jobs.map(|(id, attributes)| Status { id, attributes }).collect()))
}

/// A server is named with or without its domain and its port.
pub(super) fn is_same_host(a: &str, b: &str) -> bool {
    a.split(['.', ':']).next() == b.split(['.', ':']).next()
}

/// The server that issued an id, as its clients must name it.
pub(super) fn origin(id: &str) -> &str {
    id.split_once('.').map_or("", |(_, server)| server)
}

/// The end that a message of PBS's in a job's output states.
pub(super) fn stated_end(messages: &str) -> Option<Record> {
    let cause =
        messages.lines().rev().find_map(|line| line.strip_prefix("=>> PBS: job killed: "))?;
    let ending = match cause.split(' ').next()? {
        "walltime" | "cput" => Ending::Timeout,
        "mem" | "vmem" => Ending::OutOfMemory,
        _ => return None,
    };
    Some(Record { detail: Some(cause.to_owned()), ..Record::of(ending) })
}

impl Status {
    pub fn text(&self, path: &str) -> Option<&str> {
        json::text(&self.attributes, path)
    }

    fn time(&self, path: &str) -> Option<Timestamp> {
        units::time(self.text(path)?)
    }

    fn letter(&self) -> &str {
        self.text("/job_state").unwrap_or_default()
    }

    fn owner(&self) -> Option<&str> {
        self.text("/Job_Owner")?.split('@').next()
    }

    pub fn token(&self) -> Option<SubmissionId> {
        SubmissionId::find_in(self.text("/Output_Path")?)
    }

    fn runs(&self) -> u32 {
        json::number(&self.attributes, "/run_count").unwrap_or(0)
    }

    /// Whether the start time and exit status are the array's and not this subjob's. PBS shows
    /// those for a subjob that never ran, or that has ended on a server without history.
    fn shows_array_values(&self) -> bool {
        self.id.contains('[') && self.runs() == 0
    }

    fn started_at(&self) -> Option<Timestamp> {
        self.time("/stime").filter(|_| !self.shows_array_values())
    }

    fn has_moved(&self) -> bool {
        self.text("/server").is_some_and(|server| !is_same_host(server, origin(&self.id)))
    }

    /// The server that gave this answer.
    pub fn server(&self) -> &str {
        self.text("/server").filter(|_| self.has_moved()).unwrap_or(origin(&self.id))
    }

    /// Returns the server that has the job now, if this entry only records that the job moved.
    pub fn moved_to(&self) -> Option<&str> {
        Some(self.text("/queue").filter(|_| self.letter() == "M")?.split_once('@')?.1)
    }

    pub fn is_in_transit(&self) -> bool {
        matches!(self.letter(), "T" | "M")
    }

    pub fn is_over(&self) -> bool {
        matches!(self.letter(), "F" | "X")
    }

    /// Whether this job is the attempt, and not another job that has had its id.
    pub fn is(&self, attempt: &AccountingQuery) -> bool {
        let times = self.time("/ctime").zip(attempt.native_submit);
        self.owner() == Some(&attempt.owner.name)
            && match attempt.token.as_ref().zip(self.token()) {
                Some((own, token)) => *own == token,
                None => {
                    times.is_some_and(|(at, known)| at == known || (at > known && self.has_moved()))
                }
            }
    }

    pub fn record(&self) -> Option<Record> {
        let substate =
            json::number::<u32>(&self.attributes, "/substate").filter(|_| self.is_over());
        let started_at = self.started_at();
        let status = json::number::<i32>(&self.attributes, "/Exit_status");
        let comment = self.text("/comment").unwrap_or_default();
        let deleter = comment.rsplit_once("terminated by ").map(|(_, who)| format!("by {who}"));
        let undelivered = self.text("/Stageout_status") == Some("0");
        let (ending, detail) = match (substate?, status) {
            (TERMINATED, _) if self.shows_array_values() => (Ending::Cancelled, None),
            _ if self.shows_array_values() => return None,
            (_, Some(-29 | -28)) => (Ending::Timeout, None),
            (_, Some(-27 | -26)) => (Ending::OutOfMemory, None),
            (_, Some(-20 | -14 | -4)) => (Ending::NodeFail, None),
            (TERMINATED, _) => (Ending::Cancelled, deleter),
            (FINISHED, Some(0)) => {
                (Ending::Completed, undelivered.then(|| "its output could not be delivered".into()))
            }
            (FINISHED, None) if started_at.is_none() => {
                (Ending::Cancelled, Some("it never ran, as when a dependency fails".to_owned()))
            }
            (_, Some(code @ ..0)) => {
                (Ending::Failed, Some(format!("PBS's own exit status {code}")))
            }
            (_, Some(_)) => (Ending::Failed, None),
            (_, None) => return None,
        };
        // Death by signal N is 256+N here.
        let exit_code = status.filter(|code| *code >= 0 && started_at.is_some());
        let exit_code = exit_code.map(|code| if code > 256 { 128 + code % 128 } else { code });
        let ended_at = self.time("/obittime").or(self.time("/mtime"));
        Some(Record { exit_code, started_at, ended_at, detail, ..Record::of(ending) })
    }

    fn state_and_reason(&self) -> Option<(NativeState, PendingReason, Option<String>)> {
        let comment = self.text("/comment").unwrap_or_default();
        let said = Some(comment.to_owned()).filter(|text| !text.is_empty());
        let pending = NativeState::Pending;
        let held = NativeState::Held;
        let own = PendingReason::OwnOptions;
        let plainly = |state| (state, PendingReason::Queue, None);
        Some(match self.letter() {
            "Q" if comment.starts_with("Can Never Run") => (pending, PendingReason::Refusal, said),
            "Q" if comment.contains("limit") => (pending, PendingReason::Limit, said),
            "Q" => {
                (pending, PendingReason::Queue, said.filter(|text| text.starts_with("Not Running")))
            }
            "T" | "M" => (pending, own, Some("it is moving to another queue".to_owned())),
            "W" => {
                let start = self.time("/Execution_Time");
                (pending, own, start.map(|time| format!("it may not start before {time}")))
            }
            "H" if comment.contains("too many failed attempts") => {
                (held, PendingReason::LaunchFailure, said)
            }
            "H" => match self.text("/depend").filter(|_| self.text("/substate") == Some("22")) {
                Some(dependency) => (held, own, Some(format!("it waits for {dependency}"))),
                None => (held, own, Some("held".to_owned())),
            },
            "R" => plainly(NativeState::Running),
            "S" | "U" => plainly(NativeState::Suspended),
            "E" => plainly(NativeState::Finishing),
            "F" | "X" => plainly(NativeState::Ended(self.record()?.ending)),
            "" => return None,
            other => plainly(NativeState::Other(other.to_owned())),
        })
    }

    pub fn placement(&self) -> Placement {
        let hosts = self.text("/exec_host").map(|list| {
            let mut hosts: Vec<_> =
                list.split('+').filter_map(|chunk| chunk.split('/').next()).collect();
            hosts.dedup();
            hosts.join(",")
        });
        let limit = self.text("/Resource_List/walltime").and_then(units::seconds);
        Placement {
            partition: self.text("/queue").map(str::to_owned),
            nodes: hosts,
            cpus: json::number(&self.attributes, "/Resource_List/ncpus"),
            time_limit: limit.map(|seconds| TimeLimit::Minutes(seconds.div_ceil(60).max(1))),
        }
    }

    /// Returns `None` if the entry cannot be read, or if the job is over and the entry does not say
    /// how. `is_away` is set for a job on another server than the cluster's own, whose queues are
    /// not this cluster's partitions.
    pub fn row(&self, is_away: bool) -> Option<Row> {
        let (state, pending_reason, reason) = self.state_and_reason()?;
        let waits = matches!(state, NativeState::Pending | NativeState::Held);
        let requeueable = json::is_true(&self.attributes, "/Rerunable");
        let file = |path| Some(FileName::plain(self.text(path)?.split_once(':')?.1));
        let record = self.record();
        let mut placement = self.placement();
        if let Some(queue) =
            placement.partition.as_mut().filter(|queue| is_away && !queue.contains('@'))
        {
            *queue = format!("{queue}@{}", self.server());
        }
        let native_id = NativeId::from(self.id.as_str());
        Some(Row {
            // A subjob has no `array_index` until it has started.
            array_index: native_id.task_index(),
            native_id,
            submission_id: self.token(),
            owner: Owner::named(self.owner()?),
            name: self.text("/Job_Name").unwrap_or_default().to_owned(),
            state,
            reason,
            pending_reason,
            exit_code: record.as_ref().and_then(|record| record.exit_code),
            // Launches that fail are counted too, even for a job that cannot be requeued.
            restarts: if requeueable { self.runs().saturating_sub((!waits).into()) } else { 0 },
            requeueable,
            submitted_at: self.time("/ctime")?,
            restamped: self.has_moved(),
            started_at: self.started_at().filter(|_| !waits),
            ended_at: record.and_then(|record| record.ended_at),
            placement,
            workdir: self.text("/Variable_List/PBS_O_WORKDIR").unwrap_or_default().to_owned(),
            stdout: file("/Output_Path"),
            stderr: file("/Error_Path").filter(|_| self.text("/Join_Path") != Some("oe")),
            ..Row::default()
        })
    }
}
