//! The portal's middleware: it checks each request's host, user and origin, adds the security
//! headers, and turns errors into pages.
//!
//! Requests that the proxy forwards to an app bypass this module. The proxy calls `identify` and
//! `check_source` itself.

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use onequeue_broker::access::Caller;
use onequeue_model::Problem;
use onequeue_server::audit::AuditEvent;
use onequeue_server::listen::Peer;
use onequeue_server::middleware::{log_rejection, serve_as};

use crate::Service;
use crate::auth::{self, front_proxy, session};
use crate::origin::{Origin, text};
use crate::page::{self, BaseContext};

/// The headers of every response that does not set them itself. Inline styles are allowed because
/// the terminal and the editor need them.
const HEADERS: [(HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; \
         object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

/// True if an error should be shown as a page. Scripts and API clients get JSON instead.
fn wants_page(request: &Request) -> bool {
    let accept = text(request.headers(), header::ACCEPT).unwrap_or_default();
    !request.uri().path().starts_with("/api/") && !accept.contains("application/json")
}

async fn check_and_run(
    service: &Service,
    origin: Origin,
    peer: Peer,
    mut request: Request,
    next: Next,
) -> Response {
    let settings = service.with_settings(|settings| settings.portal.clone());
    if !origin.answers_to(&settings, text(request.headers(), header::HOST).unwrap_or_default()) {
        let message = "the portal does not answer to this name\nhint: 'portal.url' gives it one\n";
        return (StatusCode::BAD_REQUEST, message).into_response();
    }
    let wants_page = wants_page(&request);
    let uri = request.uri().clone();
    // Static files need no sign-in, because an error page needs its style sheet too.
    if uri.path().starts_with("/static/") && request.method().is_safe() {
        return next.run(request).await;
    }
    let new_browser_cookie =
        front_proxy::ensure_browser_id(origin, &settings, request.headers_mut());
    let identified = auth::identify(service, origin, peer, &settings, request.headers()).await;
    let caller = identified.as_ref().ok().cloned().flatten();
    let checked = match identified {
        Ok(Some(_)) => auth::check_source(origin, &settings, &request),
        Ok(None) => Ok(()),
        Err(refusal) => Err(refusal),
    };
    let mut response = match checked {
        Ok(()) => {
            if let Some(caller) = &caller {
                request.extensions_mut().insert(caller.clone());
            }
            next.run(request).await
        }
        Err(refusal) => {
            let event = AuditEvent::new(peer, request.method(), uri.path());
            log_rejection(service, event, refusal.into_response()).await
        }
    };
    if let Some(problem) = response.extensions_mut().remove::<Problem>()
        && wants_page
    {
        let base = BaseContext::new(service, caller.as_ref(), uri.path());
        response = match response.status() {
            StatusCode::UNAUTHORIZED => session::sign_in_page(base, &settings, &uri, None),
            status => page::failure(base, status, &problem),
        };
    }
    if let Some(cookie) = new_browser_cookie
        && caller.is_some()
    {
        response.headers_mut().append(header::SET_COOKIE, cookie);
    }
    response
}

pub(super) async fn handle(
    State(service): State<Service>,
    Extension(origin): Extension<Origin>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = check_and_run(&service, origin, peer, request, next).await;
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    service.requests.count(response.status());
    response
}

/// Rejects a request unless its user is signed in, and applies the same limits as the API.
pub(super) async fn require_sign_in(
    State(service): State<Service>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let event = AuditEvent::new(peer, request.method(), request.uri().path());
    match request.extensions().get::<Caller>().cloned() {
        Some(caller) => serve_as(service.server(), event, caller, request, next).await,
        None => session::not_signed_in().into_response(),
    }
}
