//! The part of a job's page that compares what it used with what it had.

use onequeue_api::{JobUsage, Range, Sample, Usage};
use onequeue_model::text::{counted, percent, size, span};

use super::figures::Meter;
use super::plot::{Axis, Level, Plot, Series};

pub(crate) fn meters(usage: &Usage) -> Vec<Meter> {
    let cpu = usage.cpu_seconds.map(|seconds| {
        let time = span(seconds.round() as u64);
        let text = match usage.cpu_efficiency.zip(usage.allocated.cpus) {
            Some((part, cpus)) => format!("{time}, {} of {}", percent(part), counted(cpus, "CPU")),
            None => time,
        };
        Meter { name: "CPU time", text, fraction: usage.cpu_efficiency }
    });
    let memory = |peak| Meter::new("Peak memory", peak, usage.allocated.memory_bytes, size);
    let gpu = |part| Meter { name: "GPU use", text: percent(part), fraction: Some(part) };
    let time = |elapsed| Meter::new("Run time", elapsed, usage.time_limit_seconds, span);
    let (memory, gpu) = (usage.max_rss_bytes.map(memory), usage.gpu_efficiency.map(gpu));
    [cpu, memory, gpu, usage.elapsed_seconds.map(time)].into_iter().flatten().collect()
}

/// Returns a level for each stretch between two samples.
fn levels(samples: &[Sample], value: impl Fn(&Sample, &Sample) -> f64) -> Vec<Level> {
    let start = Sample { second: 0, cpu_seconds: 0.0, rss_bytes: 0 };
    let pairs = [&start].into_iter().chain(samples).zip(samples);
    pairs
        .filter(|(before, sample)| before.second < sample.second)
        .map(|(before, sample)| (before.second as f64..sample.second as f64, value(before, sample)))
        .collect()
}

pub(crate) fn plots(JobUsage { usage, samples, .. }: &JobUsage) -> Vec<Plot> {
    let Some(last) = samples.last() else { return Vec::new() };
    let axis =
        Axis { range: 0.0..last.second as f64, labels: ["Start".to_owned(), span(last.second)] };
    let against = |levels, given: Option<u64>| {
        let given = given.map(|given| (axis.range.clone(), given as f64)).into_iter().collect();
        [Series { name: "Used", levels }, Series { name: "Allocated", levels: given }]
    };
    let busy = levels(samples, |before, sample| {
        (sample.cpu_seconds - before.cpu_seconds).max(0.0) / (sample.second - before.second) as f64
    });
    let resident = levels(samples, |_, sample| sample.rss_bytes as f64);
    let cpus = against(busy, usage.allocated.cpus);
    let memory = against(resident, usage.allocated.memory_bytes);
    let plots = [
        Plot::new("Busy CPUs", &axis, cpus, |top| format!("{top:.1}")),
        Plot::new("Memory", &axis, memory, |top| size(top as u64)),
    ];
    plots.into_iter().flatten().collect()
}

/// Returns each figure's name, with its least, median and greatest value over an array's tasks.
pub(crate) fn spread(used: &JobUsage) -> Vec<(&'static str, [String; 3])> {
    let Some(spread) = &used.spread else { return Vec::new() };
    let row = |name, range: Option<Range>, format: fn(f64) -> String| {
        range.map(|Range { min, median, max }| (name, [min, median, max].map(format)))
    };
    let rows = [
        row("Run time", spread.elapsed_seconds, |seconds| span(seconds as u64)),
        row("CPU efficiency", spread.cpu_efficiency, percent),
        row("Peak memory", spread.max_rss_bytes, |bytes| size(bytes as u64)),
    ];
    rows.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_plot_shows_the_rate_between_samples_against_the_allocation() {
        let sample = |second, cpu_seconds| Sample { second, cpu_seconds, rss_bytes: 1 << 20 };
        let samples = vec![sample(0, 0.0), sample(10, 20.0), sample(20, 20.0)];
        let mut used = JobUsage { samples, ..JobUsage::default() };
        used.usage.allocated.cpus = Some(4);
        let plots = plots(&used);
        assert_eq!(plots[0].area.1, "M0.00 100V50.00H50.00V100ZM50.00 100V100.00H100.00V100Z");
        assert_eq!([&plots[0].top, &plots[1].top, &plots[1].line.1], ["4.0", "1 MB", ""]);
    }
}
