//! The mails that are due. Each is stored in the commit that changes its job, so none is forgotten.

use onequeue_model::{Job, JobId, mail};
use rusqlite::params;

use crate::{PAGE, Records, Result, Transaction};

pub struct Letter {
    pub id: u64,
    pub job: JobId,
    pub subject: String,
}

impl Records<'_> {
    /// Returns the oldest [`PAGE`] mails.
    pub fn letters(&self) -> Result<Vec<Letter>> {
        let mut statement =
            self.0.prepare_cached("SELECT id, job, subject FROM outbox ORDER BY id LIMIT ?")?;
        let letters = statement.query_map([PAGE], |row| {
            Ok(Letter { id: row.get(0)?, job: JobId(row.get(1)?), subject: row.get(2)? })
        })?;
        Ok(letters.collect::<rusqlite::Result<_>>()?)
    }
}

impl Transaction<'_> {
    /// Stores the mails that a change of the job calls for.
    pub(crate) fn put_letters(&mut self, before: Option<&Job>, job: &Job) -> Result<()> {
        let sql = "INSERT INTO outbox (job, subject) VALUES (?, ?)";
        for subject in mail::subjects(before, job) {
            self.records.0.prepare_cached(sql)?.execute(params![job.id.0, subject])?;
        }
        Ok(())
    }

    pub fn remove_letter(&mut self, id: u64) -> Result<()> {
        self.records.0.prepare_cached("DELETE FROM outbox WHERE id = ?")?.execute([id])?;
        Ok(())
    }
}
