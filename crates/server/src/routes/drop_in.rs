//! The routes behind the drop-in Slurm commands.

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use onequeue_api::{
    Call, EXIT_CODE, Failure, RealCommand, STDERR_BYTES, StartEstimate, Submission,
};
use onequeue_slurm_compat::Answer;
use serde_json::json;

use crate::Service;
use crate::audit::AuditDetail;
use crate::extract::{Authenticated, TryJson, TryPath};
use crate::reply::ApiError;

/// The OpenAPI tag of these routes. Generated clients name a class after it, so it must not change.
const TAG: &str = "crate::drop_in";

/// The routes under this prefix are all POSTs, although most of them change nothing.
pub(crate) const PREFIX: &str = "/api/v1/slurm/";

/// Run a drop-in command
#[utoipa::path(post, path = "/api/v1/slurm/{command}", tag = TAG, params(("command" = String, Path)), request_body = Call, responses(
    (status = 200, description = "The command's stderr and stdout, or the real command to run instead", content((String = "text/plain"), (RealCommand = "application/json"))),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn call(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    command: TryPath<String>,
    call: TryJson<Call>,
) -> Result<Response, ApiError> {
    let call = call?.0;
    let (output, detail) = match service.slurm.answer(&caller, &command?, &call).await {
        Answer::RealCommand(command) => return Ok(Json(command).into_response()),
        Answer::Report(output) => (output, None),
        Answer::Change(output) => {
            let detail = json!({ "arguments": format!("{:.2000}", call.arguments.join(" ")), "exit_code": output.code });
            (output, Some(Extension(AuditDetail(detail))))
        }
    };
    let headers =
        [(EXIT_CODE, output.code.to_string()), (STDERR_BYTES, output.stderr.len().to_string())];
    let mut body = output.stdout;
    body.insert_str(0, &output.stderr);
    body.shrink_to_fit();
    Ok((headers, detail, body).into_response())
}

/// Estimate where and when a job would start, without submitting it
#[utoipa::path(post, path = "/api/v1/forecast", tag = TAG, request_body = Submission, responses(
    (status = 200, description = "The job's cluster and estimated start", body = StartEstimate),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn forecast(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    submission: TryJson<Submission>,
) -> Result<Json<StartEstimate>, ApiError> {
    Ok(Json(service.broker.admission.dry_run(&caller, &submission?.0).await?))
}
