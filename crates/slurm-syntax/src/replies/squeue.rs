//! The listing of one controller's jobs.

use std::collections::{HashMap, HashSet};

use onequeue_model::pattern::{self, Facts};
use onequeue_model::tasks::{LeftOut, Ranges};
use onequeue_model::{Attribute, FileName, NativeState, Owner, Placement, Row, SubmissionId};

use super::{
    Delimiters, NoHeader, exit_code, is_by_signal, is_launch_failure, present, reasons, state, time,
};
use crate::{array, units};

/// The first field is never read: whatever was printed before a row ends up in it.
const FIELDS: [&str; 26] = [
    "Requeue",
    "Cluster",
    "JobArrayID",
    "JobID",
    "State",
    "Reason",
    "PriorityLong",
    "exit_code",
    "RestartCnt",
    "Requeue",
    "SubmitTime",
    "StartTime",
    "EndTime",
    "UserID",
    "UserName",
    "Partition",
    "NodeList",
    "NumCPUs",
    "TimeLimit",
    "Origin",
    "SiblingsViable",
    "SiblingsActive",
    "WorkDir",
    "STDOUT",
    "STDERR",
    "Name",
];
/// The fields after the comment, each with its default value, which is not stored.
const ATTRIBUTES: [(&str, Attribute, &str); 35] = [
    ("Account", Attribute::Account, ""),
    ("AllocNodes", Attribute::SubmitHost, ""),
    ("BatchHost", Attribute::BatchHost, "n/a"),
    ("Command", Attribute::Command, ""),
    ("Contiguous", Attribute::Contiguous, "0"),
    ("CoreSpec", Attribute::CoreSpec, ""),
    ("Cores", Attribute::Cores, "*"),
    ("cpus-per-task", Attribute::CpusPerTask, "1"),
    ("Dependency", Attribute::Dependency, ""),
    ("EligibleTime", Attribute::Eligible, ""),
    ("ExcNodes", Attribute::ExcludedNodes, ""),
    ("Feature", Attribute::Features, ""),
    ("GroupID", Attribute::GroupId, ""),
    ("GroupName", Attribute::Group, ""),
    ("Licenses", Attribute::Licenses, ""),
    ("MinCpus", Attribute::MinCpus, "1"),
    ("MinMemory", Attribute::Memory, "0"),
    ("MinTmpDisk", Attribute::TmpDisk, "0"),
    ("Nice", Attribute::Nice, "0"),
    ("ntpernode", Attribute::TasksPerNode, "0"),
    ("NumNodes", Attribute::Nodes, ""),
    ("NumTasks", Attribute::Tasks, "4294967294"),
    ("OverSubscribe", Attribute::Oversubscribe, "OK"),
    ("QOS", Attribute::Qos, ""),
    ("ReqNodes", Attribute::RequiredNodes, ""),
    ("Requeue", Attribute::Requeue, "1"),
    ("Reservation", Attribute::Reservation, ""),
    ("Sockets", Attribute::Sockets, "*"),
    ("STDIN", Attribute::Input, "/dev/null"),
    ("Threads", Attribute::Threads, "*"),
    ("tres-alloc", Attribute::Tres, ""),
    ("tres-per-job", Attribute::TresPerJob, ""),
    ("tres-per-node", Attribute::TresPerNode, ""),
    ("tres-per-task", Attribute::TresPerTask, ""),
    ("WCKey", Attribute::Wckey, ""),
];
/// The id that a federation's sibling job has while it is being purged.
const PURGED: &str = "4294967294";

/// The value for `squeue -r -o` that gives each task's name and the id of the record that holds it.
pub const IDS_FORMAT: &str = "%i %A";

/// Returns the value for `squeue --noconvert -O`.
pub fn format(delimiters: &Delimiters) -> String {
    let all = FIELDS.into_iter().chain(["Comment"]).chain(ATTRIBUTES.map(|(name, ..)| name));
    let fields: String = all.map(|field| format!("{field}:{},", delimiters.field)).collect();
    format!("{fields}SchedNodes:{}", delimiters.record)
}

#[derive(Debug, Default)]
pub struct Rows {
    pub rows: Vec<Row>,
    /// False if a row could not be read.
    pub complete: bool,
    pub left_out: LeftOut,
}

impl Rows {
    fn waiting_tasks(&self) -> impl Iterator<Item = &Row> {
        let waits = |row: &Row| matches!(row.state, NativeState::Pending | NativeState::Held);
        self.rows.iter().filter(move |row| row.array_index.is_some() && waits(row))
    }

    pub fn has_waiting_task(&self) -> bool {
        self.waiting_tasks().next().is_some()
    }

    /// Returns the record id of each waiting task that Slurm keeps apart from its array's record.
    /// `ids` is the output for [`IDS_FORMAT`].
    pub fn tasks_with_own_record(&self, ids: &[u8]) -> Vec<String> {
        let waiting: HashSet<&str> =
            self.waiting_tasks().map(|row| row.native_id.as_str()).collect();
        let own_record = |line: &str| {
            let (task, record) = line.split_once(' ')?;
            let (array, _) = task.split_once('_')?;
            (record != array && waiting.contains(task)).then(|| record.to_owned())
        };
        String::from_utf8_lossy(ids).lines().filter_map(own_record).collect()
    }

    /// Puts the rows of `later` in the place of those with the same ids.
    pub fn replace_tasks(&mut self, later: Self) {
        self.complete &= later.complete;
        let mut later: HashMap<_, _> =
            later.rows.into_iter().map(|row| (row.native_id.clone(), row)).collect();
        for row in &mut self.rows {
            if let Some(own) = later.remove(&row.native_id) {
                *row = own;
            }
        }
    }
}

/// Reads the rows, or only those of `cluster` from a listing of a whole federation.
pub fn parse(
    output: &[u8],
    delimiters: &Delimiters,
    cluster: Option<&str>,
) -> Result<Rows, NoHeader> {
    let text = String::from_utf8_lossy(output);
    let (body, tail) = text.rsplit_once(&delimiters.record).ok_or(NoHeader)?;
    let mut records = body
        .split(&delimiters.record)
        .map(|record| record.split(&delimiters.field).collect::<Vec<_>>());
    // A wrapper may first echo its arguments, which contain the delimiters too.
    let header = records
        .find(|header| header.len() > FIELDS.len() && header.get(2) == Some(&"JOBID"))
        .ok_or(NoHeader)?;
    let is_wanted = |fields: &Vec<&str>| {
        fields.get(2) != Some(&PURGED) && cluster.is_none_or(|c| fields.get(1) == Some(&c))
    };
    let records: Vec<_> = records.filter(is_wanted).collect();
    let left_out = LeftOut::among(records.iter().filter_map(|fields| {
        let (array, tasks) = unstarted_tasks(fields)?;
        let priority = fields.get(6);
        Some((array.to_owned(), tasks, priority == Some(&"0")))
    }));
    let mut rows = Vec::new();
    let mut complete = !tail.contains(&delimiters.field);
    for fields in &records {
        let last =
            unstarted_tasks(fields).map_or(u32::MAX, |(array, _)| left_out.last_listed(array));
        complete &= fields.len() == header.len() && read_row(fields, last, &mut rows).is_some();
    }
    Ok(Rows { rows, complete, left_out })
}

/// Returns the array and indices of a row of tasks that are waiting, or that were cancelled
/// together while waiting.
fn unstarted_tasks<'a>(fields: &[&'a str]) -> Option<(&'a str, Ranges)> {
    let ids = fields.get(2).filter(|ids| ids.contains('[') || fields.get(4) == Some(&"PENDING"));
    array::tasks(ids?)
}

/// Adds a row for each job or task in `fields`, leaving out the tasks whose index is above `last`.
fn read_row(fields: &[&str], last: u32, rows: &mut Vec<Row>) -> Option<()> {
    #[rustfmt::skip]
    let &[
        _, cluster, ids, raw_id, word, reason, priority, exit, restarts, requeue, submit, start, end,
        uid, user, partition, nodes, cpus, limit, origin, viable, active, workdir, stdout, stderr,
        name, comment, ref more @ ..,
    ] = fields else { return None };
    let owned = |text| present(text).map(str::to_owned);
    let list = |text| present(text).into_iter().flat_map(|t| t.split(',')).map(str::to_owned);
    let state = match state(word) {
        NativeState::Pending if priority == "0" => NativeState::Held,
        state => state,
    };
    // Before a job has nodes its start time is an estimate, or the time of its cancel.
    let started =
        present(nodes).is_some() && !matches!(state, NativeState::Pending | NativeState::Held);
    let reason = if ids.contains('[') { without_merged_reasons(reason) } else { reason };
    let reason = owned(reason).or_else(|| (word == "CONFIGURING").then(|| "Configuring".into()));
    let attributes = ATTRIBUTES.iter().zip(more).filter_map(|((_, attribute, default), text)| {
        Some((*attribute, present(text).filter(|text| text != default)?))
    });
    let array_limit =
        ids.split_once('%').map(|(_, limit)| (Attribute::ArrayLimit, limit.trim_end_matches(']')));
    let row = Row {
        attributes: attributes.chain(array_limit).collect(),
        expected_start: time(start).filter(|_| state == NativeState::Pending),
        expected_nodes: more.last().and_then(|nodes| owned(nodes)),
        pending_reason: reason.as_deref().map(|reason| reasons::read(reason).0).unwrap_or_default(),
        submission_id: SubmissionId::find_in(stdout),
        owner: Owner { uid: uid.parse().ok()?, name: user.to_owned() },
        name: name.to_owned(),
        comment: Some(comment).filter(|c| !matches!(*c, "" | "(null)")).map(str::to_owned),
        reason,
        priority: priority.parse().ok(),
        exit_code: exit_code(exit),
        is_by_signal: is_by_signal(exit),
        launch_failed: is_launch_failure(exit),
        restarts: restarts.parse().ok()?,
        requeueable: requeue != "0",
        submitted_at: time(submit)?,
        started_at: time(start).filter(|_| started),
        ended_at: time(end).filter(|_| matches!(state, NativeState::Ended(_))),
        state,
        placement: Placement {
            partition: owned(partition),
            nodes: owned(nodes),
            cpus: units::count(cpus),
            time_limit: units::time_limit(limit),
        },
        workdir: workdir.to_owned(),
        origin: owned(origin),
        restamped: false,
        from_sibling: present(origin).is_some_and(|origin| origin != cluster),
        viable: list(viable).collect(),
        active: list(active).collect(),
        ..Row::default()
    };
    let id: u64 = raw_id.parse().ok()?;
    let array_id = ids.split_once('_').and_then(|(array_id, _)| array_id.parse().ok());
    let tasks = array::expand_up_to(ids, last)?;
    let clones = std::iter::repeat_n(row, tasks.len());
    for ((native_id, array_index), row) in tasks.into_iter().zip(clones) {
        let facts = Facts { index: array_index, name, user, workdir };
        let file = |listed| output_file(listed, id, &facts).with_ids(id, array_id.unwrap_or(id));
        let stdout = file(stdout);
        let stderr = present(stderr).map(file);
        let stderr = stderr.filter(|stderr| *stderr != stdout);
        rows.push(Row {
            native_id: native_id.into(),
            array_index,
            stdout: Some(stdout),
            stderr,
            ..row
        });
    }
    Some(())
}

/// For each task that squeue merges into its array's row, it appends a comma and that task's reason.
fn without_merged_reasons(mut reason: &str) -> &str {
    let is_code =
        |word: &str| word.starts_with(char::is_uppercase) && word.chars().all(char::is_alphabetic);
    while let Some((own, _)) = reason.rsplit_once(',').filter(|(_, last)| is_code(last)) {
        reason = own;
    }
    reason
}

fn output_file(listed: &str, id: u64, facts: &Facts<'_>) -> FileName {
    // squeue invents the default file name itself, and gets it wrong for an array task.
    let is_default = present(listed)
        .is_none_or(|path| path.strip_prefix(facts.workdir) == Some(&format!("/slurm-{id}.out")));
    pattern::expand(if is_default { facts.default_output() } else { listed }, facts)
}
