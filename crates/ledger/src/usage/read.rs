//! The queries of runs and totals. A query that can match many runs returns only their ids, and the
//! caller reads the runs a page at a time.

use std::ops::{Range, RangeInclusive};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use onequeue_model::JobId;
use onequeue_model::usage::Step;
use onequeue_model::usage::totals::{Key, Span, Sums};
use rusqlite::{OptionalExtension, Params, params};

use super::{COUNTED_JOBS, Coverage, RunDetails, RunId, StoredRun, ZONE, coverage_name, stored};
use crate::{PAGE, Records, Result};

impl Records<'_> {
    pub(super) fn runs_where(
        &self,
        condition: &str,
        values: impl Params,
    ) -> Result<Vec<StoredRun>> {
        let sql = format!("SELECT id, due_at, body FROM runs WHERE {condition}");
        let mut statement = self.0.prepare_cached(&sql)?;
        let mut rows = statement.query(values)?;
        let mut runs = Vec::new();
        while let Some(row) = rows.next()? {
            let due_at =
                row.get::<_, Option<i64>>(1)?.and_then(|at| Timestamp::from_second(at).ok());
            let run = serde_json::from_str(&row.get::<_, String>(2)?)?;
            runs.push(StoredRun { id: RunId(row.get(0)?), run, due_at });
        }
        Ok(runs)
    }

    fn run_ids(&self, condition: &str, values: impl Params) -> Result<Vec<RunId>> {
        let mut statement = self.0.prepare_cached(&format!("SELECT id FROM runs {condition}"))?;
        let ids = statement.query_map(values, |row| row.get(0).map(RunId))?;
        Ok(ids.collect::<rusqlite::Result<_>>()?)
    }

    /// Returns those of the runs that still exist.
    pub fn runs(&self, ids: &[RunId]) -> Result<Vec<StoredRun>> {
        self.runs_where("id IN (SELECT value FROM json_each(?))", [serde_json::to_string(ids)?])
    }

    /// Returns the runs of these jobs. Each job's are in the order of their ends.
    pub fn runs_of(&self, jobs: &[JobId]) -> Result<Vec<StoredRun>> {
        let condition =
            "job IN (SELECT value FROM json_each(?)) ORDER BY job, ended_at, started_at";
        self.runs_where(condition, [serde_json::to_string(jobs)?])
    }

    /// Returns the first runs of a range of jobs, such as an array's tasks.
    pub fn run_ids_of(&self, jobs: RangeInclusive<JobId>, most: usize) -> Result<Vec<RunId>> {
        self.run_ids(
            "WHERE job BETWEEN ? AND ? LIMIT ?",
            params![jobs.start().0, jobs.end().0, most],
        )
    }

    /// Returns the runs that began before the period's end, and did not end before its start.
    pub fn run_ids_during(&self, period: &Range<i64>) -> Result<Vec<RunId>> {
        self.run_ids("WHERE ended_at >= ? AND started_at < ?", [period.start, period.end])
    }

    /// Returns the runs that only accounting knows and that ended since a time, of some users or all.
    pub fn imported_run_ids(
        &self,
        since: Timestamp,
        users: Option<&[String]>,
    ) -> Result<Vec<RunId>> {
        let condition = "INDEXED BY runs_imported WHERE job IS NULL AND ended_at >= ?1
                         AND (?2 IS NULL OR user IN (SELECT value FROM json_each(?2)))";
        let users = users.map(serde_json::to_string).transpose()?;
        self.run_ids(condition, params![since.as_second(), users])
    }

    /// Returns the runs that only accounting knows of one native job, or of an array's tasks.
    pub fn imported_run_ids_of(&self, cluster: &str, number: u64) -> Result<Vec<RunId>> {
        // Digits come between these marks, and each mark of a task or a server is outside them.
        let condition = "WHERE cluster = ?1 AND native_id >= ?2 AND native_id < ?2 || 'a'
                         AND substr(native_id, length(?2) + 1, 1) NOT BETWEEN '0' AND '9' AND job IS NULL";
        self.run_ids(condition, [cluster, &number.to_string()])
    }

    /// Returns the runs of these users that left the most CPU time unused, the worst first.
    pub fn most_wasteful_runs(
        &self,
        ends: &Range<i64>,
        users: Option<&[String]>,
        most: usize,
    ) -> Result<Vec<StoredRun>> {
        let condition = "id IN (SELECT id FROM runs INDEXED BY runs_by_waste
                WHERE idle_seconds >= 10 AND ended_at >= ?1 AND ended_at < ?2
                AND (?3 IS NULL OR user IN (SELECT value FROM json_each(?3)))
                ORDER BY idle_seconds DESC LIMIT ?4)
            ORDER BY idle_seconds DESC";
        let users = users.map(serde_json::to_string).transpose()?;
        self.runs_where(condition, params![ends.start, ends.end, users, most])
    }

    /// Returns the next [`PAGE`] runs that the cluster's accounting is due to be asked about.
    pub fn due_runs(&self, cluster: &str, now: Timestamp) -> Result<Vec<StoredRun>> {
        let condition = "cluster = ? AND due_at <= ? ORDER BY due_at LIMIT ?";
        self.runs_where(condition, params![cluster, now.as_second(), PAGE])
    }

    /// Returns when the next of the cluster's runs is due.
    pub fn next_due(&self, cluster: &str) -> Result<Option<Timestamp>> {
        let sql = "SELECT min(due_at) FROM runs WHERE cluster = ? AND due_at IS NOT NULL";
        let second: Option<i64> =
            self.0.prepare_cached(sql)?.query_row([cluster], |row| row.get(0))?;
        Ok(second.and_then(|second| Timestamp::from_second(second).ok()))
    }

    /// Returns the runs that ended before `time`, and whose jobs have left the ledger.
    pub fn expired_run_ids(&self, time: Timestamp) -> Result<Vec<RunId>> {
        let condition =
            "WHERE ended_at < ? AND NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.id = job)";
        self.run_ids(condition, [time.as_second()])
    }

    pub fn run_details(&self, id: RunId) -> Result<RunDetails> {
        let sql =
            "SELECT coalesce(steps, '[]'), coalesce(samples, '[]') FROM run_details WHERE run = ?";
        let texts =
            |row: &rusqlite::Row<'_>| Ok((row.get::<_, String>(0)?, row.get::<_, String>(1)?));
        let Some((steps, samples)) =
            self.0.prepare_cached(sql)?.query_row([id.0], texts).optional()?
        else {
            return Ok(RunDetails::default());
        };
        let steps: Vec<Step> = serde_json::from_str(&steps)?;
        let steps = steps.into_iter().map(stored::unpack).collect();
        Ok(RunDetails { steps, samples: serde_json::from_str(&samples)? })
    }

    /// Passes the stored sums of a day or a month to `take`, of one user or of all.
    pub fn each_total(
        &self,
        span: &Span,
        user: Option<&str>,
        mut take: impl FnMut(Key<'_>, Sums),
    ) -> Result<()> {
        let sql = "SELECT user, account, cluster, partition, sums FROM totals
                   WHERE span = ?1 AND user BETWEEN coalesce(?2, '') AND coalesce(?2, x'')";
        let mut statement = self.0.prepare_cached(sql)?;
        let mut rows = statement.query(params![span.number(), user])?;
        while let Some(row) = rows.next()? {
            let text = |index| Ok::<_, rusqlite::Error>(row.get_ref(index)?.as_str()?);
            let key =
                Key { user: text(0)?, account: text(1)?, cluster: text(2)?, partition: text(3)? };
            take(key, serde_json::from_str(text(4)?)?);
        }
        Ok(())
    }

    /// See [`crate::Transaction::count_older_jobs`].
    pub fn has_uncounted_jobs(&self) -> Result<bool> {
        Ok(self.bookmark::<JobId>(COUNTED_JOBS)?.is_some())
    }

    pub fn coverage(&self, cluster: &str) -> Result<Coverage> {
        Ok(self.bookmark(&coverage_name(cluster))?.unwrap_or_default())
    }

    /// Returns the coverage of each cluster that has any, also of clusters that are gone.
    pub fn coverages(&self) -> Result<Vec<(String, Coverage)>> {
        let sql = "SELECT json_array(substr(name, length(?1) + 1), json(body)) FROM bookmarks
                   WHERE name GLOB ?1 || '*'";
        self.bodies(sql, [coverage_name("")])
    }

    /// Returns the time zone whose days and months the totals follow. That is the daemon's own at the
    /// time of the first run, and it stays so that a run is always taken from the sums it was added to.
    pub fn time_zone(&self) -> Result<TimeZone> {
        Ok(match self.bookmark::<String>(ZONE)? {
            Some(name) => TimeZone::get(&name).unwrap_or_else(|_| TimeZone::system()),
            None => TimeZone::system(),
        })
    }
}
