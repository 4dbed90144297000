//! Writes a report as CSV.

use onequeue_model::text::printable;
use onequeue_model::usage::totals::OUTCOMES;

use crate::{Report, ReportRow};

type Figure = (&'static str, fn(&ReportRow) -> Option<f64>);

const FIGURES: [Figure; 9] = [
    ("jobs", |row| Some(row.jobs as f64)),
    ("cpu_hours", |row| Some(row.cpu_hours)),
    ("gpu_hours", |row| Some(row.gpu_hours)),
    ("measured_cpu_hours", |row| Some(row.measured_cpu_hours)),
    ("used_cpu_hours", |row| row.used_cpu_hours),
    ("wasted_cpu_hours", |row| row.wasted_cpu_hours),
    ("cpu_efficiency", |row| row.cpu_efficiency),
    ("memory_efficiency", |row| row.memory_efficiency),
    ("mean_wait_seconds", |row| row.mean_wait_seconds),
];

/// A spreadsheet runs a cell that starts with one of these signs, unless an apostrophe comes first. In
/// many countries it also starts a new cell at each semicolon.
fn as_text(name: &str) -> String {
    let guard =
        |part: &str| match part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']) {
            true => format!("'{part}"),
            false => part.to_owned(),
        };
    printable(name).split(';').map(guard).collect::<Vec<_>>().join(";")
}

impl Report {
    /// A figure that is not known has an empty cell. There is no row for the total.
    pub fn to_csv(&self) -> String {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let names =
            FIGURES.map(|(name, _)| name).into_iter().chain(OUTCOMES.map(|state| state.as_str()));
        // Writing to memory does not fail.
        let _ = writer.write_record(self.by.iter().map(String::as_str).chain(names));
        for row in &self.rows {
            let key =
                |name| as_text(row.key.get(name).and_then(Option::as_deref).unwrap_or_default());
            let figures = FIGURES
                .map(|(_, figure)| figure(row).map(|value| value.to_string()).unwrap_or_default());
            let counts = OUTCOMES.map(|state| row.outcomes.get(&state).unwrap_or(&0).to_string());
            let _ = writer.write_record(self.by.iter().map(key).chain(figures).chain(counts));
        }
        String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn name_that_a_spreadsheet_would_run_stays_text() {
        let names = ["chem", "=1+1", " @x", "a;-2", "\t+1", "a-b"];
        assert_eq!(names.map(as_text), ["chem", "'=1+1", "' @x", "a;'-2", "\\t+1", "a-b"]);
    }
}
