//! The routes for the daemon itself: its status, backups and shutdown.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use onequeue_api::{Backup, Failure, Status};
use serde_json::json;

use crate::Service;
use crate::audit::{Audited, audited};
use crate::extract::Authenticated;
use crate::reply::ApiError;

/// Show the daemon's version and problems
#[utoipa::path(get, path = "/api/v1/status",
    responses((status = 200, description = "The daemon's status", body = Status))
)]
pub(super) async fn status(State(service): State<Service>) -> Json<Status> {
    Json(service.broker.maintenance.status().await)
}

/// Write a backup of the ledger, in the ledger's directory
#[utoipa::path(post, path = "/api/v1/backups", responses(
    (status = 201, description = "The backup, which is complete and on disk", body = Backup),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn backup(
    State(service): State<Service>,
    Extension(caller): Authenticated,
) -> Audited<(StatusCode, Json<Backup>)> {
    let backup = service.broker.maintenance.back_up(&caller).await?;
    audited(json!({ "file": backup.file }), (StatusCode::CREATED, Json(backup)))
}

/// Stop the daemon; jobs keep running
#[utoipa::path(post, path = "/api/v1/stop",
    responses((status = 202, description = "The daemon is stopping", body = Status))
)]
pub(super) async fn stop(
    State(service): State<Service>,
    Extension(caller): Authenticated,
) -> Result<(StatusCode, Json<Status>), ApiError> {
    caller.must_be_admin("stop the daemon")?;
    service.stopping.send_replace(true);
    Ok((StatusCode::ACCEPTED, Json(service.broker.maintenance.status().await)))
}
