//! Finds out who sent a request to the API.

use axum::http::StatusCode;
use onequeue_auth::Principal;
use onequeue_broker::access::Caller;
use onequeue_model::{ErrorKind, Problem};

use crate::Service;
use crate::listen::Peer;
use crate::reply::ApiError;

fn unauthorized(message: impl std::fmt::Display) -> ApiError {
    let hint = "set ONEQUEUE_TOKEN to one from 'onequeue tokens create', or use a host with the site's MUNGE";
    ApiError(StatusCode::UNAUTHORIZED, Problem::new(message, hint))
}

/// Identifies the caller by the uid on the Unix socket, or else by the API token or MUNGE credential
/// in the `authorization` header. A MUNGE credential must carry `payload`.
pub(crate) async fn authenticate(
    service: &Service,
    peer: Peer,
    authorization: &str,
    payload: &str,
) -> Result<Caller, ApiError> {
    if let Peer::Socket(uid) = peer {
        return Ok(service.caller(service.auth.principal(uid).await?));
    }
    if let Peer::OtherHost(uid, host) = peer {
        let mut principal = service.auth.principal(uid).await?;
        principal.other_host = Some(host);
        return Ok(service.caller(principal));
    }
    let (scheme, credential) = authorization.split_once(' ').unwrap_or_default();
    let mut principal = match scheme.to_ascii_lowercase().as_str() {
        "bearer" => by_token(service, peer, credential.trim()).await?,
        "munge" => by_munge(service, credential, payload).await?,
        _ => return Err(unauthorized("the request does not say who it is from")),
    };
    principal.is_remote = true;
    Ok(service.caller(principal))
}

async fn by_token(service: &Service, peer: Peer, token: &str) -> Result<Principal, ApiError> {
    service.auth.authenticate_token(token, peer.ip()).await.map_err(|error| match error.kind {
        ErrorKind::Forbidden => ApiError(StatusCode::UNAUTHORIZED, error.problem),
        _ => error.into(),
    })
}

async fn by_munge(
    service: &Service,
    credential: &str,
    payload: &str,
) -> Result<Principal, ApiError> {
    let api = service.with_settings(|settings| settings.api.clone());
    let Some(api) = api.filter(|api| api.munge != Some(false)) else {
        return Err(unauthorized("this site takes no MUNGE credentials"));
    };
    let uid = service.munge.uid(credential, payload, api.munge_socket.as_deref()).await;
    let uid =
        uid.map_err(|reason| unauthorized(format!("the MUNGE credential is refused: {reason}")))?;
    Ok(service.auth.principal(uid).await?)
}
