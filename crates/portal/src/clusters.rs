//! The pages for clusters, and the admins' actions on them.

use askama::Template;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use jiff::Timestamp;
use onequeue_api::{CancelDrain, Cluster, DoctorQuery, Drain, Finding};
use onequeue_model::Problem;
use onequeue_model::layout::{ClusterLayout, Node, Partition};
use onequeue_model::trend::{Reading, Trend};
use onequeue_server::extract::{TryForm, TryPath};
use onequeue_server::reply::ApiError;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::context::RequestContext;
use crate::page::{BaseContext, PageResult, render};
use crate::text::{self, in_url};

/// The time and findings of the doctor's last run. The doctor queries the schedulers, so it runs
/// only when an admin asks, and pages show this result.
#[derive(Default)]
pub(super) struct LastDoctorRun(Mutex<Option<(Timestamp, Vec<Finding>)>>);

/// Returns the CSS class and the label of a cluster's health badge.
pub(super) fn health(cluster: &Cluster) -> (&'static str, &'static str) {
    match cluster.reachable {
        _ if !cluster.usable => ("cancelled", "Takes no jobs"),
        Some(false) if needs_login(cluster) => ("held", "Needs a login"),
        Some(false) => ("failed", "Not answering"),
        _ if cluster.drained => ("held", "Drained"),
        _ if cluster.set_aside => ("held", "Quarantined"),
        None => ("lost", "No answer yet"),
        Some(true) => ("completed", "Up"),
    }
}

pub(super) fn needs_login(cluster: &Cluster) -> bool {
    cluster.reason.as_deref().is_some_and(onequeue_exec::ssh::needs_login)
}

/// Returns the clusters to list, without those that their cluster files mark as hidden.
pub(super) async fn listed(context: &RequestContext) -> Vec<Cluster> {
    let mut clusters = context.service.broker.query.list_clusters(&context.caller).await;
    clusters.retain(|cluster| !context.service.hosts.is_hidden(&cluster.name));
    clusters
}

fn doctor_run(context: &RequestContext) -> Option<(Timestamp, Vec<Finding>)> {
    context.service.doctor_run.0.lock().clone().filter(|_| context.caller.is_admin)
}

#[derive(Template)]
#[template(path = "clusters.html")]
struct ClustersPage {
    base: BaseContext,
    clusters: Vec<Cluster>,
    doctor_run: Option<(Timestamp, Vec<Finding>)>,
}

pub(super) async fn list(context: RequestContext) -> PageResult {
    let clusters = listed(&context).await;
    Ok(render(&ClustersPage { base: context.base(), clusters, doctor_run: doctor_run(&context) }))
}

#[derive(Template)]
#[template(path = "cluster.html")]
struct ClusterPage<'a> {
    base: BaseContext,
    cluster: &'a Cluster,
    layout: &'a ClusterLayout,
    trend: Trend,
    /// `None` unless this is `onequeue demo`.
    is_switched_off: Option<bool>,
    has_shell: bool,
    doctor_run: Option<(Timestamp, Vec<Finding>)>,
}

impl ClusterPage<'_> {
    /// Returns each partition with its free and total CPUs, highest tier first.
    fn partitions(&self) -> Vec<(&Partition, u64, u64)> {
        let sum = |partition, count: fn(&Node) -> u32| {
            self.layout.nodes_of(partition).map(|(_, node)| u64::from(count(node))).sum()
        };
        let free = |node: &Node| if node.up { node.free.cpus } else { 0 };
        let all = self.layout.partitions.iter();
        let mut all: Vec<_> = all
            .map(|partition| {
                (partition, sum(partition, free), sum(partition, |node| node.size.cpus))
            })
            .collect();
        all.sort_by_key(|(partition, ..)| std::cmp::Reverse(partition.tier));
        all
    }

    /// Returns the data for the plots as JSON: the times, and one column for each series.
    fn columns(&self) -> String {
        let Trend { samples, until } = &self.trend;
        let last = samples.last().map(|(_, reading)| (*until + 1, *reading));
        let rows = || samples.iter().copied().chain(last);
        let column = |series: fn(Reading) -> f32| {
            let rounded = |reading| (f64::from(series(reading)) * 10.0).round() / 10.0;
            rows().map(|(_, reading)| reading.map(rounded)).collect::<Vec<_>>()
        };
        let times: Vec<i64> = rows().map(|(at, _)| at).collect();
        let load = [column(|reading| reading.busy_cpus), column(|reading| reading.cpus)];
        let wait = [column(|reading| reading.wait / 60.0), column(|reading| reading.waiting)];
        serde_json::json!({ "times": times, "load": load, "wait": wait }).to_string()
    }

    fn reading(&self) -> Option<Reading> {
        self.trend.samples.last()?.1
    }
}

/// Returns the label of a node's state, and the percentage of its CPUs in use.
pub(super) fn usage(node: &Node) -> (&'static str, u64) {
    let busy = node.size.cpus.saturating_sub(node.free.cpus);
    let label = match (busy, node.free.cpus) {
        _ if !node.up => "unavailable",
        (0, _) => "idle",
        (_, 0) => "full",
        _ => "mixed",
    };
    (label, text::percent(busy, node.size.cpus))
}

pub(super) async fn cluster(context: RequestContext, name: TryPath<String>) -> PageResult {
    let name = name?.0;
    let all = context.service.broker.query.list_clusters(&context.caller).await;
    // A Slurm federation's member that has no cluster file is shown on the page of a sibling that
    // has one.
    let by_sibling =
        || all.iter().find(|cluster| cluster.siblings.iter().any(|sibling| sibling.name == name));
    let cluster =
        all.iter().find(|cluster| cluster.name == name).or_else(by_sibling).ok_or_else(|| {
            let message = format!("there is no cluster named '{name:.80}'");
            ApiError(
                StatusCode::NOT_FOUND,
                Problem::new(message, "the page of clusters lists them"),
            )
        })?;
    let (layout, trend) =
        context.service.broker.query.nodes_and_trend(&context.caller, &cluster.name);
    let mut doctor_run = doctor_run(&context);
    if let Some((_, findings)) = &mut doctor_run {
        findings.retain(|finding| finding.subject == cluster.name);
    }
    let switches = Some(context.service.paths().demo_switches()).filter(|dir| dir.is_dir());
    let is_switched_off = switches.map(|dir| dir.join(&cluster.name).exists());
    let base = context.base();
    let layout = &layout;
    let has_shell = context.service.hosts.has_shell(&context.caller, &cluster.name);
    Ok(render(&ClusterPage {
        base,
        cluster,
        layout,
        trend,
        is_switched_off,
        has_shell,
        doctor_run,
    }))
}

fn redirect_to_cluster(name: &str) -> PageResult {
    Ok(Redirect::to(&format!("/clusters/{}", in_url(name))).into_response())
}

pub(super) async fn drain(
    context: RequestContext,
    name: TryPath<String>,
    request: TryForm<Drain>,
) -> PageResult {
    let Drain { reason, from, until } = request?.0;
    // A browser also sends the fields that were left empty.
    let [from, until] = [from, until].map(|time| time.filter(|time| !time.is_empty()));
    let control = &context.service.broker.control;
    let request = Some(Drain { reason, from, until });
    redirect_to_cluster(&control.drain(&context.caller, &name?, request).await?.name)
}

pub(super) async fn cancel_drain(
    context: RequestContext,
    name: TryPath<String>,
    request: TryForm<CancelDrain>,
) -> PageResult {
    let control = &context.service.broker.control;
    redirect_to_cluster(&control.cancel_drain(&context.caller, &name?, request?.0).await?.name)
}

pub(super) async fn resume(context: RequestContext, name: TryPath<String>) -> PageResult {
    redirect_to_cluster(
        &context.service.broker.control.drain(&context.caller, &name?, None).await?.name,
    )
}

/// Turns a demo's cluster off, or on again.
pub(super) async fn switch(context: RequestContext, name: TryPath<String>) -> PageResult {
    context.caller.must_be_admin("switch a cluster off")?;
    let name = name?.0;
    let all = context.service.broker.query.list_clusters(&context.caller).await;
    let refusal = || {
        let problem = Problem::new("only a demo's clusters have a switch", "drain it instead");
        ApiError(StatusCode::NOT_FOUND, problem)
    };
    let cluster = all.iter().find(|cluster| cluster.name == name).ok_or_else(refusal)?;
    let file = context.service.paths().demo_switches().join(&cluster.name);
    if tokio::fs::remove_file(&file).await.is_err() {
        tokio::fs::write(&file, "").await.map_err(|_| refusal())?;
    }
    redirect_to_cluster(&name)
}

#[derive(Deserialize)]
pub(super) struct DoctorForm {
    cluster: Option<String>,
}

pub(super) async fn run_doctor(context: RequestContext, form: TryForm<DoctorForm>) -> PageResult {
    context.caller.must_be_admin("run the doctor from the portal")?;
    let diagnosis =
        context.service.doctor.diagnose(&context.caller, &DoctorQuery::default()).await?;
    let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
    *context.service.doctor_run.0.lock() = Some((now, diagnosis.findings));
    let page = form?.0.cluster.map(|name| format!("/{}", in_url(name))).unwrap_or_default();
    Ok(Redirect::to(&format!("/clusters{page}#doctor")).into_response())
}
