//! What users are told without asking. A notice of an end is stored in the commit that ends its job,
//! so none is forgotten.

use jiff::Timestamp;
use onequeue_model::Job;
use onequeue_model::notice::Notice;
use rusqlite::params;

use crate::{PAGE, Records, Result, Transaction};

impl Records<'_> {
    /// Returns the id of the last notice from before `time`, or 0.
    pub fn last_notice(&self, time: Timestamp) -> Result<u64> {
        let sql =
            "SELECT coalesce((SELECT id FROM notices WHERE at < ? ORDER BY id DESC LIMIT 1), 0)";
        Ok(self.0.prepare_cached(sql)?.query_row([time.as_second()], |row| row.get(0))?)
    }

    /// Returns the next [`PAGE`] notices, of one user or of all, that come after one id and not after
    /// `last`.
    pub fn notices(&self, after: u64, last: u64, uid: Option<u32>) -> Result<Vec<(u64, Notice)>> {
        let sql = "SELECT json_array(id, json(body)) FROM notices
                   WHERE id > ?1 AND id <= ?2 AND coalesce(uid = ?3, 1) ORDER BY id LIMIT ?4";
        self.bodies(sql, params![after.min(last), last, uid, PAGE])
    }

    /// Returns the notices that a receiver is due to get again, each with its id and its tries so far.
    pub fn notices_to_retry(
        &self,
        receiver: &str,
        now: Timestamp,
    ) -> Result<Vec<(u64, Notice, u32)>> {
        let sql = "SELECT json_array(id, json(body), tries)
                   FROM notice_retries JOIN notices ON id = notice
                   WHERE receiver = ? AND due_at <= ? ORDER BY due_at LIMIT ?";
        self.bodies(sql, params![receiver, now.as_second(), PAGE])
    }

    pub fn count_retries(&self, receiver: &str) -> Result<u64> {
        let sql = "SELECT count(*) FROM notice_retries WHERE receiver = ?";
        Ok(self.0.prepare_cached(sql)?.query_row([receiver], |row| row.get(0))?)
    }
}

impl Transaction<'_> {
    pub fn put_notice(&mut self, notice: &Notice) -> Result<()> {
        let Notice { group, uid, at, once, .. } = notice;
        self.execute(
            "INSERT OR IGNORE INTO notices (job, uid, at, once, body) VALUES (?, ?, ?, ?, ?)",
            params![group.0, uid, at.as_second(), once, serde_json::to_string(notice)?],
        )
    }

    /// Stores the notice that a change of the job calls for.
    pub(crate) fn note_end(&mut self, before: &Job, job: &Job, now: Timestamp) -> Result<()> {
        if job.unlisted {
            // The submitter got an error and no id, a moment after the job's end.
            let sql =
                "DELETE FROM notices WHERE job = ? AND id > (SELECT max(id) FROM notices) - ?";
            return self.execute(sql, params![job.id.0, 10 * PAGE]);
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
                "INSERT OR REPLACE INTO notice_retries SELECT id, ?, ?, ? FROM notices WHERE id = ?",
                params![receiver, tries, due_at.as_second(), notice],
            ),
            None => self.execute(
                "DELETE FROM notice_retries WHERE notice = ? AND receiver = ?",
                params![notice, receiver],
            ),
        }
    }

    pub fn remove_retries(&mut self, receiver: &str) -> Result<()> {
        self.execute("DELETE FROM notice_retries WHERE receiver = ?", [receiver])
    }

    /// Removes the notices up to an id, except those that are to be tried again.
    pub fn remove_notices(&mut self, last: u64) -> Result<()> {
        let sql =
            "DELETE FROM notices WHERE id <= ? AND id NOT IN (SELECT notice FROM notice_retries)";
        self.execute(sql, [last])
    }
}
