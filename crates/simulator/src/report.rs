//! The figures of a simulation. Their JSON is public: add to it, and change nothing.

use std::collections::BTreeMap;

use onequeue_model::State;
use serde::Serialize;

use crate::workload::Work;
use crate::{Cluster, Fate, Span};

/// A number where the workload has one.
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
    /// The job that last preempted it.
    pub preempted_by: Option<Id<'a>>,
    pub reason: Option<&'a str>,
}

/// Times are in seconds.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Figures {
    /// Those that started.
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
    /// Those that ran a job.
    pub partitions: Vec<Partition<'a>>,
    pub not_modelled: Vec<Unmodelled<'a>>,
}

#[derive(Default)]
struct Tally {
    figures: Figures,
    waits: Vec<i64>,
}

impl Tally {
    fn add_span(&mut self, span: &Span) {
        let work = span.cpus as f64 * (span.end - span.start) as f64;
        self.figures.cpu_seconds += work;
        self.figures.lost_cpu_seconds += if span.is_lost { work } else { 0.0 };
        self.figures.preemptions += usize::from(span.displaced.is_some());
    }

    fn add_job(&mut self, work: &Work, fate: &Fate) {
        self.waits.extend(fate.start.map(|start| start - work.submit));
        self.figures.timeouts += usize::from(fate.state == State::Timeout);
    }

    fn figures(mut self, cpus: u64, makespan: i64) -> Figures {
        self.waits.sort_unstable();
        let (jobs, all) = (self.waits.len(), cpus as f64 * makespan as f64);
        let at = |percent: usize| {
            self.waits.get((jobs * percent).div_ceil(100).saturating_sub(1)).copied()
        };
        let [median_wait, p95_wait, max_wait] =
            [50, 95, 100].map(|percent| at(percent).unwrap_or(0));
        Figures {
            jobs,
            mean_wait: self.waits.iter().fold(0.0, |sum, wait| sum + *wait as f64)
                / jobs.max(1) as f64,
            median_wait,
            p95_wait,
            max_wait,
            utilization: self.figures.cpu_seconds / all.max(1.0),
            ..self.figures
        }
    }
}

fn id(work: &Work) -> Id<'_> {
    let number = work.id.parse().ok().filter(|number: &u64| number.to_string() == work.id);
    number.map_or(Id::Text(&work.id), Id::Number)
}

/// The CPUs of these nodes that are up.
pub(crate) fn capacity<'a>(nodes: impl Iterator<Item = &'a onequeue_model::layout::Node>) -> u64 {
    nodes.filter(|node| node.up).map(|node| u64::from(node.size.cpus)).sum()
}

/// The first submit and the last end, of the jobs that ran.
pub(crate) fn period(works: &[Work], fates: &[Fate]) -> (i64, i64) {
    let ran = works
        .iter()
        .zip(fates)
        .filter_map(|(work, fate)| Some((work.submit, fate.spans.last()?.end)));
    ran.reduce(|(first, last), (submit, end)| (first.min(submit), last.max(end)))
        .unwrap_or_default()
}

impl<'a> Report<'a> {
    pub fn new(clusters: &'a [Cluster], works: &'a [Work], fates: &'a [Fate]) -> Self {
        let (mut all, mut each, mut jobs) =
            (Tally::default(), BTreeMap::<_, Tally>::new(), Vec::new());
        for (work, fate) in works.iter().zip(fates) {
            for span in &fate.spans {
                all.add_span(span);
                each.entry((span.cluster, span.partition)).or_default().add_span(span);
            }
            let last = fate.spans.last().map(|span| (span.cluster, span.partition));
            all.add_job(work, fate);
            last.into_iter().for_each(|key| each.entry(key).or_default().add_job(work, fate));
            let partition =
                last.map(|(cluster, at)| &clusters[cluster].setup.layout.partitions[at].name);
            jobs.push(Job {
                id: id(work),
                state: fate.state,
                submit: work.submit,
                start: fate.start,
                end: fate.end,
                restarts: fate.restarts,
                cluster: last.map(|(cluster, _)| clusters[cluster].name.as_str()),
                partition: partition.or(work.resources.partition.as_ref()).map(String::as_str),
                preempted_by: fate
                    .spans
                    .iter()
                    .rev()
                    .find_map(|span| Some(id(&works[span.displaced?.1]))),
                reason: fate.reason.as_deref(),
            });
        }
        let (first, last) = period(works, fates);
        let partition = |((cluster, place), tally): ((usize, usize), Tally)| {
            let Cluster { name, setup, .. } = &clusters[cluster];
            let own = &setup.layout.partitions[place];
            let cpus = capacity(setup.layout.nodes_of(own).map(|(_, node)| node));
            Partition {
                cluster: name,
                name: &own.name,
                tier: own.tier,
                figures: tally.figures(cpus, last - first),
            }
        };
        let count = |state| fates.iter().filter(|fate| fate.state == state).count();
        let cpus = capacity(clusters.iter().flat_map(|it| &it.setup.layout.nodes));
        let settings = clusters.iter().flat_map(|it| &it.unmodelled);
        Self {
            jobs,
            summary: Summary {
                figures: all.figures(cpus, last - first),
                refused: count(State::Failed),
                never_started: count(State::Pending),
                makespan: last - first,
            },
            partitions: each.into_iter().map(partition).collect(),
            not_modelled: settings
                .map(|it| Unmodelled {
                    setting: format!("{}={}", it.key, it.value),
                    place: &it.place,
                })
                .collect(),
        }
    }
}

/// A length of time, in its two largest units.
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
