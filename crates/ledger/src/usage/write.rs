//! The changes of runs, each of which also changes the totals.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use onequeue_model::usage::merge::{self, AccountedRun};
use onequeue_model::usage::totals::{Key, Span, Sum, Sums};
use onequeue_model::usage::{Measurement, Run, RunChange, run_changes};
use onequeue_model::{Job, JobId};

use super::stored::{abbreviate, to_packed};
use super::{COUNTED_JOBS, Coverage, RunId, StoredRun, ZONE, coverage_name};
use crate::sql::values;
use crate::{Result, Transaction};

/// Accounting's records of one cluster.
pub struct Import {
    pub cluster: String,
    /// The clusters through which the cluster's jobs may have been submitted.
    pub related: Vec<String>,
    pub records: Vec<AccountedRun>,
}

fn runs_in(stored: &[StoredRun]) -> Vec<Run> {
    stored.iter().map(|stored| stored.run.clone()).collect()
}

impl Transaction<'_> {
    fn time_zone(&mut self) -> Result<TimeZone> {
        let zone = self.records.time_zone()?;
        let name = serde_json::to_string(zone.iana_name().unwrap_or(""))?;
        let sql = "INSERT INTO bookmarks VALUES (?1, ?2) ON CONFLICT DO NOTHING";
        self.execute(sql, values![ZONE, name]).map(|()| zone)
    }

    /// Adds a run to the totals, or with a `sign` of -1 takes it away.
    fn count_run(&mut self, run: &Run, sign: i64) -> Result<()> {
        let Key { user, account, cluster, partition } = Key::of(run);
        let is_row =
            "span = ?1 AND \"user\" = ?2 AND account = ?3 AND cluster = ?4 AND partition = ?5";
        for span in Span::of_run(&self.time_zone()?, run) {
            let number = span.number();
            let key = values![number, user, account, cluster, partition];
            let known =
                self.records.0.bodies(&format!("SELECT sums FROM totals WHERE {is_row}"), key);
            let mut sums: Sums = known?.pop().unwrap_or_default();
            sums.add(&Sums::of(run, &span.seconds), sign);
            if sums == Sums::default() {
                self.execute(&format!("DELETE FROM totals WHERE {is_row}"), key)?;
            } else {
                let sums = serde_json::to_string(&sums)?;
                let sql = "INSERT INTO totals VALUES (?1, ?2, ?3, ?4, ?5, ?6)
                           ON CONFLICT (span, \"user\", account, cluster, partition) DO UPDATE SET sums = ?6";
                self.execute(sql, values![number, user, account, cluster, partition, sums])?;
            }
        }
        Ok(())
    }

    fn save_run(&mut self, before: Option<&StoredRun>, run: &Run) -> Result<RunId> {
        if let Some(before) = before {
            if before.run == *run {
                return Ok(before.id);
            }
            self.count_run(&before.run, -1)?;
        }
        self.count_run(run, 1)?;
        let ended_at = run.period.ended_at.as_second();
        let started_at = run.period.started_at.map(|at| at.as_second());
        let idle_seconds = Sums::of(run, &(0..i64::MAX)).get(Sum::IdleCpuMs) / 1000;
        let is_new_start = before.is_none_or(|before| before.run.period.started_at.is_none());
        let is_due = is_new_start && started_at.is_some() && run.accounted.is_none();
        let due_at = before.and_then(|before| before.due_at).map(|at| at.as_second());
        let sql = match before {
            Some(_) => "UPDATE runs SET job = ?2, cluster = ?3, native_id = ?4, \"user\" = ?5, started_at = ?6,
                        ended_at = ?7, idle_seconds = ?8, due_at = ?9, body = ?10 WHERE id = ?1 RETURNING id",
            None => "INSERT INTO runs (job, cluster, native_id, \"user\", started_at, ended_at, idle_seconds, due_at, body)
                     VALUES (?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) RETURNING id",
        };
        let id = self.records.0.one(
            sql,
            values![
                before.map(|before| before.id.0),
                run.job,
                run.cluster,
                run.native_id,
                run.owner.name,
                started_at.unwrap_or(ended_at),
                ended_at,
                idle_seconds,
                if is_due { Some(0) } else { due_at },
                to_packed(run)?,
            ],
        );
        id.map(RunId)
    }

    /// Stores what a function of [`merge`] has made of the `stored` runs, and returns the runs' ids.
    fn save_runs(&mut self, stored: &[StoredRun], runs: &[Run]) -> Result<Vec<RunId>> {
        runs.iter().enumerate().map(|(index, run)| self.save_run(stored.get(index), run)).collect()
    }

    /// Returns the job's runs, and those that accounting has under its native id.
    fn runs_around(&self, job: JobId, cluster: &str, id: Option<&str>) -> Result<Vec<StoredRun>> {
        let condition = "job = ?1 OR (cluster = ?2 AND native_id = ?3 AND job IS NULL) ORDER BY job IS NULL, id";
        self.records.runs_where(condition, values![job.0, cluster, id])
    }

    fn put_own_run(&mut self, job: JobId, run: Run) -> Result<()> {
        let stored = self.runs_around(job, &run.cluster, run.native_id.as_deref())?;
        let mut runs = runs_in(&stored);
        merge::add_own(&mut runs, run);
        self.save_runs(&stored, &runs).map(drop)
    }

    /// Stores the runs that a change of the job has ended.
    pub(crate) fn note_runs(
        &mut self,
        before: Option<&Job>,
        job: &Job,
        now: Timestamp,
    ) -> Result<()> {
        for change in run_changes(before, job, now) {
            match change {
                RunChange::Put(run) => self.put_own_run(job.id, *run)?,
                RunChange::Remove(restarts) => {
                    let stored = self.records.runs_of(&[job.id])?;
                    for gone in stored.iter().filter(|stored| stored.run.restarts == Some(restarts))
                    {
                        self.count_run(&gone.run, -1)?;
                        self.execute("DELETE FROM runs WHERE id = ?1", values![gone.id.0])?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Stores the runs of the next page of jobs that had ended before the ledger kept runs.
    pub fn count_older_jobs(&mut self) -> Result<()> {
        let Some(after) = self.records.bookmark::<JobId>(COUNTED_JOBS)? else { return Ok(()) };
        let jobs = self.records.between(after, JobId(u64::MAX))?;
        for job in &jobs {
            Run::last_of(job).map_or(Ok(()), |run| self.put_own_run(job.id, run))?;
        }
        // The import of the clusters' accounting finds these runs, in far fewer calls than a query for each.
        let sql = "UPDATE runs SET due_at = NULL WHERE job > ?1 AND job <= ?2 AND ended_at < ?3";
        self.execute(
            sql,
            values![
                after.0,
                jobs.last().map_or(0, |last| last.id.0),
                onequeue_clock::wall().as_second() - 3600
            ],
        )?;
        match jobs.last() {
            Some(last) => self.put_bookmark(COUNTED_JOBS, &last.id),
            None => self.remove_bookmark(COUNTED_JOBS),
        }
    }

    /// Stores the measurements of those of the job's runs that have ended.
    pub fn put_measurements(&mut self, job: &Job, measurements: &[Measurement]) -> Result<()> {
        for measurement in measurements {
            let stored = self.runs_around(job.id, &job.cluster, job.native_id())?;
            let mut runs = runs_in(&stored);
            let index = merge::add_measurement(&mut runs, job, measurement, onequeue_clock::wall());
            let ids = self.save_runs(&stored, &runs)?;
            if let Some(id) = index.and_then(|index| ids.get(index))
                && !measurement.samples.is_empty()
            {
                let sql = "INSERT INTO run_details (run, samples) VALUES (?1, ?2)
                           ON CONFLICT (run) DO UPDATE SET samples = ?2";
                self.execute(sql, values![id.0, to_packed(&measurement.samples)?])?;
            }
        }
        Ok(())
    }

    /// Stores accounting's records. All the records of one native id should come in one call.
    pub fn put_records(&mut self, Import { cluster, related, records }: Import) -> Result<()> {
        let expired = self.records.coverage(&cluster)?.expired;
        // The totals already have such a run.
        let is_new = |run: &Run| {
            expired.is_none_or(|(first, last)| !(first..=last).contains(&run.period.ended_at))
        };
        let mut by_id = BTreeMap::<String, Vec<AccountedRun>>::new();
        for record in records {
            by_id.entry(record.run.native_id.clone().unwrap_or_default()).or_default().push(record);
        }
        for (native_id, records) in by_id {
            let mut jobs = Vec::new();
            for name in &related {
                jobs.extend(self.records.by_native_id(name, &native_id)?);
            }
            let stored = self.records.runs_where(
                "cluster = ?1 AND native_id = ?2 ORDER BY id",
                values![&cluster, &native_id],
            )?;
            let mut runs = runs_in(&stored);
            let places = merge::add_records(&mut runs, &records, &jobs, is_new);
            let ids = self.save_runs(&stored, &runs)?;
            for (record, place) in records.iter().zip(places) {
                if let Some(id) = place.and_then(|index| ids.get(index))
                    && !record.steps.is_empty()
                {
                    let steps: Vec<_> = record.steps.iter().map(abbreviate).collect();
                    let sql = "INSERT INTO run_details (run, steps) VALUES (?1, ?2)
                               ON CONFLICT (run) DO UPDATE SET steps = ?2 WHERE run_details.steps IS DISTINCT FROM ?2";
                    self.execute(sql, values![id.0, to_packed(&steps)?])?;
                }
            }
        }
        Ok(())
    }

    /// Says when accounting is next to be asked about a run, or that it is not.
    pub fn set_due(&mut self, id: RunId, at: Option<Timestamp>) -> Result<()> {
        let second = at.map(|at| at.as_second());
        self.execute("UPDATE runs SET due_at = ?1 WHERE id = ?2", values![second, id.0])
    }

    pub fn update_coverage(
        &mut self,
        cluster: &str,
        change: impl FnOnce(&mut Coverage),
    ) -> Result<()> {
        let mut coverage = self.records.coverage(cluster)?;
        change(&mut coverage);
        self.put_bookmark(&coverage_name(cluster), &coverage)
    }

    /// Removes old runs, and leaves them in the totals. A run stays while its usage may yet be read,
    /// which it may if it ended after `awaited_since`, or while its period is still being imported.
    pub fn expire_runs(&mut self, ids: &[RunId], awaited_since: Timestamp) -> Result<()> {
        for stored in self.records.runs(ids)? {
            let Run { job, cluster, period, .. } = &stored.run;
            let end = period.ended_at;
            let imported = self.records.coverage(cluster)?.imported;
            let is_imported = job.is_some() || imported.is_some_and(|(from, _)| from <= end);
            if is_imported && !(stored.awaits_accounting() && end > awaited_since) {
                self.execute("DELETE FROM runs WHERE id = ?1", values![stored.id.0])?;
                self.update_coverage(cluster, |Coverage { expired, .. }| {
                    let (first, last) = expired.unwrap_or((end, end));
                    *expired = Some((first.min(end), last.max(end)));
                })?;
            }
        }
        Ok(())
    }
}
