//! The routes, and their OpenAPI description.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::IntoResponse;
use axum::routing::{delete, get, post};
use axum::{Extension, Json, Router, middleware};
use onequeue_api::{
    Backup, Checkup, Cluster, Diagnosis, Drain, FILE_SIZE, Failure, Job, JobDetail, JobFilter,
    LogQuery, Login, MAX_REQUEST_BYTES, Move, NewToken, Order, OrderResult, Priorities,
    PriorityQuery, SignInLink, Status, Submission, Submitted, Token, WaitQuery, Why,
};
use onequeue_broker::clusters::Recency;
use onequeue_model::RequestError;
use onequeue_model::control::JobAction;
use serde_json::json;
use utoipa::OpenApi;

use crate::audit::{Detail, Noted, noted, order_detail};
use crate::extract::{InBody, InPath, InQuery, Links, Who, idempotency_key};
use crate::reply::{Refusal, Reply};
use crate::{PortalLinks, Service, apps, door, metrics};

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
        crate::drop_in::call,
        crate::drop_in::forecast,
        priority,
        clusters,
        drain,
        resume,
        login,
        doctor,
        tokens,
        create_token,
        revoke_token,
        portal,
        crate::identities::identities,
        crate::identities::reset_identity,
        crate::apps::apps,
        crate::apps::launch,
        crate::apps::launches,
        crate::apps::show_launch,
        backup,
        status,
        stop
    )
)]
struct Description;

async fn no_route(uri: Uri) -> Refusal {
    Refusal::malformed(StatusCode::NOT_FOUND, format!("there is no route {}", uri.path()))
}

pub async fn no_method(method: Method) -> Refusal {
    Refusal::malformed(StatusCode::METHOD_NOT_ALLOWED, format!("this route takes no {method}"))
}

/// For callers who are known. The portal has these too.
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
        .route("/api/v1/forecast", post(crate::drop_in::forecast))
        .route("/api/v1/slurm/{command}", post(crate::drop_in::call))
        .route("/api/v1/clusters", get(clusters))
        .route("/api/v1/clusters/{name}/drain", post(drain))
        .route("/api/v1/clusters/{name}/resume", post(resume))
        .route("/api/v1/clusters/{name}/login", post(login))
        .route("/api/v1/doctor", get(doctor))
        .route("/api/v1/tokens", get(tokens).post(create_token))
        .route("/api/v1/tokens/{id}", delete(revoke_token))
        .route("/api/v1/portal", post(portal))
        .route("/api/v1/identities", get(crate::identities::identities))
        .route("/api/v1/identities/{name}", delete(crate::identities::reset_identity))
        .route("/api/v1/apps", get(apps::apps))
        .route("/api/v1/launches", get(apps::launches).post(apps::launch))
        .route("/api/v1/launches/{id}", get(apps::show_launch))
        .route("/metrics", get(metrics::metrics))
        .route("/api/v1/backups", post(backup))
        .route("/api/v1/status", get(status))
        .route("/api/v1/stop", post(stop))
        .route("/api/v1/openapi.json", get(async || Json(Description::openapi())))
}

pub(crate) fn router(service: &Service, portal: Arc<dyn PortalLinks>) -> Router {
    api()
        .layer(Extension(portal))
        .fallback(no_route)
        .method_not_allowed_fallback(no_method)
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .layer(middleware::from_fn_with_state(Service::clone(service), door::door))
        .merge(metrics::health_route())
        .with_state(Service::clone(service))
}

fn noted_results(
    asked: &[String],
    results: Result<Vec<OrderResult>, RequestError>,
) -> Noted<Reply<Vec<OrderResult>>> {
    noted(order_detail(asked, &results), results.map(Json).map_err(Refusal::from))
}

/// List jobs
#[utoipa::path(get, path = "/api/v1/jobs", params(JobFilter), responses(
    (status = 200, description = "The jobs, by id", body = [Job]),
    (status = "default", description = "A failure", body = Failure),
))]
async fn jobs(
    State(service): State<Service>,
    Extension(caller): Who,
    filter: InQuery<JobFilter>,
) -> Result<impl IntoResponse, Refusal> {
    crate::job_list::answer(service, caller, filter?.0).await
}

/// Submit a job
#[utoipa::path(post, path = "/api/v1/jobs", request_body = Submission,
    params(("Idempotency-Key" = Option<String>, Header, description = "A repeat gives the first job")),
    responses(
        (status = 201, description = "The job is on disk", body = Submitted),
        (status = 409, description = "The key was used for another submission", body = Failure),
        (status = 422, description = "The policy or every cluster refuses it", body = Failure),
        (status = "default", description = "Another failure; nothing was queued", body = Failure),
    )
)]
async fn submit(
    State(service): State<Service>,
    Extension(caller): Who,
    headers: HeaderMap,
    submission: InBody<Submission>,
) -> Noted<(StatusCode, Json<Submitted>)> {
    let key = idempotency_key(&headers);
    let submitted = service.broker.admission.submit(&caller, submission?.0, key).await?;
    noted(json!({ "job": submitted.job.display_id }), (StatusCode::CREATED, Json(submitted)))
}

/// Show a job, with its history
#[utoipa::path(get, path = "/api/v1/jobs/{id}",
    params(("id" = String, Path, description = "ID, ID_INDEX or CLUSTER:NATIVE_ID")),
    responses(
        (status = 200, description = "The job", body = JobDetail),
        (status = "default", description = "A failure", body = Failure),
    )
)]
async fn show(
    State(service): State<Service>,
    Extension(caller): Who,
    id: InPath<String>,
) -> Reply<JobDetail> {
    Ok(Json(service.broker.query.show(&caller, &id?).await?))
}

/// Explain a job's state
#[utoipa::path(get, path = "/api/v1/jobs/{id}/why", params(("id" = String, Path)), responses(
    (status = 200, description = "The job, explained", body = Why),
    (status = "default", description = "A failure", body = Failure),
))]
async fn why(
    State(service): State<Service>,
    Extension(caller): Who,
    id: InPath<String>,
) -> Reply<Why> {
    Ok(Json(service.broker.query.why(&caller, &id?, Recency::Fresh).await?))
}

/// List the waiting jobs in the order in which they are tried
#[utoipa::path(get, path = "/api/v1/priority", params(PriorityQuery), responses(
    (status = 200, description = "Each job's place, tier and factors", body = Priorities),
    (status = "default", description = "A failure", body = Failure),
))]
async fn priority(
    State(service): State<Service>,
    Extension(caller): Who,
    query: InQuery<PriorityQuery>,
) -> Reply<Priorities> {
    Ok(Json(service.broker.query.priorities(&caller, &query?.0).await?))
}

/// Wait for a job's end
#[utoipa::path(get, path = "/api/v1/jobs/{id}/wait", params(("id" = String, Path), WaitQuery),
    responses(
        (status = 200, description = "The job, ended or as it is when time is up", body = Job),
        (status = "default", description = "A failure", body = Failure),
    )
)]
async fn wait(
    State(service): State<Service>,
    Extension(caller): Who,
    id: InPath<String>,
    query: InQuery<WaitQuery>,
) -> Reply<Job> {
    let (id, query, at_once) = (id?, query?, WaitQuery::default());
    let job = tokio::select! {
        job = service.broker.query.wait(&caller, &id, &query) => job,
        () = service.stopped() => service.broker.query.wait(&caller, &id, &at_once).await,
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
async fn logs(
    State(service): State<Service>,
    Extension(caller): Who,
    id: InPath<String>,
    query: InQuery<LogQuery>,
) -> Result<impl IntoResponse, Refusal> {
    let (owner, chunk) = service.broker.query.logs(&caller, &id?, &query?.0).await?;
    let is_anothers = owner != *caller.owner() && !chunk.bytes.is_empty();
    let detail = is_anothers.then(|| Extension(Detail(json!({ "owner": owner.name }))));
    Ok((detail, [(FILE_SIZE, chunk.size.to_string())], chunk.bytes))
}

/// Cancel, hold, release or requeue jobs
#[utoipa::path(post, path = "/api/v1/orders/{verb}", request_body = Order,
    params(("verb" = String, Path, description = "cancel, hold, release or requeue")),
    responses(
        (status = 200, description = "How it stands for each job", body = [OrderResult]),
        (status = "default", description = "A failure; no job was touched", body = Failure),
    )
)]
async fn order(
    State(service): State<Service>,
    Extension(caller): Who,
    verb: InPath<JobAction>,
    order: InBody<Order>,
) -> Noted<Reply<Vec<OrderResult>>> {
    let (verb, order) = (verb?.0, order?.0);
    noted_results(&order.jobs, service.broker.control.request(&caller, verb, &order).await)
}

/// Move waiting jobs to other clusters
#[utoipa::path(post, path = "/api/v1/orders/move", request_body = Move, responses(
    (status = 200, description = "How it stands for each job", body = [OrderResult]),
    (status = "default", description = "A failure; no job was touched", body = Failure),
))]
async fn move_jobs(
    State(service): State<Service>,
    Extension(caller): Who,
    order: InBody<Move>,
) -> Noted<Reply<Vec<OrderResult>>> {
    let order = order?.0;
    noted_results(&order.jobs, service.broker.control.move_jobs(&caller, &order).await)
}

/// Keep new jobs off a cluster
#[utoipa::path(post, path = "/api/v1/clusters/{name}/drain", request_body = Drain,
    params(("name" = String, Path)),
    responses(
        (status = 200, description = "The cluster", body = Cluster),
        (status = "default", description = "A failure", body = Failure),
    )
)]
async fn drain(
    State(service): State<Service>,
    Extension(caller): Who,
    name: InPath<String>,
    order: InBody<Drain>,
) -> Reply<Cluster> {
    Ok(Json(service.broker.control.drain(&caller, &name?, Some(order?.0)).await?))
}

/// Let a cluster that is drained or set aside take jobs again
#[utoipa::path(post, path = "/api/v1/clusters/{name}/resume", params(("name" = String, Path)),
    responses(
        (status = 200, description = "The cluster", body = Cluster),
        (status = "default", description = "A failure", body = Failure),
    )
)]
async fn resume(
    State(service): State<Service>,
    Extension(caller): Who,
    name: InPath<String>,
) -> Reply<Cluster> {
    Ok(Json(service.broker.control.drain(&caller, &name?, None).await?))
}

/// Try the caller's SSH connection to a cluster now
#[utoipa::path(post, path = "/api/v1/clusters/{name}/login", params(("name" = String, Path)),
    responses(
        (status = 200, description = "How the connection stands", body = Login),
        (status = "default", description = "A failure", body = Failure),
    )
)]
async fn login(
    State(service): State<Service>,
    Extension(caller): Who,
    name: InPath<String>,
) -> Reply<Login> {
    Ok(Json(service.broker.control.login(&caller, &name?).await?))
}

/// Ask the clusters afresh, and say what is amiss
#[utoipa::path(get, path = "/api/v1/doctor", params(Checkup), responses(
    (status = 200, description = "The findings, errors first", body = Diagnosis),
    (status = "default", description = "A failure", body = Failure),
))]
async fn doctor(
    State(service): State<Service>,
    Extension(caller): Who,
    checkup: InQuery<Checkup>,
) -> Reply<Diagnosis> {
    Ok(Json(service.doctor.diagnose(&caller, &checkup?.0).await?))
}

/// List the caller's tokens, or for an admin everybody's
#[utoipa::path(get, path = "/api/v1/tokens", responses(
    (status = 200, description = "The tokens, without their secrets", body = [Token]),
    (status = "default", description = "A failure", body = Failure),
))]
async fn tokens(State(service): State<Service>, Extension(caller): Who) -> Reply<Vec<Token>> {
    Ok(Json(service.auth.tokens(&caller).await?))
}

/// Create a token for the caller
#[utoipa::path(post, path = "/api/v1/tokens", request_body = NewToken, responses(
    (status = 201, description = "The token, with its secret", body = Token),
    (status = "default", description = "A failure", body = Failure),
))]
async fn create_token(
    State(service): State<Service>,
    Extension(caller): Who,
    new: InBody<NewToken>,
) -> Noted<(StatusCode, Json<Token>)> {
    let token = service.auth.create_token(&caller, new?.0).await?;
    noted(json!({ "token": token.id }), (StatusCode::CREATED, Json(token)))
}

/// Revoke a token
#[utoipa::path(delete, path = "/api/v1/tokens/{id}", params(("id" = u64, Path)), responses(
    (status = 200, description = "The token that was", body = Token),
    (status = "default", description = "A failure", body = Failure),
))]
async fn revoke_token(
    State(service): State<Service>,
    Extension(caller): Who,
    id: InPath<u64>,
) -> Reply<Token> {
    Ok(Json(service.auth.revoke_token(&caller, id?.0).await?))
}

/// Open the portal if need be, and make a link that signs the caller in once
#[utoipa::path(post, path = "/api/v1/portal", responses(
    (status = 200, description = "The link", body = SignInLink),
    (status = "default", description = "A failure", body = Failure),
))]
async fn portal(Extension(portal): Links, Extension(caller): Who) -> Reply<SignInLink> {
    Ok(Json(portal.sign_in_link(&caller).await?))
}

/// List the clusters
#[utoipa::path(get, path = "/api/v1/clusters",
    responses((status = 200, description = "One for each cluster file", body = [Cluster]))
)]
async fn clusters(State(service): State<Service>, Extension(caller): Who) -> Json<Vec<Cluster>> {
    Json(service.broker.query.list_clusters(&caller).await)
}

/// Write a backup of the ledger beside it
#[utoipa::path(post, path = "/api/v1/backups", responses(
    (status = 201, description = "The backup, which is whole and on disk", body = Backup),
    (status = "default", description = "A failure", body = Failure),
))]
async fn backup(
    State(service): State<Service>,
    Extension(caller): Who,
) -> Noted<(StatusCode, Json<Backup>)> {
    let backup = service.broker.maintenance.back_up(&caller).await?;
    noted(json!({ "file": backup.file }), (StatusCode::CREATED, Json(backup)))
}

/// Show the daemon's version and problems
#[utoipa::path(get, path = "/api/v1/status",
    responses((status = 200, description = "The daemon", body = Status))
)]
async fn status(State(service): State<Service>) -> Json<Status> {
    Json(service.broker.maintenance.status().await)
}

/// Stop the daemon; jobs run on
#[utoipa::path(post, path = "/api/v1/stop",
    responses((status = 202, description = "It is stopping", body = Status))
)]
async fn stop(
    State(service): State<Service>,
    Extension(caller): Who,
) -> Result<(StatusCode, Json<Status>), Refusal> {
    caller.must_be_admin("stop the daemon")?;
    service.stopping.send_replace(true);
    Ok((StatusCode::ACCEPTED, Json(service.broker.maintenance.status().await)))
}
