//! What users are told without asking. A notice of an end is stored in the commit that ends its job,
//! so none is forgotten.

use jiff::Timestamp;
use onequeue_model::Job;
use onequeue_model::notice::Notice;

use crate::sql::values;
use crate::{PAGE, Records, Result, Transaction};

impl Records<'_> {
    /// Returns the id of the last notice from before `time`, or 0.
    pub fn last_notice(&self, time: Timestamp) -> Result<u64> {
        let sql =
            "SELECT coalesce((SELECT id FROM notices WHERE at < ?1 ORDER BY id DESC LIMIT 1), 0)";
        self.0.one(sql, values![time.as_second()])
    }

    /// Returns the next [`PAGE`] notices, of one user or of all, that come after one id and not after
    /// `last`.
    pub fn notices(&self, after: u64, last: u64, uid: Option<u32>) -> Result<Vec<(u64, Notice)>> {
        let sql = "SELECT id, body FROM notices
                   WHERE id > ?1 AND id <= ?2 AND (?3 IS NULL OR uid = ?3) ORDER BY id LIMIT ?4";
        self.0.rows(sql, values![after, last, uid, PAGE], |row| Ok((row.get(0)?, row.json(1)?)))
    }

    /// Returns the notices that a receiver is due to get again, each with its id and its tries so far.
    pub fn notices_to_retry(
        &self,
        receiver: &str,
        now: Timestamp,
    ) -> Result<Vec<(u64, Notice, u32)>> {
        let sql = "SELECT id, body, tries
                   FROM notice_retries JOIN notices ON id = notice
                   WHERE receiver = ?1 AND due_at <= ?2 ORDER BY due_at, id LIMIT ?3";
        self.0.rows(sql, values![receiver, now.as_second(), PAGE], |row| {
            Ok((row.get(0)?, row.json(1)?, row.get(2)?))
        })
    }

    pub fn count_retries(&self, receiver: &str) -> Result<u64> {
        let sql = "SELECT count(*) FROM notice_retries WHERE receiver = ?1";
        self.0.one(sql, values![receiver])
    }
}

impl Transaction<'_> {
    pub fn put_notice(&mut self, notice: &Notice) -> Result<()> {
        let Notice { group, uid, at, once, .. } = notice;
        self.execute(
            "INSERT INTO notices (job, uid, at, once, body) VALUES (?1, ?2, ?3, ?4, ?5)
             ON CONFLICT DO NOTHING",
            values![group.0, uid, at.as_second(), once, serde_json::to_string(notice)?],
        )
    }

    /// Stores the notice that a change of the job calls for.
    pub(crate) fn note_end(&mut self, before: &Job, job: &Job, now: Timestamp) -> Result<()> {
        if job.unlisted {
            // The submitter got an error and no id, a moment after the job's end.
            let sql =
                "DELETE FROM notices WHERE job = ?1 AND id > (SELECT max(id) FROM notices) - ?2";
            return self.execute(sql, values![job.id.0, 10 * PAGE]);
        }
        match Notice::of_end(before, job, now) {
            Some(notice) if job.first_task().is_some() => {
                self.adopted_arrays.insert(notice.group, notice);
                Ok(())
            }
            Some(notice) => self.put_notice(&notice),
            None => Ok(()),
        }
    }

    /// Says when a receiver is to get a notice again, with the tries so far, or that it is not.
    pub fn put_retry(
        &mut self,
        receiver: &str,
        notice: u64,
        retry: Option<(u32, Timestamp)>,
    ) -> Result<()> {
        match retry {
            Some((tries, due_at)) => self.execute(
                "INSERT INTO notice_retries SELECT id, ?1, ?2, ?3 FROM notices WHERE id = ?4
                 ON CONFLICT (notice, receiver) DO UPDATE SET tries = ?2, due_at = ?3",
                values![receiver, tries, due_at.as_second(), notice],
            ),
            None => self.execute(
                "DELETE FROM notice_retries WHERE notice = ?1 AND receiver = ?2",
                values![notice, receiver],
            ),
        }
    }

    pub fn remove_retries(&mut self, receiver: &str) -> Result<()> {
        self.execute("DELETE FROM notice_retries WHERE receiver = ?1", values![receiver])
    }

    /// Removes the notices up to an id, except those that are to be tried again.
    pub fn remove_notices(&mut self, last: u64) -> Result<()> {
        let sql =
            "DELETE FROM notices WHERE id <= ?1 AND id NOT IN (SELECT notice FROM notice_retries)";
        self.execute(sql, values![last])
    }
}
