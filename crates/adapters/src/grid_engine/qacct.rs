//! Parses `qacct -j`, and picks an attempt's own record from those of every job that had its id.

use std::collections::HashMap;

use jiff::Timestamp;
use onequeue_model::{Ending, Record};

use super::{name, qstat};
use crate::capabilities::AccountingQuery;
use crate::qsub::units;

/// The record of one launch.
pub(super) struct Run<'a>(HashMap<&'a str, &'a str>);

/// Returns the records by native id, oldest first.
pub(super) fn parse(output: &str) -> HashMap<String, Vec<Run<'_>>> {
    let mut runs: Vec<Run<'_>> = Vec::new();
    for line in output.lines() {
        if line.starts_with("==========") {
            runs.push(Run(HashMap::new()));
        } else if let Some((run, (key, value))) = runs.last_mut().zip(line.split_once(' ')) {
            run.0.entry(key).or_insert(value.trim());
        }
    }
    let mut by_id = HashMap::<_, Vec<_>>::new();
    for run in runs.into_iter().filter(|run| matches!(run.text("pe_taskid"), "" | "NONE")) {
        let native_id = qstat::native_id(run.text("jobnumber"), run.number("taskid"));
        by_id.entry(native_id).or_default().push(run);
    }
    by_id
}

impl Run<'_> {
    pub fn text(&self, key: &str) -> &str {
        self.0.get(key).copied().unwrap_or_default()
    }

    pub fn number(&self, key: &str) -> Option<i32> {
        self.text(key).split_whitespace().next()?.parse().ok()
    }

    pub fn time(&self, key: &str) -> Option<Timestamp> {
        units::time(self.text(key))
    }

    pub fn asked(&self, resource: &str) -> Option<&str> {
        let request = self.0.get("category").or(self.0.get("submit_cmd_line"))?;
        let mut items = request.split([' ', ',']);
        items.find_map(|item| item.strip_prefix(resource)?.strip_prefix('='))
    }

    /// After these failures the job is back in the queue, if only in the error state.
    pub fn left_job_queued(&self) -> bool {
        matches!(self.number("failed"), Some(1..=11 | 24..=36 | 38))
    }

    fn is_of(&self, attempt: &AccountingQuery) -> bool {
        if let (Some(own), (_, Some(token))) = (&attempt.token, name::split(self.text("jobname"))) {
            return *own == token;
        }
        let Some((stamp, known)) = self.time("qsub_time").zip(attempt.native_submit) else {
            return false;
        };
        // Requeueing one task renews the submit time of the tasks that still run.
        let ran_then = || self.time("end_time").is_some_and(|end| end > known);
        stamp == known || ((*attempt.submitted.start()..known).contains(&stamp) && ran_then())
    }

    /// Grid Engine has one failure code for every limit, so the job's usage must show which limit
    /// was reached.
    fn limit_reached(&self) -> Option<Ending> {
        let limit = self.asked("h_rt");
        let took = units::seconds(self.text("ru_wallclock"));
        let times = limit.and_then(units::seconds).zip(took);
        let slots = self.text("slots").parse().unwrap_or(1);
        let limit = self.asked("h_vmem").and_then(units::megabytes);
        let sizes = limit.zip(units::megabytes(self.text("maxvmem")));
        if times.is_some_and(|(limit, took)| took.saturating_add(1) >= limit) {
            return Some(Ending::Timeout);
        }
        sizes
            .filter(|(each, used)| *used >= each.saturating_mul(slots))
            .map(|_| Ending::OutOfMemory)
    }

    pub fn record(&self) -> Option<Record> {
        let failed = self.number("failed")?;
        let exit_code = self.number("exit_status")?;
        let words = self.text("failed").split_once(':').map(|(_, words)| words.trim().to_owned());
        let (ending, detail) = match (failed, exit_code) {
            (0, 0) => (Ending::Completed, None),
            (0, _) => (Ending::Failed, None),
            // The job was migrated or rescheduled, so its end is in a later record or in none.
            (24 | 25, _) => return None,
            (37, _) if let Some(ending) = self.limit_reached() => (ending, None),
            // Open Cluster Scheduler has no code for a limit, and names the daemon that enforced it.
            (100, _)
                if matches!(
                    self.text("deleted_by").split_once('@'),
                    Some(("execd" | "qmaster", _))
                ) && let Some(ending) = self.limit_reached() =>
            {
                (ending, None)
            }
            (100, 129..) => {
                let signal = exit_code - 128;
                (Ending::Failed, Some(format!("killed by signal {signal}, from qdel or elsewhere")))
            }
            _ => (Ending::Failed, words),
        };
        Some(Record {
            is_by_signal: false,
            launch_failed: false,
            ending,
            exit_code: Some(exit_code),
            started_at: self.time("start_time"),
            ended_at: self.time("end_time"),
            detail,
            may_requeue: self.left_job_queued(),
            hides_cancel: failed != 37,
        })
    }
}

/// Returns the attempt's last record. `runs` are the records of every job that has had its native
/// id.
pub(super) fn last_record(runs: &[Run<'_>], attempt: &AccountingQuery) -> Option<Record> {
    let mut last: Option<&Run<'_>> = None;
    for run in runs.iter().filter(|run| run.text("owner") == attempt.owner.name) {
        // The launch after a requeue has a new submit time, which no listing may have shown.
        let follows = |earlier: &Run<'_>| {
            earlier.left_job_queued() && earlier.text("jobname") == run.text("jobname")
        };
        if run.is_of(attempt) || last.is_some_and(follows) {
            last = Some(run);
        }
    }
    last?.record()
}
