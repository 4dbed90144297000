//! The jobs to simulate, from the Standard Workload Format, `sacct` or a spreadsheet.

mod cells;
mod columns;
mod numbers;
mod swf;
mod table;

use onequeue_model::{Problem, Resources};

pub const MAX_BYTES: u64 = 512 << 20;
const MAX_JOBS: usize = 2_000_000;
/// For any time or duration: about 300 years.
const MAX_SECONDS: i64 = 10_000_000_000;
/// A first submit after so many seconds is a date.
const EPOCH_LIKE: i64 = 500_000_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Work {
    pub id: String,
    pub line: u64,
    pub user: String,
    /// In seconds from the start.
    pub submit: i64,
    /// How long it runs if nothing stops it.
    pub runtime: i64,
    pub resources: Resources,
    /// Its partition is a number of the trace's, which counts only where one has that name.
    pub any_partition: bool,
    pub qos: Option<String>,
    pub requeue: Option<bool>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Workload {
    /// In the file's order.
    pub jobs: Vec<Work>,
    /// Records of jobs that never ran, and so have no length.
    pub skipped: usize,
}

/// A line, what is wrong with it, and the hint.
struct Fault(u64, String, &'static str);

impl Workload {
    pub fn read(file: &str, text: &str) -> Result<Self, Problem> {
        let mut workload = Self::default();
        let mut take = |work: Option<Work>| match work {
            Some(work) if workload.jobs.len() == MAX_JOBS => Err(Fault(
                work.line,
                format!("the jobs pass the limit of {MAX_JOBS}"),
                "simulate a shorter period",
            )),
            work => {
                workload.skipped += usize::from(work.is_none());
                workload.jobs.extend(work);
                Ok(())
            }
        };
        let text = if text.contains('\n') {
            text.into()
        } else {
            std::borrow::Cow::from(text.replace('\r', "\n"))
        };
        let read = if swf::is_meant(&text) {
            swf::read(&text, &mut take)
        } else {
            table::read(&text, &mut take)
        };
        read.map_err(|Fault(line, why, hint)| {
            Problem::new(why, hint).at(format_args!("{file}:{line}"))
        })?;
        let first = workload.jobs.iter().map(|work| work.submit).min();
        let first = first.ok_or_else(|| {
            Problem::new("it has no job that ran", "add a line for each job").at(file)
        })?;
        if first > EPOCH_LIKE {
            workload.jobs.iter_mut().for_each(|work| work.submit -= first);
        }
        Ok(workload)
    }
}

#[cfg(test)]
mod tests;
