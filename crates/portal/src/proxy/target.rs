//! The URLs of apps, and how an app's redirects and cookies are rewritten to match them.

use std::net::IpAddr;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Target<'a> {
    /// `/node/HOST/PORT` or `/rnode/HOST/PORT`.
    pub(super) prefix: &'a str,
    pub(super) host: &'a str,
    pub(super) port: u16,
    /// True for `/rnode`, where the prefix is removed before the request reaches the app.
    pub(super) is_at_root: bool,
}

impl<'a> Target<'a> {
    pub fn of(path: &'a str) -> Option<Self> {
        let mut parts = path.strip_prefix('/')?.split('/');
        let kind = parts.next().filter(|kind| matches!(*kind, "node" | "rnode"))?;
        let host = parts.next()?;
        let port = parts.next()?;
        let prefix = path.get(..kind.len() + host.len() + port.len() + 3)?;
        Some(Self { prefix, host, port: port.parse().ok()?, is_at_root: kind == "rnode" })
    }

    /// Returns the path and query without the prefix.
    pub(super) fn inner(&self, path_and_query: &str) -> String {
        let rest = path_and_query.strip_prefix(self.prefix).unwrap_or(path_and_query);
        if rest.starts_with('/') { rest.to_owned() } else { format!("/{rest}") }
    }

    /// True if an app could mean its own address by `authority`.
    fn is_reached_at(&self, authority: &str, portal: &str) -> bool {
        let (name, port) = split_authority(authority);
        let (portal_name, portal_port) = split_authority(portal);
        let is_here =
            name == "localhost" || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        let is_alias = is_here || name.split('.').next() == self.host.split('.').next();
        let is_usual =
            port.is_none_or(|port| [80, 443, self.port].contains(&port)) || port == portal_port;
        name.eq_ignore_ascii_case(self.host)
            || (name.eq_ignore_ascii_case(portal_name) && is_usual)
            || (is_alias && port == Some(self.port))
    }

    /// Rewrites a redirect so that it goes through the proxy. `portal` is the request's `Host`. A
    /// URL on any other host is left alone, because the app may redirect to its own sign-in
    /// provider.
    pub(super) fn location(&self, given: &str, portal: &str) -> String {
        let after_scheme =
            ["http://", "https://", "//"].iter().find_map(|scheme| given.strip_prefix(scheme));
        let path = match after_scheme
            .map(|rest| rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len())))
        {
            Some((authority, path)) => {
                if !self.is_reached_at(authority, portal) {
                    return given.to_owned();
                }
                format!("/{}", path.trim_start_matches('/'))
            }
            None => given.to_owned(),
        };
        let mut rest = path.as_str();
        while let Some(shorter) = rest.strip_prefix("../").or(rest.strip_prefix("./")) {
            rest = shorter;
        }
        let has_prefix =
            Target::of(path.split(['?', '#']).next().unwrap_or_default()).as_ref() == Some(self);
        match path.starts_with('/') {
            _ if !self.is_at_root || has_prefix => path,
            true => format!("{}{path}", self.prefix),
            false if rest.len() < path.len() => format!("{}/{rest}", self.prefix),
            false => path,
        }
    }

    /// Rewrites a `Set-Cookie` value so that the cookie is sent only to this app.
    pub(super) fn cookie(&self, given: &[u8]) -> Vec<u8> {
        let is_scope = |attribute: &[u8]| {
            let name =
                attribute.split(|byte| *byte == b'=').next().unwrap_or_default().trim_ascii();
            name.eq_ignore_ascii_case(b"path") || name.eq_ignore_ascii_case(b"domain")
        };
        let parts = given.split(|byte| *byte == b';').enumerate();
        let kept: Vec<_> = parts
            .filter(|(index, part)| *index == 0 || !is_scope(part))
            .map(|(_, part)| part)
            .collect();
        [&kept.join(&b';')[..], b"; Path=", self.prefix.as_bytes()].concat()
    }
}

fn split_authority(authority: &str) -> (&str, Option<u16>) {
    let split =
        authority.rsplit_once(':').and_then(|(name, port)| Some((name, port.parse().ok()?)));
    split.map_or((authority, None), |(name, port)| (name, Some(port)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn redirects_stay_with_the_app_unless_they_are_to_a_third_host() {
        let [node, rnode] =
            ["/node/n1/8000/x", "/rnode/n1/8000"].map(|path| Target::of(path).unwrap());
        for (target, given, expected) in [
            (&node, "http://n1:8000/node/n1/8000/a?b", "/node/n1/8000/a?b"),
            (&node, "http://portal.example//evil.example", "/evil.example"),
            (&node, "/node/n1/8000/a", "/node/n1/8000/a"),
            (&rnode, "http://0.0.0.0:8000?a", "/rnode/n1/8000/?a"),
            (&rnode, "https://portal.example/auth", "/rnode/n1/8000/auth"),
            (&rnode, "/a/../b", "/rnode/n1/8000/a/../b"),
            (&rnode, ".././a", "/rnode/n1/8000/a"),
            (&rnode, "a/b", "a/b"),
            (&rnode, "https://login.example:8000/a", "https://login.example:8000/a"),
            (&rnode, "https://portal.example:8443/a", "https://portal.example:8443/a"),
            (&rnode, "/rnode/n1/8000/a", "/rnode/n1/8000/a"),
            (&rnode, "https://login.example/a", "https://login.example/a"),
        ] {
            assert_eq!(target.location(given, "portal.example:443"), expected, "{given}");
        }
    }

    #[test]
    fn cookie_loses_its_own_scope_and_nothing_else() {
        let target = Target::of("/rnode/n1/8000/x").unwrap();
        let kept = target.cookie(b"path=1; DOMAIN=example.org; HttpOnly;path=/");
        assert_eq!(kept, b"path=1; HttpOnly; Path=/rnode/n1/8000");
        assert_eq!(
            [target.inner("/rnode/n1/8000?a"), target.inner("/rnode/n1/8000//a")],
            ["/?a", "//a"]
        );
        assert_eq!(["/node/n1", "/node/n1/x/", "/nodes/n1/80"].map(Target::of), [None, None, None]);
    }

    proptest::proptest! {
        #![proptest_config(crate::fixed_seed())]

        #[test]
        fn any_path_redirect_and_cookie_stay_with_the_app(
            path in "/r?node/(n1|é|)/\\+?[0-9]{0,5}(/|\\?|\\PC){0,4}",
            given in "(https?:|/|\\.\\./|n1|:8000|\\[|;|=|Path|\\PC){0,8}",
        ) {
            let Some(target) = Target::of(&path) else { return Ok(()) };
            assert!(path.starts_with(target.prefix) && target.inner(&path).starts_with('/'));
            assert!(target.cookie(given.as_bytes()).ends_with(target.prefix.as_bytes()));
            let location = target.location(&given, "portal");
            if target.is_at_root && location.starts_with('/') && !given.starts_with("//") {
                assert_eq!(Target::of(location.split(['?', '#']).next().unwrap()), Some(target));
            }
        }
    }
}
