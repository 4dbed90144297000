//! The kinds of job: Onequeue's own or adopted, and single or part of an array.

use crate::array::Array;
use crate::{Job, JobId};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum JobKind {
    /// A job that was submitted through Onequeue and is not part of an array.
    Single { spool: Spool },
    /// An array that was submitted through Onequeue. It has no attempts and no reconciler, and its
    /// directory only gives the tasks' directories their names.
    Array { spool: Spool, array: Box<Array> },
    /// A task of such an array. Each task is a job with attempts of its own.
    Task { spool: Spool, array_id: JobId, index: u32 },
    /// A job that was submitted straight to a scheduler. It has no directory and no start gate.
    #[default]
    Adopted,
    /// A task of an array that was submitted straight to a scheduler.
    AdoptedTask {
        index: u32,
        /// The first task of the same native array to be adopted, whose id stands for the array.
        /// Absent if the native id names no array, and in older records.
        first_task: Option<JobId>,
    },
}

/// The job's directory, which holds its script, gate and receipts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spool {
    /// The directory's path, or only its name until the job's cluster is chosen.
    pub dir: String,
    /// The host that has the directory, if that host is reached by SSH.
    pub host: Option<String>,
    /// The directory has been removed.
    pub cleaned: bool,
    /// The output files lie beside the directory, and are removed when the job leaves the ledger.
    pub holds_output: bool,
}

impl JobKind {
    /// The kind of a job that is being submitted through Onequeue.
    pub fn own(spool: Spool, array: Option<Array>) -> Self {
        match array {
            Some(array) => Self::Array { spool, array: Box::new(array) },
            None => Self::Single { spool },
        }
    }

    /// The kind of a job that was found in a listing.
    pub fn adopted(array_index: Option<u32>) -> Self {
        array_index.map_or(Self::Adopted, |index| Self::AdoptedTask { index, first_task: None })
    }
}

impl Job {
    pub fn is_adopted(&self) -> bool {
        matches!(self.kind, JobKind::Adopted | JobKind::AdoptedTask { .. })
    }

    /// Whether this record stands for a whole array of Onequeue's own.
    pub fn is_array(&self) -> bool {
        matches!(self.kind, JobKind::Array { .. })
    }

    /// Returns the job's directory. An adopted job has none.
    pub fn spool(&self) -> Option<&Spool> {
        match &self.kind {
            JobKind::Single { spool }
            | JobKind::Array { spool, .. }
            | JobKind::Task { spool, .. } => Some(spool),
            JobKind::Adopted | JobKind::AdoptedTask { .. } => None,
        }
    }

    pub(crate) fn spool_mut(&mut self) -> Option<&mut Spool> {
        match &mut self.kind {
            JobKind::Single { spool }
            | JobKind::Array { spool, .. }
            | JobKind::Task { spool, .. } => Some(spool),
            JobKind::Adopted | JobKind::AdoptedTask { .. } => None,
        }
    }

    /// Returns the tasks, if this record stands for a whole array.
    pub fn array(&self) -> Option<&Array> {
        if let JobKind::Array { array, .. } = &self.kind { Some(array) } else { None }
    }

    pub(crate) fn array_mut(&mut self) -> Option<&mut Array> {
        if let JobKind::Array { array, .. } = &mut self.kind { Some(array) } else { None }
    }

    /// Returns the array that the job is a task of, unless that array was adopted.
    pub fn array_id(&self) -> Option<JobId> {
        if let JobKind::Task { array_id, .. } = self.kind { Some(array_id) } else { None }
    }

    /// Returns the job's index, if it is a task of an own or an adopted array.
    pub fn array_index(&self) -> Option<u32> {
        match self.kind {
            JobKind::Task { index, .. } | JobKind::AdoptedTask { index, .. } => Some(index),
            JobKind::Single { .. } | JobKind::Array { .. } | JobKind::Adopted => None,
        }
    }

    /// Returns the id that stands for the adopted array that the job is a task of.
    pub fn first_task(&self) -> Option<JobId> {
        if let JobKind::AdoptedTask { first_task, .. } = self.kind { first_task } else { None }
    }
}
