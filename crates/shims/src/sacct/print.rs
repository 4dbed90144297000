//! Chooses the rows that `sacct` prints of a job: those of its runs, and of their steps.

use std::ops::Range;

use jiff::Timestamp;
use onequeue_model::State;
use onequeue_model::usage::merge::AccountedRun;
use onequeue_model::usage::{Role, Step};

use super::entry::Entry;
use super::{Query, fields, step_fields};
use crate::size::is_over_limit;
use crate::{Id, JobRow, Origin, json};

/// The lines of an answer, in the order in which their jobs were read. A line is far smaller than
/// its job, so the job need not be kept in memory.
#[derive(Default)]
pub struct Lines {
    text: String,
    /// Each job's sort key, and the range of its lines in `text`.
    ranges: Vec<(SortKey, Range<usize>)>,
}

/// The submit time in seconds, and then the id.
type SortKey = (i64, (u64, Option<u32>));

impl Lines {
    pub fn is_over_limit(&self) -> bool {
        is_over_limit(&self.text)
    }
}

impl Query {
    /// Whether the run matches the filters, and was in one of the requested states at some time in the
    /// period.
    fn selects(&self, entry: &Entry<'_>) -> bool {
        let row = &entry.row;
        let submit = row.job.submitted_at;
        let start = row.started_at();
        let end = row.ended_at();
        let overlaps = |from: Timestamp, to: Option<Timestamp>| {
            from.as_second() <= self.until.as_second()
                && to.is_none_or(|to| to.as_second() >= self.since.as_second())
        };
        let has_ended = end.is_some_and(|at| overlaps(at, end));
        let is_requeued = entry.state_name() == "REQUEUED";
        let was = |state: &State| match state {
            State::Pending => overlaps(submit, start.or(end)),
            State::Running => start.is_some_and(|start| overlaps(start, end)),
            state => *state == row.state && has_ended && !is_requeued,
        };
        let was_any = |states: &Vec<State>| {
            states.iter().any(was) || (self.wants_requeued && is_requeued && has_ended)
        };
        let is_earlier = entry.run.is_some_and(|run| run.role == Role::Earlier);
        (self.shows_earlier_runs || !is_earlier)
            && self.filter.states.as_ref().map_or(overlaps(submit, end), was_any)
            && self.filter.matches_any_state(row)
    }

    /// Passes to `take` each of the job's runs that the command selects.
    fn each_entry(&self, row: &JobRow<'_>, mut take: impl FnMut(Entry<'_>)) {
        let is_earlier = |record: &&AccountedRun| {
            self.shows_earlier_runs && record.run.role == Role::Earlier && record.run.job.is_some()
        };
        let mut offer = |entry: Entry<'_>| {
            if self.selects(&entry) {
                take(entry);
            }
        };
        for record in row.runs.iter().filter(is_earlier) {
            let job = record.run.to_job(Some(row.job));
            offer(Entry::new(
                JobRow { job: &job, state: job.state, row: None, ..row.clone() },
                Some(record),
            ));
        }
        offer(Entry::new(row.clone(), row.latest_run()));
    }

    pub fn passes(&self, row: &JobRow<'_>) -> bool {
        let mut is_selected = false;
        self.each_entry(row, |_| is_selected = true);
        is_selected
    }

    fn add_line(&self, out: &mut String, value: impl Fn(&str) -> String) {
        self.table.row(out, |name, _| {
            let mut text = value(name);
            if fields::is_text(name) {
                self.table.sanitize(&mut text);
            }
            (text, if fields::is_untruncated(name) { None } else { Some("+") })
        });
    }

    fn add_entry(&self, mut entry: Entry<'_>, out: &mut String) {
        let now = self.style.now.timestamp();
        entry.row.window = self.is_truncated.then_some((self.since, self.until.min(now)));
        let named = Id::steps_of(self.ids.as_deref(), &entry.row);
        let is_asked = |step: &&Step| {
            let [start, end] =
                [step.period.started_at, Some(step.period.ended_at)].map(json::seconds);
            let is_in_period =
                start <= self.until.as_second() && (end == 0 || end >= self.since.as_second());
            self.shows_steps
                && is_in_period
                && named.as_ref().is_none_or(|ids| ids.contains(&&*step.id))
        };
        let steps = entry.steps.iter().filter(is_asked);
        if self.is_json {
            return json::push_all(out, [json::accounting::record(&entry, steps, now)]);
        }
        if named.is_none() {
            self.add_line(out, |name| fields::value(name, &entry, &self.style));
        }
        steps.for_each(|step| {
            self.add_line(out, |name| step_fields::value(name, &entry, step, &self.style))
        });
    }

    /// Adds rows that have passed the filter. The waiting tasks of one array must come in one call.
    pub fn add(&self, rows: Vec<JobRow<'_>>, lines: &mut Lines) {
        for row in JobRow::gather(rows) {
            if lines.is_over_limit() {
                return;
            }
            let start = lines.text.len();
            self.each_entry(&row, |entry| self.add_entry(entry, &mut lines.text));
            let key = (row.job.submitted_at.as_second(), row.sort_key());
            lines.ranges.push((key, start..lines.text.len()));
        }
    }

    pub fn add_script(&self, row: &JobRow<'_>, script: &[u8], out: &mut String) {
        if self.table.has_header {
            *out += &format!("Batch Script for {}\n{}\n", row.id(), "-".repeat(80));
        }
        if !is_over_limit(out) {
            *out += &String::from_utf8_lossy(script);
        }
    }

    pub fn print(&self, mut lines: Lines, origin: &Origin) -> String {
        if lines.is_over_limit() {
            return lines.text;
        }
        lines.ranges.sort_by_key(|(key, _)| *key);
        let mut out = String::new();
        if !self.is_json {
            self.table.header(&mut out);
        }
        out.reserve_exact(lines.text.len());
        out.extend(lines.ranges.into_iter().filter_map(|(_, range)| lines.text.get(range)));
        if self.is_json { json::document("jobs", &out, &["sacct"], origin, None) } else { out }
    }
}
