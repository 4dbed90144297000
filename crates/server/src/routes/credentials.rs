//! The routes for API tokens and the portal's sign-in links.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use onequeue_api::{Failure, NewToken, SignInLink, Token};
use serde_json::json;

use crate::Service;
use crate::audit::{Audited, audited};
use crate::extract::{Authenticated, Links, TryJson, TryPath};
use crate::reply::Reply;

/// List the caller's API tokens; an admin sees every user's
#[utoipa::path(get, path = "/api/v1/tokens", responses(
    (status = 200, description = "The tokens, without their secrets", body = [Token]),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn tokens(
    State(service): State<Service>,
    Extension(caller): Authenticated,
) -> Reply<Vec<Token>> {
    Ok(Json(service.auth.tokens(&caller).await?))
}

/// Create an API token for the caller
#[utoipa::path(post, path = "/api/v1/tokens", request_body = NewToken, responses(
    (status = 201, description = "The token, with its secret", body = Token),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn create_token(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    new: TryJson<NewToken>,
) -> Audited<(StatusCode, Json<Token>)> {
    let token = service.auth.create_token(&caller, new?.0).await?;
    audited(json!({ "token": token.id }), (StatusCode::CREATED, Json(token)))
}

/// Revoke an API token
#[utoipa::path(delete, path = "/api/v1/tokens/{id}", params(("id" = u64, Path)), responses(
    (status = 200, description = "The revoked token", body = Token),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn revoke_token(
    State(service): State<Service>,
    Extension(caller): Authenticated,
    id: TryPath<u64>,
) -> Reply<Token> {
    Ok(Json(service.auth.revoke_token(&caller, id?.0).await?))
}

/// Create a link that signs the caller in to the portal once, and start the portal if needed
#[utoipa::path(post, path = "/api/v1/portal", responses(
    (status = 200, description = "The link", body = SignInLink),
    (status = "default", description = "A failure", body = Failure),
))]
pub(super) async fn portal(
    Extension(portal): Links,
    Extension(caller): Authenticated,
) -> Reply<SignInLink> {
    Ok(Json(portal.sign_in_link(&caller).await?))
}
