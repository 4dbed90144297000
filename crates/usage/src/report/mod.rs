//! Reports on the jobs of a period. Whole months and days come from the ledger's totals, and only the
//! parts of days at the period's edges from single runs.

mod table;

use std::ops::Range;
use std::sync::Arc;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use onequeue_api as api;
use onequeue_broker::access::Caller;
use onequeue_broker::clusters::{self, ManagedCluster, items};
use onequeue_broker::query::{ClusterScope, moment};
use onequeue_ledger::usage::StoredRun;
use onequeue_model::text::sentence;
use onequeue_model::usage::totals::{Key, Span, Sum, Sums, Unit};
use onequeue_model::usage::{Role, Run};
use onequeue_model::{ErrorKind, JobId, RequestError};

use self::table::{Column, Selection, Table};
use crate::Usage;

const DEFAULT_DAYS: i64 = 30;
const MAX_WASTERS: usize = 10;

/// A run that left much of its CPU time unused.
pub struct Waster {
    pub run: Run,
    pub wasted_cpu_hours: f64,
    /// The job's id, if the caller can look the job up.
    pub page: Option<JobId>,
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or_default()
}

/// Returns the period in seconds since 1970. One that reaches the present goes on to the end of the day,
/// whose totals have all that has happened so far.
fn period(
    query: &api::ReportQuery,
    zone: &TimeZone,
    now: Timestamp,
) -> Result<Range<i64>, RequestError> {
    let local = now.to_zoned_datetime(zone.clone());
    let read = |text: &Option<String>| text.as_deref().map(|text| moment(text, &local)).transpose();
    let until = read(&query.until)?.filter(|until| until.as_second() < now.as_second());
    let month_before = || {
        let last = until.unwrap_or(now).to_zoned_datetime(zone.clone());
        Some(last.checked_sub(DEFAULT_DAYS.days()).ok()?.start_of_day().ok()?.timestamp())
    };
    let since = read(&query.since)?.or_else(month_before).unwrap_or_default();
    if since > until.unwrap_or(now) {
        let message = "the period would begin after its end, or in the future";
        return Err(ErrorKind::Invalid.because(message, "give an earlier time as 'since'"));
    }
    let tonight = Span::around(zone, now.as_second(), Unit::Day).map(|today| today.seconds.end);
    let end = until.map(|until| until.as_second()).or(tonight).unwrap_or(now.as_second());
    Ok(since.as_second().max(0)..end)
}

impl Usage {
    fn selection(
        &self,
        caller: &Caller,
        query: &api::ReportQuery,
    ) -> Result<Selection, RequestError> {
        let site = self.broker.clusters.snapshot();
        let leaders = &site.config.settings.usage.account_leaders;
        let led = leaders.iter().filter(|(_, leaders)| leaders.contains(&caller.owner().name));
        let list = |text: &Option<String>| {
            items(text.as_deref()).map(|names| names.into_iter().map(str::to_owned).collect())
        };
        Ok(Selection {
            viewer: (!caller.is_admin).then(|| caller.name()),
            led_accounts: led.map(|(account, _)| account.clone()).collect(),
            users: list(&query.user),
            accounts: list(&query.account),
            clusters: self.broker.clusters.named(&site, query.cluster.as_deref())?,
            partitions: list(&query.partition),
        })
    }

    async fn add_span(&self, mut table: Table, span: Span) -> Result<Table, RequestError> {
        if span.unit != Unit::Part {
            let read = self.ledger.read(move |records| {
                let user = table.selection.only_user().map(str::to_owned);
                records
                    .each_total(&span, user.as_deref(), |key, sums| table.add(&span, key, sums))?;
                Ok(table)
            });
            return Ok(read.await?);
        }
        let seconds = span.seconds.clone();
        let ids = self.ledger.read(move |records| records.run_ids_during(&seconds)).await?;
        let add = |page: Vec<StoredRun>| {
            page.iter().for_each(|stored| table.add_run(&span, &stored.run));
            true
        };
        self.ledger.each_page_of_runs(&ids, add).await?;
        Ok(table)
    }

    /// A running job counts until now, or until its cluster last listed it.
    fn current_runs(&self, now: Timestamp) -> Vec<Run> {
        let jobs = self.ledger.open_jobs(|job| job.started_at.is_some() && !job.state.is_final());
        let site = self.broker.clusters.snapshot();
        let run = |job: &Arc<onequeue_model::Job>| {
            let seen = || onequeue_broker::query::job_view(&site, job).last_seen;
            Run::current_of(job, job.stale.as_ref().and_then(|_| seen()).unwrap_or(now))
        };
        jobs.iter().filter_map(run).collect()
    }

    /// Returns a clause for each member of a Slurm federation whose own jobs are not adopted.
    fn unfollowed(&self, scope: &ClusterScope) -> Vec<String> {
        let site = self.broker.clusters.snapshot();
        let members = site.clusters.iter().filter(|(name, ManagedCluster { spec, .. })| {
            let is_sibling = matches!(spec.role, clusters::Role::Sibling { .. });
            scope.has(name) && is_sibling && !spec.adopts && spec.duplicate_of.is_none()
        });
        let clause = |(name, _)| {
            format!(
                "{name} has no cluster file, so jobs that were submitted straight to Slurm are not counted there"
            )
        };
        members.map(clause).collect()
    }

    /// An admin gets all users' figures. Any other user gets the user's own, and those of the accounts
    /// that the user leads.
    pub async fn report(
        &self,
        caller: &Caller,
        query: &api::ReportQuery,
    ) -> Result<api::Report, RequestError> {
        let columns = Column::list(query.by.as_deref().unwrap_or("user"))?;
        self.broker.clusters.await_first_polls().await;
        let selection = self.selection(caller, query)?;
        let zone = self.ledger.read(|records| records.time_zone()).await?;
        let asked = period(query, &zone, onequeue_clock::wall())?;
        let scope = ClusterScope { clusters: selection.clusters.clone() };
        let mut notes = self.gaps(&scope, at(asked.start)).await?;
        notes.extend(self.unfollowed(&scope));
        caller.await_turn_for(usize::MAX).await;

        let coverages = self.ledger.read(|records| records.coverages()).await?;
        let expired = coverages.iter().filter(|(name, _)| scope.has(name));
        let expired =
            expired.filter_map(|(_, coverage)| Some(coverage.expired?.1.as_second())).max();
        let longest = if columns.contains(&Column::Day) { Unit::Day } else { Unit::Month };
        let mut spans = Span::cover(&zone, asked.clone(), longest);
        for span in spans.iter_mut().filter(|span| span.unit == Unit::Part) {
            if expired >= Some(span.seconds.start) {
                *span = Span::around(&zone, span.seconds.start, Unit::Day).unwrap_or(span.clone());
                notes.push(format!(
                    "all of {} is counted, since only its totals are still kept",
                    span.date
                ));
            }
        }
        let start = spans.first().map_or(asked.start, |span| span.seconds.start);
        let end = spans.last().map_or(asked.end, |span| span.seconds.end);

        let now = onequeue_clock::wall();
        let current = self.current_runs(now);
        notes.extend(selection.describe_limits());
        let mut table = Table::new(columns, selection, end);
        for span in spans {
            current.iter().for_each(|run| table.add_run(&span, run));
            table = self.add_span(table, span).await?;
            table.check_size()?;
        }
        let notes = notes.iter().map(|note| sentence(note)).collect();
        Ok(table.into_report(at(start), at(end.min(now.as_second())), notes))
    }

    /// Returns the runs of a report's period that left the most CPU time unused, the worst first.
    pub async fn wasters(
        &self,
        caller: &Caller,
        query: &api::ReportQuery,
    ) -> Result<Vec<Waster>, RequestError> {
        let selection = self.selection(caller, query)?;
        let zone = self.ledger.read(|records| records.time_zone()).await?;
        let ends = period(query, &zone, onequeue_clock::wall())?;
        let users =
            selection.only_user().map(|user| vec![user.to_owned()]).or(selection.users.clone());
        let read = move |records: &onequeue_ledger::Records<'_>| {
            records.most_wasteful_runs(&ends, users.as_deref(), onequeue_ledger::PAGE)
        };
        let runs = self.ledger.read(read).await?.into_iter().map(|stored| stored.run);
        let shown = runs.filter(|run| run.role != Role::Stopped && selection.takes(Key::of(run)));
        let mut wasters = Vec::new();
        for run in shown.take(MAX_WASTERS) {
            let idle_ms = Sums::of(&run, &(0..i64::MAX)).get(Sum::IdleCpuMs);
            let job = match run.job {
                Some(id) => self.ledger.job(id).await?,
                None => None,
            };
            let page = job.filter(|job| caller.sees(job)).map(|job| job.id);
            wasters.push(Waster { run, wasted_cpu_hours: idle_ms as f64 / 3_600_000.0, page });
        }
        Ok(wasters)
    }
}
