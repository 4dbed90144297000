//! A front proxy is a web server in front of the portal, which signs users in and passes each
//! user's name in a header.
//!
//! Users can run programs on the proxy's host, so its address proves nothing. The header is trusted
//! only together with a shared secret.

use axum::http::header::COOKIE;
use axum::http::{HeaderMap, HeaderValue};
use onequeue_config::{FrontProxy, Portal as Settings};
use onequeue_model::SubmissionId;
use onequeue_server::listen::Peer;
use onequeue_spool::random_id;
use sha2::{Digest, Sha256};

use crate::Service;
use crate::origin::{Origin, text};

/// The header in which a front proxy sends the text of its `secret_file`.
pub(crate) const SECRET_HEADER: &str = "onequeue-proxy-secret";
/// The cookie that tells one browser from another. It grants no access.
const BROWSER_COOKIE: &str = "onequeue-browser";

/// True if `given` is the proxy's secret, and shows that the request came from the proxy.
async fn is_proven(service: &Service, proxy: &FrontProxy, peer: Peer, given: &str) -> bool {
    let proxy = proxy.clone();
    let config = service.paths().config.clone();
    let read = tokio::task::spawn_blocking(move || proxy.secret(&config)).await;
    let Ok(Ok(secret)) = read else { return false };
    // If other users can read the secret's file, only root and the daemon's own user are trusted.
    // Those two could read a private file anyway.
    let own_uid = nix::unistd::geteuid().as_raw();
    let is_privileged = peer.uid().is_some_and(|uid| uid == 0 || uid == own_uid);
    // Compare digests, so that the comparison's duration reveals nothing about the secret.
    Sha256::digest(given) == Sha256::digest(secret.text)
        && (secret.exposure.is_none() || is_privileged)
}

/// Returns the user name that the front proxy sent, if the request really came from the proxy.
pub(crate) async fn named_user(
    service: &Service,
    proxy: &FrontProxy,
    peer: Peer,
    headers: &HeaderMap,
) -> Option<String> {
    let given = text(headers, SECRET_HEADER)?;
    if !proxy.is_at(peer.ip()) || !is_proven(service, proxy, peer, given).await {
        return None;
    }
    // If the header appears twice, the proxy has let the client's own header through, so trust
    // neither.
    match headers.get_all(&proxy.header).iter().collect::<Vec<_>>()[..] {
        [name] if !name.is_empty() => Some(str::from_utf8(name.as_bytes()).ok()?.to_owned()),
        _ => None,
    }
}

pub(crate) fn browser_id(
    origin: Origin,
    settings: &Settings,
    headers: &HeaderMap,
) -> Option<SubmissionId> {
    origin
        .cookies(settings, BROWSER_COOKIE, headers)
        .iter()
        .find_map(|text| SubmissionId::parse(text))
}

/// Behind a front proxy, adds a new browser id to a request that has none. Returns the `Set-Cookie`
/// value for the response.
pub(crate) fn ensure_browser_id(
    origin: Origin,
    settings: &Settings,
    headers: &mut HeaderMap,
) -> Option<HeaderValue> {
    if settings.proxy.is_none() || browser_id(origin, settings, headers).is_some() {
        return None;
    }
    let cookie = origin.cookie(settings, BROWSER_COOKIE, &random_id().to_string());
    headers.append(COOKIE, cookie.stripped().to_string().parse().ok()?);
    cookie.to_string().parse().ok()
}
