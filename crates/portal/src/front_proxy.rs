//! A web server in front of the portal, which signs users in and names each in a header.
//!
//! An address proves nothing where users can run programs, so the header counts only beside a secret.

use axum::http::header::COOKIE;
use axum::http::{HeaderMap, HeaderValue};
use onequeue_config::{FrontProxy, Portal as Settings};
use onequeue_model::SubmissionId;
use onequeue_server::listen::Peer;
use onequeue_spool::random_id;
use sha2::{Digest, Sha256};

use super::origin::{Origin, text};
use crate::Service;

/// The header in which a front proxy sends the text of its `secret_file`.
pub(super) const SECRET_HEADER: &str = "onequeue-proxy-secret";
/// The cookie that tells one browser from another. It grants nothing.
const MARK_COOKIE: &str = "onequeue-browser";

async fn is_proven(service: &Service, proxy: &FrontProxy, peer: Peer, given: &str) -> bool {
    let (proxy, config) = (proxy.clone(), service.paths().config.clone());
    let read = tokio::task::spawn_blocking(move || proxy.secret(&config)).await;
    let Ok(Ok(secret)) = read else { return false };
    // Root and the daemon's own account could read a private file too.
    let own = nix::unistd::geteuid().as_raw();
    let is_entitled = peer.uid().is_some_and(|uid| uid == 0 || uid == own);
    // Digests, so that the time that this takes tells nothing of the secret.
    Sha256::digest(given) == Sha256::digest(secret.text)
        && (secret.exposure.is_none() || is_entitled)
}

/// The name that a front proxy gives, if the request is from one that has proved itself.
pub(super) async fn named_user(
    service: &Service,
    proxy: &FrontProxy,
    peer: Peer,
    headers: &HeaderMap,
) -> Option<String> {
    let given = text(headers, SECRET_HEADER).filter(|_| proxy.is_at(peer.ip()))?;
    is_proven(service, proxy, peer, given).await.then_some(())?;
    // A second one would be the visitor's own, which the proxy has let through.
    match headers.get_all(&proxy.header).iter().collect::<Vec<_>>()[..] {
        [name] if !name.is_empty() => Some(str::from_utf8(name.as_bytes()).ok()?.to_owned()),
        _ => None,
    }
}

pub(super) fn mark(
    origin: Origin,
    settings: &Settings,
    headers: &HeaderMap,
) -> Option<SubmissionId> {
    origin.cookies(settings, MARK_COOKIE, headers).iter().find_map(|text| SubmissionId::parse(text))
}

/// Adds a new mark to a request that needs one, and gives the `Set-Cookie` value for its answer.
pub(super) fn ensure_mark(
    origin: Origin,
    settings: &Settings,
    headers: &mut HeaderMap,
) -> Option<HeaderValue> {
    if settings.proxy.is_none() || mark(origin, settings, headers).is_some() {
        return None;
    }
    let cookie = origin.cookie(settings, MARK_COOKIE, &random_id().to_string());
    headers.append(COOKIE, cookie.stripped().to_string().parse().ok()?);
    cookie.to_string().parse().ok()
}
