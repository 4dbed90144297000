//! The routes for the OpenID Connect identities that accounts are bound to.

use axum::extract::State;
use axum::{Extension, Json};
use onequeue_api::{Failure, Identity};
use serde_json::json;

use crate::Service;
use crate::audit::{Noted, noted};
use crate::extract::{InPath, Who};
use crate::reply::Reply;

/// List the caller's OpenID Connect identity, or for an admin everybody's
#[utoipa::path(get, path = "/api/v1/identities", responses(
    (status = 200, description = "The identities, by account", body = [Identity]),
    (status = "default", description = "A failure", body = Failure),
))]
pub(crate) async fn identities(
    State(service): State<Service>,
    Extension(caller): Who,
) -> Reply<Vec<Identity>> {
    Ok(Json(service.auth.identities(&caller).await?))
}

/// Unbind an account from its identity, and sign it out
#[utoipa::path(delete, path = "/api/v1/identities/{name}",
    params(("name" = String, Path, description = "The account's name")),
    responses(
        (status = 200, description = "The identity that it was bound to", body = Identity),
        (status = "default", description = "A failure", body = Failure),
    )
)]
pub(crate) async fn reset_identity(
    State(service): State<Service>,
    Extension(caller): Who,
    name: InPath<String>,
) -> Noted<Json<Identity>> {
    let identity = service.auth.reset_identity(&caller, &name?).await?;
    noted(json!({ "issuer": identity.issuer, "subject": identity.subject }), Json(identity))
}
