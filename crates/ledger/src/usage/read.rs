//! The queries of runs and totals. A query that can match many runs returns only their ids, and the
//! caller reads the runs a page at a time.

use std::ops::{Range, RangeInclusive};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use onequeue_model::JobId;
use onequeue_model::usage::Step;
use onequeue_model::usage::totals::{Key, Span, Sums};

use super::{COUNTED_JOBS, Coverage, RunDetails, RunId, StoredRun, ZONE, coverage_name, stored};
use crate::sql::{Value, values};
use crate::{PAGE, Records, Result};

impl Records<'_> {
    pub(super) fn runs_where(
        &self,
        condition: &str,
        values: &[Value<'_>],
    ) -> Result<Vec<StoredRun>> {
        let sql = format!("SELECT id, due_at, body FROM runs WHERE {condition}");
        self.0.rows(&sql, values, |row| {
            let due_at = row.get::<Option<i64>>(1)?.and_then(|at| Timestamp::from_second(at).ok());
            Ok(StoredRun { id: RunId(row.get(0)?), run: row.json(2)?, due_at })
        })
    }

    fn run_ids(&self, condition: &str, values: &[Value<'_>]) -> Result<Vec<RunId>> {
        self.0
            .rows(&format!("SELECT id FROM runs {condition}"), values, |row| row.get(0).map(RunId))
    }

    /// Returns those of the runs that still exist.
    pub fn runs(&self, ids: &[RunId]) -> Result<Vec<StoredRun>> {
        let ids = Value::Integers(ids.iter().map(|id| id.0).collect());
        self.runs_where("id IN (SELECT value FROM json_each(?1)) ORDER BY id", &[ids])
    }

    /// Returns the runs of these jobs. Each job's are in the order of their ends.
    pub fn runs_of(&self, jobs: &[JobId]) -> Result<Vec<StoredRun>> {
        let condition =
            "job IN (SELECT value FROM json_each(?1)) ORDER BY job, ended_at, started_at, id";
        self.runs_where(condition, values![jobs])
    }

    /// Returns the first runs of a range of jobs, such as an array's tasks.
    pub fn run_ids_of(&self, jobs: RangeInclusive<JobId>, most: usize) -> Result<Vec<RunId>> {
        self.run_ids(
            "WHERE job BETWEEN ?1 AND ?2 ORDER BY job, id LIMIT ?3",
            values![jobs.start().0, jobs.end().0, most],
        )
    }

    /// Returns the runs that began before the period's end, and did not end before its start.
    pub fn run_ids_during(&self, period: &Range<i64>) -> Result<Vec<RunId>> {
        self.run_ids("WHERE ended_at >= ?1 AND started_at < ?2", values![period.start, period.end])
    }

    /// Returns the runs that only accounting knows and that ended since a time, of some users or all.
    pub fn imported_run_ids(
        &self,
        since: Timestamp,
        users: Option<&[String]>,
    ) -> Result<Vec<RunId>> {
        let condition = "INDEXED BY runs_imported WHERE job IS NULL AND ended_at >= ?1
                         AND (?2 IS NULL OR \"user\" IN (SELECT value FROM json_each(?2)))";
        self.run_ids(condition, values![since.as_second(), users])
    }

    /// Returns the runs that only accounting knows of one native job, or of an array's tasks.
    pub fn imported_run_ids_of(&self, cluster: &str, number: u64) -> Result<Vec<RunId>> {
        // Digits come between these marks, and each mark of a task or a server is outside them.
        let condition = "WHERE cluster = ?1 AND native_id >= ?2 AND native_id < ?2 || 'a'
                         AND substr(native_id, length(?2) + 1, 1) NOT BETWEEN '0' AND '9' AND job IS NULL";
        self.run_ids(condition, values![cluster, &number.to_string()])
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
                AND (?3 IS NULL OR \"user\" IN (SELECT value FROM json_each(?3)))
                ORDER BY idle_seconds DESC LIMIT ?4)
            ORDER BY idle_seconds DESC";
        self.runs_where(condition, values![ends.start, ends.end, users, most])
    }

    /// Returns the next [`PAGE`] runs that the cluster's accounting is due to be asked about.
    pub fn due_runs(&self, cluster: &str, now: Timestamp) -> Result<Vec<StoredRun>> {
        let condition = "cluster = ?1 AND due_at <= ?2 ORDER BY due_at, id LIMIT ?3";
        self.runs_where(condition, values![cluster, now.as_second(), PAGE])
    }

    /// Returns when the next of the cluster's runs is due.
    pub fn next_due(&self, cluster: &str) -> Result<Option<Timestamp>> {
        let sql = "SELECT min(due_at) FROM runs WHERE cluster = ?1 AND due_at IS NOT NULL";
        let second: Option<i64> = self.0.optional(sql, values![cluster])?;
        Ok(second.and_then(|second| Timestamp::from_second(second).ok()))
    }

    /// Returns the runs that ended before `time`, and whose jobs have left the ledger.
    pub fn expired_run_ids(&self, time: Timestamp) -> Result<Vec<RunId>> {
        let condition =
            "WHERE ended_at < ?1 AND NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.id = job)";
        self.run_ids(condition, values![time.as_second()])
    }

    pub fn run_details(&self, id: RunId) -> Result<RunDetails> {
        let sql = "SELECT steps, samples FROM run_details WHERE run = ?1";
        let mut found = self.0.rows(sql, values![id.0], |row| {
            let steps = row.json::<Option<Vec<Step>>>(0)?.into_iter().flatten();
            let samples = row.json::<Option<_>>(1)?.unwrap_or_default();
            Ok(RunDetails { steps: steps.map(stored::expand).collect(), samples })
        })?;
        Ok(found.pop().unwrap_or_default())
    }

    /// Passes the stored sums of a day or a month to `take`, of one user or of all.
    pub fn each_total(
        &self,
        span: &Span,
        user: Option<&str>,
        mut take: impl FnMut(Key<'_>, Sums),
    ) -> Result<()> {
        let sql = r#"SELECT "user", account, cluster, partition, sums FROM totals
                     WHERE span = ?1 AND "user" BETWEEN ?2 AND ?3"#;
        let highest = char::MAX.to_string();
        let (first, last) = user.map_or(("", &*highest), |user| (user, user));
        self.0.each(sql, values![span.number(), first, last], &mut |row| {
            let [user, account, cluster, partition] = [0, 1, 2, 3].map(|column| row.text(column));
            let key = Key {
                user: &user?,
                account: &account?,
                cluster: &cluster?,
                partition: &partition?,
            };
            row.json(4).map(|sums| take(key, sums))
        })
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
        let sql = "SELECT name, body FROM bookmarks WHERE name BETWEEN ?1 AND ?2 ORDER BY name";
        let (first, last) = (coverage_name(""), coverage_name(&char::MAX.to_string()));
        self.0.rows(sql, values![first, last], |row| {
            Ok((row.text(0)?.replacen(&first, "", 1), row.json(1)?))
        })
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
