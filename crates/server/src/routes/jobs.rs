//! The routes that submit jobs and read about them.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use onequeue_api::{
    FILE_SIZE, Failure, Job, JobDetail, JobFilter, LogQuery, Priorities, PriorityQuery, Submission,
    Submitted, WaitQuery, Why,
};
use onequeue_broker::clusters::Recency;
use serde_json::json;

use crate::Service;
use crate::audit::{AuditDetail, Audited, audited};
use crate::extract::{Authenticated, TryJson, TryPath, TryQuery, idempotency_key};
use crate::reply::{ApiError, Reply};

/// List jobs
#[utoipa::path(get, path = "/api/v1/jobs", params(JobFilter), responses(
    (status = 200, description = "The jobs, sorted by id", body = [Job]),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn jobs(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    filter: TryQuery<JobFilter>,
) -> Result<impl IntoResponse, ApiError> {
    super::job_list::respond(service, caller, filter?.0).await
}

/// Submit a job
#[utoipa::path(post, path = "/api/v1/jobs", request_body = Submission,
    params(("Idempotency-Key" = Option<String>, Header, description = "A repeated request with the same key returns the first job")),
    responses(
        (status = 201, description = "The job is stored in the ledger", body = Submitted),
        (status = 409, description = "The key was used for another submission", body = Failure),
        (status = 422, description = "The policy or every cluster rejects the job", body = Failure),
        (status = "default", description = "Another failure; nothing was queued", body = Failure),
    )
)]
pub(super) async fn submit(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    headers: HeaderMap,
    submission: TryJson<Submission>,
) -> Audited<(StatusCode, Json<Submitted>)> {
    let key = idempotency_key(&headers);
    let submitted = service.broker.admission.submit(&caller, submission?.0, key).await?;
    audited(json!({ "job": submitted.job.display_id }), (StatusCode::CREATED, Json(submitted)))
}

/// Show a job, with its history
#[utoipa::path(get, path = "/api/v1/jobs/{id}",
    params(("id" = String, Path, description = "ID, ID_INDEX or CLUSTER:NATIVE_ID")),
    responses(
        (status = 200, description = "The job", body = JobDetail),
        (status = "default", description = "A failure", body = Failure),
    )
)]
pub(super) async fn show(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    id: TryPath<String>,
) -> Reply<JobDetail> {
    Ok(Json(service.broker.query.show(&caller, &id?, Recency::Fresh).await?))
}

/// Explain a job's state
#[utoipa::path(get, path = "/api/v1/jobs/{id}/why", params(("id" = String, Path)), responses(
    (status = 200, description = "The job and the explanation", body = Why),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn why(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    id: TryPath<String>,
) -> Reply<Why> {
    Ok(Json(service.broker.query.why(&caller, &id?, Recency::Fresh).await?))
}

/// List the waiting jobs in queue order
#[utoipa::path(get, path = "/api/v1/priority", params(PriorityQuery), responses(
    (status = 200, description = "Each job's position, tier and factors", body = Priorities),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn priority(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    query: TryQuery<PriorityQuery>,
) -> Reply<Priorities> {
    Ok(Json(service.broker.query.priorities(&caller, &query?.0).await?))
}

/// Wait until a job ends
#[utoipa::path(get, path = "/api/v1/jobs/{id}/wait", params(("id" = String, Path), WaitQuery),
    responses(
        (status = 200, description = "The job when it ends, or in its current state when the timeout expires", body = Job),
        (status = "default", description = "A failure", body = Failure),
    )
)]
pub(super) async fn wait(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    id: TryPath<String>,
    query: TryQuery<WaitQuery>,
) -> Reply<Job> {
    let id = id?;
    let query = query?;
    let no_wait = WaitQuery::default();
    let job = tokio::select! {
        job = service.broker.query.wait(&caller, &id, &query) => job,
        () = service.stopped() => service.broker.query.wait(&caller, &id, &no_wait).await,
    };
    Ok(Json(job?))
}

/// Read a job's output
#[utoipa::path(get, path = "/api/v1/jobs/{id}/logs", params(("id" = String, Path), LogQuery),
    responses(
        (status = 200, description = "Up to 1 MiB from the offset",
            content_type = "application/octet-stream",
            headers(("Onequeue-File-Size" = u64, description = "The whole file's size"))),
        (status = "default", description = "A failure", body = Failure),
    )
)]
pub(super) async fn logs(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    id: TryPath<String>,
    query: TryQuery<LogQuery>,
) -> Result<impl IntoResponse, ApiError> {
    let (owner, chunk) = service.broker.query.logs(&caller, &id?, &query?.0).await?;
    let is_other_users = owner != *caller.owner() && !chunk.bytes.is_empty();
    let detail = is_other_users.then(|| Extension(AuditDetail(json!({ "owner": owner.name }))));
    Ok((detail, [(FILE_SIZE, chunk.size.to_string())], chunk.bytes))
}
