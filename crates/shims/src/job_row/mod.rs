//! The rows that Slurm's commands show for a job or an array, and their ids.

mod values;

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use jiff::Timestamp;
use onequeue_model::usage::merge::AccountedRun;
use onequeue_model::{Attribute, Indices, Job, Row, State, array};

/// A job that a command may show.
#[derive(Clone, Debug)]
pub struct SelectedJob {
    pub job: Arc<Job>,
    /// The array that the job is a task of.
    pub parent: Option<Arc<Job>>,
    /// The id by which the user asked for the job, if that is not the job's own.
    pub alias: Option<u64>,
    /// The tasks that the user asked for, if not all.
    pub only: Option<Arc<Indices>>,
    /// The job's runs with their steps, oldest first, if the command shows those.
    pub runs: Vec<AccountedRun>,
    /// The ledger does not have the job, so its id is only its native one.
    pub is_unstored: bool,
}

impl SelectedJob {
    pub fn unstored(job: Arc<Job>) -> Self {
        Self { is_unstored: true, ..job.into() }
    }

    pub fn is_stored(&self) -> bool {
        !self.is_unstored
    }

    /// Returns an upper bound on the work of printing the job, counted in ordinary rows.
    pub fn most_rows(&self, each_task: bool) -> usize {
        let tasks = self.job.array().map_or(0, |array| array.unexpanded.len() as usize);
        match &self.only {
            Some(only) => 1 + tasks.min(only.len() as usize) + tasks / 16,
            None => 1 + if each_task { tasks } else { tasks / 16 },
        }
    }

    pub fn is_asked(&self, index: u32) -> bool {
        self.only.as_ref().is_none_or(|only| only.position(index).is_some())
    }
}

impl From<Arc<Job>> for SelectedJob {
    fn from(job: Arc<Job>) -> Self {
        Self { job, parent: None, alias: None, only: None, runs: Vec::new(), is_unstored: false }
    }
}

/// Merges ascending ranges of indices wherever one follows another without a gap.
fn joined(runs: impl Iterator<Item = (u32, u32)>) -> Vec<(u32, u32)> {
    let mut joined: Vec<(u32, u32)> = Vec::new();
    for (first, last) in runs {
        match joined.last_mut() {
            Some((_, end)) if end.checked_add(1) == Some(first) => *end = last,
            _ => joined.push((first, last)),
        }
    }
    joined
}

/// One row of output: a job, an array task, or a range of an array's waiting tasks.
#[derive(Clone, Debug)]
pub struct JobRow<'a> {
    pub job: &'a Job,
    /// The job's row in its scheduler's latest listing.
    pub row: Option<&'a Row>,
    pub state: State,
    /// The job's id, or its array's.
    pub(crate) base: u64,
    pub(crate) raw_id: u64,
    /// The ranges of task indices, ascending and inclusive. Empty unless the row is part of an
    /// array.
    pub(crate) indices: Vec<(u32, u32)>,
    /// Whether the row stands for an array's waiting tasks, even if there is only one.
    pub(crate) is_range: bool,
    /// The most tasks of the array that may run at once.
    pub(crate) limit: Option<u32>,
    pub(crate) runs: &'a [AccountedRun],
    /// The period to which `sacct --truncate` cuts the row's times.
    pub(crate) window: Option<(Timestamp, Timestamp)>,
}

impl<'a> JobRow<'a> {
    /// Passes a job's rows to `take`. An array gives a row for each task that has no record of its
    /// own if `each_task` is set, and otherwise one row for them all.
    pub fn of(
        entry: &'a SelectedJob,
        row: Option<&'a Row>,
        each_task: bool,
        mut take: impl FnMut(Self),
    ) {
        let SelectedJob { job, parent, alias, only, runs, .. } = entry;
        let array = job.array().or(parent.as_ref().and_then(|parent| parent.array()));
        let limit = array
            .and_then(|array| array.limit)
            .or_else(|| job.listed.get(Attribute::ArrayLimit)?.parse().ok());
        let base = alias.unwrap_or(job.group_number());
        // As in Slurm, the last task has the array's own id.
        let last = array.and_then(|array| array.indices.iter().next_back());
        let raw_id = |index: Option<u32>, task_id: u64| {
            if index == last || (index.is_none() && alias.is_some()) { base } else { task_id }
        };
        let make_row = |state, raw_id, indices, is_range| Self {
            job,
            row,
            state,
            base,
            raw_id,
            indices,
            is_range,
            limit,
            runs,
            window: None,
        };
        let is_asked = |index: &u32| entry.is_asked(*index);
        match job.array() {
            None if job.array_index().iter().all(is_asked) => {
                let waits =
                    job.started_at.is_none() && job.restarts == 0 && job.array_index().is_some();
                let is_range = waits && job.state.is_waiting() && !each_task && only.is_none();
                take(make_row(
                    job.state,
                    raw_id(job.array_index(), job.run_number()),
                    job.array_index().map(|index| (index, index)).into_iter().collect(),
                    is_range,
                ));
            }
            Some(array) if each_task || only.is_some() => {
                for index in array.unexpanded.iter().filter(is_asked) {
                    let task_id = array::task_id(job, index).map_or(base, |id| id.0);
                    take(make_row(
                        array.unexpanded_state,
                        raw_id(Some(index), task_id),
                        vec![(index, index)],
                        false,
                    ));
                }
            }
            Some(array) if !array.unexpanded.is_empty() => take(make_row(
                array.unexpanded_state,
                base,
                joined(array.unexpanded.iter().map(|index| (index, index))),
                true,
            )),
            _ => {}
        }
    }

    /// Merges the waiting tasks of an array that are in the same state into one row.
    pub fn gather(rows: Vec<Self>) -> Vec<Self> {
        let mut gathered = Vec::<Self>::with_capacity(rows.len());
        let mut positions = HashMap::new();
        for row in rows {
            match row
                .is_range
                .then(|| *positions.entry((row.base, row.state)).or_insert(gathered.len()))
            {
                Some(position) if position < gathered.len() => {
                    let known = &mut gathered[position];
                    known.indices.extend(row.indices);
                    // A task that a scheduler lists has more details than the array's record.
                    if known.job.listed.is_empty() && !row.job.is_array() {
                        known.job = row.job;
                        known.row = row.row;
                    }
                }
                _ => gathered
                    .push(Self { raw_id: if row.is_range { row.base } else { row.raw_id }, ..row }),
            }
        }
        for position in positions.into_values() {
            let runs = &mut gathered[position].indices;
            runs.sort_unstable();
            *runs = joined(runs.iter().copied());
        }
        gathered
    }

    /// Returns the memory that the row takes, counted in ordinary rows. Gaps between indices take
    /// more.
    pub fn size_in_rows(&self) -> usize {
        1 + self.indices.len() / 16
    }

    /// Writes ranges without steps, since some clients cannot read steps.
    pub(crate) fn write_indices(&self, out: &mut String) {
        for (position, (first, last)) in self.indices.iter().enumerate() {
            let comma = if position > 0 { "," } else { "" };
            let _ = match first == last {
                true => write!(out, "{comma}{first}"),
                false => write!(out, "{comma}{first}-{last}"),
            };
        }
        if self.is_range
            && let Some(limit) = self.limit
        {
            let _ = write!(out, "%{limit}");
        }
    }

    pub(crate) fn write_id(&self, out: &mut String) {
        if let Some(native_id) = self.job.native_id().filter(|_| self.job.component().is_some()) {
            return out.push_str(native_id);
        }
        let _ = write!(out, "{}", self.base);
        if !self.indices.is_empty() {
            out.push_str(if self.is_range { "_[" } else { "_" });
            self.write_indices(out);
            if self.is_range {
                out.push(']');
            }
        }
    }

    pub fn id(&self) -> String {
        let mut id = String::new();
        self.write_id(&mut id);
        id
    }

    pub(crate) fn sort_key(&self) -> (u64, Option<u32>) {
        (self.base, self.indices.first().map(|(first, _)| *first))
    }
}
