//! A self-contained HTML page that shows simulations over time.

use askama::Template;
use onequeue_model::text::printable;
use onequeue_sched::Preempt;

use crate::report::{self, Figures, Report, length};
use crate::workload::TraceJob;
use crate::{Cluster, Outcome};

/// The charts' size in SVG units. A column is one unit wide.
const WIDTH: usize = 800;
const HEIGHT: f64 = 160.0;
/// How many jobs get a row of their own.
const MAX_ROWS: usize = 300;
/// How many colours the page's style sheet has.
const COLOURS: usize = 8;

/// One simulation to show.
pub struct Subject<'a> {
    pub title: String,
    pub clusters: &'a [Cluster],
    pub outcomes: &'a [Outcome],
    pub report: &'a Report<'a>,
}

struct Chart {
    title: &'static str,
    top: String,
    /// Each layer's colour and outline, from the highest down.
    layers: Vec<(usize, String)>,
}

struct Bar {
    x: f64,
    width: f64,
    class: String,
    title: String,
}

struct Section<'a> {
    subject: &'a Subject<'a>,
    charts: [Chart; 2],
    ticks: Vec<String>,
    /// The ticks of the period that the rows cover.
    row_ticks: Vec<String>,
    rows: Vec<(&'a str, Vec<Bar>)>,
}

#[derive(Template)]
#[template(path = "timeline.html")]
struct Page<'a> {
    workload: &'a str,
    jobs: usize,
    sections: Vec<Section<'a>>,
}

/// Maps a period to the width of a chart.
#[derive(Clone, Copy)]
struct Axis {
    start: i64,
    end: i64,
}

impl Axis {
    fn x(self, time: i64) -> f64 {
        (time - self.start) as f64 * WIDTH as f64 / (self.end - self.start).max(1) as f64
    }

    fn ticks(self) -> Vec<String> {
        (0..=4).map(|quarter| length(self.start + (self.end - self.start) * quarter / 4)).collect()
    }

    /// Adds `amount` to each column, in proportion to how much of the column the period covers.
    fn spread(self, columns: &mut [f64], period: std::ops::Range<i64>, amount: f64) {
        let from = self.x(period.start);
        let to = self.x(period.end);
        for (column, sum) in
            columns.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize)
        {
            *sum += amount * (to.min(column as f64 + 1.0) - from.max(column as f64));
        }
    }
}

fn chart(title: &'static str, mut layers: Vec<Vec<f64>>, top: Option<u64>) -> Chart {
    let mut below = vec![0.0; WIDTH];
    for layer in &mut layers {
        layer.iter_mut().zip(&below).for_each(|(sum, below)| *sum += below);
        below.clone_from(layer);
    }
    let top =
        top.map_or(below.iter().copied().fold(0.0, f64::max).ceil(), |top| top as f64).max(1.0);
    let outline = |(index, layer): (usize, &Vec<f64>)| {
        let steps: String =
            layer.iter().map(|sum| format!("V{:.1}h1", HEIGHT * (1.0 - sum / top))).collect();
        (index % COLOURS, format!("M0 {HEIGHT}{steps}V{HEIGHT}z"))
    };
    Chart {
        title,
        top: top.to_string(),
        layers: layers.iter().enumerate().rev().map(outline).collect(),
    }
}

impl Subject<'_> {
    /// Returns the index of a span's partition in the report.
    fn layer(&self, span: &crate::Span) -> usize {
        let Cluster { name, setup, .. } = &self.clusters[span.cluster];
        let partition = &setup.layout.partitions[span.partition].name;
        self.report
            .partitions
            .iter()
            .position(|row| row.cluster == name && row.name == partition)
            .unwrap_or(0)
    }

    fn charts(&self, trace_jobs: &[TraceJob], axis: Axis) -> [Chart; 2] {
        let mut busy = vec![vec![0.0; WIDTH]; self.report.partitions.len()];
        let mut waiting = busy.clone();
        for (job, outcome) in trace_jobs.iter().zip(self.outcomes) {
            let mut since = job.submit;
            for span in &outcome.spans {
                axis.spread(&mut waiting[self.layer(span)], since..span.start, 1.0);
                axis.spread(&mut busy[self.layer(span)], span.start..span.end, span.cpus as f64);
                since = span.end;
            }
        }
        let cpus =
            report::capacity(self.clusters.iter().flat_map(|cluster| &cluster.setup.layout.nodes));
        [chart("CPUs in use", busy, Some(cpus)), chart("Jobs waiting or suspended", waiting, None)]
    }

    fn bars(&self, trace_jobs: &[TraceJob], index: usize, axis: Axis) -> Vec<Bar> {
        let mut bars = Vec::new();
        let mut since = trace_jobs[index].submit;
        let mut bar = |from, to, class, title: String| {
            let x = axis.x(from);
            let title = printable(&title).into_owned();
            bars.push(Bar { x, width: (axis.x(to) - x).max(1.0), class, title });
        };
        for span in &self.outcomes[index].spans {
            if span.start > since {
                bar(
                    since,
                    span.start,
                    "waits".to_owned(),
                    format!("waited for {}", length(span.start - since)),
                );
            }
            let layout = &self.clusters[span.cluster].setup.layout;
            let partition = &layout.partitions[span.partition].name;
            let node = &layout.nodes[span.first_node].name;
            let ran = format!(
                "ran for {} in {partition}, with {} CPUs from {node}",
                length(span.end - span.start),
                span.cpus
            );
            bar(span.start, span.end, format!("c{}", self.layer(span) % COLOURS), ran);
            if let Some((how, by)) = span.preempted {
                let verb = match how {
                    Preempt::Suspend => "suspended",
                    Preempt::Requeue => "requeued",
                    Preempt::Cancel | Preempt::Off => "cancelled",
                };
                bar(
                    span.end,
                    span.end,
                    "stop".to_owned(),
                    format!("{verb} for job {}", trace_jobs[by].id),
                );
            }
            since = span.end;
        }
        bars
    }
}

/// Renders the page. All its simulations share one time scale.
pub fn page(
    file: &str,
    trace_jobs: &[TraceJob],
    subjects: &[Subject<'_>],
) -> Result<String, askama::Error> {
    let axis = |count: usize| {
        let periods = subjects
            .iter()
            .map(|subject| report::period(&trace_jobs[..count], &subject.outcomes[..count]));
        let (first, last) = periods.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
        Axis { start: first, end: last }
    };
    let shown = trace_jobs.len().min(MAX_ROWS);
    let whole = axis(trace_jobs.len());
    let first = axis(shown);
    let sections = subjects.iter().map(|subject| Section {
        subject,
        charts: subject.charts(trace_jobs, whole),
        ticks: whole.ticks(),
        row_ticks: first.ticks(),
        rows: (0..shown)
            .map(|index| (trace_jobs[index].id.as_str(), subject.bars(trace_jobs, index, first)))
            .collect(),
    });
    Page { workload: file, jobs: trace_jobs.len(), sections: sections.collect() }.render()
}
