//! A page that shows simulations over time, and needs no other file.

use askama::Template;
use onequeue_model::text::printable;
use onequeue_sched::Preempt;

use crate::report::{self, Figures, Report, length};
use crate::workload::Work;
use crate::{Cluster, Fate};

/// The charts' size in their own units. A column is one unit wide.
const WIDTH: usize = 800;
const HEIGHT: f64 = 160.0;
/// Jobs that get a row of their own.
const MAX_ROWS: usize = 300;
/// As many as the page has colours for.
const COLOURS: usize = 8;

/// One simulation to show.
pub struct Subject<'a> {
    pub title: String,
    pub clusters: &'a [Cluster],
    pub fates: &'a [Fate],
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
    /// Of the time that the rows cover.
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
struct Axis(i64, i64);

impl Axis {
    fn x(self, time: i64) -> f64 {
        (time - self.0) as f64 * WIDTH as f64 / (self.1 - self.0).max(1) as f64
    }

    fn ticks(self) -> Vec<String> {
        (0..=4).map(|quarter| length(self.0 + (self.1 - self.0) * quarter / 4)).collect()
    }

    /// Adds an amount to each column, by the part of it that the time covers.
    fn spread(self, columns: &mut [f64], (from, to): (i64, i64), amount: f64) {
        let (from, to) = (self.x(from), self.x(to));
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
        layer.iter_mut().zip(&below).for_each(|(own, below)| *own += below);
        below.clone_from(layer);
    }
    let top =
        top.map_or(below.iter().copied().fold(0.0, f64::max).ceil(), |top| top as f64).max(1.0);
    let outline = |(place, layer): (usize, &Vec<f64>)| {
        let steps: String =
            layer.iter().map(|sum| format!("V{:.1}h1", HEIGHT * (1.0 - sum / top))).collect();
        (place % COLOURS, format!("M0 {HEIGHT}{steps}V{HEIGHT}z"))
    };
    Chart {
        title,
        top: top.to_string(),
        layers: layers.iter().enumerate().rev().map(outline).collect(),
    }
}

impl Subject<'_> {
    /// The place of a span's partition in the report.
    fn layer(&self, span: &crate::Span) -> usize {
        let Cluster { name, setup, .. } = &self.clusters[span.cluster];
        let partition = &setup.layout.partitions[span.partition].name;
        self.report
            .partitions
            .iter()
            .position(|it| it.cluster == name && it.name == partition)
            .unwrap_or(0)
    }

    fn charts(&self, works: &[Work], axis: Axis) -> [Chart; 2] {
        let mut busy = vec![vec![0.0; WIDTH]; self.report.partitions.len()];
        let mut waiting = busy.clone();
        for (work, fate) in works.iter().zip(self.fates) {
            let mut since = work.submit;
            for span in &fate.spans {
                axis.spread(&mut waiting[self.layer(span)], (since, span.start), 1.0);
                axis.spread(&mut busy[self.layer(span)], (span.start, span.end), span.cpus as f64);
                since = span.end;
            }
        }
        let cpus = report::capacity(self.clusters.iter().flat_map(|it| &it.setup.layout.nodes));
        [chart("CPUs in use", busy, Some(cpus)), chart("Jobs waiting or suspended", waiting, None)]
    }

    fn bars(&self, works: &[Work], place: usize, axis: Axis) -> Vec<Bar> {
        let (mut bars, mut since) = (Vec::new(), works[place].submit);
        let mut bar = |from, to, class, title: String| {
            let (x, title) = (axis.x(from), printable(&title).into_owned());
            bars.push(Bar { x, width: (axis.x(to) - x).max(1.0), class, title });
        };
        for span in &self.fates[place].spans {
            if span.start > since {
                bar(
                    since,
                    span.start,
                    "waits".to_owned(),
                    format!("waited for {}", length(span.start - since)),
                );
            }
            let layout = &self.clusters[span.cluster].setup.layout;
            let (partition, node) =
                (&layout.partitions[span.partition].name, &layout.nodes[span.first_node].name);
            let ran = format!(
                "ran for {} in {partition}, with {} CPUs from {node}",
                length(span.end - span.start),
                span.cpus
            );
            bar(span.start, span.end, format!("c{}", self.layer(span) % COLOURS), ran);
            if let Some((how, by)) = span.displaced {
                let verb = match how {
                    Preempt::Suspend => "suspended",
                    Preempt::Requeue => "requeued",
                    Preempt::Cancel | Preempt::Off => "cancelled",
                };
                bar(
                    span.end,
                    span.end,
                    "stop".to_owned(),
                    format!("{verb} for job {}", works[by].id),
                );
            }
            since = span.end;
        }
        bars
    }
}

/// All subjects have the same scale of time.
pub fn page(file: &str, works: &[Work], subjects: &[Subject<'_>]) -> Result<String, askama::Error> {
    let axis = |count: usize| {
        let periods = subjects.iter().map(|it| report::period(&works[..count], &it.fates[..count]));
        let (first, last) = periods.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
        Axis(first, last)
    };
    let shown = works.len().min(MAX_ROWS);
    let (whole, first) = (axis(works.len()), axis(shown));
    let sections = subjects.iter().map(|subject| Section {
        subject,
        charts: subject.charts(works, whole),
        ticks: whole.ticks(),
        row_ticks: first.ticks(),
        rows: (0..shown)
            .map(|place| (works[place].id.as_str(), subject.bars(works, place, first)))
            .collect(),
    });
    Page { workload: file, jobs: works.len(), sections: sections.collect() }.render()
}
