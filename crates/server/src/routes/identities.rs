//! The routes for the OpenID Connect identities that users are bound to.

use axum::extract::State;
use axum::{Extension, Json};
use onequeue_api::{Failure, Identity};
use serde_json::json;

use crate::Service;
use crate::audit::{Audited, audited};
use crate::extract::{Authenticated, TryPath};
use crate::reply::Reply;

/// The OpenAPI tag of these routes. Generated clients name a class after it, so it must not change.
const TAG: &str = "crate::identities";

/// List the caller's OpenID Connect identity; an admin sees every user's
#[utoipa::path(get, path = "/api/v1/identities", tag = TAG, responses(
    (status = 200, description = "The identities, sorted by user", body = [Identity]),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn identities(
    State(service): State<Service>,
    Extension(caller): Authenticated,
) -> Reply<Vec<Identity>> {
    Ok(Json(service.auth.identities(&caller).await?))
}

/// Unbind a user from an identity, and sign the user out
#[utoipa::path(delete, path = "/api/v1/identities/{name}", tag = TAG,
    params(("name" = String, Path, description = "The user's login name")),
    responses(
        (status = 200, description = "The identity that the user was bound to", body = Identity),
        (status = "default", description = "A failure", body = Failure),
    )
)]
pub(super) async fn reset_identity(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    name: TryPath<String>,
) -> Audited<Json<Identity>> {
    let identity = service.auth.reset_identity(&caller, &name?).await?;
    audited(json!({ "issuer": identity.issuer, "subject": identity.subject }), Json(identity))
}
