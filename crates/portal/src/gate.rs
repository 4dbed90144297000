//! What every request to the portal's router passes, and what its answers get.
//!
//! What the proxy passes on to an app never comes this way: it asks `identify` and `check_source` itself.

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use onequeue_auth::Visitor;
use onequeue_broker::access::Caller;
use onequeue_config::Portal as Settings;
use onequeue_model::Problem;
use onequeue_server::audit::Deed;
use onequeue_server::door;
use onequeue_server::listen::Peer;
use onequeue_server::reply::Refusal;

use super::account::{self, COOKIE};
use super::frame::{self, Frame};
use super::origin::{Origin, Source, text};
use super::{front_proxy, proxy};
use crate::Service;

/// Unless an answer has its own. The terminal and the editor style their elements themselves.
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

pub(super) async fn no_page(uri: Uri) -> Refusal {
    let problem =
        Problem::new(format!("there is no page {:.200}", uri.path()), "check the address");
    Refusal(StatusCode::NOT_FOUND, problem)
}

pub(super) fn visitor(
    (origin, peer): (Origin, Peer),
    settings: &Settings,
    headers: &HeaderMap,
) -> Visitor {
    let may_have_cookie = origin.is_at_sign_in_host(settings, headers);
    Visitor {
        portal: origin.portal_address(settings),
        address: peer.ip(),
        uid: peer.uid(),
        cookies: if may_have_cookie {
            origin.cookies(settings, COOKIE, headers)
        } else {
            Vec::new()
        },
    }
}

pub(super) async fn identify(
    service: &Service,
    (origin, peer): (Origin, Peer),
    settings: &Settings,
    headers: &HeaderMap,
) -> Result<Option<Caller>, Refusal> {
    let visitor = visitor((origin, peer), settings, headers);
    if let Some(proxy) = &settings.proxy
        && let Some(name) = front_proxy::named_user(service, proxy, peer, headers).await
    {
        let mark = front_proxy::mark(origin, settings, headers);
        return Ok(Some(
            service.caller(service.auth.authenticate_proxied(&name, &visitor, mark).await?),
        ));
    }
    Ok(service.auth.authenticate_cookie(&visitor).await?.map(|principal| service.caller(principal)))
}

pub(super) fn check_source<B>(
    origin: Origin,
    settings: &Settings,
    request: &Request<B>,
) -> Result<(), Refusal> {
    let acts = !request.method().is_safe() || request.headers().contains_key(header::UPGRADE);
    if !acts {
        return Ok(());
    }
    match origin.source(settings, request.headers()) {
        Source::Own => Ok(()),
        // Scripts talk to apps too, and those know nothing of this rule.
        Source::Unsaid if proxy::Target::of(request.uri().path()).is_some() => Ok(()),
        Source::Foreign | Source::Unsaid => {
            let hint =
                "use the portal's own pages; a script sends the portal's address as its Origin";
            let problem = Problem::new("the request does not come from a page of the portal", hint);
            Err(Refusal(StatusCode::FORBIDDEN, problem))
        }
    }
}

/// Scripts and the API get a failure as JSON, and people as a page.
fn wants_page(request: &Request) -> bool {
    let accept = text(request.headers(), header::ACCEPT).unwrap_or_default();
    !request.uri().path().starts_with("/api/") && !accept.contains("application/json")
}

async fn pass(
    service: &Service,
    ends: (Origin, Peer),
    mut request: Request,
    next: Next,
) -> Response {
    let (origin, settings) = (ends.0, service.with_settings(|it| it.portal.clone()));
    if !origin.answers_to(&settings, text(request.headers(), header::HOST).unwrap_or_default()) {
        let words = "the portal does not answer to this name\nhint: 'portal.url' gives it one\n";
        return (StatusCode::BAD_REQUEST, words).into_response();
    }
    let (wants_page, uri) = (wants_page(&request), request.uri().clone());
    // The page that tells a user of a refusal needs its style sheet too.
    if uri.path().starts_with("/static/") && request.method().is_safe() {
        return next.run(request).await;
    }
    let new_mark = front_proxy::ensure_mark(origin, &settings, request.headers_mut());
    let identified = identify(service, ends, &settings, request.headers()).await;
    let caller = identified.as_ref().ok().cloned().flatten();
    let checked =
        identified.and_then(|it| it.map(|_| check_source(origin, &settings, &request)).transpose());
    let mut response = match checked {
        Ok(_) => {
            caller.clone().map(|caller| request.extensions_mut().insert(caller));
            next.run(request).await
        }
        Err(refusal) => {
            let deed = Deed::new(ends.1, request.method(), uri.path());
            door::turn_away(service, deed, refusal.into_response()).await
        }
    };
    if let Some(problem) = response.extensions_mut().remove::<Problem>().filter(|_| wants_page) {
        let frame = Frame::new(service, caller.as_ref(), uri.path());
        response = match response.status() {
            StatusCode::UNAUTHORIZED => account::welcome(frame, &settings, &uri, None),
            status => frame::failure(frame, status, &problem),
        };
    }
    if let Some(cookie) = new_mark.filter(|_| caller.is_some()) {
        response.headers_mut().append(header::SET_COOKIE, cookie);
    }
    response
}

pub(super) async fn gate(
    State(service): State<Service>,
    Extension(origin): Extension<Origin>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = pass(&service, (origin, peer), request, next).await;
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    service.requests.count(response.status());
    response
}

/// Lets only those on who are signed in, within the limits of the API.
pub(super) async fn admit(
    State(service): State<Service>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let deed = Deed::new(peer, request.method(), request.uri().path());
    match request.extensions().get::<Caller>().cloned() {
        Some(caller) => door::serve_as(service.server(), deed, caller, request, next).await,
        None => account::not_signed_in().into_response(),
    }
}
