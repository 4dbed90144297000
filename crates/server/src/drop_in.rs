//! The routes behind the drop-in Slurm commands.

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use onequeue_api::{Call, EXIT_CODE, Failure, Forecast, RealCommand, STDERR_BYTES, Submission};
use onequeue_slurm_compat::Answer;
use serde_json::json;

use crate::Service;
use crate::audit::Detail;
use crate::extract::{InBody, InPath, Who};
use crate::reply::Refusal;

/// The routes under this take a body, and yet mostly only read.
pub(crate) const PREFIX: &str = "/api/v1/slurm/";

/// Run a drop-in command
#[utoipa::path(post, path = "/api/v1/slurm/{command}", params(("command" = String, Path)), request_body = Call, responses(
    (status = 200, description = "Its stderr and stdout, or the real command to run instead", content((String = "text/plain"), (RealCommand = "application/json"))),
    (status = "default", description = "A failure", body = Failure),
))]
pub(crate) async fn call(
    State(service): State<Service>,
    Extension(caller): Who,
    command: InPath<String>,
    call: InBody<Call>,
) -> Result<Response, Refusal> {
    let call = call?.0;
    let (output, detail) = match service.slurm.answer(&caller, &command?, &call).await {
        Answer::RealCommand(command) => return Ok(Json(command).into_response()),
        Answer::Report(output) => (output, None),
        Answer::Change(output) => {
            let detail = json!({ "arguments": format!("{:.2000}", call.arguments.join(" ")), "exit_code": output.code });
            (output, Some(Extension(Detail(detail))))
        }
    };
    let headers =
        [(EXIT_CODE, output.code.to_string()), (STDERR_BYTES, output.stderr.len().to_string())];
    let mut body = output.stdout;
    body.insert_str(0, &output.stderr);
    body.shrink_to_fit();
    Ok((headers, detail, body).into_response())
}

/// Say where and when a job would start, without submitting it
#[utoipa::path(post, path = "/api/v1/forecast", request_body = Submission, responses(
    (status = 200, description = "Its cluster, and the estimate", body = Forecast),
    (status = "default", description = "A failure", body = Failure),
))]
pub(crate) async fn forecast(
    State(service): State<Service>,
    Extension(caller): Who,
    submission: InBody<Submission>,
) -> Result<Json<Forecast>, Refusal> {
    Ok(Json(service.broker.admission.dry_run(&caller, &submission?.0).await?))
}
