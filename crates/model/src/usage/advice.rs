//! Compares what runs used with what they were given, and suggests a request that suits them.
//!
//! A smaller request is suggested only after runs that completed, since any other run may have stopped
//! before its peak.

use super::{Run, Sample, Source};
use crate::State;
use crate::text::{counted, size, span};

/// A scheduler samples memory every 30 s or so. In a shorter run than this, the samples prove little.
const FEW_SAMPLES_SECONDS: u64 = 120;
/// In a shorter run than this, the start-up outweighs the work.
const SHORT_RUN_SECONDS: u64 = 3;
const MIN_MEMORY_SAVING_MB: u64 = 128;
const MIN_MINUTES: u64 = 10;
/// Slurm gives a job this time limit when it has none.
const YEAR_SECONDS: u64 = 365 * 86_400;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Advice {
    /// Sentences without a capital letter or a full stop.
    pub lines: Vec<String>,
    /// The values for `--mem`, `--cpus-per-task` and `--time`.
    pub memory: Option<String>,
    pub cpus: Option<u64>,
    pub minutes: Option<u64>,
}

/// What the advice needs to know besides the runs.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    /// The runs are those of an array's tasks.
    pub is_array: bool,
    /// No other run of the job or the array is yet to end, or was left out.
    pub is_complete: bool,
    /// The job has one task, so `--cpus-per-task` sets all its CPUs.
    pub has_one_task: bool,
    /// The job asks for memory with `--mem-per-cpu`, which cannot be given beside `--mem`.
    pub has_memory_per_cpu: bool,
    /// The job's runs before the last one.
    pub earlier: &'a [Run],
    pub samples: &'a [Sample],
}

/// Rounds up to hundreds of megabytes, or from 2 GB on to gigabytes.
fn rounded(megabytes: u64) -> u64 {
    let unit = if megabytes > 2000 { 1024 } else { 100 };
    megabytes.max(1).div_ceil(unit).saturating_mul(unit)
}

fn memory_value(megabytes: u64) -> String {
    match megabytes % 1024 {
        0 => format!("{}G", megabytes / 1024),
        _ => format!("{megabytes}M"),
    }
}

fn time_option(minutes: u64) -> String {
    format!("--time={}:{:02}:00", minutes / 60, minutes % 60)
}

fn megabytes_per_node(run: &Run) -> Option<u64> {
    Some((run.allocation.memory_bytes()? >> 20) / run.allocation.node_count())
}

fn has_few_samples(run: &Run) -> bool {
    matches!(run.figures().memory_source, Some(Source::Sacct | Source::Pbs))
        && run.measured.is_none()
        && run.period.elapsed_seconds() < FEW_SAMPLES_SECONDS
}

/// Returns the megabytes that the run needed on each node, if its figures can tell.
fn needed_megabytes(run: &Run) -> Option<u64> {
    let used = run.figures().used;
    let on_one_node = used.peak_bytes.filter(|_| run.allocation.node_count() == 1);
    let needed = used.peak_bytes.and(on_one_node.max(used.limited_bytes));
    needed.filter(|_| !has_few_samples(run)).map(|bytes| bytes.div_ceil(1 << 20))
}

/// Returns how many CPUs were busy on average.
fn busy_cpus(run: &Run) -> Option<f64> {
    Some(run.figures().cpu_efficiency? * run.allocation.cpus() as f64)
}

/// Returns the most CPUs that were busy between any two samples.
fn busiest(samples: &[Sample]) -> f64 {
    let rate = |[Sample(from, before, _), Sample(to, after, _)]: &[Sample; 2]| {
        after.saturating_sub(*before) as f64 / 1000.0 / to.saturating_sub(*from).max(1) as f64
    };
    samples.array_windows().map(rate).fold(0.0, f64::max)
}

struct Adviser<'a> {
    runs: &'a [&'a Run],
    context: Context<'a>,
    advice: Advice,
}

impl Adviser<'_> {
    fn subject(&self, superlative: &str) -> String {
        if self.context.is_array { format!("its {superlative} task") } else { "it".to_owned() }
    }

    fn may_shrink(&self) -> bool {
        self.context.is_complete && self.runs.iter().all(|run| run.state == Some(State::Completed))
    }

    fn was_one_whole_run(&self) -> bool {
        self.may_shrink() && self.context.earlier.is_empty()
    }

    /// Returns one of the runs that a limit ended, and the start of a sentence about them all.
    fn ended_by(&self, state: State, verb: &str) -> Option<(&Run, String)> {
        let stopped = self.runs.iter().filter(|run| run.state == Some(state));
        let words = match (self.context.is_array, stopped.clone().count()) {
            (false, _) => format!("it was {verb} at its"),
            (true, 1) => format!("1 task was {verb} at its"),
            (true, count) => format!("{count} tasks were {verb} at their"),
        };
        Some((*stopped.clone().next()?, words))
    }

    /// Advises this much memory, and returns the option for it.
    fn advise_memory(&mut self, megabytes: u64) -> String {
        let value = self.advice.memory.insert(memory_value(megabytes));
        let instead =
            if self.context.has_memory_per_cpu { " in place of --mem-per-cpu" } else { "" };
        format!("--mem={value}{instead}")
    }

    fn memory(&mut self) -> Option<()> {
        if let Some((run, words)) = self.ended_by(State::OutOfMemory, "killed") {
            let limit = megabytes_per_node(run)?;
            let option = self.advise_memory(limit.saturating_mul(2));
            let line = format!("{words} {} limit of memory; try {option}", size(limit << 20));
            self.advice.lines.push(line);
            return None;
        }
        // The last run may have resumed from a checkpoint, after the part that needs the most.
        let runs = self.runs.iter().copied().chain(self.context.earlier);
        let run = runs.clone().max_by_key(|run| run.figures().used.peak_bytes)?;
        let peak = size(run.figures().used.peak_bytes?);
        let given = run.allocation.memory_bytes().map(|bytes| format!(" of {}", size(bytes)));
        let given = given.unwrap_or(" of memory".to_owned());
        let mut line = format!("{} used {peak}{given}", self.subject("largest"));
        let needs: Option<Vec<u64>> = runs.map(needed_megabytes).collect();
        let enough =
            needs.and_then(|all| all.into_iter().max()).map(|most| rounded(most + most / 5));
        match enough.zip(megabytes_per_node(run)) {
            _ if has_few_samples(run) => {
                line += ", or more: the scheduler took few samples of so short a run";
            }
            Some((enough, limit))
                if self.may_shrink() && enough + MIN_MEMORY_SAVING_MB.max(limit / 4) <= limit =>
            {
                line += &format!("; {} would do", self.advise_memory(enough));
            }
            Some((enough, limit)) if needed_megabytes(run) > Some(limit) => {
                line +=
                    &format!(", which is over its limit; ask for {}", self.advise_memory(enough));
            }
            _ => {}
        }
        self.advice.lines.push(line);
        None
    }

    fn cpus(&mut self) -> Option<()> {
        let rates = self.runs.iter().filter_map(|run| Some((busy_cpus(run)?, *run)));
        let (busy, run) = rates.clone().max_by(|(a, _), (b, _)| a.total_cmp(b))?;
        if run.period.elapsed_seconds() < SHORT_RUN_SECONDS {
            return None;
        }
        let cpus = run.allocation.cpus();
        let subject = self.subject("busiest");
        let mut line = format!("{subject} kept {busy:.1} of {} busy", counted(cpus, "CPU"));
        // Times in whole seconds make the rate a little uncertain.
        let enough = (busy.max(busiest(self.context.samples)) - 0.25).ceil().max(1.0) as u64;
        let is_known = rates.count() == self.runs.len();
        if self.was_one_whole_run() && is_known && self.context.has_one_task && enough <= cpus / 2 {
            line += &format!("; --cpus-per-task={enough} would do");
            self.advice.cpus = Some(enough);
        }
        self.advice.lines.push(line);
        None
    }

    fn time(&mut self) -> Option<()> {
        let (line, minutes) = match self.ended_by(State::Timeout, "stopped") {
            Some((run, words)) => {
                let limit = run.allocation.limit_seconds()?;
                let option = time_option(limit / 30);
                (format!("{words} time limit of {}; try {option}", span(limit)), limit / 30)
            }
            None => {
                let run = self.runs.iter().max_by_key(|run| run.period.elapsed_seconds())?;
                let took = run.period.elapsed_seconds();
                let enough = (took + took / 2).div_ceil(60 * MIN_MINUTES).max(1) * MIN_MINUTES;
                let is_far_off = |limit: &u64| {
                    self.was_one_whole_run() && (enough * 60 * 3..YEAR_SECONDS).contains(limit)
                };
                let limit = span(run.allocation.limit_seconds().filter(is_far_off)?);
                let subject = self.subject("longest");
                let option = time_option(enough);
                (format!("{subject} ran for {} of {limit}; {option} would do", span(took)), enough)
            }
        };
        self.advice.lines.push(line);
        self.advice.minutes = Some(minutes);
        None
    }
}

/// Advises on a job's last run, or on the last runs of an array's tasks.
pub fn advise(runs: &[Run], context: Context<'_>) -> Advice {
    let runs: Vec<&Run> = runs.iter().filter(|run| run.period.started_at.is_some()).collect();
    let mut adviser = Adviser { runs: &runs, context, advice: Advice::default() };
    adviser.memory();
    adviser.cpus();
    adviser.time();
    adviser.advice
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::usage::fixtures::{reading, run};

    const JOB: Context<'static> = Context {
        is_array: false,
        is_complete: true,
        has_one_task: true,
        has_memory_per_cpu: false,
        earlier: &[],
        samples: &[],
    };

    fn measured(cpu_seconds: u64, megabytes: u64) -> Run {
        Run { measured: Some(reading(Source::Wrapper, cpu_seconds, megabytes)), ..run(0, 100) }
    }

    #[test]
    fn job_that_completed_is_told_the_request_that_would_do() {
        let advice = advise(&[measured(98, 308)], JOB);
        let lines = [
            "it used 308 MB of 4 GB; --mem=400M would do",
            "it kept 1.0 of 4 CPUs busy; --cpus-per-task=1 would do",
            "it ran for 1 min of 10 h; --time=0:10:00 would do",
        ];
        assert_eq!(advice.lines, lines);
        assert_eq!(
            (advice.memory.unwrap(), advice.cpus, advice.minutes),
            ("400M".into(), Some(1), Some(10))
        );
    }

    #[test]
    fn requeued_job_is_sized_by_its_highest_peak_and_keeps_its_cpus_and_time() {
        let earlier = &[Run { state: None, ..measured(1, 410) }];
        let advice = advise(&[measured(1, 3)], Context { earlier, ..JOB });
        assert_eq!(advice.lines[0], "it used 410 MB of 4 GB; --mem=500M would do");
        assert_eq!((advice.cpus, advice.minutes), (None, None));
    }

    #[test]
    fn job_that_got_away_with_more_memory_than_it_had_is_told_to_ask_for_it() {
        let advice = advise(&[measured(1, 5120)], Context { has_memory_per_cpu: true, ..JOB });
        let line = "it used 5 GB of 4 GB, which is over its limit; ask for --mem=6G in place of --mem-per-cpu";
        assert_eq!(advice.lines[0], line);
    }

    #[test]
    fn job_that_a_limit_ended_is_told_to_double_it_and_to_lower_nothing() {
        let ended = |state| advise(&[Run { state: Some(state), ..measured(98, 308) }], JOB);
        let killed = ended(State::OutOfMemory);
        assert_eq!(killed.lines[0], "it was killed at its 4 GB limit of memory; try --mem=8G");
        assert_eq!((killed.cpus, killed.minutes), (None, None));
        let stopped = ended(State::Timeout);
        assert_eq!(
            stopped.lines[2],
            "it was stopped at its time limit of 10 h; try --time=20:00:00"
        );
        assert_eq!((stopped.memory, ended(State::Failed).memory), (None, None));
    }

    #[test]
    fn nothing_is_lowered_on_figures_that_may_have_missed_the_peak() {
        assert_eq!(advise(&[run(0, 30_000)], JOB), Advice::default());
        let sampled = Run { accounted: Some(reading(Source::Sacct, 98, 8)), ..run(0, 100) };
        assert_eq!(advise(&[sampled], JOB).memory, None);
        let burst = [Sample(1, 0, 0), Sample(11, 40_000, 0), Sample(99, 98_000, 0)];
        assert_eq!(advise(&[measured(98, 308)], Context { samples: &burst, ..JOB }).cpus, None);
        let array = Context { is_array: true, ..JOB };
        assert_eq!(advise(&[measured(98, 308), run(0, 100)], array).memory, None);
        assert_eq!(
            advise(&[measured(98, 308)], Context { is_complete: false, ..array }).memory,
            None
        );
    }

    #[test]
    fn limit_on_virtual_memory_gets_room_for_that() {
        let mut accounted = reading(Source::Qacct, 98, 308);
        accounted.used.limited_bytes = Some(1500 << 20);
        let run = Run { accounted: Some(accounted), ..run(0, 100) };
        assert_eq!(advise(&[run], JOB).memory.unwrap(), "1800M");
    }

    #[test]
    fn array_is_sized_for_its_largest_task() {
        let tasks = [measured(98, 100), measured(98, 2100)];
        let advice = advise(&tasks, Context { is_array: true, ..JOB });
        assert_eq!(advice.lines[0], "its largest task used 2.1 GB of 4 GB; --mem=3G would do");
    }
}
