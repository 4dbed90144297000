//! `onequeue simulate`

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use clap::Args;
use onequeue_api::Finding;
use onequeue_config::{read_saved_text, read_slurm_conf};
use onequeue_doctor::conf;
use onequeue_model::Problem;
use onequeue_model::routing::Route;
use onequeue_model::text::counted;
use onequeue_simulator::report::{Figures, Report, Summary, length};
use onequeue_simulator::timeline::{self, Subject};
use onequeue_simulator::workload::{self, Workload};
use onequeue_simulator::{Cluster, Outcome};
use serde::Serialize;

use crate::error::Error;
use crate::table::{self, Fit};
use crate::terminal;

/// For each simulation, at most this many jobs that did not run get a warning of their own.
const MAX_WARNINGS: usize = 5;

#[derive(Args)]
pub struct Options {
    /// The slurm.conf to simulate; repeat it, once for each cluster, to compare routes between
    /// clusters
    #[arg(long, value_name = "FILE", required = true)]
    slurm_conf: Vec<PathBuf>,
    /// The workload: Standard Workload Format, sacct's output, or a CSV with the columns id,
    /// submit, partition, cpus and runtime
    #[arg(long, value_name = "FILE")]
    jobs: PathBuf,
    /// A second slurm.conf to run the same workload on; repeat it in the same way
    #[arg(long, value_name = "FILE")]
    compare: Vec<PathBuf>,
    /// Write a timeline of the jobs to this HTML file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// The route to report in full: first-fit, earliest or race
    #[arg(long, default_value_t, value_parser = parse_route)]
    route: Route,
    /// The priority of each QOS, which a slurm.conf does not contain
    #[arg(long, value_name = "NAME=PRIORITY", value_delimiter = ',', value_parser = parse_qos)]
    qos: Vec<(String, u32)>,
}

fn parse_route(text: &str) -> Result<Route, &'static str> {
    Route::ALL
        .into_iter()
        .find(|route| route.as_str() == text)
        .ok_or("give first-fit, earliest or race")
}

fn parse_qos(text: &str) -> Result<(String, u32), &'static str> {
    let pair = text
        .split_once('=')
        .and_then(|(name, priority)| Some((name.to_owned(), priority.parse().ok()?)));
    pair.ok_or("write it as in high=100")
}

#[derive(Serialize)]
struct Output<'a> {
    #[serde(flatten)]
    report: &'a Report<'a>,
    /// The number of records in the workload whose jobs never ran.
    skipped: usize,
    compared: Option<&'a Report<'a>>,
    /// With several clusters, the result of each route.
    routes: BTreeMap<&'static str, Summary>,
    /// With several clusters, the result if each job's cluster is chosen once, when it is
    /// submitted.
    chosen_once: Option<Summary>,
}

fn read_clusters(files: &[PathBuf], qos: &BTreeMap<String, u32>) -> Result<Vec<Cluster>, Problem> {
    let mut clusters = Vec::new();
    for file in files {
        let conf = read_slurm_conf(file)?;
        clusters.push(Cluster::new(&conf, qos, &clusters)?);
        for Finding { code, subject, message, hint, .. } in conf::check_simulated(&conf) {
            terminal::say(&format!("warning[{code}]: {subject}: {message}"));
            terminal::say(&format!("hint: {hint}"));
        }
    }
    Ok(clusters)
}

fn read_workload(file: &Path) -> Result<Workload, Problem> {
    let name = file.display().to_string();
    let text = File::open(file).and_then(|opened| read_saved_text(opened, workload::MAX_BYTES));
    let unreadable = |error| {
        Problem::new(format!("the workload cannot be read: {error}"), "name a workload").at(&name)
    };
    Workload::read(&name, &text.map_err(unreadable)?)
}

fn figures_table<'a>(
    first_title: &str,
    rows: impl Iterator<Item = (String, &'a Figures)>,
) -> String {
    let titles = Figures::TITLES.map(str::to_uppercase);
    let title = |column: usize| match column {
        0 => (first_title, Fit::Cut(9, 60)),
        _ => (titles[column - 1].as_str(), Fit::Whole),
    };
    let row = |(name, figures): (String, &Figures)| {
        let [a, b, c, d, e, f, g] = figures.cells();
        [name, a, b, c, d, e, f, g]
    };
    table::render(std::array::from_fn(title), rows.map(row), terminal::width())
}

fn print(Subject { title, clusters, report, .. }: &Subject<'_>) -> Result<(), Error> {
    let Summary { figures: all, makespan, refused, never_started } = &report.summary;
    let others =
        [(all.timeouts, "out of time"), (*refused, "refused"), (*never_started, "never started")];
    let others = others
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("; {count} {what}"));
    let jobs = counted(report.jobs.len() as u64, "job");
    let others = others.collect::<String>();
    terminal::print_line(&format!("{title}: {jobs} over {}{others}", length(*makespan)))?;
    let rows = report.partitions.iter().map(|partition| {
        let cluster =
            if clusters.len() > 1 { format!("{}: ", partition.cluster) } else { String::new() };
        (format!("{cluster}{} ({})", partition.name, partition.tier), &partition.figures)
    });
    terminal::print(&figures_table("PARTITION (TIER)", rows.chain([("all".to_owned(), all)])))?;
    let line = |unmodelled: &onequeue_simulator::report::Unmodelled<'_>| {
        format!("Not modelled: {:.80} ({})", unmodelled.setting, unmodelled.place)
    };
    report.not_modelled.iter().try_for_each(|unmodelled| terminal::print_line(&line(unmodelled)))
}

fn warn_about_jobs_not_run(file: &Path, workload: &Workload, outcomes: &[Outcome]) {
    let mut not_run = workload
        .jobs
        .iter()
        .zip(outcomes)
        .filter_map(|(work, fate)| Some((work, fate.reason.as_ref()?)));
    for (work, why) in not_run.by_ref().take(MAX_WARNINGS) {
        terminal::say(&format!(
            "warning: {}:{}: job {:.40} did not run: {why}",
            file.display(),
            work.line,
            work.id
        ));
    }
    if let more @ 1.. = not_run.count() {
        terminal::say(&format!(
            "warning: {more} more did not run; --json gives the reason for each"
        ));
    }
}

pub fn simulate(options: &Options, json: bool) -> Result<u8, Error> {
    let qos = options.qos.iter().cloned().collect();
    let mut sites =
        vec![read_clusters(&options.slurm_conf, &qos)?, read_clusters(&options.compare, &qos)?];
    sites.retain(|site| !site.is_empty());
    let workload = read_workload(&options.jobs)?;
    let run = |site: &[Cluster], route| onequeue_simulator::simulate(site, &workload.jobs, route);
    let outcomes: Vec<_> = sites.iter().map(|site| run(site, Some(options.route))).collect();
    let reports: Vec<_> = sites
        .iter()
        .zip(&outcomes)
        .map(|(site, fates)| Report::new(site, &workload.jobs, fates))
        .collect();
    let subjects =
        sites.iter().zip(&outcomes).zip(&reports).map(|((clusters, outcomes), report)| {
            let files: Vec<&str> = clusters.iter().map(|cluster| cluster.file.as_str()).collect();
            let route =
                if files.len() > 1 { format!(", by {}", options.route) } else { String::new() };
            Subject { title: files.join(" + ") + &route, clusters, outcomes, report }
        });
    let subjects: Vec<_> = subjects.collect();
    let summary = |route: Route| {
        let other = (route != options.route).then(|| run(&sites[0], Some(route)));
        (
            route.as_str(),
            Report::new(&sites[0], &workload.jobs, other.as_ref().unwrap_or(&outcomes[0])).summary,
        )
    };
    let routes: BTreeMap<_, _> =
        Route::ALL.into_iter().filter(|_| sites[0].len() > 1).map(summary).collect();
    let once = || Report::new(&sites[0], &workload.jobs, &run(&sites[0], None)).summary;
    let chosen_once = (sites[0].len() > 1).then(once);

    outcomes
        .iter()
        .for_each(|outcomes| warn_about_jobs_not_run(&options.jobs, &workload, outcomes));
    if let Some(file) = &options.html {
        let page = timeline::page(&options.jobs.display().to_string(), &workload.jobs, &subjects);
        page.map_err(std::io::Error::other).and_then(|page| std::fs::write(file, page)).map_err(
            |error| {
                Problem::new(
                    format!("the timeline cannot be written: {error}"),
                    "name another file",
                )
                .at(file.display())
            },
        )?;
    }
    if json {
        let report = &reports[0];
        let skipped = workload.skipped;
        let compared = reports.get(1);
        return terminal::print_json(&Output { report, skipped, compared, routes, chosen_once })
            .map(|()| 0);
    }
    if workload.skipped > 0 {
        terminal::say(&format!(
            "note: left out {} that never ran",
            counted(workload.skipped as u64, "job")
        ));
    }
    print(&subjects[0])?;
    if let Some(other) = subjects.get(1) {
        terminal::print("\n")?;
        print(other)?;
        let rows =
            subjects.iter().map(|subject| (subject.title.clone(), &subject.report.summary.figures));
        terminal::print(&format!("\n{}", figures_table("CONFIGURATION", rows)))?;
    }
    if let Some(once) = &chosen_once {
        let all = routes.iter().chain([(&"chosen once", once)]);
        let rows = all.map(|(route, summary)| ((*route).to_owned(), &summary.figures));
        terminal::print(&format!("\n{}", figures_table("ROUTE", rows)))?;
    }
    Ok(0)
}
