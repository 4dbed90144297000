//! Gives every failure the same JSON body.

use axum::extract::rejection::{FormRejection, JsonRejection, PathRejection, QueryRejection};
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use onequeue_api::Failure;
use onequeue_model::{ErrorKind, Problem, RequestError};

pub(crate) type Reply<T> = Result<Json<T>, ApiError>;

/// A failed request: its status, and the problem that the body reports.
pub struct ApiError(pub StatusCode, pub Problem);

impl ApiError {
    pub fn malformed(status: StatusCode, message: impl std::fmt::Display) -> Self {
        // Truncate the message, because a parser can quote the whole request.
        let message = format!("{:.2000}", message.to_string());
        Self(status, Problem::new(message, "GET /api/v1/openapi.json describes the API"))
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let challenge =
            (self.0 == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        // The portal's middleware uses this extension to render the error as a page.
        let problem = Extension(self.1.clone());
        (self.0, challenge, problem, Json(Failure { error: self.1.into() })).into_response()
    }
}

impl From<RequestError> for ApiError {
    fn from(RequestError { kind, problem }: RequestError) -> Self {
        let status = match kind {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::Refused => StatusCode::UNPROCESSABLE_ENTITY,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, problem)
    }
}

impl From<JsonRejection> for ApiError {
    fn from(rejection: JsonRejection) -> Self {
        let status = match rejection {
            JsonRejection::JsonDataError(_) => StatusCode::BAD_REQUEST,
            _ => rejection.status(),
        };
        Self::malformed(status, rejection.body_text())
    }
}

impl From<QueryRejection> for ApiError {
    fn from(rejection: QueryRejection) -> Self {
        Self::malformed(rejection.status(), rejection.body_text())
    }
}

impl From<PathRejection> for ApiError {
    fn from(rejection: PathRejection) -> Self {
        Self::malformed(rejection.status(), rejection.body_text())
    }
}

impl From<FormRejection> for ApiError {
    fn from(rejection: FormRejection) -> Self {
        let problem = match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => {
                Problem::new("the form is too large", "go back, and send less")
            }
            _ => Problem::new(rejection.body_text(), "go back, and load the page again"),
        };
        Self(rejection.status(), problem)
    }
}
