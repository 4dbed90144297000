//! Sums over runs. A run that crosses the edge of a period is split in proportion to its time.
//!
//! The ledger keeps the sums of each day and each month, so that a report reads few rows.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde::{Deserialize, Serialize};

use super::{Role, Run};
use crate::State;

/// Only this many of a run's last days count, so that a wrong time cannot cause unbounded work.
const MAX_DAYS: usize = 1000;

/// The order is that of the stored sums, so a new kind goes at the end.
#[derive(Clone, Copy)]
pub enum Sum {
    /// Allocated CPUs, times seconds. `GpuSeconds` is the same for GPUs.
    CpuSeconds,
    GpuSeconds,
    /// The part of `CpuSeconds` of the runs whose CPU time is known.
    MeasuredCpuSeconds,
    UsedCpuMs,
    IdleCpuMs,
    /// Megabytes times seconds, of the runs whose allocated and peak memory are both known.
    GivenMemory,
    PeakMemory,
    /// The first starts of jobs, and the time from submit to those starts.
    Starts,
    WaitSeconds,
    /// The runs that were under way at the period's end. This sum of two periods is not their union's.
    RunningAtEnd,
    /// The first of the counts of outcomes, which are in the order of [`OUTCOMES`].
    Outcomes,
}

pub const OUTCOMES: [State; 8] = [
    State::Completed,
    State::Failed,
    State::Cancelled,
    State::Timeout,
    State::OutOfMemory,
    State::Preempted,
    State::NodeFail,
    State::Lost,
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sums([i64; Sum::Outcomes as usize + OUTCOMES.len()]);

impl Sums {
    pub fn get(&self, sum: Sum) -> u64 {
        self.0[sum as usize].try_into().unwrap_or(0)
    }

    pub fn set(&mut self, sum: Sum, amount: u64) {
        // Millions of the largest amounts still add up without overflow.
        self.0[sum as usize] = amount.min(1 << 46).cast_signed();
    }

    pub fn outcomes(&self) -> BTreeMap<State, u64> {
        let counts = self.0.iter().skip(Sum::Outcomes as usize);
        OUTCOMES.into_iter().zip(counts.map(|count| (*count).try_into().unwrap_or(0))).collect()
    }

    /// Adds `other`, or with a `sign` of -1 takes it away.
    pub fn add(&mut self, other: &Self, sign: i64) {
        for (own, other) in self.0.iter_mut().zip(other.0) {
            *own = own.saturating_add(other.saturating_mul(sign));
        }
    }

    /// Returns what a run adds to the sums of a period, which is in seconds since 1970.
    pub fn of(run: &Run, period: &Range<i64>) -> Self {
        let mut sums = Self::default();
        let end = run.period.ended_at.as_second();
        let outcome = OUTCOMES.iter().position(|state| run.state == Some(*state));
        if let Some(index) = outcome.filter(|_| run.role == Role::Last && period.contains(&end)) {
            sums.0[Sum::Outcomes as usize + index] = 1;
        }
        let Some(start) = run.period.started_at.map(|at| at.as_second()) else { return sums };
        let is_job = run.role != Role::Stopped;
        let is_first = run.restarts.map_or(run.job.is_none(), |restarts| restarts == 0);
        if is_first && period.contains(&start) {
            sums.set(Sum::Starts, 1);
            sums.set(
                Sum::WaitSeconds,
                (start - run.submitted_at.as_second()).max(0).unsigned_abs(),
            );
        }
        let goes_on = end >= period.end || run.role == Role::Current;
        sums.set(Sum::RunningAtEnd, (is_job && start < period.end && goes_on).into());

        // Each part is a difference of two running sums, so the parts add up to the whole exactly.
        let until = |time: i64, whole: u64| {
            let seconds = (time.min(end) - start).max(0).unsigned_abs();
            (u128::from(whole) * u128::from(seconds) / (end - start).max(1).unsigned_abs() as u128)
                as u64
        };
        let mut set_part = |sum: Sum, whole: u64| {
            sums.set(sum, until(period.end, whole).saturating_sub(until(period.start, whole)));
        };
        let over_time = |amount: u64| amount.saturating_mul(run.period.elapsed_seconds());
        let cpu_seconds = over_time(run.allocation.cpus());
        set_part(Sum::CpuSeconds, cpu_seconds);
        set_part(Sum::GpuSeconds, over_time(run.allocation.given.gpus()));
        let used = run.figures().used;
        if let Some(cpu_ms) = used.cpu_ms {
            set_part(Sum::MeasuredCpuSeconds, cpu_seconds);
            set_part(Sum::UsedCpuMs, cpu_ms);
            set_part(Sum::IdleCpuMs, cpu_seconds.saturating_mul(1000).saturating_sub(cpu_ms));
        }
        if let Some((given, peak)) = run.allocation.memory_bytes().zip(used.peak_bytes) {
            set_part(Sum::GivenMemory, over_time(given >> 20));
            set_part(Sum::PeakMemory, over_time(peak >> 20));
        }
        sums
    }
}

/// What the stored sums are kept apart by. An account or a partition that is not known is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key<'a> {
    pub user: &'a str,
    pub account: &'a str,
    pub cluster: &'a str,
    pub partition: &'a str,
}

impl<'a> Key<'a> {
    pub fn of(run: &'a Run) -> Self {
        // A job that no scheduler has accepted can name anything, and PostgreSQL limits a key's size.
        let short = |name: &'a Option<String>| {
            name.as_deref().map_or("", |name| &name[..name.floor_char_boundary(500)])
        };
        Self {
            user: &run.owner.name,
            account: short(&run.allocation.account),
            cluster: &run.cluster,
            partition: short(&run.allocation.partition),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Month,
    Day,
    /// Less than a day, which has no stored sums.
    Part,
}

/// A stretch of time within one day or one month.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub unit: Unit,
    /// The date on which the span begins.
    pub date: Date,
    pub seconds: Range<i64>,
}

impl Span {
    /// Returns the day or the month that a time is in.
    pub fn around(zone: &TimeZone, second: i64, unit: Unit) -> Option<Self> {
        let day = zone.to_datetime(Timestamp::from_second(second).ok()?).date();
        let (date, length) =
            if unit == Unit::Month { (day.first_of_month(), 1.month()) } else { (day, 1.day()) };
        let midnight = |date: Date| Some(zone.to_timestamp(date.into()).ok()?.as_second());
        let seconds = midnight(date)?..midnight(date.checked_add(length).ok()?)?;
        seconds.contains(&second).then_some(Self { unit, date, seconds })
    }

    /// Returns the number under which the sums are stored: 20261231 for a day, 20261200 for a month.
    pub fn number(&self) -> i64 {
        let day = if self.unit == Unit::Month { 0 } else { self.date.day() };
        i64::from(self.date.year()) * 10_000 + i64::from(self.date.month()) * 100 + i64::from(day)
    }

    pub fn ends_month(&self) -> bool {
        self.unit == Unit::Month || self.date == self.date.last_of_month()
    }

    /// Returns the days and the months whose sums a run adds to.
    pub fn of_run(zone: &TimeZone, run: &Run) -> Vec<Self> {
        let end = run.period.ended_at.as_second();
        let start = run.period.started_at.map_or(end, |at| at.as_second());
        let back = |unit| {
            let before = move |span: &Self| {
                Self::around(zone, Some(span.seconds.start - 1).filter(|at| *at >= start)?, unit)
            };
            std::iter::successors(Self::around(zone, end, unit), before).take(MAX_DAYS)
        };
        back(Unit::Day).chain(back(Unit::Month)).collect()
    }

    /// Divides a period into as few spans as possible, none longer than `longest`.
    pub fn cover(zone: &TimeZone, period: Range<i64>, longest: Unit) -> Vec<Self> {
        let from = |second: i64| {
            let fits = |span: &Self| span.seconds.start == second && span.seconds.end <= period.end;
            let day = Self::around(zone, second, Unit::Day).filter(|_| second < period.end)?;
            let seconds = second..day.seconds.end.min(period.end);
            let part = Self { unit: Unit::Part, seconds, date: day.date };
            let whole = [Self::around(zone, second, longest)?, day].into_iter().find(fits);
            Some(whole.unwrap_or(part))
        };
        std::iter::successors(from(period.start), |span| from(span.seconds.end)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::usage::Source;
    use crate::usage::fixtures::{reading, run};

    fn second(time: &str) -> i64 {
        time.parse::<Timestamp>().unwrap().as_second()
    }

    fn zone() -> TimeZone {
        TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()
    }

    #[test]
    fn run_across_an_edge_is_split_and_its_parts_add_up() {
        let run = Run { measured: Some(reading(Source::Wrapper, 101, 1024)), ..run(100, 400) };
        let [first, second, whole] = [0..200, 200..500, 0..500].map(|part| Sums::of(&run, &part));
        assert_eq!([first, second].map(|sums| sums.get(Sum::CpuSeconds)), [400, 800]);
        assert_eq!([first, second].map(|sums| sums.get(Sum::RunningAtEnd)), [1, 0]);
        assert_eq!([first, second].map(|sums| sums.outcomes()[&State::Completed]), [0, 1]);
        let mut both = first;
        both.add(&second, 1);
        both.set(Sum::RunningAtEnd, 0);
        assert_eq!(both, whole);
        assert_eq!(
            [Sum::UsedCpuMs, Sum::IdleCpuMs].map(|sum| whole.get(sum)),
            [101_000, 1_099_000]
        );
    }

    #[test]
    fn run_whose_use_is_unknown_has_hours_and_wastes_none() {
        let mut run = run(0, 100);
        run.period.suspended_seconds = 40;
        let sums = Sums::of(&run, &(0..200));
        let figures = [Sum::CpuSeconds, Sum::MeasuredCpuSeconds, Sum::IdleCpuMs];
        assert_eq!(figures.map(|sum| sums.get(sum)), [240, 0, 0]);
    }

    #[test]
    fn period_is_covered_by_whole_months_and_days_across_a_change_of_the_clocks() {
        let period = second("2026-02-27T12:00+01")..second("2026-04-02T06:00+02");
        let spans = Span::cover(&zone(), period.clone(), Unit::Month);
        let named: Vec<_> = spans.iter().map(|span| (span.unit, span.number())).collect();
        let expected = [
            (Unit::Part, 20260227),
            (Unit::Day, 20260228),
            (Unit::Month, 20260300),
            (Unit::Day, 20260401),
            (Unit::Part, 20260402),
        ];
        assert_eq!(named, expected);
        let seconds: i64 = spans.iter().map(|span| span.seconds.end - span.seconds.start).sum();
        assert_eq!(seconds, period.end - period.start);
    }

    #[test]
    fn run_counts_in_each_day_and_month_that_it_touches() {
        let run = run(second("2026-03-31T23:00+02"), second("2026-04-01T00:00+02"));
        let numbers: Vec<_> = Span::of_run(&zone(), &run).iter().map(Span::number).collect();
        assert_eq!(numbers, [20260401, 20260331, 20260400, 20260300]);
    }
}
