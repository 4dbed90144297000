//! The clusters' pages, and what admins do there.

use askama::Template;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use jiff::Timestamp;
use onequeue_api::{Checkup, Cluster, Drain, Finding};
use onequeue_model::Problem;
use onequeue_model::layout::{ClusterLayout, Node, Partition};
use onequeue_model::trend::{Reading, Trend};
use onequeue_server::extract::{InForm, InPath};
use onequeue_server::reply::Refusal;
use parking_lot::Mutex;
use serde::Deserialize;

use super::frame::{Frame, Page, Visit, render};
use super::text::{self, in_url};

/// A checkup asks the schedulers, so it is made on an admin's word, and pages show the last one.
#[derive(Default)]
pub(super) struct LastCheckup(Mutex<Option<(Timestamp, Vec<Finding>)>>);

/// The kind of badge that a cluster gets, and its words.
pub(super) fn health(cluster: &Cluster) -> (&'static str, &'static str) {
    match cluster.reachable {
        _ if !cluster.usable => ("cancelled", "Takes no jobs"),
        Some(false) if needs_login(cluster) => ("held", "Needs a login"),
        Some(false) => ("failed", "Not answering"),
        _ if cluster.drained => ("held", "Drained"),
        _ if cluster.set_aside => ("held", "Set aside"),
        None => ("lost", "Not asked yet"),
        Some(true) => ("completed", "Up"),
    }
}

pub(super) fn needs_login(cluster: &Cluster) -> bool {
    cluster.reason.as_deref().is_some_and(onequeue_exec::ssh::needs_login)
}

/// Without those whose files hide them.
pub(super) async fn listed(visit: &Visit) -> Vec<Cluster> {
    let mut clusters = visit.service.broker.query.list_clusters(&visit.caller).await;
    clusters.retain(|it| !visit.service.hosts.is_hidden(&it.name));
    clusters
}

fn checkup(visit: &Visit) -> Option<(Timestamp, Vec<Finding>)> {
    visit.service.checkup.0.lock().clone().filter(|_| visit.caller.is_admin)
}

#[derive(Template)]
#[template(path = "clusters.html")]
struct Clusters {
    frame: Frame,
    clusters: Vec<Cluster>,
    checkup: Option<(Timestamp, Vec<Finding>)>,
}

pub(super) async fn list(visit: Visit) -> Page {
    let clusters = listed(&visit).await;
    Ok(render(&Clusters { frame: visit.frame(), clusters, checkup: checkup(&visit) }))
}

#[derive(Template)]
#[template(path = "cluster.html")]
struct ClusterPage<'a> {
    frame: Frame,
    cluster: &'a Cluster,
    layout: &'a ClusterLayout,
    trend: Trend,
    /// Absent unless this is a demo.
    is_switched_off: Option<bool>,
    has_shell: bool,
    checkup: Option<(Timestamp, Vec<Finding>)>,
}

impl ClusterPage<'_> {
    /// The highest tier first, each with its free CPUs and all its CPUs.
    fn partitions(&self) -> Vec<(&Partition, u64, u64)> {
        let sum = |partition, count: fn(&Node) -> u32| {
            self.layout.nodes_of(partition).map(|(_, node)| u64::from(count(node))).sum()
        };
        let free = |node: &Node| if node.up { node.free.cpus } else { 0 };
        let all = self.layout.partitions.iter();
        let mut all: Vec<_> =
            all.map(|it| (it, sum(it, free), sum(it, |it| it.size.cpus))).collect();
        all.sort_by_key(|(it, ..)| std::cmp::Reverse(it.tier));
        all
    }

    /// The times, and then a column for each figure, as JSON.
    fn columns(&self) -> String {
        let Trend { samples, until } = &self.trend;
        let last = samples.last().map(|(_, reading)| (*until + 1, *reading));
        let rows = || samples.iter().copied().chain(last);
        let column = |figure: fn(Reading) -> f32| {
            let rounded = |it| (f64::from(figure(it)) * 10.0).round() / 10.0;
            rows().map(|(_, reading)| reading.map(rounded)).collect::<Vec<_>>()
        };
        let times: Vec<i64> = rows().map(|(at, _)| at).collect();
        let (load, wait) = (
            [column(|it| it.busy_cpus), column(|it| it.cpus)],
            [column(|it| it.wait / 60.0), column(|it| it.waiting)],
        );
        serde_json::json!({ "times": times, "load": load, "wait": wait }).to_string()
    }

    fn reading(&self) -> Option<Reading> {
        self.trend.samples.last()?.1
    }
}

/// The word for a node's use, and the share of its CPUs that is taken.
pub(super) fn usage(node: &Node) -> (&'static str, u64) {
    let busy = node.size.cpus.saturating_sub(node.free.cpus);
    let word = match (busy, node.free.cpus) {
        _ if !node.up => "unavailable",
        (0, _) => "idle",
        (_, 0) => "full",
        _ => "mixed",
    };
    (word, text::percent(busy, node.size.cpus))
}

pub(super) async fn cluster(visit: Visit, name: InPath<String>) -> Page {
    let (name, all) = (name?.0, visit.service.broker.query.list_clusters(&visit.caller).await);
    // A sibling that has no file is shown on the page of one that has.
    let by_sibling = || all.iter().find(|it| it.siblings.iter().any(|it| it.name == name));
    let cluster = all.iter().find(|it| it.name == name).or_else(by_sibling).ok_or_else(|| {
        let message = format!("there is no cluster named '{name:.80}'");
        Refusal(StatusCode::NOT_FOUND, Problem::new(message, "the page of clusters lists them"))
    })?;
    let (layout, trend) = visit.service.broker.query.nodes_and_trend(&visit.caller, &cluster.name);
    let mut checkup = checkup(&visit);
    if let Some((_, findings)) = &mut checkup {
        findings.retain(|it| it.subject == cluster.name);
    }
    let switches = Some(visit.service.paths().demo_switches()).filter(|it| it.is_dir());
    let is_switched_off = switches.map(|it| it.join(&cluster.name).exists());
    let (frame, layout) = (visit.frame(), &layout);
    let has_shell = visit.service.hosts.has_shell(&visit.caller, &cluster.name);
    Ok(render(&ClusterPage { frame, cluster, layout, trend, is_switched_off, has_shell, checkup }))
}

fn back_to(name: &str) -> Page {
    Ok(Redirect::to(&format!("/clusters/{}", in_url(name))).into_response())
}

pub(super) async fn drain(visit: Visit, name: InPath<String>, order: InForm<Drain>) -> Page {
    back_to(&visit.service.broker.control.drain(&visit.caller, &name?, Some(order?.0)).await?.name)
}

pub(super) async fn resume(visit: Visit, name: InPath<String>) -> Page {
    back_to(&visit.service.broker.control.drain(&visit.caller, &name?, None).await?.name)
}

/// Turns a demo's cluster off, or on again.
pub(super) async fn switch(visit: Visit, name: InPath<String>) -> Page {
    visit.caller.must_be_admin("switch a cluster off")?;
    let (name, all) = (name?.0, visit.service.broker.query.list_clusters(&visit.caller).await);
    let refusal = || {
        let problem = Problem::new("only a demo's clusters have a switch", "drain it instead");
        Refusal(StatusCode::NOT_FOUND, problem)
    };
    let cluster = all.iter().find(|it| it.name == name).ok_or_else(refusal)?;
    let file = visit.service.paths().demo_switches().join(&cluster.name);
    if tokio::fs::remove_file(&file).await.is_err() {
        tokio::fs::write(&file, "").await.map_err(|_| refusal())?;
    }
    back_to(&name)
}

#[derive(Deserialize)]
pub(super) struct From {
    cluster: Option<String>,
}

pub(super) async fn examine(visit: Visit, from: InForm<From>) -> Page {
    visit.caller.must_be_admin("run the portal's checkup")?;
    let diagnosis = visit.service.doctor.diagnose(&visit.caller, &Checkup::default()).await?;
    let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default();
    *visit.service.checkup.0.lock() = Some((now, diagnosis.findings));
    let page = from?.0.cluster.map(|name| format!("/{}", in_url(name))).unwrap_or_default();
    Ok(Redirect::to(&format!("/clusters{page}#doctor")).into_response())
}
