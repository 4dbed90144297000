//! The part of `onequeue show` that compares what a job used with what it was given.

use onequeue_api::{JobUsage, Range, Run, Spread, Step, Usage};
use onequeue_model::text::{counted, percent, size};

use crate::table::{self, Fit};
use crate::terminal::{duration, local_time};

fn time(seconds: f64) -> String {
    if seconds < 60.0 { format!("{seconds:.1} s") } else { duration(seconds as i64) }
}

fn known(text: Option<String>) -> String {
    text.unwrap_or("-".to_owned())
}

/// Returns a text such as "308 MB of 4 GB (8%)".
fn compare(used: Option<String>, given: Option<String>, fraction: Option<f64>) -> String {
    let given = given.map(|given| format!(" of {given}")).unwrap_or_default();
    let fraction = fraction.map(|fraction| format!(" ({})", percent(fraction))).unwrap_or_default();
    format!("{}{given}{fraction}", used.unwrap_or("unknown".to_owned()))
}

fn of_run(usage: &Usage) -> Vec<(&'static str, String)> {
    let given = &usage.allocated;
    let cpus = given.cpus.zip(usage.elapsed_seconds).map(|(cpus, seconds)| {
        format!("{} for {}", counted(cpus, "CPU"), duration(seconds.cast_signed()))
    });
    let gpus = given.gpus.filter(|count| *count > 0).map(|count| {
        let memory =
            usage.gpu_memory_bytes.map(|bytes| format!(", {} of their memory", size(bytes)));
        let busy = compare(usage.gpu_efficiency.map(percent), Some(counted(count, "GPU")), None);
        ("GPUs", busy + &memory.unwrap_or_default())
    });
    let memory = compare(
        usage.max_rss_bytes.map(size),
        given.memory_bytes.map(size),
        usage.memory_efficiency,
    );
    let cpu = compare(usage.cpu_seconds.map(time), cpus, usage.cpu_efficiency);
    [("CPU time", cpu), ("Memory", memory)].into_iter().chain(gpus).collect()
}

fn of_array(spread: &Spread, usage: &Usage) -> Vec<(&'static str, String)> {
    let range = |range: Option<Range>, write: &dyn Fn(f64) -> String| {
        range.map(|Range { min, median, max }| {
            format!("{} to {}, median {}", write(min), write(max), write(median))
        })
    };
    let memory = range(spread.max_rss_bytes, &|bytes| size(bytes as u64));
    let given = usage.allocated.memory_bytes.map(|bytes| format!(", of {}", size(bytes)));
    vec![
        ("Tasks", spread.tasks.to_string()),
        ("Run time", known(range(spread.elapsed_seconds, &|seconds| duration(seconds as i64)))),
        ("CPU use", compare(range(spread.cpu_efficiency, &percent), None, None)),
        ("Memory", compare(memory, None, None) + &given.unwrap_or_default()),
    ]
}

fn runs(runs: &[Run]) -> String {
    let columns = [
        ("STARTED", Fit::Whole),
        ("CLUSTER", Fit::Whole),
        ("END", Fit::Whole),
        ("RUN TIME", Fit::Number),
        ("CPU TIME", Fit::Number),
        ("MEMORY", Fit::Number),
    ];
    let row = |Run { cluster, started_at, state, usage, .. }: &Run| {
        [
            known(started_at.map(local_time)),
            cluster.clone(),
            state.clone(),
            known(usage.elapsed_seconds.map(|seconds| duration(seconds.cast_signed()))),
            known(usage.cpu_seconds.map(time)),
            known(usage.max_rss_bytes.map(size)),
        ]
    };
    table::render(columns, runs.iter().map(row), None)
}

fn steps(steps: &[Step]) -> String {
    let columns = [
        ("STEP", Fit::Whole),
        ("NAME", Fit::Cut(8, 32)),
        ("END", Fit::Whole),
        ("TASKS", Fit::Number),
        ("RUN TIME", Fit::Number),
        ("CPU TIME", Fit::Number),
        ("MEMORY", Fit::Number),
    ];
    let row = |step: &Step| {
        [
            step.id.clone(),
            step.name.clone(),
            step.state.clone(),
            known(step.tasks.map(|count| count.to_string())),
            duration(step.elapsed_seconds.cast_signed()),
            known(step.cpu_seconds.map(time)),
            known(step.max_rss_bytes.map(size)),
        ]
    };
    table::render(columns, steps.iter().map(row), None)
}

/// `has_ended` says that the last of the runs is the one that the figures describe.
pub fn lines(used: &JobUsage, has_ended: bool) -> Vec<String> {
    let mut lines = Vec::new();
    let mut section = |title: &str, body: Vec<String>| {
        lines.extend([String::new(), title.to_owned()]);
        lines.extend(body.iter().map(|line| format!("  {line}")));
    };
    let usage = &used.usage;
    if usage.elapsed_seconds.is_some() {
        let figures =
            used.spread.as_ref().map_or_else(|| of_run(usage), |spread| of_array(spread, usage));
        let figures = figures.into_iter().map(|(label, text)| format!("{label:10}{text}"));
        let body = figures.chain(usage.note.clone()).chain(used.advice.sentences.clone());
        section(if has_ended { "Usage" } else { "Usage so far" }, body.collect());
    }
    if used.runs.len() > usize::from(has_ended) {
        section("Runs", runs(&used.runs).lines().map(str::to_owned).collect());
    }
    if used.steps.iter().any(|step| !matches!(step.id.as_str(), "batch" | "extern")) {
        section("Steps", steps(&used.steps).lines().map(str::to_owned).collect());
    }
    lines
}
