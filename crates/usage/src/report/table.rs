//! Adds sums up into the rows of a report.

use std::collections::HashMap;

use jiff::Timestamp;
use onequeue_api as api;
use onequeue_model::text::suggestion;
use onequeue_model::usage::Run;
use onequeue_model::usage::totals::{Key, Span, Sum, Sums};
use onequeue_model::{ErrorKind, RequestError};

const MAX_ROWS: usize = 100_000;

/// What a row can stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Column {
    User,
    Account,
    Cluster,
    Partition,
    Day,
    Month,
}

const COLUMNS: [(&str, Column); 6] = [
    ("user", Column::User),
    ("account", Column::Account),
    ("cluster", Column::Cluster),
    ("partition", Column::Partition),
    ("day", Column::Day),
    ("month", Column::Month),
];

impl Column {
    pub fn list(text: &str) -> Result<Vec<Self>, RequestError> {
        let mut columns = Vec::new();
        for typed in text.split(',').map(str::trim) {
            let found = COLUMNS.iter().find(|(name, _)| name.eq_ignore_ascii_case(typed));
            let (_, column) = found.ok_or_else(|| {
                let names = COLUMNS.map(|(name, _)| name);
                let hint =
                    format!("{}the choices are {}", suggestion(typed, names), names.join(", "));
                ErrorKind::Invalid
                    .because(format!("a report cannot be made by '{typed:.40}'"), hint)
            })?;
            columns.extend((!columns.contains(column)).then_some(*column));
        }
        Ok(columns)
    }

    fn name(self) -> &'static str {
        COLUMNS.iter().find(|(_, column)| *column == self).map_or("", |(name, _)| name)
    }
}

/// Whose figures a report counts. A list that is `None` allows anything.
#[derive(Default)]
pub(super) struct Selection {
    /// The user who asks, unless that is an admin.
    pub viewer: Option<String>,
    pub led_accounts: Vec<String>,
    pub users: Option<Vec<String>>,
    pub accounts: Option<Vec<String>>,
    pub clusters: Option<Vec<String>>,
    pub partitions: Option<Vec<String>>,
}

impl Selection {
    pub fn takes(&self, Key { user, account, cluster, partition }: Key<'_>) -> bool {
        let is_in = |list: &[String], name: &str| list.iter().any(|item| item == name);
        let allows =
            |list: &Option<Vec<String>>, name| list.as_ref().is_none_or(|list| is_in(list, name));
        self.viewer
            .as_ref()
            .is_none_or(|viewer| viewer == user || is_in(&self.led_accounts, account))
            && allows(&self.users, user)
            && allows(&self.accounts, account)
            && allows(&self.clusters, cluster)
            && allows(&self.partitions, partition)
    }

    /// Returns the viewer, if no other user's figures can count.
    pub fn only_user(&self) -> Option<&str> {
        self.viewer.as_deref().filter(|_| self.led_accounts.is_empty())
    }

    pub fn describe_limits(&self) -> Option<String> {
        self.viewer.as_ref().map(|_| match self.led_accounts.join(", ") {
            none if none.is_empty() => "only your own jobs are counted".to_owned(),
            led => format!(
                "only your own jobs are counted, and those of the accounts that you lead: {led}"
            ),
        })
    }
}

pub(super) struct Table {
    columns: Vec<Column>,
    pub selection: Selection,
    /// The end of the report's period, in seconds since 1970.
    end: i64,
    /// The key has the columns' values, each followed by a NUL.
    rows: HashMap<String, Sums>,
    total: Sums,
    key: String,
    /// The span that was last added, with its day as text.
    day: Option<(Span, String)>,
}

fn hours(seconds: f64) -> f64 {
    (seconds / 3600.0 * 1e6).round() / 1e6
}

fn row(key: impl Iterator<Item = (Column, Option<String>)>, sums: &Sums) -> api::ReportRow {
    let get = |sum| sums.get(sum) as f64;
    let ratio = |part: f64, whole: f64| (whole > 0.0).then(|| (part / whole * 1e4).round() / 1e4);
    let measured = get(Sum::MeasuredCpuSeconds);
    let if_measured = |sum| (measured > 0.0).then(|| hours(get(sum) / 1000.0));
    let outcomes = sums.outcomes();
    api::ReportRow {
        key: key.map(|(column, value)| (column.name().to_owned(), value)).collect(),
        jobs: outcomes.values().sum::<u64>() + sums.get(Sum::RunningAtEnd),
        cpu_hours: hours(get(Sum::CpuSeconds)),
        gpu_hours: hours(get(Sum::GpuSeconds)),
        measured_cpu_hours: hours(measured),
        used_cpu_hours: if_measured(Sum::UsedCpuMs),
        wasted_cpu_hours: if_measured(Sum::IdleCpuMs),
        cpu_efficiency: ratio(get(Sum::UsedCpuMs) / 1000.0, measured),
        memory_efficiency: ratio(get(Sum::PeakMemory), get(Sum::GivenMemory)),
        mean_wait_seconds: ratio(get(Sum::WaitSeconds), get(Sum::Starts)),
        outcomes,
    }
}

impl Table {
    pub fn new(columns: Vec<Column>, selection: Selection, end: i64) -> Self {
        let (rows, total, key, day) = Default::default();
        Self { columns, selection, end, rows, total, key, day }
    }

    pub fn add(&mut self, span: &Span, key: Key<'_>, mut sums: Sums) {
        if !self.selection.takes(key) {
            return;
        }
        self.day.take_if(|(last, _)| last != span);
        let (_, day) = self.day.get_or_insert_with(|| (span.clone(), span.date.to_string()));
        // A running job counts once: at the end of its row's time, and for the total at the period's end.
        let is_last = span.seconds.end == self.end;
        let mut ends_row = is_last;
        self.key.clear();
        for column in &self.columns {
            self.key += match column {
                Column::User => key.user,
                Column::Account => key.account,
                Column::Cluster => key.cluster,
                Column::Partition => key.partition,
                Column::Day => day,
                Column::Month => day.get(..7).unwrap_or(day),
            };
            self.key.push('\0');
            ends_row |= *column == Column::Day || (*column == Column::Month && span.ends_month());
        }
        let mut for_total = sums;
        if !is_last {
            for_total.set(Sum::RunningAtEnd, 0);
        }
        self.total.add(&for_total, 1);
        if !ends_row {
            sums = for_total;
        }
        match self.rows.get_mut(&self.key) {
            Some(row) => row.add(&sums, 1),
            None if sums == Sums::default() => {}
            None => drop(self.rows.insert(self.key.clone(), sums)),
        }
    }

    pub fn add_run(&mut self, span: &Span, run: &Run) {
        if run.period.started_at.is_none_or(|start| start.as_second() < span.seconds.end) {
            self.add(span, Key::of(run), Sums::of(run, &span.seconds));
        }
    }

    pub fn check_size(&self) -> Result<(), RequestError> {
        if self.rows.len() > MAX_ROWS {
            let message = format!("the report has more rows than the limit of {MAX_ROWS}");
            return Err(
                ErrorKind::TooLarge.because(message, "choose a shorter period, or fewer columns")
            );
        }
        Ok(())
    }

    pub fn into_report(
        self,
        since: Timestamp,
        until: Timestamp,
        notes: Vec<String>,
    ) -> api::Report {
        let Self { columns, rows, total, .. } = self;
        let known = |value: &str| (!value.is_empty()).then(|| value.to_owned());
        let each = |(key, sums): (&String, &Sums)| {
            row(columns.iter().copied().zip(key.split('\0').map(known)), sums)
        };
        let mut rows: Vec<_> = rows.iter().map(each).collect();
        rows.sort_by(|a, b| {
            let [first, second] = [a, b].map(|row| (row.key.get("month"), row.key.get("day")));
            first.cmp(&second).then(b.cpu_hours.total_cmp(&a.cpu_hours)).then(a.key.cmp(&b.key))
        });
        let by = columns.iter().map(|column| column.name().to_owned()).collect();
        api::Report { by, since, until, rows, total: row(std::iter::empty(), &total), notes }
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;
    use onequeue_model::usage::totals::Unit;
    use onequeue_model::usage::{Allocation, Period, Tres};
    use onequeue_model::{Owner, State};

    use super::*;

    const DAY: i64 = 86_400;

    /// Reports on a run of ann's with 2 CPUs, from noon on 31 January 1970 to noon two days later.
    fn report(by: &str, selection: Selection, end: i64) -> api::Report {
        let at = |second| Timestamp::from_second(second).unwrap();
        let run = Run {
            owner: Owner::named("ann"),
            state: Some(State::Completed),
            period: Period {
                started_at: Some(at(30 * DAY + DAY / 2)),
                ended_at: at(32 * DAY + DAY / 2),
                suspended_seconds: 0,
            },
            allocation: Allocation {
                account: Some("chem".into()),
                given: Tres::parse("cpu=2"),
                ..Allocation::default()
            },
            ..Run::default()
        };
        let mut table = Table::new(Column::list(by).unwrap(), selection, end);
        Span::cover(&TimeZone::UTC, 0..end, Unit::Day)
            .iter()
            .for_each(|span| table.add_run(span, &run));
        table.into_report(at(0), at(end), Vec::new())
    }

    #[test]
    fn job_counts_once_in_each_row_and_once_in_the_total() {
        let figures = |by, end| {
            let api::Report { rows, total, .. } = report(by, Selection::default(), end);
            rows.iter().chain([&total]).map(|row| (row.jobs, row.cpu_hours)).collect::<Vec<_>>()
        };
        assert_eq!(figures("user", 40 * DAY), [(1, 96.0), (1, 96.0)]);
        assert_eq!(figures("month", 40 * DAY), [(1, 24.0), (1, 72.0), (1, 96.0)]);
        assert_eq!(figures("day", 40 * DAY), [(1, 24.0), (1, 48.0), (1, 24.0), (1, 96.0)]);
        assert_eq!(figures("user", 31 * DAY + 3600), [(1, 26.0), (1, 26.0)]);
    }

    #[test]
    fn another_users_job_counts_only_for_an_admin_or_the_leader_of_its_account() {
        let jobs = |viewer: Option<&str>, led: &str| {
            let viewer = viewer.map(str::to_owned);
            let selection =
                Selection { viewer, led_accounts: vec![led.into()], ..Selection::default() };
            report("cluster", selection, 40 * DAY).total.jobs
        };
        assert_eq!([jobs(None, "x"), jobs(Some("ann"), "x"), jobs(Some("bob"), "chem")], [1; 3]);
        assert_eq!(jobs(Some("bob"), "x"), 0);
    }
}
