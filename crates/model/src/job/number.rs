//! The number by which users know a job.
//!
//! The ledger gives every job an id of its own, which keeps the order of submission. A job can also
//! take the number that Slurm gave it. That number is then the job's id wherever a user sees one,
//! so that Slurm's commands and a site's tools need no translation. Both numbers name the job.

use crate::{Attempt, FileName, Job, JobKind, NativeId, SubmitStatus};

/// Which number a job is known by. A task has its array's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Numbering {
    /// The ledger's id.
    #[default]
    Own,
    /// The job's submitter has not been given an id yet, so the job may still take a native one.
    Open,
    /// This native id, for good, wherever the job goes later.
    Native(u64),
}

impl Job {
    /// Returns which part of a heterogeneous job this is. Such a job is always adopted.
    pub fn component(&self) -> Option<u32> {
        crate::NativeId::from(self.native_id().filter(|_| self.is_adopted())?).component()
    }

    /// Returns the id that users see for this record. For a task, that is not its array's id.
    pub fn number(&self) -> u64 {
        match self.numbering {
            Numbering::Native(number) if self.array_index().is_none() => number,
            _ => self.id.0,
        }
    }

    /// Returns the id that the submitter was given, which for a task is its array's id.
    pub fn group_number(&self) -> u64 {
        match self.numbering {
            Numbering::Native(number) => number,
            _ => self.array_id().or(self.first_task()).unwrap_or(self.id).0,
        }
    }

    /// Returns the native id that finds this record in the ledger. The first task of an adopted
    /// array stands for that array.
    pub fn taken_number(&self) -> Option<u64> {
        let is_whole = self.array_index().is_none() || self.first_task() == Some(self.id);
        match self.numbering {
            Numbering::Native(number) if is_whole => Some(number),
            _ => None,
        }
    }

    /// Returns the id as users see it: `ID`, or `ID_INDEX` for a task.
    pub fn label(&self) -> String {
        match (&self.kind, self.numbering) {
            (JobKind::Task { index, .. }, _)
            | (JobKind::AdoptedTask { index, .. }, Numbering::Native(_)) => {
                format!("{}_{index}", self.group_number())
            }
            _ => self.number().to_string(),
        }
    }

    /// Returns the id that `%j` stands for in the job's latest run.
    pub fn run_number(&self) -> u64 {
        let claim = self.attempts.iter().rev().find_map(Attempt::claim);
        claim.and_then(|claim| claim.task_id).unwrap_or(self.number())
    }

    /// Returns the path of one of the job's files, for a run whose first node is `host`.
    pub fn path(&self, file: &FileName, host: &str) -> String {
        file.path(self.run_number(), self.group_number(), host)
    }

    /// Chooses the job's number, unless it has been chosen.
    pub fn settle_number(&mut self, numbering: Numbering) {
        if self.numbering == Numbering::Open {
            self.numbering = numbering;
        }
    }

    /// Whether a wrapper may be waiting to learn the job's id.
    pub fn awaits_number(&self) -> bool {
        let may_be_queued = |attempt: &Attempt| !attempt.is_refused();
        self.numbering == Numbering::Open && self.attempts.iter().any(may_be_queued)
    }

    /// Returns the native id that the job, or its array, could be known by.
    pub fn offered_number(&self) -> Option<u64> {
        let attempt = self.attempts.last()?;
        let native_id = NativeId::from(attempt.native_id.as_deref()?);
        let whole = native_id.array().unwrap_or(native_id);
        whole.as_str().parse().ok().filter(|_| attempt.submit == SubmitStatus::Accepted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{JobId, Spool};

    #[test]
    fn native_number_names_a_job_or_its_array_but_never_one_task() {
        let names = |kind, numbering| {
            let job = Job { id: JobId(902), kind, numbering, ..Job::default() };
            (job.label(), job.number(), job.taken_number())
        };
        let single = || JobKind::Single { spool: Spool::default() };
        let task = || JobKind::Task { spool: Spool::default(), array_id: JobId(900), index: 5 };
        let adopted = |first| JobKind::AdoptedTask { index: 5, first_task: Some(JobId(first)) };
        let native = Numbering::Native(7);
        assert_eq!(names(single(), Numbering::Open), ("902".into(), 902, None));
        assert_eq!(names(single(), native), ("7".into(), 7, Some(7)));
        assert_eq!(names(task(), Numbering::Own), ("900_5".into(), 902, None));
        assert_eq!(names(task(), native), ("7_5".into(), 902, None));
        assert_eq!(names(adopted(901), native), ("7_5".into(), 902, None));
        assert_eq!(names(adopted(902), native), ("7_5".into(), 902, Some(7)));
    }
}
