//! Plots a report's figures by day or by month.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use onequeue_api::{Report, ReportRow};
use onequeue_model::text::{hours, span};

use super::plot::{Axis, Plot, Series};

/// A longer period than this is plotted by month.
const MAX_DAYS: i64 = 120;
/// A plot goes back at least this far from the period's last day, if the period does.
const MIN_DAYS: i64 = 6;

/// Returns the report column that suits the period's length.
pub(super) fn unit_for(report: &Report) -> &'static str {
    let days = report.until.duration_since(report.since).as_hours() / 24;
    if days > MAX_DAYS { "month" } else { "day" }
}

fn day_number(date: Date) -> f64 {
    date.duration_since(Date::ZERO).as_hours() as f64 / 24.0
}

/// Returns a row's first day, and the day after its last.
fn days_of(row: &ReportRow) -> Option<(Date, Date)> {
    let (first, length): (Date, _) = match row.key.first_key_value()? {
        (unit, Some(day)) if unit == "day" => (day.parse().ok()?, 1.day()),
        (_, month) => (format!("{}-01", month.as_ref()?).parse().ok()?, 1.month()),
    };
    Some((first, first.checked_add(length).ok()?))
}

/// `report` is by day or by month alone.
pub(super) fn plots(report: &Report, zone: &TimeZone) -> Vec<Plot> {
    let [first, last] =
        [report.since, report.until].map(|at: Timestamp| zone.to_datetime(at).date());
    // The time before the first job is left out, so that a short history fills the plot.
    let earliest = report.rows.first().and_then(days_of).map_or(last, |(day, _)| day);
    let first = first.max(earliest.min(last.saturating_sub(MIN_DAYS.days())));
    let labels = [first, last].map(|date| date.to_string());
    let axis = Axis { range: day_number(first)..day_number(last) + 1.0, labels };
    let series = |name, figure: fn(&ReportRow) -> Option<f64>| {
        let level = |row| {
            let (first, next) = days_of(row)?;
            Some((day_number(first)..day_number(next), figure(row)?))
        };
        Series { name, levels: report.rows.iter().filter_map(level).collect() }
    };
    let alone = |series| [series, Series { name: "", levels: Vec::new() }];
    let cpus =
        [series("Used", |row| row.used_cpu_hours), series("Allocated", |row| Some(row.cpu_hours))];
    let completed = |row: &ReportRow| {
        row.outcomes.get(&onequeue_model::State::Completed).map(|count| *count as f64)
    };
    let jobs = [series("Completed", completed), series("All", |row| Some(row.jobs as f64))];
    let gpus = alone(series("Allocated", |row| Some(row.gpu_hours)));
    let waits = alone(series("From submit to start", |row| row.mean_wait_seconds));
    let plots = [
        Plot::new("CPU hours", &axis, cpus, hours),
        Plot::new("GPU hours", &axis, gpus, hours),
        Plot::new("Jobs", &axis, jobs, crate::text::number),
        Plot::new("Mean wait", &axis, waits, |seconds| span(seconds.ceil() as u64)),
    ];
    plots.into_iter().flatten().collect()
}
