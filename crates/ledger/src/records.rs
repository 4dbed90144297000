//! The ledger's queries.

use jiff::Timestamp;
use onequeue_model::trend::Trend;
use onequeue_model::{HistoryEntry, Job, JobId, NativeId, array};
use serde::de::DeserializeOwned;

use crate::Result;
use crate::sql::{Row, Sql, Value, values};
use crate::stored::Json;

/// A long history is read this many jobs at a time, so that it delays no commit and fills no
/// memory.
pub const PAGE: usize = 500;

/// A place among the closed jobs, in the order of their ends.
#[derive(Clone, Copy, Debug)]
pub struct EndCursor {
    second: i64,
    id: JobId,
}

impl EndCursor {
    /// Returns the place before the jobs that ended in the second of `time`.
    pub fn at(time: Timestamp) -> Self {
        Self { second: time.as_second(), id: JobId(0) }
    }

    pub fn after(job: &Job) -> Self {
        Self { second: job.ended_at.unwrap_or_default().as_second(), id: job.id }
    }
}

pub struct Records<'a>(pub(crate) &'a dyn Sql);

pub(crate) fn job_in(row: &dyn Row, column: usize) -> Result<Job> {
    row.json(column).map(|Json(job)| job)
}

impl Records<'_> {
    fn jobs_where(&self, condition: &str, values: &[Value<'_>]) -> Result<Vec<Job>> {
        let sql = format!("SELECT packed FROM jobs WHERE {condition}");
        self.0.rows(&sql, values, |row| job_in(row, 0))
    }

    pub(crate) fn stored(&self, id: JobId) -> Result<Option<Job>> {
        Ok(self.jobs_where("id = ?1", values![id])?.pop())
    }

    /// Returns those of the jobs that have a record, in the order of their ids.
    pub fn jobs(&self, ids: &[JobId]) -> Result<Vec<Job>> {
        self.jobs_where("id IN (SELECT value FROM json_each(?1)) ORDER BY id", values![ids])
    }

    /// The only array that can have a task of this id.
    pub(crate) fn array_around(&self, id: JobId) -> Result<Option<JobId>> {
        let sql = "SELECT id FROM jobs WHERE last_task >= ?1 ORDER BY last_task LIMIT 1";
        self.0.optional(sql, values![id])
    }

    /// Returns the job with this id, which may be a task that has no record yet.
    pub fn job(&self, id: JobId) -> Result<Option<Job>> {
        if let Some(job) = self.stored(id)? {
            return Ok(Some(job));
        }
        let parent = self.array_around(id)?.map(|parent| self.stored(parent)).transpose()?;
        Ok(parent.flatten().and_then(|parent| array::unexpanded_task(&parent, id)))
    }

    /// Returns the array's tasks that have a record.
    pub fn tasks(&self, parent: &Job) -> Result<Vec<Job>> {
        self.jobs_where(
            "id > ?1 AND id <= ?2 ORDER BY id",
            values![parent.id, array::last_id(parent)],
        )
    }

    /// Passes each job that is not closed to `take`.
    pub(crate) fn each_open(&self, mut take: impl FnMut(Job)) -> Result<()> {
        let sql = "SELECT packed FROM jobs WHERE closed = 0";
        self.0.each(sql, &[], &mut |row| job_in(row, 0).map(&mut take))
    }

    /// See [`crate::Ledger::page`].
    pub(crate) fn between(&self, after: JobId, last: JobId) -> Result<Vec<Job>> {
        self.jobs_where("id > ?1 AND id <= ?2 ORDER BY id LIMIT ?3", values![after, last, PAGE])
    }

    /// The next [`PAGE`] closed jobs, in the order of their ends, that ended before `time`.
    pub fn ended_between(&self, cursor: EndCursor, time: Timestamp) -> Result<Vec<Job>> {
        self.jobs_where(
            "closed = 1 AND (ended_at, id) > (?1, ?2) AND ended_at < ?3 ORDER BY ended_at, id LIMIT ?4",
            values![cursor.second, cursor.id, time.as_second(), PAGE],
        )
    }

    /// The first closed jobs to have ended at `time` or later.
    pub fn ended_since(&self, time: Timestamp, most: u32) -> Result<Vec<Job>> {
        let condition = "closed = 1 AND ended_at >= ?1 ORDER BY ended_at, id LIMIT ?2";
        self.jobs_where(condition, values![time.as_second(), most])
    }

    /// The jobs that have had a native id, with the tasks and parts of that id, oldest first.
    pub fn by_native_id(&self, cluster: &str, native_id: &str) -> Result<Vec<Job>> {
        let whole = NativeId::from(native_id);
        let sql = "SELECT native_id, job FROM native_ids WHERE cluster = ?1 AND native_id BETWEEN ?2 AND ?3";
        let mut ranges = vec![(whole.to_string(), whole.to_string())];
        for prefix in whole.part_prefixes() {
            let last = format!("{prefix}{}", char::MAX);
            ranges.push((prefix, last));
        }
        let mut ids = Vec::new();
        for (first, last) in ranges {
            self.0.each(sql, values![cluster, first, last], &mut |row| {
                let is_part = whole.includes(&row.get::<String>(0)?.into());
                row.get(1).map(|id: JobId| ids.extend(is_part.then_some(id)))
            })?;
        }
        if ids.is_empty() { Ok(Vec::new()) } else { self.jobs(&ids) }
    }

    /// The highest id that has been given to a job.
    pub fn last_id(&self) -> Result<u64> {
        self.0.one("SELECT id FROM last_id", &[])
    }

    pub fn launch<T: DeserializeOwned>(&self, id: JobId) -> Result<Option<T>> {
        Ok(self.0.bodies("SELECT body FROM launches WHERE job = ?1", values![id])?.pop())
    }

    /// Returns a user's newest launches, of one app or of all, each with its job.
    pub fn launches<T: DeserializeOwned>(
        &self,
        uid: u32,
        app: Option<&str>,
        most: u32,
    ) -> Result<Vec<(Job, T)>> {
        let sql = "SELECT packed, body FROM launches JOIN jobs ON id = job
                   WHERE uid = ?1 AND (?2 IS NULL OR app = ?2) ORDER BY job DESC LIMIT ?3";
        self.0.rows(sql, values![uid, app, most], |row| Ok((job_in(row, 0)?, row.json(1)?)))
    }

    pub fn history(&self, id: JobId) -> Result<Vec<HistoryEntry>> {
        let sql = "SELECT at_ms, state, message FROM events WHERE job = ?1 ORDER BY seq";
        self.0.rows(sql, values![id], |row| {
            Ok(HistoryEntry {
                at: Timestamp::from_millisecond(row.get(0)?).unwrap_or_default(),
                state: row.get::<Option<String>>(1)?.and_then(|state| state.parse().ok()),
                message: row.get(2)?,
            })
        })
    }

    /// The job that a user's idempotency key made, and the digest of its submission.
    pub fn by_key(&self, uid: u32, key: &str) -> Result<Option<(JobId, String)>> {
        let sql = "SELECT job, digest FROM idempotency_keys WHERE uid = ?1 AND key = ?2";
        Ok(self.0.rows(sql, values![uid, key], |row| Ok((row.get(0)?, row.get(1)?)))?.pop())
    }

    /// Returns all API tokens, or the one with this digest. The table keeps its older name,
    /// `passes`.
    pub fn api_tokens<T: DeserializeOwned>(&self, digest: Option<&str>) -> Result<Vec<T>> {
        let read = |row: &dyn Row| {
            let mut token: serde_json::Map<String, serde_json::Value> = row.json(1)?;
            token.insert("id".to_owned(), row.get::<u64>(0)?.into());
            Ok(serde_json::from_value(token.into())?)
        };
        match digest {
            Some(digest) => {
                self.0.rows("SELECT id, body FROM passes WHERE digest = ?1", values![digest], read)
            }
            None => self.0.rows("SELECT id, body FROM passes ORDER BY id", &[], read),
        }
    }

    /// Returns each portal session with its digest.
    pub fn sessions<T: DeserializeOwned>(&self) -> Result<Vec<(String, T)>> {
        self.0.rows("SELECT digest, body FROM sign_ins", &[], |row| Ok((row.get(0)?, row.json(1)?)))
    }

    /// Returns the identities of all users, ordered by the user's name.
    pub fn identities<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.0.bodies("SELECT body FROM identities ORDER BY account", &[])
    }

    pub fn identity_of_account<T: DeserializeOwned>(&self, account: &str) -> Result<Option<T>> {
        Ok(self.0.bodies("SELECT body FROM identities WHERE account = ?1", values![account])?.pop())
    }

    pub fn identity<T: DeserializeOwned>(&self, issuer: &str, subject: &str) -> Result<Option<T>> {
        let sql = "SELECT body FROM identities WHERE issuer = ?1 AND subject = ?2";
        Ok(self.0.bodies(sql, values![issuer, subject])?.pop())
    }

    /// Returns each trend with its cluster's name.
    pub fn trends(&self) -> Result<Vec<(String, Trend)>> {
        let read = |row: &dyn Row| Ok((row.get(0)?, row.json::<Json<Trend>>(1)?.0));
        self.0.rows("SELECT cluster, body FROM trends ORDER BY cluster", &[], read)
    }

    pub fn config_history<T: DeserializeOwned>(&self, cluster: &str) -> Result<Option<T>> {
        Ok(self.0.bodies("SELECT body FROM chronicles WHERE cluster = ?1", values![cluster])?.pop())
    }

    pub fn clusters<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.0.bodies("SELECT body FROM clusters ORDER BY name", &[])
    }
}
