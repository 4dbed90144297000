//! The routes for monitoring: `/healthz` and `/metrics`.

use std::fmt;
use std::sync::atomic::AtomicU64;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Extension, Json, Router};
use onequeue_api::Role;
use onequeue_broker::access::Caller;
use onequeue_broker::query::ClusterMetrics;
use onequeue_model::State as JobState;
use onequeue_model::usage::tally::{Tally, WAIT_BOUNDS};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};

use crate::Service;
use crate::reply::ApiError;

const FORMAT: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;
/// A metric's name, its help text, and a function that returns its value if that is known.
type ClusterMetric = (&'static str, &'static str, fn(&ClusterMetrics) -> Option<f64>);

const CLUSTER_METRICS: [ClusterMetric; 6] = [
    ("cluster_up", "Whether the cluster answered its last poll", |cluster| {
        cluster.answers.map(f64::from)
    }),
    ("cluster_takes_jobs", "Whether new jobs are sent to the cluster", |cluster| {
        Some(cluster.takes_jobs.into())
    }),
    ("cluster_last_seen_timestamp_seconds", "When the cluster last answered", |cluster| {
        cluster.last_seen.map(|at| at.as_duration().as_secs_f64())
    }),
    ("cluster_poll_seconds", "How long the cluster's last job listing took", |cluster| {
        cluster.last_seen.map(|_| cluster.poll_took.as_secs_f64())
    }),
    ("cpus_in_use", "The CPUs of the jobs that are running", |cluster| {
        Some(cluster.cpus_in_use as f64)
    }),
    ("stale_jobs", "Jobs whose state is only the last one known", |cluster| {
        Some(cluster.stale_jobs.into())
    }),
];

/// Counts requests by the status of their response.
#[derive(Default)]
pub struct Requests(Family<Labels, Counter>);

impl Requests {
    pub fn count(&self, status: StatusCode) {
        self.0.get_or_create(&vec![("status", status.as_str().to_owned())]).inc();
    }
}

/// Escapes a label's value. The encoder does not, and a cluster's name can be any file name.
fn label(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

/// Returns the route `/healthz`, which needs no credentials.
pub fn health_route() -> Router<Service> {
    Router::new().route("/healthz", get(health))
}

async fn health(State(service): State<Service>) -> Result<Json<Value>, ApiError> {
    match service.broker.maintenance.problem().await {
        Some(problem) => Err(ApiError(StatusCode::SERVICE_UNAVAILABLE, problem)),
        None => Ok(Json(json!({ "status": "ok" }))),
    }
}

fn register_tasks(service: &Service, registry: &mut Registry) {
    let up = Gauges::default();
    let last_pass = Gauges::default();
    let panics = Family::<Labels, Counter>::default();
    for ((task, cluster), status) in service.broker.maintenance.task_statuses() {
        let labels = vec![("task", task.to_owned()), ("cluster", label(&cluster))];
        up.get_or_create(&labels).set((!status.is_failing).into());
        panics.get_or_create(&labels).inc_by(status.panics);
        if let Some(time) = status.last_pass {
            last_pass.get_or_create(&labels).set(time.as_duration().as_secs_f64());
        }
    }
    registry.register("task_up", "Whether the task has completed a pass since its last panic", up);
    registry.register(
        "task_last_pass_timestamp_seconds",
        "When the task last completed a pass",
        last_pass,
    );
    registry.register("task_panics", "How often the task has panicked", panics);
}

fn register_daemons(service: &Service, registry: &mut Registry) {
    let count = Gauges::default();
    let shared = service.broker.maintenance.shared_ledger.borrow();
    let mut daemons: Vec<_> =
        shared.daemons.iter().map(|daemon| (daemon.host.clone(), daemon.role)).collect();
    if daemons.is_empty() {
        daemons.push((onequeue_exec::host_name(), Role::Leader));
    }
    for (host, own_role) in daemons {
        for role in Role::ALL {
            let labels = vec![("host", label(&host)), ("role", role.as_str().to_owned())];
            count.get_or_create(&labels).inc_by((role == own_role).into());
        }
    }
    registry.register("daemons", "The daemons of the ledger, by their roles", count);
}

/// The starts and the ends of jobs, by the cluster's name.
#[derive(Debug)]
struct Tallies(Vec<(String, Tally)>);

impl Collector for Tallies {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let help = "Jobs and tasks that have ended";
        let mut ends = encoder.encode_descriptor("jobs_ended", help, None, MetricType::Counter)?;
        for (cluster, tally) in &self.0 {
            for state in JobState::ALL.into_iter().filter(|state| state.is_final()) {
                let labels = vec![("cluster", label(cluster)), ("state", state.to_string())];
                let count = tally.outcomes.get(&state).copied().unwrap_or(0);
                ConstCounter::new(count).encode(ends.encode_family(&labels)?)?;
            }
        }
        let help = "The time from a job's submit to its first start";
        let mut waits =
            encoder.encode_descriptor("job_wait_seconds", help, None, MetricType::Histogram)?;
        for (cluster, tally) in self.0.iter().filter(|(cluster, _)| !cluster.is_empty()) {
            let bounds = WAIT_BOUNDS.map(|bound| bound as f64).into_iter().chain([f64::MAX]);
            let buckets: Vec<_> = bounds.zip(tally.starts).collect();
            let (sum, count) = (tally.wait_seconds as f64, tally.starts.iter().sum());
            let labels = vec![("cluster", label(cluster))];
            waits
                .encode_family(&labels)?
                .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
        }
        Ok(())
    }
}

/// Registers the figures that are read from the ledger. They are left out while it cannot be read.
async fn register_stored(service: &Service, registry: &mut Registry) {
    if let Ok(last) = service.broker.maintenance.last_backup().await {
        let time = Gauge::<i64>::default();
        time.set(last.map_or(0, |at| at.as_second()));
        let help = "When the ledger was last backed up, or 0 if it never was";
        registry.register("last_backup_timestamp_seconds", help, time);
    }
    let undelivered = Gauges::default();
    for (receiver, count) in service.notifications.undelivered().await.unwrap_or_default() {
        undelivered
            .get_or_create(&vec![("receiver", receiver.name().to_owned())])
            .set(count as f64);
    }
    let help = "Notifications that a receiver has failed to take so far";
    registry.register("undelivered_notifications", help, undelivered);
}

pub(crate) async fn metrics(
    State(service): State<Service>,
    Extension(caller): Extension<Caller>,
) -> impl IntoResponse {
    let is_writable = service.broker.maintenance.ledger_problem().await.is_none();
    let by_cluster = service.broker.query.cluster_metrics(&caller);
    let mut registry = Registry::with_prefix("onequeue");
    for (name, help, measure) in CLUSTER_METRICS {
        let gauges = Gauges::default();
        for (cluster, measured) in by_cluster.iter().filter(|(cluster, _)| !cluster.is_empty()) {
            measure(measured)
                .map(|value| gauges.get_or_create(&vec![("cluster", label(cluster))]).set(value));
        }
        registry.register(name, help, gauges);
    }
    let jobs = Gauges::default();
    for (cluster, measured) in &by_cluster {
        for state in JobState::ALL.into_iter().filter(|state| !state.is_final()) {
            let labels = vec![("cluster", label(cluster)), ("state", state.to_string())];
            jobs.get_or_create(&labels).set(measured.jobs.get(&state).copied().unwrap_or(0).into());
        }
    }
    registry.register("jobs", "Unfinished jobs", jobs);
    let tallies = by_cluster.into_iter().filter_map(|(name, cluster)| Some((name, cluster.tally?)));
    registry.register_collector(Box::new(Tallies(tallies.collect())));
    register_stored(&service, &mut registry).await;
    let ledger = Gauge::<i64>::default();
    ledger.set(is_writable.into());
    registry.register("ledger_writable", "Whether a submit can be stored", ledger);
    register_tasks(&service, &mut registry);
    register_daemons(&service, &mut registry);
    registry.register(
        "requests",
        "Requests, by the status of their response",
        service.requests.0.clone(),
    );
    let mut text = String::new();
    // Writing to a string does not fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    ([(CONTENT_TYPE, FORMAT)], text)
}
