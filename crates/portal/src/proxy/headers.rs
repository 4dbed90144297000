//! The changes that the proxy makes to a request and its response. Everything else is forwarded
//! unchanged.

use axum::http::header::{self, Entry, HeaderName};
use axum::http::{HeaderMap, HeaderValue, Request, Response, StatusCode, Version};
use hyper::upgrade::OnUpgrade;
use onequeue_config::Portal as Settings;

use super::Target;
use crate::auth::front_proxy::SECRET_HEADER as PROXY_SECRET;
use crate::auth::session::COOKIE;
use crate::origin::{Origin, text};

const PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const USER: HeaderName = HeaderName::from_static("x-forwarded-user");
const URI: HeaderName = HeaderName::from_static("x-forwarded-escaped-uri");
/// The name prefixes of the session cookies of the portal and of common front proxies.
const SIGN_IN_COOKIES: [&str; 4] = [COOKIE, "mod_auth_openidc_", "_shibsession_", "_oauth2_proxy"];

/// Rewrites the requests and responses of one user and one app.
pub(super) struct Rewriter {
    pub settings: Settings,
    prefix: String,
    /// Every header that the authorization depended on.
    credentials: Vec<(HeaderName, Vec<HeaderValue>)>,
    /// The request's cookies, without the session cookies.
    cookies: Option<HeaderValue>,
    /// The header in which a front proxy names the user.
    user_header: Option<HeaderName>,
    user: Option<HeaderValue>,
    proto: HeaderValue,
    host: String,
    /// True if the portal's host name is secret, so a link out of the app must not reveal it.
    hides_referrer: bool,
}

fn is_sign_in(cookie: &[u8]) -> bool {
    let name = cookie.strip_prefix(b"__Host-").unwrap_or(cookie);
    SIGN_IN_COOKIES.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

fn cookies_for_app(headers: &HeaderMap) -> Option<HeaderValue> {
    let all = headers
        .get_all(header::COOKIE)
        .iter()
        .flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    let kept: Vec<_> = all
        .map(<[u8]>::trim_ascii)
        .filter(|cookie| !cookie.is_empty() && !is_sign_in(cookie))
        .collect();
    HeaderValue::from_bytes(&kept.join(&b"; "[..])).ok().filter(|_| !kept.is_empty())
}

fn is_credential(name: &str) -> bool {
    matches!(name, "authorization" | "cookie" | PROXY_SECRET | "x-forwarded-access-token")
        || name.starts_with("oidc_")
        || name.starts_with("oidc-")
}

/// Removes the hop-by-hop headers, and the headers for which `unwanted` is true.
fn strip(headers: &mut HeaderMap, is_upgrade: bool, unwanted: impl Fn(&HeaderName) -> bool) {
    let hop_by_hop = text(headers, header::CONNECTION).unwrap_or_default();
    let should_remove = |name: &&HeaderName| match name.as_str() {
        "connection" | "upgrade" => !is_upgrade,
        "keep-alive" | "proxy-connection" | "proxy-authorization" | "te" => true,
        other => {
            unwanted(name)
                || hop_by_hop.split(',').any(|listed| listed.trim().eq_ignore_ascii_case(other))
        }
    };
    for name in headers.keys().filter(should_remove).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

impl Rewriter {
    pub fn new(
        origin: Origin,
        settings: Settings,
        user: &str,
        target: &Target<'_>,
        headers: &HeaderMap,
    ) -> Self {
        let user_header =
            settings.proxy.as_ref().and_then(|proxy| proxy.header.parse::<HeaderName>().ok());
        let proxy_headers = user_header
            .iter()
            .flat_map(|name| [name.clone(), HeaderName::from_static(PROXY_SECRET)]);
        let names = [header::HOST, header::COOKIE].into_iter().chain(proxy_headers);
        Self {
            prefix: target.prefix.to_owned(),
            credentials: names
                .map(|name| (name.clone(), headers.get_all(name).iter().cloned().collect()))
                .collect(),
            cookies: cookies_for_app(headers),
            user_header,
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

    /// True if a request has the same app and credentials. A front proxy sends many users' requests
    /// over one connection, so each request needs this check.
    pub fn applies_to(&self, target: &Target<'_>, headers: &HeaderMap) -> bool {
        self.prefix == target.prefix
            && self.credentials.iter().all(|(name, values)| headers.get_all(name).iter().eq(values))
    }

    /// Rewrites a request for the app. Returns the browser's end of the connection if the request
    /// is an upgrade.
    pub fn for_app<B>(&self, request: &mut Request<B>, target: &Target<'_>) -> Option<OnUpgrade> {
        let browser = request.extensions_mut().remove::<OnUpgrade>();
        let path = HeaderValue::from_str(request.uri().path()).ok();
        if let Some(path_and_query) = request.uri().path_and_query() {
            *request.uri_mut() = match target.is_at_root {
                true => target.inner(path_and_query.as_str()).try_into().unwrap_or_default(),
                false => path_and_query.clone().into(),
            };
        }
        *request.version_mut() = Version::HTTP_11;
        let headers = request.headers_mut();
        strip(headers, browser.is_some(), |name| {
            is_credential(name.as_str()) || Some(name) == self.user_header.as_ref()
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

    /// Rewrites the app's response for the browser.
    pub fn for_browser<B>(&self, response: &mut Response<B>, target: &Target<'_>) {
        let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        *response.version_mut() = Version::HTTP_11;
        let headers = response.headers_mut();
        // With this header, the app's service worker could intercept requests to the whole portal.
        strip(headers, is_upgrade, |name| name == "service-worker-allowed");
        if self.hides_referrer {
            headers
                .entry(header::REFERRER_POLICY)
                .or_insert(HeaderValue::from_static("same-origin"));
        }
        if let Some(location) = headers.get_mut(header::LOCATION) {
            let rewritten =
                target.location(&String::from_utf8_lossy(location.as_bytes()), &self.host);
            *location = HeaderValue::from_bytes(rewritten.as_bytes()).unwrap_or(location.clone());
        }
        if let Entry::Occupied(mut cookies) = headers.entry(header::SET_COOKIE) {
            for cookie in cookies.iter_mut() {
                *cookie = HeaderValue::from_bytes(&target.cookie(cookie.as_bytes()))
                    .unwrap_or(HeaderValue::from_static(""));
            }
        }
    }
}
