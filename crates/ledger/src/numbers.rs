//! Keeps the ledger's own ids and the native ids that jobs are known by from ever colliding.

use onequeue_model::{Job, JobId};
use rusqlite::{OptionalExtension, params};

use crate::{Records, Result, Transaction};

impl Records<'_> {
    /// Returns the job that users know by this number, which may be the ledger's id or a native one.
    pub fn job_numbered(&self, number: u64) -> Result<Option<Job>> {
        let Ok(key) = i64::try_from(number) else { return Ok(None) };
        let mut statement = self.0.prepare_cached("SELECT job FROM numbers WHERE number = ?")?;
        match statement.query_row([key], |row| row.get(0)).optional()? {
            Some(id) => Ok(self.job(JobId(id))?.filter(|job| job.taken_number() == Some(number))),
            None => self.job(JobId(number)),
        }
    }

    /// Returns the highest native id that a job is known by, among `first` and the `more` after it.
    pub fn last_taken_number(&self, first: u64, more: u32) -> Result<Option<u64>> {
        let sql = "SELECT max(number) FROM numbers WHERE number BETWEEN ?1 AND ?1 + ?2";
        Ok(self.0.prepare_cached(sql)?.query_row(params![first, more], |row| row.get(0))?)
    }
}

impl Transaction<'_> {
    /// Returns an id that no job has had, and that is at least `first`. The next `tasks` ids are
    /// reserved for an array's tasks.
    pub fn new_id(&mut self, mut first: u64, tasks: u32) -> Result<JobId> {
        let connection = self.records.0;
        first = first.max(self.records.last_id()? + 1);
        while let Some(taken) = self.records.last_taken_number(first, tasks)? {
            first = taken + 1;
        }
        let mut statement = connection.prepare_cached("UPDATE last_id SET id = ? + ?")?;
        statement.execute(params![first, tasks])?;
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
        let connection = self.records.0;
        if let Some(number) = number.filter(|number| i64::try_from(*number).is_ok())
            && !(first..=self.records.last_id()?).contains(&number)
            && self.job(JobId(number))?.is_none()
        {
            let sql = "INSERT OR IGNORE INTO numbers VALUES (?, ?)";
            connection.prepare_cached(sql)?.execute([number, id.0])?;
        }
        let mut statement =
            connection.prepare_cached("SELECT number FROM numbers WHERE job = ?")?;
        Ok(statement.query_row([id.0], |row| row.get(0)).optional()?)
    }

    pub fn release_number(&mut self, id: JobId) -> Result<()> {
        self.records.0.prepare_cached("DELETE FROM numbers WHERE job = ?")?.execute([id.0])?;
        Ok(())
    }
}
