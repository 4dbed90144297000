//! Reads `qstat -xml -r`, and makes rows of it with the help of each job's details.

use std::collections::HashMap;

use jiff::Timestamp;
use onequeue_model::tasks::{LeftOut, Ranges};
use onequeue_model::{Listing, NativeState, Owner, PendingReason, Placement, Row, TimeLimit};
use roxmltree::Node;

use super::details::Details;
use super::{name, xml};
use crate::AdapterError;
use crate::qsub::units;

/// A job, a running task, or those waiting tasks of an array that are in one state.
#[derive(Clone, Debug, Hash)]
pub(super) struct Entry {
    pub number: String,
    tasks: Option<String>,
    name: String,
    owner: String,
    letters: String,
    /// qstat gives either the submit time or the start time.
    submitted_at: Option<Timestamp>,
    started_at: Option<Timestamp>,
    queue: Option<String>,
    host: Option<String>,
    slots: Option<u32>,
    limit_seconds: Option<u32>,
    predecessors: Vec<String>,
}

pub(super) struct Entries {
    pub each: Vec<Entry>,
    complete: bool,
}

/// A task is named as on Slurm, so that `CLUSTER:42_3` means the same everywhere.
pub(super) fn native_id(number: &str, task: Option<impl std::fmt::Display>) -> String {
    task.map_or_else(|| number.to_owned(), |task| format!("{number}_{task}"))
}

fn entry(job: Node<'_, '_>) -> Option<Entry> {
    let text = |tag| xml::text(job, tag);
    let texts = |tag| xml::all(job, tag).filter_map(|node| node.text());
    let instance = text("queue_name").and_then(|name| name.split_once('@'));
    let asked =
        texts("hard_req_queue").filter_map(|queue| queue.split('@').next()).collect::<Vec<_>>();
    let asked = (!asked.is_empty()).then(|| asked.join(","));
    Some(Entry {
        number: text("JB_job_number")?.parse::<u64>().ok()?.to_string(),
        tasks: text("tasks").map(str::to_owned),
        name: xml::words(text("full_job_name").or(text("JB_name"))?),
        owner: text("JB_owner")?.to_owned(),
        letters: text("state")?.to_owned(),
        submitted_at: text("JB_submission_time")
            .or(text("JAT_submission_time"))
            .and_then(units::time),
        started_at: text("JAT_start_time").and_then(units::time),
        queue: instance.map(|(queue, _)| queue.to_owned()).or(asked),
        host: instance.map(|(_, host)| host.to_owned()),
        slots: text("slots").and_then(|slots| slots.parse().ok()),
        limit_seconds: xml::named(job, "hard_request", "h_rt").and_then(units::seconds),
        predecessors: texts("predecessor_jobs").map(str::to_owned).collect(),
    })
}

pub(super) fn parse(output: &str) -> Result<Entries, AdapterError> {
    let text = xml::repaired(output, "job_info")?;
    let document = xml::parse(&text)?;
    if xml::child(document.root_element(), "queue_info").is_none() {
        return Err(AdapterError("qstat: its answer is not a listing".to_owned()));
    }
    let read: Vec<_> = xml::all(document.root(), "job_list").map(entry).collect();
    let complete = read.iter().all(Option::is_some);
    let has_ended = |entry: &Entry| matches!(&*entry.letters, "z" | "f");
    let each = read.into_iter().flatten().filter(|entry| !has_ended(entry)).collect();
    Ok(Entries { each, complete })
}

impl Entry {
    fn has(&self, letters: &str) -> bool {
        self.letters.contains(|letter| letters.contains(letter))
    }

    /// Returns the native id, if the job occupies slots.
    pub fn running_id(&self) -> Option<String> {
        self.started_at.map(|_| native_id(&self.number, self.tasks.as_ref()))
    }

    /// For a waiting job that Onequeue submitted, returns a number that rises each time the job's
    /// age doubles. The cell's reason for the wait is then read again.
    pub fn age_class(&self, now: Timestamp) -> Option<u32> {
        let waits = !self.has("hE") && name::split(&self.name).1.is_some();
        (now.duration_since(self.submitted_at.filter(|_| waits)?).as_secs() / 4).checked_ilog2()
    }

    fn state_and_reason(
        &self,
        task: Option<u32>,
        details: &Details,
        now: Timestamp,
    ) -> (NativeState, PendingReason, Option<String>) {
        let held = NativeState::Held;
        let own = PendingReason::OwnOptions;
        let state = match () {
            () if self.has("d") => NativeState::Finishing,
            () if self.has("E") => {
                let cause = details.error(task);
                let next = "mend that and release the job, or cancel it";
                let reason = format!("it is in the error state {}: {cause}; {next}", self.letters);
                // A user's hold comes first, so that it follows the job to another cluster.
                let why = if self.has("h") { own } else { PendingReason::LaunchFailure };
                return (held, why, Some(reason));
            }
            () if self.has("sST") => NativeState::Suspended,
            () if self.has("rt") => NativeState::Running,
            () if !self.has("qw") => NativeState::Other(self.letters.clone()),
            () if !self.predecessors.is_empty() => {
                return (held, own, Some(format!("it waits for {}", self.predecessors.join(", "))));
            }
            () if self.has("h") => return (held, own, Some("held".to_owned())),
            () if let Some(time) = details.not_before.filter(|time| *time > now) => {
                return (
                    NativeState::Pending,
                    own,
                    Some(format!("it may not start before {time}")),
                );
            }
            () => {
                return (
                    NativeState::Pending,
                    PendingReason::Queue,
                    details.scheduler_note.clone(),
                );
            }
        };
        (state, PendingReason::Queue, None)
    }

    fn row(&self, task: Option<u32>, details: &Details, now: Timestamp) -> Row {
        let (name, token) = name::split(&self.name);
        let (state, pending_reason, reason) = self.state_and_reason(task, details, now);
        let submitted_at = self.submitted_at.or(details.submitted_at).or(self.started_at);
        let (stdout, stderr) = details.output_files(&self.number, task, &self.name, &self.owner);
        let time_limit =
            self.limit_seconds.map(|seconds| TimeLimit::Minutes(seconds.div_ceil(60).max(1)));
        let partition = self.queue.clone();
        let nodes = self.host.clone();
        Row {
            native_id: native_id(&self.number, task).into(),
            array_index: task,
            submission_id: token,
            owner: Owner::named(&self.owner),
            name: name.to_owned(),
            state,
            reason,
            pending_reason,
            restarts: self.has("R").into(),
            may_exit_on_cancel: details.may_be_notified,
            submitted_at: submitted_at.unwrap_or_default(),
            started_at: self.started_at,
            placement: Placement { partition, nodes, cpus: self.slots, time_limit },
            workdir: details.workdir.clone(),
            stdout,
            stderr,
            ..Row::default()
        }
    }
}

/// `failure` says why details are missing, unless the only cause is that their jobs have ended.
pub(super) fn listing(
    Entries { each, mut complete }: Entries,
    details: &HashMap<String, Details>,
    failure: Option<&str>,
    asked_at: Timestamp,
) -> Listing {
    let wall = onequeue_clock::to_wall(asked_at);
    // Requeueing one task renews the submit time of its whole job.
    let put_back = each.iter().filter(|entry| entry.has("RE"));
    let restamped: std::collections::HashSet<_> = put_back.map(|entry| &entry.number).collect();
    let mut rows = Vec::new();
    let mut doubts = HashMap::new();
    let blank = Details::unread(failure);
    let waiting = each.iter().filter(|entry| entry.started_at.is_none());
    let left_out = LeftOut::among(waiting.filter_map(|entry| {
        Some((entry.number.clone(), Ranges::parse(entry.tasks.as_ref()?)?, entry.has("hE")))
    }));
    for entry in &each {
        let last = entry.started_at.map_or(left_out.last_listed(&entry.number), |_| u32::MAX);
        let tasks = match &entry.tasks {
            Some(list) => Ranges::parse(list).map(|ranges| ranges.up_to(last).map(Some).collect()),
            None => Some(vec![None]),
        };
        complete &= tasks.is_some();
        let details = details.get(&entry.number);
        for task in tasks.into_iter().flatten() {
            let row = entry.row(task, details.unwrap_or(&blank), wall);
            // Without a submission id or a submit time, the row could be any job that has had this
            // id.
            if details.is_none() && row.submission_id.is_none() && entry.submitted_at.is_none() {
                doubts.insert(row.native_id.into(), failure.map(str::to_owned));
            } else {
                rows.push(Row { restamped: restamped.contains(&entry.number), ..row });
            }
        }
    }
    let mut listing = Listing::new(asked_at, rows, complete);
    (listing.doubts, listing.left_out) = (doubts, left_out);
    listing
}
