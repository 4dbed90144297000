//! The mails that are due. Each is stored in the commit that changes its job, so none is forgotten.

use onequeue_model::{Job, JobId, mail};

use crate::sql::values;
use crate::{PAGE, Records, Result, Transaction};

pub struct Letter {
    pub id: u64,
    pub job: JobId,
    pub subject: String,
}

impl Records<'_> {
    /// Returns the oldest [`PAGE`] mails.
    pub fn letters(&self) -> Result<Vec<Letter>> {
        let sql = "SELECT id, job, subject FROM outbox ORDER BY id LIMIT ?1";
        self.0.rows(sql, values![PAGE], |row| {
            Ok(Letter { id: row.get(0)?, job: row.get(1)?, subject: row.get(2)? })
        })
    }
}

impl Transaction<'_> {
    /// Stores the mails that a change of the job calls for.
    pub(crate) fn put_letters(&mut self, before: Option<&Job>, job: &Job) -> Result<()> {
        let sql = "INSERT INTO outbox (job, subject) VALUES (?1, ?2)";
        for subject in mail::subjects(before, job) {
            self.execute(sql, values![job.id, subject])?;
        }
        Ok(())
    }

    pub fn remove_letter(&mut self, id: u64) -> Result<()> {
        self.execute("DELETE FROM outbox WHERE id = ?1", values![id])
    }
}
