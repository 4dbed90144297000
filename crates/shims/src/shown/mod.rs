//! The rows that Slurm's commands show for a job or an array, and their ids.

mod values;

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use onequeue_model::{Indices, Job, Particular, Row, State, array};

/// A job that a command may show.
#[derive(Clone, Debug)]
pub struct Entry {
    pub job: Arc<Job>,
    /// The array that it is a task of.
    pub whole: Option<Arc<Job>>,
    /// The id that it was asked for by, if that is not its own.
    pub alias: Option<u64>,
    /// The only tasks that were asked for.
    pub only: Option<Arc<Indices>>,
}

impl Entry {
    /// At most how much work it is to print, in plain rows.
    pub fn most_rows(&self, each_task: bool) -> usize {
        let tasks = self.job.array.as_ref().map_or(0, |array| array.unexpanded.len() as usize);
        match &self.only {
            Some(only) => 1 + tasks.min(only.len() as usize) + tasks / 16,
            None => 1 + if each_task { tasks } else { tasks / 16 },
        }
    }

    pub fn is_asked(&self, index: u32) -> bool {
        self.only.as_ref().is_none_or(|only| only.position(index).is_some())
    }
}

impl From<Arc<Job>> for Entry {
    fn from(job: Arc<Job>) -> Self {
        Self { job, whole: None, alias: None, only: None }
    }
}

/// Joins ascending runs of indices wherever one follows another without a gap.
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

/// One row.
#[derive(Clone, Debug)]
pub struct Shown<'a> {
    pub job: &'a Job,
    /// In its scheduler's latest listing.
    pub row: Option<&'a Row>,
    pub state: State,
    /// Its id, or its array's.
    pub(crate) base: u64,
    pub(crate) raw_id: u64,
    /// The first and last index of each run of neighbours, ascending. Empty unless it is of an array.
    pub(crate) indices: Vec<(u32, u32)>,
    /// It stands for an array's waiting tasks, however few.
    pub(crate) is_range: bool,
    pub(crate) limit: Option<u32>,
}

impl<'a> Shown<'a> {
    /// One for the job, or for each task of an array that has no record. Unless `each_task` is set
    /// those are one.
    pub fn of(entry: &'a Entry, row: Option<&'a Row>, each_task: bool, mut take: impl FnMut(Self)) {
        let Entry { job, whole, alias, only } = entry;
        let array = job.array.as_ref().or(whole.as_ref().and_then(|it| it.array.as_ref()));
        let limit = array
            .and_then(|it| it.limit)
            .or_else(|| job.listed.get(Particular::ArrayLimit)?.parse().ok());
        let base = alias.or(job.array_id.or(job.first_task).map(|id| id.0)).unwrap_or(job.id.0);
        // As in Slurm, the last task has the array's own id.
        let last = array.and_then(|it| it.indices.iter().next_back());
        let raw_id = |index: Option<u32>, own: u64| {
            if index == last || (index.is_none() && alias.is_some()) { base } else { own }
        };
        let shown = |state, raw_id, indices, is_range| Self {
            job,
            row,
            state,
            base,
            raw_id,
            indices,
            is_range,
            limit,
        };
        let is_asked = |index: &u32| entry.is_asked(*index);
        match &job.array {
            None if job.array_index.iter().all(is_asked) => {
                let waits =
                    job.started_at.is_none() && job.restarts == 0 && job.array_index.is_some();
                let is_range = waits && job.state.is_waiting() && !each_task && only.is_none();
                take(shown(
                    job.state,
                    raw_id(job.array_index, job.id.0),
                    job.array_index.map(|index| (index, index)).into_iter().collect(),
                    is_range,
                ));
            }
            Some(array) if each_task || only.is_some() => {
                for index in array.unexpanded.iter().filter(is_asked) {
                    let own = array::task_id(job, index).map_or(base, |id| id.0);
                    take(shown(array.rest, raw_id(Some(index), own), vec![(index, index)], false));
                }
            }
            Some(array) if !array.unexpanded.is_empty() => take(shown(
                array.rest,
                base,
                joined(array.unexpanded.iter().map(|index| (index, index))),
                true,
            )),
            _ => {}
        }
    }

    /// Makes one row of an array's waiting tasks that are in one state.
    pub fn gather(rows: Vec<Self>) -> Vec<Self> {
        let (mut gathered, mut places) = (Vec::<Self>::with_capacity(rows.len()), HashMap::new());
        for row in rows {
            match row
                .is_range
                .then(|| *places.entry((row.base, row.state)).or_insert(gathered.len()))
            {
                Some(place) if place < gathered.len() => {
                    let known = &mut gathered[place];
                    known.indices.extend(row.indices);
                    // A task that a scheduler lists tells more than the array's record does.
                    if known.job.listed.is_empty() && row.job.array.is_none() {
                        (known.job, known.row) = (row.job, row.row);
                    }
                }
                _ => gathered
                    .push(Self { raw_id: if row.is_range { row.base } else { row.raw_id }, ..row }),
            }
        }
        for place in places.into_values() {
            let runs = &mut gathered[place].indices;
            runs.sort_unstable();
            *runs = joined(runs.iter().copied());
        }
        gathered
    }

    /// The memory that it takes, in plain rows. An array with gaps between its indices takes more.
    pub fn size_in_rows(&self) -> usize {
        1 + self.indices.len() / 16
    }

    /// Ranges have no steps, which some clients cannot read.
    pub(crate) fn write_indices(&self, out: &mut String) {
        for (place, (first, last)) in self.indices.iter().enumerate() {
            let comma = if place > 0 { "," } else { "" };
            let _ = match first == last {
                true => write!(out, "{comma}{first}"),
                false => write!(out, "{comma}{first}-{last}"),
            };
        }
        if let Some(limit) = self.limit.filter(|_| self.is_range) {
            let _ = write!(out, "%{limit}");
        }
    }

    pub(crate) fn write_id(&self, out: &mut String) {
        let _ = write!(out, "{}", self.base);
        if !self.indices.is_empty() {
            out.push_str(if self.is_range { "_[" } else { "_" });
            self.write_indices(out);
            out.extend(self.is_range.then_some(']'));
        }
    }

    pub fn id(&self) -> String {
        let mut id = String::new();
        self.write_id(&mut id);
        id
    }

    pub(crate) fn order(&self) -> (u64, Option<u32>) {
        (self.base, self.indices.first().map(|(first, _)| *first))
    }
}
