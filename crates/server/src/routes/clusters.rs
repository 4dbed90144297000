//! The routes that list, drain, check and log in to clusters.

use axum::extract::State;
use axum::{Extension, Json};
use onequeue_api::{CancelDrain, Cluster, Diagnosis, DoctorQuery, Drain, Failure, Login};

use crate::Service;
use crate::extract::{Authenticated, TryJson, TryPath, TryQuery};
use crate::reply::Reply;

/// List the clusters
#[utoipa::path(get, path = "/api/v1/clusters",
    responses((status = 200, description = "The clusters, one for each cluster file", body = [Cluster]))
)]
pub(super) async fn clusters(
    State(service): State<Service>,
    Extension(caller): Authenticated,
) -> Json<Vec<Cluster>> {
    Json(service.broker.query.list_clusters(&caller).await)
}

/// Drain a cluster, now or later, so that it gets no new jobs
#[utoipa::path(post, path = "/api/v1/clusters/{name}/drain", request_body = Drain,
    params(("name" = String, Path)),
    responses(
        (status = 200, description = "The cluster", body = Cluster),
        (status = "default", description = "A failure", body = Failure),
    )
)]
pub(super) async fn drain(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    name: TryPath<String>,
    request: TryJson<Drain>,
) -> Reply<Cluster> {
    Ok(Json(service.broker.control.drain(&caller, &name?, Some(request?.0)).await?))
}

/// Cancel a cluster's drains that have not begun
#[utoipa::path(post, path = "/api/v1/clusters/{name}/cancel-drain", request_body = CancelDrain,
    params(("name" = String, Path)),
    responses(
        (status = 200, description = "The cluster", body = Cluster),
        (status = "default", description = "A failure", body = Failure),
    )
)]
pub(super) async fn cancel_drain(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    name: TryPath<String>,
    request: TryJson<CancelDrain>,
) -> Reply<Cluster> {
    Ok(Json(service.broker.control.cancel_drain(&caller, &name?, request?.0).await?))
}

/// Let a drained or quarantined cluster take jobs again
#[utoipa::path(post, path = "/api/v1/clusters/{name}/resume", params(("name" = String, Path)),
    responses(
        (status = 200, description = "The cluster", body = Cluster),
        (status = "default", description = "A failure", body = Failure),
    )
)]
pub(super) async fn resume(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    name: TryPath<String>,
) -> Reply<Cluster> {
    Ok(Json(service.broker.control.drain(&caller, &name?, None).await?))
}

/// Try the caller's SSH connection to a cluster now
#[utoipa::path(post, path = "/api/v1/clusters/{name}/login", params(("name" = String, Path)),
    responses(
        (status = 200, description = "The state of the connection", body = Login),
        (status = "default", description = "A failure", body = Failure),
    )
)]
pub(super) async fn login(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    name: TryPath<String>,
) -> Reply<Login> {
    Ok(Json(service.broker.control.login(&caller, &name?).await?))
}

/// Check the clusters now, and report any problems
#[utoipa::path(get, path = "/api/v1/doctor", params(DoctorQuery), responses(
    (status = 200, description = "The findings, errors first", body = Diagnosis),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn doctor(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    filter: TryQuery<DoctorQuery>,
) -> Reply<Diagnosis> {
    Ok(Json(service.doctor.diagnose(&caller, &filter?.0).await?))
}
