//! What every request to the portal's router passes, and what its answers get.
//!
//! What the proxy passes on to an app never comes this way: it asks `identify` and `check_source` itself.

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use onequeue_broker::Caller;
use onequeue_config::{FrontProxy, Portal as Settings};
use onequeue_model::Problem;
use sha2::{Digest, Sha256};

use super::account::{self, COOKIE};
use super::frame::{self, Frame};
use super::origin::{Origin, Source, text};
use super::proxy;
use crate::audit::Deed;
use crate::listen::Peer;
use crate::reply::Refusal;
use crate::{Service, door};

/// The header in which a front proxy sends the text of its `secret_file`.
pub(super) const PROXY_SECRET: &str = "onequeue-proxy-secret";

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

/// The name that a front proxy gives, if the request is from one.
async fn vouched(
    service: &Service,
    proxy: &FrontProxy,
    peer: Peer,
    headers: &HeaderMap,
) -> Option<String> {
    matches!(peer, Peer::Afar(address) if proxy.is_at(address.ip())).then_some(())?;
    if let Some(file) = &proxy.secret_file {
        let file = service.broker.paths().config.join(file);
        let secret = tokio::fs::read_to_string(&file).await;
        let secret = secret.inspect_err(|error| tracing::warn!(?file, %error)).ok()?;
        let given = text(headers, PROXY_SECRET).filter(|given| !given.is_empty())?;
        // Digests, so that the time that this takes tells nothing of the secret.
        (Sha256::digest(given) == Sha256::digest(secret.trim())).then_some(())?;
    }
    // A second one would be the visitor's own, which the proxy has let through.
    match headers.get_all(&proxy.header).iter().collect::<Vec<_>>()[..] {
        [name] if !name.is_empty() => Some(str::from_utf8(name.as_bytes()).ok()?.to_owned()),
        _ => None,
    }
}

pub(super) async fn identify(
    service: &Service,
    (origin, peer): (Origin, Peer),
    settings: &Settings,
    headers: &HeaderMap,
) -> Result<Option<Caller>, Refusal> {
    if let Some(proxy) = &settings.proxy
        && let Some(name) = vouched(service, proxy, peer, headers).await
    {
        return Ok(Some(service.broker.vouched_for(&name).await?));
    }
    match &origin.cookies(settings, COOKIE, headers)[..] {
        [secret] => Ok(service.broker.signed_in(secret).await?),
        // With two, one may be planted, to have its victim work in another's account.
        _ => Ok(None),
    }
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
    let (origin, settings) = (ends.0, service.broker.with_settings(|it| it.portal.clone()));
    if !origin.answers_to(&settings, text(request.headers(), header::HOST).unwrap_or_default()) {
        let words = "the portal does not answer to this name\nhint: 'portal.url' gives it one\n";
        return (StatusCode::BAD_REQUEST, words).into_response();
    }
    let (wants_page, uri) = (wants_page(&request), request.uri().clone());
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
    let Some(problem) = response.extensions_mut().remove::<Problem>().filter(|_| wants_page) else {
        return response;
    };
    let frame = Frame::new(service, caller.as_ref(), uri.path());
    match response.status() {
        StatusCode::UNAUTHORIZED => account::welcome(frame, &settings, &uri, None),
        status => frame::failure(frame, status, &problem),
    }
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
        Some(caller) => door::serve_as(service, deed, caller, request, next).await,
        None => account::not_signed_in().into_response(),
    }
}
