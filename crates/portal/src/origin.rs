//! The host names that the portal accepts, its cookies, and which requests come from its own pages.

use std::net::{IpAddr, SocketAddr};

use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use cookie::{Cookie, SameSite};
use onequeue_auth::PortalAddress;
use onequeue_config::Portal as Settings;

/// Where the portal listens.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin {
    /// The name of the host that listens, which is a standby's if that forwards the connection.
    pub host: &'static str,
    pub address: SocketAddr,
    pub has_tls: bool,
    /// For a personal portal on loopback, the random part of its name under `.localhost`.
    pub private_name: Option<u64>,
}

/// Which page made a request, according to the request's headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Own,
    Foreign,
    /// The headers do not say. A browser always sends them with a change or a WebSocket.
    Unknown,
}

/// Returns a header's value, which is empty if it is not visible ASCII.
pub(super) fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

impl Origin {
    /// Returns the portal's port and private name. There is no private name with a certificate, a
    /// URL, a sign-in provider or a front proxy, because each of those needs a fixed address.
    pub fn portal_address(&self, settings: &Settings) -> PortalAddress {
        let is_fixed = self.has_tls
            || settings.url.is_some()
            || settings.oidc.is_some()
            || settings.proxy.is_some();
        PortalAddress {
            port: self.address.port(),
            private_name: if is_fixed { None } else { self.private_name },
        }
    }

    /// Returns a personal portal's secret host name. Browsers send a host's cookies to all of its
    /// ports, and other users can listen on 127.0.0.1. They cannot lead a browser to a name that
    /// they do not know, so the name must never be shown to a client that is not signed in.
    pub fn private_host(&self, settings: &Settings) -> Option<String> {
        self.portal_address(settings).private_name.map(|name| format!("oq-{name:016x}.localhost"))
    }

    /// True if the request is for the host name on which session cookies are set and accepted.
    pub fn is_at_sign_in_host(&self, settings: &Settings, headers: &HeaderMap) -> bool {
        self.private_host(settings).is_none_or(|own| {
            let requested =
                text(headers, header::HOST).and_then(|host| host.parse::<Authority>().ok());
            requested.is_some_and(|requested| requested.host().eq_ignore_ascii_case(&own))
        })
    }

    /// Returns the portal's URL, without a final slash.
    pub fn base(&self, settings: &Settings) -> String {
        let scheme = if self.has_tls { "https" } else { "http" };
        let address = self.address;
        match &settings.url {
            Some(url) => url.origin().ascii_serialization(),
            None if let Some(host) = self.private_host(settings) => {
                format!("{scheme}://{host}:{}", address.port())
            }
            None if address.ip().is_unspecified() => {
                format!("{scheme}://{}:{}", self.host, address.port())
            }
            None => format!("{scheme}://{address}"),
        }
    }

    pub fn is_secure(&self, settings: &Settings) -> bool {
        self.has_tls || settings.url.as_ref().is_some_and(|url| url.scheme() == "https")
    }

    /// True if the portal accepts this `Host` header. This guards against DNS rebinding: an
    /// attacker can point a name at this host, but cannot control an IP address or `localhost`. Any
    /// port is accepted, because `ssh -L` changes it.
    pub fn answers_to(&self, settings: &Settings, host: &str) -> bool {
        let Ok(authority) = host.parse::<Authority>() else { return false };
        let name = authority.host();
        let own = self.address.ip();
        let is = |other: &str| name.eq_ignore_ascii_case(other);
        match name.trim_matches(['[', ']']).parse::<IpAddr>() {
            _ if host.contains('@') => false,
            _ if settings.url.as_ref().and_then(|url| url.host_str()).is_some_and(is) => true,
            Ok(address) => address.is_loopback() || address == own || own.is_unspecified(),
            Err(_) if name.to_ascii_lowercase().ends_with(".localhost") => {
                self.private_name.is_some()
            }
            Err(_) => is("localhost") || (!own.is_loopback() && is(self.host)),
        }
    }

    /// Returns which page made the request. `same-site` does not count as the portal's own, because
    /// any user of the host can serve pages on another port.
    pub fn source(&self, settings: &Settings, headers: &HeaderMap) -> Source {
        let is_own = |origin: &str| {
            let scheme = if self.is_secure(settings) { "https://" } else { "http://" };
            origin == self.base(settings)
                || origin
                    .strip_prefix(scheme)
                    .is_some_and(|host| Some(host) == text(headers, header::HOST))
        };
        match (text(headers, "sec-fetch-site"), text(headers, header::ORIGIN).map(is_own)) {
            (Some("same-origin"), _) | (None | Some("none"), Some(true)) => Source::Own,
            (None | Some("none"), None) => Source::Unknown,
            _ => Source::Foreign,
        }
    }

    /// Builds a cookie. Its name includes the port, because browsers share cookies between a host's
    /// ports.
    pub fn cookie(&self, settings: &Settings, name: &str, value: &str) -> Cookie<'static> {
        let is_secure = self.is_secure(settings);
        let prefix = if is_secure { "__Host-" } else { "" };
        let name = format!("{prefix}{name}-{}", self.address.port());
        let cookie = Cookie::build((name, value.to_owned())).path("/").same_site(SameSite::Lax);
        cookie.http_only(true).secure(is_secure).build()
    }

    /// Returns the values of the cookie. There may be several, because a page on another port can
    /// add a cookie of the same name.
    pub fn cookies(&self, settings: &Settings, name: &str, headers: &HeaderMap) -> Vec<String> {
        let own = self.cookie(settings, name, "");
        let lines = headers.get_all(header::COOKIE).iter();
        let all =
            lines.flat_map(|line| Cookie::split_parse(String::from_utf8_lossy(line.as_bytes())));
        all.flatten()
            .filter(|cookie| cookie.name() == own.name())
            .map(|cookie| cookie.value().to_owned())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin() -> Origin {
        Origin {
            host: "login1",
            address: "127.0.0.1:8470".parse().unwrap(),
            has_tls: false,
            private_name: None,
        }
    }

    #[test]
    fn only_loopback_and_the_sites_own_name_are_answered() {
        let url = Some("https://hpc.example.org".parse().unwrap());
        let answers =
            |host| origin().answers_to(&Settings { url: url.clone(), ..Settings::default() }, host);
        for host in ["127.0.0.1:8470", "localhost:9000", "[::1]:8470", "HPC.example.org"] {
            assert!(answers(host), "{host}");
        }
        for host in ["", "evil.example:8470", "127.0.0.1.evil.example", "10.0.0.1", "a@localhost"] {
            assert!(!answers(host), "{host}");
        }
    }

    #[test]
    fn page_on_another_port_of_the_same_host_is_foreign() {
        let source = |pairs: &[(&'static str, &str)]| {
            let all = pairs.iter().chain(&[("host", "localhost:9000")]);
            let headers = all.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            origin().source(&Settings::default(), &headers.collect())
        };
        assert_eq!(source(&[("origin", "http://localhost:9000")]), Source::Own);
        assert_eq!(source(&[("origin", "http://localhost:9001")]), Source::Foreign);
        assert_eq!(source(&[("origin", "null")]), Source::Foreign);
        assert_eq!(source(&[("sec-fetch-site", "same-site")]), Source::Foreign);
        assert_eq!(source(&[]), Source::Unknown);
    }
}
