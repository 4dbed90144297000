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
}

impl Transaction<'_> {
    /// Returns an id that no job has had, and that is at least `first`. The next `tasks` ids are
    /// reserved for an array's tasks.
    pub fn new_id(&mut self, mut first: u64, tasks: u32) -> Result<JobId> {
        let connection = self.records.0;
        let last_taken = "SELECT max(number) FROM numbers WHERE number BETWEEN ?1 AND ?1 + ?2";
        first = first.max(self.records.last_id()? + 1);
        while let Some(taken) = connection
            .prepare_cached(last_taken)?
            .query_row(params![first, tasks], |row| row.get::<_, Option<u64>>(0))?
        {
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
