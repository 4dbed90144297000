//! Converts runs to the form that the API shows.

use onequeue_api as api;
use onequeue_clock::whole_seconds;
use onequeue_model::text::sentence;
use onequeue_model::usage::advice::Advice;
use onequeue_model::usage::{Figures, Run, Sample, Source, Step, Tres};
use onequeue_model::{Attribute, Job};

const MAX_STEPS: usize = 1000;

/// Why a figure of a run may be missing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Missing {
    Running,
    Private,
    Awaited,
    NoAccounting,
    NotRecorded,
}

fn seconds(milliseconds: u64) -> f64 {
    milliseconds as f64 / 1000.0
}

fn rounded(fraction: f64) -> f64 {
    (fraction * 10_000.0).round() / 10_000.0
}

fn resources(tres: &Tres) -> api::Resources {
    api::Resources {
        cpus: tres.get(Tres::CPUS),
        nodes: tres.get(Tres::NODES),
        memory_bytes: tres.get(Tres::MEMORY).map(|megabytes| megabytes.saturating_mul(1 << 20)),
        gpus: (!tres.is_empty()).then(|| tres.gpus()),
    }
}

fn note(run: &Run, figures: &Figures, is_partial: bool, missing: Missing) -> String {
    let cluster = &run.cluster;
    let why = match missing {
        Missing::Running => "the run has not been measured yet".to_owned(),
        Missing::Private => "only the job's owner sees that while the job runs".to_owned(),
        Missing::Awaited => format!("{cluster}'s accounting has not answered yet"),
        Missing::NoAccounting => {
            format!("{cluster} has no accounting, and Onequeue could not measure the run")
        }
        Missing::NotRecorded => format!("{cluster}'s accounting has no figure"),
    };
    let from = Source::description;
    let text = match (figures.cpu_source.map(from), figures.memory_source.map(from)) {
        (None, None) => format!("CPU time and memory are not known: {why}"),
        (None, Some(memory)) => format!("memory is from {memory}; CPU time is not known: {why}"),
        (Some(cpu), None) => format!("CPU time is from {cpu}; memory is not known: {why}"),
        (Some(cpu), Some(memory)) if cpu == memory => format!("the figures are from {cpu}"),
        (Some(cpu), Some(memory)) => format!("CPU time is from {cpu}, and memory from {memory}"),
    };
    let is_cut_short = is_partial && missing != Missing::Running;
    sentence(&if is_cut_short { format!("{text}, as last sampled before the end") } else { text })
}

pub(super) fn usage(run: &Run, missing: Missing) -> api::Usage {
    let Run { allocation, period, measured, .. } = run;
    let requested = resources(&allocation.requested);
    let account = allocation.account.clone();
    let time_limit_seconds = allocation.limit_seconds();
    if period.started_at.is_none() {
        return api::Usage { requested, account, time_limit_seconds, ..api::Usage::default() };
    }
    let figures = run.figures();
    let sources = [figures.cpu_source, figures.memory_source];
    let partial =
        measured.is_some_and(|read| read.is_partial && sources.contains(&Some(read.source)));
    let [source, memory_source] = sources.map(|source| Some(source?.as_str().to_owned()));
    api::Usage {
        cpu_seconds: figures.used.cpu_ms.map(seconds),
        max_rss_bytes: figures.used.peak_bytes,
        cpu_efficiency: figures.cpu_efficiency.map(rounded),
        memory_efficiency: figures.memory_efficiency.map(rounded),
        gpu_efficiency: figures.gpu_efficiency.map(rounded),
        gpu_memory_bytes: figures.used.gpu_memory_bytes,
        source,
        memory_source,
        partial,
        note: Some(note(run, &figures, partial, missing)),
        elapsed_seconds: Some(period.elapsed_seconds()),
        time_limit_seconds,
        allocated: resources(&allocation.given),
        requested,
        account,
    }
}

pub(super) fn of_waiting(job: &Job) -> api::Usage {
    let attribute = |which| job.listed.get(which).or(job.asked.get(which));
    api::Usage {
        requested: resources(&Tres::parse(attribute(Attribute::Tres).unwrap_or_default())),
        account: attribute(Attribute::Account).map(str::to_owned),
        ..api::Usage::default()
    }
}

pub(super) fn run(run: &Run, missing: Missing) -> api::Run {
    api::Run {
        cluster: run.cluster.clone(),
        native_id: run.native_id.clone(),
        started_at: run.period.started_at.map(whole_seconds),
        ended_at: whole_seconds(run.period.ended_at),
        state: run.state.map_or("requeued", |state| state.as_str()).to_owned(),
        usage: usage(run, missing),
    }
}

pub(super) fn steps(steps: &[Step]) -> Vec<api::Step> {
    let step = |step: &Step| api::Step {
        id: step.id.clone(),
        name: step.name.clone(),
        state: step.state.to_lowercase(),
        elapsed_seconds: step.period.elapsed_seconds(),
        tasks: step.tasks,
        cpu_seconds: step.used.cpu_ms.map(seconds),
        max_rss_bytes: step.used.peak_bytes,
    };
    steps.iter().take(MAX_STEPS).map(step).collect()
}

pub(super) fn sample(Sample(second, cpu_ms, kilobytes): &Sample) -> api::Sample {
    api::Sample { second: *second, cpu_seconds: seconds(*cpu_ms), rss_bytes: kilobytes << 10 }
}

pub(super) fn advice(Advice { lines, memory, cpus, minutes }: Advice) -> api::Advice {
    let sentences = lines.iter().map(|line| sentence(line)).collect();
    api::Advice { sentences, mem: memory, cpus_per_task: cpus, time_minutes: minutes }
}

fn range(values: impl Iterator<Item = f64>) -> Option<api::Range> {
    let mut values: Vec<f64> = values.collect();
    values.sort_unstable_by(f64::total_cmp);
    let median = *values.get(values.len() / 2)?;
    Some(api::Range { min: *values.first()?, median, max: *values.last()? })
}

/// `runs` are the last runs of the array's tasks.
pub(super) fn of_array(runs: &[Run], advised: Advice, is_complete: bool) -> api::JobUsage {
    let Some(largest) = runs.iter().max_by_key(|run| run.figures().used.peak_bytes) else {
        return api::JobUsage::default();
    };
    let figures = || runs.iter().map(Run::figures);
    let measured = runs.iter().filter(|run| run.figures().used.cpu_ms.is_some());
    let had = |run: &Run| run.period.elapsed_seconds() as f64 * run.allocation.cpus() as f64;
    let allocated: f64 = measured.clone().map(had).sum();
    let cpu_seconds = figures()
        .filter_map(|figures| figures.used.cpu_ms)
        .reduce(u64::saturating_add)
        .map(seconds);
    let elapsed = range(runs.iter().map(|run| run.period.elapsed_seconds() as f64));
    let note =
        format!("{} of the {} tasks that have run have figures", measured.count(), runs.len());
    api::JobUsage {
        usage: api::Usage {
            cpu_seconds,
            cpu_efficiency: cpu_seconds
                .filter(|_| allocated > 0.0)
                .map(|used| rounded(used / allocated)),
            partial: !is_complete,
            note: Some(sentence(&note)),
            elapsed_seconds: elapsed.map(|range| range.max as u64),
            ..usage(largest, Missing::NotRecorded)
        },
        spread: Some(api::Spread {
            tasks: runs.len() as u64,
            elapsed_seconds: elapsed,
            cpu_efficiency: range(
                figures().filter_map(|figures| figures.cpu_efficiency.map(rounded)),
            ),
            max_rss_bytes: range(
                figures().filter_map(|figures| Some(figures.used.peak_bytes? as f64)),
            ),
        }),
        advice: advice(advised),
        ..api::JobUsage::default()
    }
}
