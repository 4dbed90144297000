//! Who is using the portal: sign-in, sessions, and the check against cross-site requests.

pub(crate) mod front_proxy;
pub(crate) mod loopback;
pub(crate) mod oidc;
pub(crate) mod session;

use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use onequeue_auth::Visitor;
use onequeue_broker::access::Caller;
use onequeue_config::Portal as Settings;
use onequeue_model::Problem;
use onequeue_server::listen::Peer;
use onequeue_server::reply::ApiError;

use self::session::COOKIE;
use crate::origin::{Origin, Source};
use crate::{Service, proxy};

/// Collects what is known about a client before it is identified.
pub(crate) fn visitor(
    origin: Origin,
    peer: Peer,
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

/// Returns the signed-in user, as named by a front proxy or by a session cookie.
pub(crate) async fn identify(
    service: &Service,
    origin: Origin,
    peer: Peer,
    settings: &Settings,
    headers: &HeaderMap,
) -> Result<Option<Caller>, ApiError> {
    let visitor = visitor(origin, peer, settings, headers);
    if let Some(proxy) = &settings.proxy
        && let Some(name) = front_proxy::named_user(service, proxy, peer, headers).await
    {
        let browser_id = front_proxy::browser_id(origin, settings, headers);
        return Ok(Some(
            service.caller(service.auth.authenticate_proxied(&name, &visitor, browser_id).await?),
        ));
    }
    Ok(service.auth.authenticate_cookie(&visitor).await?.map(|principal| service.caller(principal)))
}

/// Guards against cross-site request forgery: a change or a WebSocket must come from the portal's
/// own pages.
pub(crate) fn check_source<B>(
    origin: Origin,
    settings: &Settings,
    request: &Request<B>,
) -> Result<(), ApiError> {
    let is_change = !request.method().is_safe() || request.headers().contains_key(header::UPGRADE);
    if !is_change {
        return Ok(());
    }
    match origin.source(settings, request.headers()) {
        Source::Own => Ok(()),
        // Scripts also call apps, and do not know that the portal wants an `Origin` header.
        Source::Unknown if proxy::Target::of(request.uri().path()).is_some() => Ok(()),
        Source::Foreign | Source::Unknown => {
            let hint =
                "use the portal's own pages; a script sends the portal's address as its Origin";
            let problem = Problem::new("the request does not come from a page of the portal", hint);
            Err(ApiError(StatusCode::FORBIDDEN, problem))
        }
    }
}
