//! The ledger's queries.

use jiff::Timestamp;
use onequeue_model::trend::Trend;
use onequeue_model::{HistoryEntry, Job, JobId, NativeId, Request, array};
use rusqlite::{Connection, OptionalExtension, Params, params};
use serde::de::DeserializeOwned;

use crate::Result;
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

pub struct Records<'a>(pub(crate) &'a Connection);

impl Records<'_> {
    pub(crate) fn bodies<T: DeserializeOwned>(
        &self,
        sql: &str,
        values: impl Params,
    ) -> Result<Vec<T>> {
        let mut statement = self.0.prepare_cached(sql)?;
        let bodies = statement.query_map(values, |row| row.get::<_, String>(0))?;
        bodies.map(|body| Ok(serde_json::from_str(&body?)?)).collect()
    }

    fn jobs(&self, sql: &str, values: impl Params) -> Result<Vec<Job>> {
        Ok(self.bodies(sql, values)?.into_iter().map(|Json(job)| job).collect())
    }

    pub(crate) fn stored(&self, id: JobId) -> Result<Option<Job>> {
        Ok(self.jobs("SELECT body FROM jobs WHERE id = ?", [id.0])?.pop())
    }

    /// The only array that can have a task of this id.
    pub(crate) fn array_around(&self, id: JobId) -> Result<Option<JobId>> {
        let sql = "SELECT id FROM jobs WHERE last_task >= ? ORDER BY last_task LIMIT 1";
        Ok(self.0.prepare_cached(sql)?.query_row([id.0], |row| row.get(0).map(JobId)).optional()?)
    }

    /// Returns the job with this id, which may be a task that has no record yet.
    pub fn job(&self, id: JobId) -> Result<Option<Job>> {
        // No job has an id that SQLite cannot hold.
        if i64::try_from(id.0).is_err() {
            return Ok(None);
        }
        if let Some(job) = self.stored(id)? {
            return Ok(Some(job));
        }
        let parent = self.array_around(id)?.map(|parent| self.stored(parent)).transpose()?;
        Ok(parent.flatten().and_then(|parent| array::unexpanded_task(&parent, id)))
    }

    /// Returns the array's tasks that have a record.
    pub fn tasks(&self, parent: &Job) -> Result<Vec<Job>> {
        let sql = "SELECT body FROM jobs WHERE id > ? AND id <= ? ORDER BY id";
        self.jobs(sql, [parent.id.0, array::last_id(parent).0])
    }

    pub(crate) fn open(&self) -> Result<Vec<Job>> {
        self.jobs("SELECT body FROM jobs WHERE closed = 0 ORDER BY id", [])
    }

    /// See [`crate::Ledger::page`].
    pub(crate) fn between(&self, after: JobId, last: JobId) -> Result<Vec<Job>> {
        let sql = "SELECT body FROM jobs WHERE id > ? AND id <= ? ORDER BY id LIMIT ?";
        self.jobs(sql, params![after.0, i64::try_from(last.0).unwrap_or(i64::MAX), PAGE])
    }

    /// The next [`PAGE`] closed jobs, in the order of their ends, that ended before `time`.
    pub fn ended_between(&self, cursor: EndCursor, time: Timestamp) -> Result<Vec<Job>> {
        let sql =
            "SELECT body FROM jobs WHERE closed = 1 AND (ended_at, id) > (?, ?) AND ended_at < ?
                   ORDER BY ended_at, id LIMIT ?";
        self.jobs(sql, params![cursor.second, cursor.id.0, time.as_second(), PAGE])
    }

    /// The first closed jobs to have ended at `time` or later.
    pub fn ended_since(&self, time: Timestamp, most: u32) -> Result<Vec<Job>> {
        let sql =
            "SELECT body FROM jobs WHERE closed = 1 AND ended_at >= ? ORDER BY ended_at LIMIT ?";
        self.jobs(sql, [time.as_second(), most.into()])
    }

    /// The jobs that have had a native id, with the tasks and parts of that id, oldest first.
    pub fn by_native_id(&self, cluster: &str, native_id: &str) -> Result<Vec<Job>> {
        let whole = NativeId::from(native_id);
        let mut statement = self.0.prepare_cached(
            "SELECT native_id, job FROM native_ids WHERE cluster = ? AND native_id BETWEEN ? AND ?",
        )?;
        let mut ranges = vec![(whole.to_string(), whole.to_string())];
        for prefix in whole.part_prefixes() {
            let last = format!("{prefix}{}", char::MAX);
            ranges.push((prefix, last));
        }
        let mut ids: Vec<u64> = Vec::new();
        for (first, last) in ranges {
            let mut rows = statement.query((cluster, first, last))?;
            while let Some(row) = rows.next()? {
                if whole.includes(&row.get::<_, String>(0)?.into()) {
                    ids.push(row.get(1)?);
                }
            }
        }
        let sql = "SELECT body FROM jobs WHERE id IN (SELECT value FROM json_each(?)) ORDER BY id";
        self.jobs(sql, [serde_json::to_string(&ids)?])
    }

    /// The highest id that has been given to a job.
    pub fn last_id(&self) -> Result<u64> {
        Ok(self.0.query_row("SELECT id FROM last_id", [], |row| row.get(0))?)
    }

    pub fn request(&self, id: JobId) -> Result<Option<Request>> {
        let mut found = self.bodies("SELECT body FROM requests WHERE job = ?", [id.0])?;
        Ok(found.pop().map(|Json(request)| request))
    }

    pub fn launch<T: DeserializeOwned>(&self, id: JobId) -> Result<Option<T>> {
        Ok(self.bodies("SELECT body FROM launches WHERE job = ?", [id.0])?.pop())
    }

    /// Returns a user's newest launches, of one app or of all, each with its job.
    pub fn launches<T: DeserializeOwned>(
        &self,
        uid: u32,
        app: Option<&str>,
        most: u32,
    ) -> Result<Vec<(Job, T)>> {
        let sql = "SELECT json_array(json(jobs.body), json(launches.body))
                   FROM launches JOIN jobs ON id = job
                   WHERE uid = ?1 AND coalesce(app = ?2, 1) ORDER BY job DESC LIMIT ?3";
        let rows: Vec<(Json<Job>, T)> = self.bodies(sql, params![uid, app, most])?;
        Ok(rows.into_iter().map(|(Json(job), launch)| (job, launch)).collect())
    }

    pub fn history(&self, id: JobId) -> Result<Vec<HistoryEntry>> {
        let sql = "SELECT at_ms, state, message FROM events WHERE job = ? ORDER BY seq";
        let mut statement = self.0.prepare_cached(sql)?;
        let events = statement.query_map([id.0], |row| {
            Ok(HistoryEntry {
                at: Timestamp::from_millisecond(row.get(0)?).unwrap_or_default(),
                state: row.get::<_, Option<String>>(1)?.and_then(|state| state.parse().ok()),
                message: row.get(2)?,
            })
        })?;
        Ok(events.collect::<rusqlite::Result<_>>()?)
    }

    /// The job that a user's idempotency key made, and the digest of its submission.
    pub fn by_key(&self, uid: u32, key: &str) -> Result<Option<(JobId, String)>> {
        let sql = "SELECT job, digest FROM idempotency_keys WHERE uid = ? AND key = ?";
        let mut statement = self.0.prepare_cached(sql)?;
        let read = |row: &rusqlite::Row<'_>| Ok((JobId(row.get(0)?), row.get(1)?));
        Ok(statement.query_row(params![uid, key], read).optional()?)
    }

    /// Returns all API tokens, or the one with this digest. The table keeps its older name,
    /// `passes`.
    pub fn api_tokens<T: DeserializeOwned>(&self, digest: Option<&str>) -> Result<Vec<T>> {
        let select = "SELECT json_set(body, '$.id', id) FROM passes";
        match digest {
            Some(digest) => self.bodies(&format!("{select} WHERE digest = ?"), [digest]),
            None => self.bodies(&format!("{select} ORDER BY id"), []),
        }
    }

    /// Returns each portal session with its digest.
    pub fn sessions<T: DeserializeOwned>(&self) -> Result<Vec<(String, T)>> {
        self.bodies("SELECT json_array(digest, json(body)) FROM sign_ins", [])
    }

    /// Returns the identities of all users, ordered by the user's name.
    pub fn identities<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.bodies("SELECT body FROM identities ORDER BY account", [])
    }

    pub fn identity_of_account<T: DeserializeOwned>(&self, account: &str) -> Result<Option<T>> {
        Ok(self.bodies("SELECT body FROM identities WHERE account = ?", [account])?.pop())
    }

    pub fn identity<T: DeserializeOwned>(&self, issuer: &str, subject: &str) -> Result<Option<T>> {
        let sql = "SELECT body FROM identities WHERE issuer = ? AND subject = ?";
        Ok(self.bodies(sql, [issuer, subject])?.pop())
    }

    /// Returns each trend with its cluster's name.
    pub fn trends(&self) -> Result<Vec<(String, Trend)>> {
        let sql = "SELECT json_array(cluster, json(body)) FROM trends";
        let rows: Vec<(String, Json<Trend>)> = self.bodies(sql, [])?;
        Ok(rows.into_iter().map(|(cluster, Json(trend))| (cluster, trend)).collect())
    }

    pub fn config_history<T: DeserializeOwned>(&self, cluster: &str) -> Result<Option<T>> {
        Ok(self.bodies("SELECT body FROM chronicles WHERE cluster = ?", [cluster])?.pop())
    }

    pub fn clusters<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.bodies("SELECT body FROM clusters ORDER BY name", [])
    }
}
