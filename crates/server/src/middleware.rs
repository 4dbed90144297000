//! The steps that every request goes through: authentication, the user's limits, and the audit log.

use std::num::NonZeroU32;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use onequeue_api::munge_payload;
use onequeue_broker::access::Caller;
use onequeue_model::Problem;

use crate::audit::{AuditDetail, AuditEvent};
use crate::authenticate::authenticate;
use crate::listen::Peer;
use crate::reply::ApiError;
use crate::routes::drop_in;
use crate::throttle::Resource;
use crate::{ServerState, Service, bodies};

/// The prefix of the routes whose bodies are streamed, and never held in memory.
const STREAMED_PREFIX: &str = "/files/upload";
const LOGGED_REJECTIONS_PER_SECOND: NonZeroU32 = NonZeroU32::MIN.saturating_add(9);
/// The prefixes of the routes for control requests. These can load many jobs into memory, and keep
/// them there while a scheduler is slow.
const CONTROL_PREFIXES: [&str; 2] = ["/api/v1/orders/", "/orders"];

fn too_many(what: String) -> Response {
    let problem =
        Problem::new(format!("you have passed the limit of {what}"), "slow down, and try again");
    ([("retry-after", "1")], ApiError(StatusCode::TOO_MANY_REQUESTS, problem)).into_response()
}

/// Writes the rejection of an unauthenticated request to the audit log. Only 10 a second are
/// logged, so that anonymous clients cannot fill the disk.
pub async fn log_rejection(
    service: &ServerState,
    event: AuditEvent,
    response: Response,
) -> Response {
    match service.throttle.admits(None, LOGGED_REJECTIONS_PER_SECOND) {
        true => service.audit.write(event, None, response).await,
        false => response,
    }
}

async fn authenticate_and_serve(
    service: Service,
    peer: Peer,
    request: Request,
    next: Next,
) -> Response {
    let event = AuditEvent::new(peer, request.method(), request.uri().path());
    let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let payload = munge_payload(request.method().as_str(), request.uri().path());
    match authenticate(&service, peer, header.unwrap_or_default(), &payload).await {
        Ok(caller) => serve_as(service, event, caller, request, next).await,
        Err(refusal) => log_rejection(&service, event, refusal.into_response()).await,
    }
}

/// Reads the request's body within the user's limits, and then runs the route's handler.
async fn run(
    service: &Service,
    uid: u32,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let path = request.uri().path();
    if path.starts_with(STREAMED_PREFIX) {
        return Ok(next.run(request).await);
    }
    let is_control = CONTROL_PREFIXES.iter().any(|prefix| path.starts_with(prefix));
    let is_command = is_control || path.starts_with(drop_in::PREFIX);
    let _slot = match is_control {
        true => service.throttle.take_many(Resource::ControlRequests(uid), 1).await,
        false => None,
    };
    let (request, _memory) = bodies::receive(&service.throttle, uid, request, is_command).await?;
    Ok(next.run(request).await)
}

/// Replaces a response that does not fit the user's memory limit. Clients retry after a 429, so a
/// request that may have changed something gets another status.
fn too_many_unread(is_read: bool) -> Response {
    if is_read {
        return too_many("answers that wait to be read".to_owned());
    }
    let problem = Problem::new(
        "the request was carried out, but too many of your answers wait to be read",
        "'onequeue jobs' shows what was done",
    );
    ApiError(StatusCode::SERVICE_UNAVAILABLE, problem).into_response()
}

/// Serves an authenticated request: applies the caller's limits, runs the handler, and writes the
/// audit log.
pub async fn serve_as(
    service: Service,
    event: AuditEvent,
    caller: Caller,
    mut request: Request,
    next: Next,
) -> Response {
    let uid = caller.owner().uid;
    let mut permits = Vec::new();
    if service.is_multi_user() {
        let rate = service.with_settings(|settings| settings.requests_per_second);
        if !service.throttle.admits(Some(uid), rate) {
            return too_many(format!("{rate} requests a second"));
        }
        let Some(permit) = service.throttle.try_take(Resource::Requests(uid)) else {
            return too_many("requests at once".to_owned());
        };
        permits.push(permit);
    }
    request.extensions_mut().insert(caller.clone());
    let is_change = !request.method().is_safe();
    let respond = async move {
        let _permits = permits;
        let is_drop_in = request.uri().path().starts_with(drop_in::PREFIX);
        let response = run(&service, uid, request, next).await.into_response();
        let response = service.audit.write(event, Some(&caller), response).await;
        let is_read =
            !is_change || (is_drop_in && response.extensions().get::<AuditDetail>().is_none());
        bodies::hold(&service.throttle, uid, response)
            .await
            .unwrap_or_else(|| too_many_unread(is_read))
    };
    // A change runs in its own task, so a client that disconnects cannot interrupt the change or
    // its audit entry.
    match is_change {
        true => tokio::spawn(respond)
            .await
            .unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response()),
        false => respond.await,
    }
}

/// The API's middleware: authenticates and serves a request, and counts its status for the metrics.
pub(crate) async fn handle(
    State(service): State<Service>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let response = authenticate_and_serve(Service::clone(&service), peer, request, next).await;
    service.requests.count(response.status());
    response
}
