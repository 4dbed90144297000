//! Keeps the ledger's own ids and the native ids that jobs are known by from ever colliding.

use onequeue_model::{Job, JobId};

use crate::sql::values;
use crate::{Records, Result, Transaction};

impl Records<'_> {
    /// Returns the job that users know by this number, which may be the ledger's id or a native one.
    pub fn job_numbered(&self, number: u64) -> Result<Option<Job>> {
        match self.0.optional("SELECT job FROM numbers WHERE number = ?1", values![number])? {
            Some(id) => Ok(self.job(id)?.filter(|job| job.taken_number() == Some(number))),
            None => self.job(JobId(number)),
        }
    }

    /// Returns the highest native id that a job is known by, among `first` and the `more` after it.
    pub fn last_taken_number(&self, first: u64, more: u32) -> Result<Option<u64>> {
        let sql = "SELECT max(number) FROM numbers WHERE number BETWEEN ?1 AND ?1 + ?2";
        self.0.optional(sql, values![first, more])
    }
}

impl Transaction<'_> {
    /// Returns an id that no job has had, and that is at least `first`. The next `tasks` ids are
    /// reserved for an array's tasks.
    pub fn new_id(&mut self, mut first: u64, tasks: u32) -> Result<JobId> {
        first = first.max(self.records.last_id()? + 1);
        while let Some(taken) = self.records.last_taken_number(first, tasks)? {
            first = taken + 1;
        }
        self.execute("UPDATE last_id SET id = ?1 + ?2", values![first, tasks])?;
        Ok(JobId(first))
    }

    /// Reserves a native id for a job, unless it is taken. `first` is the lowest id that the
    /// ledger gives. Returns the job's reservation, which may be an earlier one.
    pub fn reserve_number(
        &mut self,
        id: JobId,
        number: Option<u64>,
        first: u64,
    ) -> Result<Option<u64>> {
        if let Some(number) = number.filter(|number| i64::try_from(*number).is_ok())
            && !(first..=self.records.last_id()?).contains(&number)
            && self.job(JobId(number))?.is_none()
        {
            let sql = "INSERT INTO numbers VALUES (?1, ?2) ON CONFLICT DO NOTHING";
            self.execute(sql, values![number, id])?;
        }
        self.records.0.optional("SELECT number FROM numbers WHERE job = ?1", values![id])
    }

    pub fn release_number(&mut self, id: JobId) -> Result<()> {
        self.execute("DELETE FROM numbers WHERE job = ?1", values![id])
    }
}
