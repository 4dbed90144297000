//! The ledger's queries and changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use onequeue_model::{Event, Job, JobId, Request};
use rusqlite::{Connection, OptionalExtension, Params, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::LedgerError;
use crate::store::OpenJobs;

type Result<T> = std::result::Result<T, LedgerError>;

pub struct Records<'a>(pub(crate) &'a Connection);

impl Records<'_> {
    fn bodies<T: DeserializeOwned>(&self, sql: &str, values: impl Params) -> Result<Vec<T>> {
        let mut statement = self.0.prepare_cached(sql)?;
        let bodies = statement.query_map(values, |row| row.get::<_, String>(0))?;
        bodies.map(|body| Ok(serde_json::from_str(&body?)?)).collect()
    }

    pub fn job(&self, id: JobId) -> Result<Option<Job>> {
        Ok(self.bodies("SELECT body FROM jobs WHERE id = ?", [id.0])?.pop())
    }

    pub fn jobs(&self, closed: bool) -> Result<Vec<Job>> {
        self.bodies("SELECT body FROM jobs WHERE closed = ? ORDER BY id", [closed])
    }

    /// Closed jobs that ended before `time`, some at a time.
    pub fn expired(&self, time: Timestamp) -> Result<Vec<Job>> {
        let sql = "SELECT body FROM jobs WHERE closed = 1 AND ended_at < ? LIMIT 1000";
        self.bodies(sql, [time.as_second()])
    }

    /// The jobs that have had a native id, with the tasks and parts of that id, oldest first.
    pub fn by_native_id(&self, cluster: &str, native_id: &str) -> Result<Vec<Job>> {
        // ',' follows '+' and '`' follows '_', so each range is all that has one of those prefixes.
        let sql = "SELECT body FROM jobs WHERE id IN (
                       SELECT job FROM native_ids WHERE cluster = ?1 AND (native_id = ?2
                           OR native_id > ?2 || '+' AND native_id < ?2 || ','
                           OR native_id > ?2 || '_' AND native_id < ?2 || '`'))
                   ORDER BY id";
        self.bodies(sql, [cluster, native_id])
    }

    pub fn request(&self, id: JobId) -> Result<Option<Request>> {
        Ok(self.bodies("SELECT body FROM requests WHERE job = ?", [id.0])?.pop())
    }

    pub fn history(&self, id: JobId) -> Result<Vec<Event>> {
        let sql = "SELECT at_ms, state, message FROM events WHERE job = ? ORDER BY seq";
        let mut statement = self.0.prepare_cached(sql)?;
        let events = statement.query_map([id.0], |row| {
            Ok(Event {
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

    pub fn clusters<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.bodies("SELECT body FROM clusters ORDER BY name", [])
    }
}

/// The changes that will be committed together. If one fails, all do.
pub struct Transaction<'a> {
    pub records: Records<'a>,
    open: &'a OpenJobs,
    changed: BTreeMap<JobId, Arc<Job>>,
    failure: Option<LedgerError>,
}

impl<'a> Transaction<'a> {
    pub(crate) fn begin(connection: &'a Connection, open: &'a OpenJobs) -> Self {
        let failure = connection.execute_batch("BEGIN").err().map(LedgerError::from);
        Self { records: Records(connection), open, changed: BTreeMap::new(), failure }
    }

    /// After a failure SQLite may have rolled back by itself, and would commit what follows.
    pub(crate) fn attempt<R>(&mut self, change: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        change(self).inspect_err(|error| self.failure = Some(error.clone()))
    }

    /// Returns whether any job changed.
    pub(crate) fn commit(mut self) -> Result<bool> {
        let connection = self.records.0;
        if let Err(error) = self.attempt(|_| Ok(connection.execute_batch("COMMIT")?)) {
            // It fails only if there is nothing left to roll back.
            let _ = connection.execute_batch("ROLLBACK");
            return Err(error);
        }
        let any = !self.changed.is_empty();
        let mut open = self.open.write();
        for (id, job) in self.changed {
            if job.closed {
                open.remove(&id);
            } else {
                open.insert(id, job);
            }
        }
        Ok(any)
    }

    fn execute(&self, sql: &str, values: impl Params) -> Result<()> {
        self.records.0.prepare_cached(sql)?.execute(values)?;
        Ok(())
    }

    pub fn job(&self, id: JobId) -> Result<Option<Arc<Job>>> {
        match self.changed.get(&id).cloned().or_else(|| self.open.read().get(&id).cloned()) {
            Some(job) => Ok(Some(job)),
            None => Ok(self.records.job(id)?.map(Arc::new)),
        }
    }

    /// An id that no job has had, and at least `first`.
    pub fn new_id(&mut self, first: u64) -> Result<JobId> {
        let sql = "UPDATE last_id SET id = max(id + 1, ?) RETURNING id";
        Ok(JobId(self.records.0.prepare_cached(sql)?.query_row([first], |row| row.get(0))?))
    }

    /// Stores a job and adds to its history.
    pub fn put(&mut self, job: Job, events: &[Event]) -> Result<()> {
        let id = job.id.0;
        self.execute(
            "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT (id) DO UPDATE SET closed = ?2, ended_at = ?3, body = ?4",
            params![
                id,
                job.closed,
                job.ended_at.map(|t| t.as_second()),
                serde_json::to_string(&job)?
            ],
        )?;
        for copy in &job.copies {
            for cluster in copy.native_id.iter().flat_map(|_| [&job.home, &copy.cluster]) {
                let sql = "INSERT OR IGNORE INTO native_ids VALUES (?, ?, ?)";
                self.execute(sql, params![cluster, copy.native_id, id])?;
            }
        }
        for Event { at, state, message } in events {
            self.execute(
                "INSERT INTO events
                 SELECT ?1, coalesce(max(seq), 0) + 1, ?2, ?3, ?4 FROM events WHERE job = ?1",
                params![id, at.as_millisecond(), state.map(|state| state.as_str()), message],
            )?;
        }
        self.changed.insert(job.id, Arc::new(job));
        Ok(())
    }

    /// See [`crate::Ledger::update`].
    pub fn update<R>(
        &mut self,
        id: JobId,
        change: impl FnOnce(&mut Job, Timestamp) -> (R, Vec<Event>),
    ) -> Result<Option<R>> {
        let Some(before) = self.job(id)? else { return Ok(None) };
        let mut job = Job::clone(&before);
        let (result, events) = change(&mut job, Timestamp::now());
        if job != *before || !events.is_empty() {
            self.put(job, &events)?;
        }
        Ok(Some(result))
    }

    pub fn put_request(&mut self, id: JobId, request: &Request) -> Result<()> {
        let body = serde_json::to_string(request)?;
        self.execute("INSERT INTO requests VALUES (?, ?)", params![id.0, body])
    }

    pub fn put_key(&mut self, id: JobId, uid: u32, key: &str, digest: &str) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO idempotency_keys VALUES (?, ?, ?, ?)";
        self.execute(sql, params![id.0, uid, key, digest])
    }

    pub fn put_cluster(&mut self, name: &str, body: &impl Serialize) -> Result<()> {
        let body = serde_json::to_string(body)?;
        self.execute("INSERT OR REPLACE INTO clusters VALUES (?, ?)", [name, &body])
    }

    /// Removes a job with all that belongs to it, if it is closed. Returns whether it was.
    pub fn remove(&mut self, id: JobId) -> Result<bool> {
        let sql = "DELETE FROM jobs WHERE id = ? AND closed = 1";
        Ok(self.records.0.prepare_cached(sql)?.execute([id.0])? > 0)
    }
}
