//! What the proxy changes of a request and of its answer. All else passes as it was sent.

use axum::http::header::{self, Entry, HeaderName};
use axum::http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Version};
use hyper::upgrade::OnUpgrade;
use onequeue_config::Portal as Settings;

use super::Target;
use crate::account::COOKIE;
use crate::front_proxy::SECRET_HEADER as PROXY_SECRET;
use crate::origin::{Origin, text};

const PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const USER: HeaderName = HeaderName::from_static("x-forwarded-user");
const URI: HeaderName = HeaderName::from_static("x-forwarded-escaped-uri");
/// How the cookies of the portal, and of the usual front proxies, begin.
const SIGN_IN_COOKIES: [&str; 4] = [COOKIE, "mod_auth_openidc_", "_shibsession_", "_oauth2_proxy"];

/// Whom a connection's requests were admitted as, and to what.
pub(super) struct Terms {
    pub settings: Settings,
    prefix: String,
    /// All the headers that the admission went by.
    credentials: Vec<(HeaderName, Vec<HeaderValue>)>,
    /// The request's, less the sign-ins.
    cookies: Option<HeaderValue>,
    identity: Option<HeaderName>,
    user: Option<HeaderValue>,
    proto: HeaderValue,
    host: String,
    /// The portal's host name is private, so no link out of the app may pass it on.
    hides_referrer: bool,
}

fn is_sign_in(cookie: &[u8]) -> bool {
    let name = cookie.strip_prefix(b"__Host-").unwrap_or(cookie);
    SIGN_IN_COOKIES.iter().any(|it| name.starts_with(it.as_bytes()))
}

fn apps_cookies(headers: &HeaderMap) -> Option<HeaderValue> {
    let all =
        headers.get_all(header::COOKIE).iter().flat_map(|it| it.as_bytes().split(|it| *it == b';'));
    let kept: Vec<_> =
        all.map(<[u8]>::trim_ascii).filter(|it| !it.is_empty() && !is_sign_in(it)).collect();
    HeaderValue::from_bytes(&kept.join(&b"; "[..])).ok().filter(|_| !kept.is_empty())
}

fn is_credential(name: &str) -> bool {
    matches!(name, "authorization" | "cookie" | PROXY_SECRET | "x-forwarded-access-token")
        || name.starts_with("oidc_")
        || name.starts_with("oidc-")
}

/// Removes the headers that are about one connection, and those that are `unwanted`.
fn strip(headers: &mut HeaderMap, is_upgrade: bool, unwanted: impl Fn(&HeaderName) -> bool) {
    let named = text(headers, header::CONNECTION).unwrap_or_default();
    let goes = |name: &&HeaderName| match name.as_str() {
        "connection" | "upgrade" => !is_upgrade,
        "keep-alive" | "proxy-connection" | "proxy-authorization" | "te" => true,
        other => unwanted(name) || named.split(',').any(|it| it.trim().eq_ignore_ascii_case(other)),
    };
    for name in headers.keys().filter(goes).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

impl Terms {
    pub fn new(
        origin: Origin,
        settings: Settings,
        user: &str,
        target: &Target<'_>,
        headers: &HeaderMap,
    ) -> Self {
        let identity = settings.proxy.as_ref().and_then(|it| it.header.parse::<HeaderName>().ok());
        let of_proxy =
            identity.iter().flat_map(|it| [it.clone(), HeaderName::from_static(PROXY_SECRET)]);
        let names = [header::HOST, header::COOKIE].into_iter().chain(of_proxy);
        Self {
            prefix: target.prefix.to_owned(),
            credentials: names
                .map(|it| (it.clone(), headers.get_all(it).iter().cloned().collect()))
                .collect(),
            cookies: apps_cookies(headers),
            identity,
            user: HeaderValue::from_bytes(user.as_bytes()).ok(),
            proto: HeaderValue::from_static(if origin.is_secure(&settings) {
                "https"
            } else {
                "http"
            }),
            host: text(headers, header::HOST).unwrap_or_default().to_owned(),
            hides_referrer: origin.private_host(&settings).is_some(),
            settings,
        }
    }

    /// A front proxy sends the requests of many users over one connection.
    pub fn hold_for(&self, target: &Target<'_>, headers: &HeaderMap) -> bool {
        self.prefix == target.prefix
            && self.credentials.iter().all(|(name, values)| headers.get_all(name).iter().eq(values))
    }

    /// Gives the browser's end of the connection, if the request is to upgrade that.
    pub fn for_app<B>(&self, request: &mut Request<B>, target: &Target<'_>) -> Option<OnUpgrade> {
        let browser = request.extensions_mut().remove::<OnUpgrade>();
        let path = HeaderValue::from_str(request.uri().path()).ok();
        if let Some(whole) = request.uri().path_and_query() {
            *request.uri_mut() = match target.is_at_root {
                true => target.inner(whole.as_str()).try_into().unwrap_or_default(),
                false => whole.clone().into(),
            };
        }
        *request.version_mut() = Version::HTTP_11;
        let headers = request.headers_mut();
        strip(headers, browser.is_some(), |it| {
            is_credential(it.as_str()) || Some(it) == self.identity.as_ref()
        });
        let added = [(header::COOKIE, &self.cookies), (USER, &self.user), (URI, &path)];
        for (name, value) in added {
            match value {
                Some(value) => headers.insert(name, value.clone()),
                None => headers.remove(name),
            };
        }
        headers.insert(PROTO, self.proto.clone());
        browser
    }

    pub fn for_browser<B>(&self, response: &mut Response<B>, target: &Target<'_>) {
        let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        *response.version_mut() = Version::HTTP_11;
        let headers = response.headers_mut();
        // With that, a worker of the app's could stand between the browser and the whole portal.
        strip(headers, is_upgrade, |name| name == "service-worker-allowed");
        if self.hides_referrer {
            headers
                .entry(header::REFERRER_POLICY)
                .or_insert(HeaderValue::from_static("same-origin"));
        }
        if let Some(place) = headers.get_mut(header::LOCATION) {
            let fitted = target.location(&String::from_utf8_lossy(place.as_bytes()), &self.host);
            *place = HeaderValue::from_bytes(fitted.as_bytes()).unwrap_or(place.clone());
        }
        if let Entry::Occupied(mut cookies) = headers.entry(header::SET_COOKIE) {
            for cookie in cookies.iter_mut() {
                *cookie = HeaderValue::from_bytes(&target.cookie(cookie.as_bytes()))
                    .unwrap_or(HeaderValue::from_static(""));
            }
        }
    }
}
