//! The statistics of a simulation. Their JSON is public, so keys may be added but not changed.

use std::collections::BTreeMap;

use onequeue_model::State;
use serde::Serialize;

use crate::workload::TraceJob;
use crate::{Cluster, Outcome, Span};

/// A job's id, which is a JSON number if the workload's id is numeric.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Id<'a> {
    Number(u64),
    Text(&'a str),
}

#[derive(Serialize)]
pub struct Job<'a> {
    pub id: Id<'a>,
    pub state: State,
    pub submit: i64,
    pub start: Option<i64>,
    pub end: Option<i64>,
    pub restarts: u32,
    pub cluster: Option<&'a str>,
    pub partition: Option<&'a str>,
    /// The job that last preempted this one.
    pub preempted_by: Option<Id<'a>>,
    pub reason: Option<&'a str>,
}

/// Times are in seconds.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Figures {
    /// The number of jobs that started.
    pub jobs: usize,
    pub mean_wait: f64,
    pub median_wait: i64,
    pub p95_wait: i64,
    pub max_wait: i64,
    /// From 0 to 1.
    pub utilization: f64,
    pub preemptions: usize,
    pub cpu_seconds: f64,
    pub lost_cpu_seconds: f64,
    pub timeouts: usize,
}

#[derive(Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub figures: Figures,
    pub refused: usize,
    pub never_started: usize,
    /// From the first submit to the last end.
    pub makespan: i64,
}

#[derive(Serialize)]
pub struct Partition<'a> {
    pub cluster: &'a str,
    pub name: &'a str,
    pub tier: u32,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Serialize)]
pub struct Unmodelled<'a> {
    pub setting: String,
    pub place: &'a str,
}

#[derive(Serialize)]
pub struct Report<'a> {
    pub jobs: Vec<Job<'a>>,
    pub summary: Summary,
    /// The partitions that ran a job.
    pub partitions: Vec<Partition<'a>>,
    pub not_modelled: Vec<Unmodelled<'a>>,
}

#[derive(Default)]
struct Accumulator {
    figures: Figures,
    waits: Vec<i64>,
}

impl Accumulator {
    fn add_span(&mut self, span: &Span) {
        let cpu_seconds = span.cpus as f64 * (span.end - span.start) as f64;
        self.figures.cpu_seconds += cpu_seconds;
        self.figures.lost_cpu_seconds += if span.is_lost { cpu_seconds } else { 0.0 };
        self.figures.preemptions += usize::from(span.preempted.is_some());
    }

    fn add_job(&mut self, job: &TraceJob, outcome: &Outcome) {
        self.waits.extend(outcome.start.map(|start| start - job.submit));
        self.figures.timeouts += usize::from(outcome.state == State::Timeout);
    }

    fn figures(mut self, cpus: u64, makespan: i64) -> Figures {
        self.waits.sort_unstable();
        let jobs = self.waits.len();
        let available = cpus as f64 * makespan as f64;
        let percentile = |percent: usize| {
            self.waits.get((jobs * percent).div_ceil(100).saturating_sub(1)).copied()
        };
        let [median_wait, p95_wait, max_wait] =
            [50, 95, 100].map(|percent| percentile(percent).unwrap_or(0));
        Figures {
            jobs,
            mean_wait: self.waits.iter().fold(0.0, |sum, wait| sum + *wait as f64)
                / jobs.max(1) as f64,
            median_wait,
            p95_wait,
            max_wait,
            utilization: self.figures.cpu_seconds / available.max(1.0),
            ..self.figures
        }
    }
}

fn id(job: &TraceJob) -> Id<'_> {
    let number = job.id.parse().ok().filter(|number: &u64| number.to_string() == job.id);
    number.map_or(Id::Text(&job.id), Id::Number)
}

/// Returns the total CPUs of the nodes that are up.
pub(crate) fn capacity<'a>(nodes: impl Iterator<Item = &'a onequeue_model::layout::Node>) -> u64 {
    nodes.filter(|node| node.up).map(|node| u64::from(node.size.cpus)).sum()
}

/// Returns the first submit time and the last end time of the jobs that ran.
pub(crate) fn period(trace_jobs: &[TraceJob], outcomes: &[Outcome]) -> (i64, i64) {
    let ran = trace_jobs
        .iter()
        .zip(outcomes)
        .filter_map(|(job, outcome)| Some((job.submit, outcome.spans.last()?.end)));
    ran.reduce(|(first, last), (submit, end)| (first.min(submit), last.max(end)))
        .unwrap_or_default()
}

impl<'a> Report<'a> {
    pub fn new(
        clusters: &'a [Cluster],
        trace_jobs: &'a [TraceJob],
        outcomes: &'a [Outcome],
    ) -> Self {
        let mut total = Accumulator::default();
        let mut by_partition = BTreeMap::<_, Accumulator>::new();
        let mut jobs = Vec::new();
        for (job, outcome) in trace_jobs.iter().zip(outcomes) {
            for span in &outcome.spans {
                total.add_span(span);
                by_partition.entry((span.cluster, span.partition)).or_default().add_span(span);
            }
            let last = outcome.spans.last().map(|span| (span.cluster, span.partition));
            total.add_job(job, outcome);
            last.into_iter()
                .for_each(|key| by_partition.entry(key).or_default().add_job(job, outcome));
            let partition =
                last.map(|(cluster, index)| &clusters[cluster].setup.layout.partitions[index].name);
            jobs.push(Job {
                id: id(job),
                state: outcome.state,
                submit: job.submit,
                start: outcome.start,
                end: outcome.end,
                restarts: outcome.restarts,
                cluster: last.map(|(cluster, _)| clusters[cluster].name.as_str()),
                partition: partition.or(job.resources.partition.as_ref()).map(String::as_str),
                preempted_by: outcome
                    .spans
                    .iter()
                    .rev()
                    .find_map(|span| Some(id(&trace_jobs[span.preempted?.1]))),
                reason: outcome.reason.as_deref(),
            });
        }
        let (first, last) = period(trace_jobs, outcomes);
        let partition = |((cluster, index), accumulator): ((usize, usize), Accumulator)| {
            let Cluster { name, setup, .. } = &clusters[cluster];
            let layout_partition = &setup.layout.partitions[index];
            let cpus = capacity(setup.layout.nodes_of(layout_partition).map(|(_, node)| node));
            Partition {
                cluster: name,
                name: &layout_partition.name,
                tier: layout_partition.tier,
                figures: accumulator.figures(cpus, last - first),
            }
        };
        let count = |state| outcomes.iter().filter(|outcome| outcome.state == state).count();
        let cpus = capacity(clusters.iter().flat_map(|cluster| &cluster.setup.layout.nodes));
        let settings = clusters.iter().flat_map(|cluster| &cluster.unmodelled);
        Self {
            jobs,
            summary: Summary {
                figures: total.figures(cpus, last - first),
                refused: count(State::Failed),
                never_started: count(State::Pending),
                makespan: last - first,
            },
            partitions: by_partition.into_iter().map(partition).collect(),
            not_modelled: settings
                .map(|setting| Unmodelled {
                    setting: format!("{}={}", setting.key, setting.value),
                    place: &setting.place,
                })
                .collect(),
        }
    }
}

/// Formats a duration in its two largest units.
pub fn length(seconds: i64) -> String {
    match (seconds / 86400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60) {
        (0, 0, 0, seconds) => format!("{seconds}s"),
        (0, 0, minutes, seconds) => format!("{minutes}m {seconds:02}s"),
        (0, hours, minutes, _) => format!("{hours}h {minutes:02}m"),
        (days, hours, ..) => format!("{days}d {hours:02}h"),
    }
}

impl Figures {
    pub const TITLES: [&'static str; 7] =
        ["Jobs", "Mean wait", "95% wait", "Max wait", "Used", "Preempted", "Work lost"];

    pub fn cells(&self) -> [String; 7] {
        [
            self.jobs.to_string(),
            length(self.mean_wait.round() as i64),
            length(self.p95_wait),
            length(self.max_wait),
            format!("{:.1}%", self.utilization * 100.0),
            self.preemptions.to_string(),
            format!("{:.2} CPU-h", self.lost_cpu_seconds / 3600.0),
        ]
    }
}
