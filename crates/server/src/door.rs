//! What every request passes: who it is from, that user's limits, and the record of it.

use std::num::NonZeroU32;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use onequeue_api::munge_payload;
use onequeue_broker::access::Caller;
use onequeue_model::{ErrorKind, Problem};

use crate::audit::{Deed, Detail};
use crate::listen::Peer;
use crate::reply::Refusal;
use crate::throttle::Share;
use crate::{Service, Shared, bodies, drop_in};

/// The routes whose bodies are never held in memory.
const STREAMED: &str = "/files/upload";
/// The routes that can bring many jobs into memory, and keep them there while a scheduler is slow.
const ORDERS: [&str; 2] = ["/api/v1/orders/", "/orders"];

fn unknown(message: impl std::fmt::Display) -> Refusal {
    let hint = "set ONEQUEUE_TOKEN to one from 'onequeue tokens create', or use a host with the site's MUNGE";
    Refusal(StatusCode::UNAUTHORIZED, Problem::new(message, hint))
}

async fn identify(
    service: &Service,
    peer: Peer,
    authorization: &str,
    payload: &str,
) -> Result<Caller, Refusal> {
    if let Peer::Here(uid) = peer {
        return Ok(service.caller(service.auth.principal(uid).await?));
    }
    let api = service
        .with_settings(|settings| settings.api.clone())
        .filter(|api| api.munge != Some(false));
    let (scheme, credential) = authorization.split_once(' ').unwrap_or_default();
    let mut principal = match (scheme.to_ascii_lowercase().as_str(), api) {
        ("bearer", _) => {
            service.auth.authenticate_token(credential.trim(), peer.ip()).await.map_err(
                |error| match error.kind {
                    ErrorKind::Forbidden => Refusal(StatusCode::UNAUTHORIZED, error.problem),
                    _ => error.into(),
                },
            )?
        }
        ("munge", Some(api)) => {
            let uid = service.munge.uid(credential, payload, api.munge_socket.as_deref()).await;
            service
                .auth
                .principal(
                    uid.map_err(|why| unknown(format!("the MUNGE credential is refused: {why}")))?,
                )
                .await?
        }
        ("munge", None) => return Err(unknown("this site takes no MUNGE credentials")),
        _ => return Err(unknown("the request does not say who it is from")),
    };
    principal.is_remote = true;
    Ok(service.caller(principal))
}

fn too_many(what: String) -> Response {
    let problem =
        Problem::new(format!("you have passed the limit of {what}"), "slow down, and try again");
    ([("retry-after", "1")], Refusal(StatusCode::TOO_MANY_REQUESTS, problem)).into_response()
}

/// Strangers must not be able to fill the disk, so few of their refusals are written down.
pub async fn turn_away(service: &Shared, deed: Deed, response: Response) -> Response {
    match service.throttle.admits(None, NonZeroU32::MIN.saturating_add(9)) {
        true => service.audit.write(deed, None, response).await,
        false => response,
    }
}

async fn let_in(service: Service, peer: Peer, request: Request, next: Next) -> Response {
    let deed = Deed::new(peer, request.method(), request.uri().path());
    let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let payload = munge_payload(request.method().as_str(), request.uri().path());
    match identify(&service, peer, header.unwrap_or_default(), &payload).await {
        Ok(caller) => serve_as(service, deed, caller, request, next).await,
        Err(refusal) => turn_away(&service, deed, refusal.into_response()).await,
    }
}

async fn run(
    service: &Service,
    uid: u32,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let path = request.uri().path();
    if path.starts_with(STREAMED) {
        return Ok(next.run(request).await);
    }
    let is_order = ORDERS.iter().any(|prefix| path.starts_with(prefix));
    let is_command = is_order || path.starts_with(drop_in::PREFIX);
    let _turn = match is_order {
        true => service.throttle.take_many(Share::Orders(uid), 1).await,
        false => None,
    };
    let (request, _room) = bodies::receive(&service.throttle, uid, request, is_command).await?;
    Ok(next.run(request).await)
}

/// Takes the place of an answer for which its user has no room. Clients repeat a request after a 429,
/// so a request that may have changed something gets another status.
fn unsent(is_read: bool) -> Response {
    if is_read {
        return too_many("answers that wait to be read".to_owned());
    }
    let problem = Problem::new(
        "the request was carried out, but too many of your answers wait to be read",
        "'onequeue jobs' shows what was done",
    );
    Refusal(StatusCode::SERVICE_UNAVAILABLE, problem).into_response()
}

pub async fn serve_as(
    service: Service,
    deed: Deed,
    caller: Caller,
    mut request: Request,
    next: Next,
) -> Response {
    let (uid, mut shares) = (caller.owner().uid, Vec::new());
    if service.is_multi_user() {
        let rate = service.with_settings(|settings| settings.requests_per_second);
        if !service.throttle.admits(Some(uid), rate) {
            return too_many(format!("{rate} requests a second"));
        }
        let Some(share) = service.throttle.try_take(Share::Requests(uid)) else {
            return too_many("requests at once".to_owned());
        };
        shares.push(share);
    }
    request.extensions_mut().insert(caller.clone());
    let changes = !request.method().is_safe();
    let answer = async move {
        let _shares = shares;
        let is_drop_in = request.uri().path().starts_with(drop_in::PREFIX);
        let response = run(&service, uid, request, next).await.into_response();
        let response = service.audit.write(deed, Some(&caller), response).await;
        let is_read = !changes || (is_drop_in && response.extensions().get::<Detail>().is_none());
        bodies::hold(&service.throttle, uid, response).await.unwrap_or_else(|| unsent(is_read))
    };
    // A client that hangs up cuts short neither its change nor the record of it.
    match changes {
        true => tokio::spawn(answer)
            .await
            .unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response()),
        false => answer.await,
    }
}

pub(crate) async fn door(
    State(service): State<Service>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let response = let_in(Service::clone(&service), peer, request, next).await;
    service.requests.count(response.status());
    response
}
