//! What every request passes: who it is from, that user's limits, and the record of it.

use std::num::NonZeroU32;

use axum::Extension;
use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use onequeue_api::munge_payload;
use onequeue_broker::{Caller, ErrorKind};
use onequeue_model::Problem;

use crate::Service;
use crate::audit::Deed;
use crate::listen::Peer;
use crate::reply::Refusal;
use crate::throttle::Share;

const LARGE_BODY_BYTES: u64 = 1 << 20;
/// The routes whose bodies are never held in memory.
const STREAMED: &str = "/files/upload";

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
    let broker = &service.broker;
    if let Peer::Here(uid) = peer {
        return Ok(broker.caller(uid).await?);
    }
    let api = broker
        .with_settings(|settings| settings.api.clone())
        .filter(|api| api.munge != Some(false));
    let (scheme, credential) = authorization.split_once(' ').unwrap_or_default();
    let mut caller = match (scheme.to_ascii_lowercase().as_str(), api) {
        ("bearer", _) => {
            broker.bearer(credential.trim()).await.map_err(|error| match error.kind {
                ErrorKind::Forbidden => Refusal(StatusCode::UNAUTHORIZED, error.problem),
                _ => error.into(),
            })?
        }
        ("munge", Some(api)) => {
            let uid = service.munge.uid(credential, payload, api.munge_socket.as_deref()).await;
            broker
                .caller(
                    uid.map_err(|why| unknown(format!("the MUNGE credential is refused: {why}")))?,
                )
                .await?
        }
        ("munge", None) => return Err(unknown("this site takes no MUNGE credentials")),
        _ => return Err(unknown("the request does not say who it is from")),
    };
    caller.is_afar = true;
    Ok(caller)
}

fn too_many(what: String) -> Response {
    let problem =
        Problem::new(format!("you have passed the limit of {what}"), "slow down, and try again");
    ([("retry-after", "1")], Refusal(StatusCode::TOO_MANY_REQUESTS, problem)).into_response()
}

/// Strangers must not be able to fill the disk, so few of their refusals are written down.
pub(crate) async fn turn_away(service: &Service, deed: Deed, response: Response) -> Response {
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

pub(crate) async fn serve_as(
    service: Service,
    deed: Deed,
    caller: Caller,
    mut request: Request,
    next: Next,
) -> Response {
    let (uid, mut shares) = (caller.owner().uid, Vec::new());
    if service.broker.is_site() {
        let rate = service.broker.with_settings(|settings| settings.requests_per_second);
        if !service.throttle.admits(Some(uid), rate) {
            return too_many(format!("{rate} requests a second"));
        }
        let Some(share) = service.throttle.try_take(Share::Requests(uid)) else {
            return too_many("requests at once".to_owned());
        };
        shares.push(share);
        let is_large = request.body().size_hint().upper().is_none_or(|it| it > LARGE_BODY_BYTES);
        if is_large && !request.uri().path().starts_with(STREAMED) {
            shares.extend(service.throttle.take(Share::LargeBodies(uid)).await);
        }
    }
    request.extensions_mut().insert(caller.clone());
    let changes = !request.method().is_safe();
    let answer = async move {
        let _shares = shares;
        service.audit.write(deed, Some(&caller), next.run(request).await).await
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
