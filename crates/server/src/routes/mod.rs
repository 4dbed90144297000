//! The API's router, and its OpenAPI description.

mod apps;
mod clusters;
mod control;
mod credentials;
mod daemon;
pub(crate) mod drop_in;
mod identities;
mod job_list;
mod jobs;
mod usage;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::from_fn_with_state;
use axum::routing::{delete, get, post};
use axum::{Extension, Json, Router};
use onequeue_api::MAX_REQUEST_BYTES;
use utoipa::OpenApi;

use self::clusters::*;
use self::control::*;
use self::credentials::*;
use self::daemon::*;
use self::jobs::*;
use self::usage::*;
use crate::reply::ApiError;
use crate::{PortalLinks, Service, metrics, middleware};

// Each handler's name is its operation id, so it must not change. Handlers without a tag are listed
// without their module, because utoipa would turn the module's name into a tag.
#[derive(OpenApi)]
#[openapi(
    info(title = "Onequeue", description = "One queue for all of an HPC site's clusters."),
    paths(
        jobs,
        submit,
        show,
        why,
        wait,
        logs,
        order,
        move_jobs,
        drop_in::call,
        drop_in::forecast,
        priority,
        report,
        standing,
        notifications,
        clusters,
        drain,
        cancel_drain,
        resume,
        login,
        doctor,
        tokens,
        create_token,
        revoke_token,
        portal,
        identities::identities,
        identities::reset_identity,
        apps::apps,
        apps::launch,
        apps::launches,
        apps::show_launch,
        backup,
        status,
        stop
    )
)]
struct ApiDescription;

async fn no_route(uri: Uri) -> ApiError {
    ApiError::malformed(StatusCode::NOT_FOUND, format!("there is no route {}", uri.path()))
}

pub async fn no_method(method: Method) -> ApiError {
    ApiError::malformed(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes no {method}"))
}

/// Returns the routes that need an authenticated caller. The portal serves them on its port too.
pub fn api() -> Router<Service> {
    Router::new()
        .route("/api/v1/jobs", get(jobs).post(submit))
        .route("/api/v1/jobs/{id}", get(show))
        .route("/api/v1/jobs/{id}/why", get(why))
        .route("/api/v1/jobs/{id}/wait", get(wait))
        .route("/api/v1/jobs/{id}/logs", get(logs))
        .route("/api/v1/orders/{verb}", post(order))
        .route("/api/v1/orders/move", post(move_jobs))
        .route("/api/v1/priority", get(priority))
        .route("/api/v1/report", get(report))
        .route("/api/v1/standing", get(standing))
        .route("/api/v1/notifications", get(notifications))
        .route("/api/v1/forecast", post(drop_in::forecast))
        .route("/api/v1/slurm/{command}", post(drop_in::call))
        .route("/api/v1/clusters", get(clusters))
        .route("/api/v1/clusters/{name}/drain", post(drain))
        .route("/api/v1/clusters/{name}/cancel-drain", post(cancel_drain))
        .route("/api/v1/clusters/{name}/resume", post(resume))
        .route("/api/v1/clusters/{name}/login", post(login))
        .route("/api/v1/doctor", get(doctor))
        .route("/api/v1/tokens", get(tokens).post(create_token))
        .route("/api/v1/tokens/{id}", delete(revoke_token))
        .route("/api/v1/portal", post(portal))
        .route("/api/v1/identities", get(identities::identities))
        .route("/api/v1/identities/{name}", delete(identities::reset_identity))
        .route("/api/v1/apps", get(apps::apps))
        .route("/api/v1/launches", get(apps::launches).post(apps::launch))
        .route("/api/v1/launches/{id}", get(apps::show_launch))
        .route("/metrics", get(metrics::metrics))
        .route("/api/v1/backups", post(backup))
        .route("/api/v1/status", get(status))
        .route("/api/v1/stop", post(stop))
        .route("/api/v1/openapi.json", get(async || Json(ApiDescription::openapi())))
}

pub fn router(service: &Service, portal: Arc<dyn PortalLinks>) -> Router {
    api()
        .layer(Extension(portal))
        .fallback(no_route)
        .method_not_allowed_fallback(no_method)
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .layer(from_fn_with_state(Service::clone(service), middleware::handle))
        .merge(metrics::health_route())
        .with_state(Service::clone(service))
}
