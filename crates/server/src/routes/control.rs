//! The routes that cancel, hold, release, requeue and move jobs.

use axum::extract::State;
use axum::{Extension, Json};
use onequeue_api::{ControlRequest, ControlResult, Failure, Move};
use onequeue_model::RequestError;
use onequeue_model::control::JobAction;

use crate::Service;
use crate::audit::{Audited, audited, control_detail};
use crate::extract::{Authenticated, TryJson, TryPath};
use crate::reply::{ApiError, Reply};

fn audited_results(
    asked: &[String],
    results: Result<Vec<ControlResult>, RequestError>,
) -> Audited<Reply<Vec<ControlResult>>> {
    audited(control_detail(asked, &results), results.map(Json).map_err(ApiError::from))
}

/// Cancel, hold, release or requeue jobs
#[utoipa::path(post, path = "/api/v1/orders/{verb}", request_body = ControlRequest,
    params(("verb" = String, Path, description = "cancel, hold, release or requeue")),
    responses(
        (status = 200, description = "The result for each job", body = [ControlResult]),
        (status = "default", description = "A failure; no job was changed", body = Failure),
    )
)]
pub(super) async fn order(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    verb: TryPath<JobAction>,
    request: TryJson<ControlRequest>,
) -> Audited<Reply<Vec<ControlResult>>> {
    let action = verb?.0;
    let request = request?.0;
    audited_results(&request.jobs, service.broker.control.request(&caller, action, &request).await)
}

/// Move waiting jobs to other clusters
#[utoipa::path(post, path = "/api/v1/orders/move", request_body = Move, responses(
    (status = 200, description = "The result for each job", body = [ControlResult]),
    (status = "default", description = "A failure; no job was changed", body = Failure),
))]
pub(super) async fn move_jobs(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    request: TryJson<Move>,
) -> Audited<Reply<Vec<ControlResult>>> {
    let request = request?.0;
    audited_results(&request.jobs, service.broker.control.move_jobs(&caller, &request).await)
}
