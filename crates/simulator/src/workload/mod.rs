//! The jobs to simulate, from the Standard Workload Format, `sacct` or a spreadsheet.

mod cells;
mod columns;
mod numbers;
mod swf;
mod table;

use onequeue_model::{Problem, Resources};

pub const MAX_BYTES: u64 = 512 << 20;
const MAX_JOBS: usize = 2_000_000;
/// The upper limit of any time or duration: about 300 years.
const MAX_SECONDS: i64 = 10_000_000_000;
/// If the first submit time is later than this, the times are taken as seconds since 1970.
const EPOCH_LIKE: i64 = 500_000_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TraceJob {
    pub id: String,
    pub line: u64,
    pub user: String,
    /// In seconds from the start.
    pub submit: i64,
    /// How many seconds the job runs if nothing stops it.
    pub runtime: i64,
    pub resources: Resources,
    /// Whether the partition is only a number from a trace. Such a number is ignored unless a
    /// partition has it as its name.
    pub any_partition: bool,
    pub qos: Option<String>,
    pub requeue: Option<bool>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Workload {
    /// In the file's order.
    pub jobs: Vec<TraceJob>,
    /// The number of records of jobs that never ran, and so have no run time.
    pub skipped: usize,
}

/// An error in one line of a workload.
struct LineError {
    line: u64,
    message: String,
    hint: &'static str,
}

impl LineError {
    fn new(line: u64, message: String, hint: &'static str) -> Self {
        Self { line, message, hint }
    }
}

impl Workload {
    pub fn read(file: &str, text: &str) -> Result<Self, Problem> {
        let mut workload = Self::default();
        let mut take = |job: Option<TraceJob>| match job {
            Some(job) if workload.jobs.len() == MAX_JOBS => Err(LineError::new(
                job.line,
                format!("the jobs pass the limit of {MAX_JOBS}"),
                "simulate a shorter period",
            )),
            job => {
                workload.skipped += usize::from(job.is_none());
                workload.jobs.extend(job);
                Ok(())
            }
        };
        let text = if text.contains('\n') {
            text.into()
        } else {
            std::borrow::Cow::from(text.replace('\r', "\n"))
        };
        let read = if swf::is_swf(&text) {
            swf::read(&text, &mut take)
        } else {
            table::read(&text, &mut take)
        };
        read.map_err(|LineError { line, message, hint }| {
            Problem::new(message, hint).at(format_args!("{file}:{line}"))
        })?;
        let first = workload.jobs.iter().map(|job| job.submit).min();
        let first = first.ok_or_else(|| {
            Problem::new("it has no job that ran", "add a line for each job").at(file)
        })?;
        if first > EPOCH_LIKE {
            workload.jobs.iter_mut().for_each(|job| job.submit -= first);
        }
        Ok(workload)
    }
}

#[cfg(test)]
mod tests;
