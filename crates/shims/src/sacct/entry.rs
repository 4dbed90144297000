//! What sacct prints as one job: a row, with the usage and the steps of that row's run.

use std::borrow::Cow;

use onequeue_model::State;
use onequeue_model::usage::merge::AccountedRun;
use onequeue_model::usage::{Period, Run, Step, Tres, Used};

use crate::JobRow;
use crate::style::clock;

pub(crate) struct Entry<'a> {
    pub row: JobRow<'a>,
    /// `None` if the job has not run, or the command shows nothing of runs.
    pub run: Option<&'a Run>,
    pub steps: Cow<'a, [Step]>,
}

/// Returns the statistics that Slurm would give for a step with one task.
fn statistics(used: Used) -> impl Iterator<Item = (String, String)> {
    let cpu = used.cpu_ms.map(|time| format!("cpu={}", clock((time / 1000).cast_signed())));
    // Slurm counts whole kilobytes, and tools expect that unit.
    let memory = used.peak_bytes.map(|bytes| format!("mem={}", bytes >> 10 << 10));
    let list = cpu.into_iter().chain(memory).collect::<Vec<_>>().join(",");
    let names = ["Ave", "Max", "Min", "Tot"].into_iter().filter(|_| !list.is_empty());
    names.map(|name| (format!("TRESUsageIn{name}"), list.clone())).collect::<Vec<_>>().into_iter()
}

/// Returns the steps of a run of which no scheduler has recorded any. Only the whole run is measured. Its
/// figures are those of step 0 if the script called srun, and otherwise those of the script.
fn own_steps(row: &JobRow<'_>, run: &Run) -> Vec<Step> {
    let state = match run.state {
        None if !row.job.state.is_final() => "RUNNING",
        None | Some(State::Timeout | State::Preempted) => "CANCELLED",
        Some(state) => crate::select::state_words(state).0,
    };
    let given = [Tres::CPUS, Tres::GPUS, Tres::MEMORY, Tres::NODES];
    let batch = Step {
        id: "batch".to_owned(),
        name: "batch".to_owned(),
        state: state.to_owned(),
        exit_code: run.exit_code,
        is_by_signal: run.is_by_signal,
        period: match state {
            "RUNNING" => Period { ended_at: Default::default(), ..run.period },
            _ => run.period,
        },
        nodes: row.batch_host().map(str::to_owned),
        tasks: Some(1),
        given: given.into_iter().map(|name| (name, run.allocation.given.get(name))).collect(),
        ..Step::default()
    };
    let used = run.figures().used;
    let measured = Step { used, fields: statistics(used).collect(), ..batch.clone() };
    match run.measured.is_some_and(|reading| reading.has_steps) {
        true => vec![batch, Step { id: "0".to_owned(), name: "srun".to_owned(), ..measured }],
        false => vec![measured],
    }
}

fn is_later_part(run: &Run) -> bool {
    let part = run.native_id.as_deref().and_then(|id| id.split_once('+'));
    part.is_some_and(|(_, offset)| offset != "0")
}

/// When a signal kills the script, the wrapper exits with a code, and Slurm records the batch step as
/// failed. Without the wrapper, it would have recorded the signal.
fn with_signal<'a>(run: &Run, steps: &'a [Step]) -> Cow<'a, [Step]> {
    let mut steps = Cow::from(steps);
    let is_failed_script = |step: &Step| step.id == "batch" && step.state == "FAILED";
    if let Some(index) = steps.iter().position(is_failed_script).filter(|_| run.is_by_signal) {
        let step = &mut steps.to_mut()[index];
        (step.state, step.exit_code, step.is_by_signal) =
            ("CANCELLED".to_owned(), run.exit_code, true);
    }
    steps
}

impl<'a> Entry<'a> {
    pub fn new(row: JobRow<'a>, record: Option<&'a AccountedRun>) -> Self {
        let steps = match record {
            Some(AccountedRun { run, steps, .. }) if !steps.is_empty() => with_signal(run, steps),
            // Slurm has no step for the later parts of a heterogeneous job.
            Some(AccountedRun { run, .. }) if is_later_part(run) => Cow::default(),
            Some(AccountedRun { run, .. }) if run.period.started_at.is_some() => {
                own_steps(&row, run).into()
            }
            _ => Cow::default(),
        };
        Self { row, run: record.map(|record| &record.run), steps }
    }

    /// Returns the sum over the steps, as Slurm gives it for the job.
    pub fn used(&self) -> Used {
        onequeue_slurm_syntax::replies::usage::used_by(self.steps.iter().map(|step| step.used))
    }

    /// Returns one of the fields that accounting gave for the run.
    pub fn recorded(&self, name: &str) -> Option<&'a str> {
        self.run?.fields.get(name).map(String::as_str)
    }

    pub fn state_name(&self) -> &'static str {
        match self.run.filter(|run| run.role == onequeue_model::usage::Role::Earlier) {
            Some(Run { state: None, .. }) => "REQUEUED",
            Some(Run { state: Some(State::Preempted), .. }) => "PREEMPTED",
            _ => self.row.state_name(),
        }
    }

    /// Returns the resources that the job was given, or that it asked for.
    pub fn tres(&self, is_given: bool) -> Tres {
        let of_job = Tres::parse(&self.row.tres());
        match self.run.map(|run| &run.allocation) {
            Some(allocation) if is_given || allocation.requested.is_empty() => {
                allocation.given.clone().or(&of_job)
            }
            Some(allocation) => allocation.requested.clone().or(&allocation.given),
            None => of_job,
        }
    }

    pub fn suspended_seconds(&self) -> i64 {
        self.run.map_or(0, |run| run.period.suspended_seconds.cast_signed())
    }

    pub fn elapsed(&self, now: jiff::Timestamp) -> i64 {
        (self.row.elapsed(now) - self.suspended_seconds()).max(0)
    }

    /// Returns a step's start and end, within the period that `--truncate` leaves.
    pub fn times_of(&self, step: &Step) -> [Option<jiff::Timestamp>; 2] {
        let end = Some(step.period.ended_at).filter(|end| end.as_second() > 0);
        [
            step.period.started_at.map(|at| self.row.within_window(at)),
            self.row.end_within_window(end),
        ]
    }

    pub fn elapsed_in(&self, step: &Step, now: jiff::Timestamp) -> i64 {
        let [start, end] = self.times_of(step);
        let seconds = start.map_or(0, |start| end.unwrap_or(now).as_second() - start.as_second());
        (seconds - step.period.suspended_seconds.cast_signed()).max(0)
    }
}

/// Returns a step's exit code and signal.
pub(crate) fn exit_of(step: &Step) -> (i32, i32) {
    match step.exit_code {
        _ if step.state == "OUT_OF_MEMORY" => (0, 125),
        Some(code @ 129..) if step.is_by_signal => (0, code - 128),
        code => (code.unwrap_or(0), 0),
    }
}
