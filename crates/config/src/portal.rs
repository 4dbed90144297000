//! The `portal` section of `onequeue.yml`.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use onequeue_model::Problem;
use serde::Deserialize;
use url::Url;

use crate::settings::positive;

/// Relative paths start from the configuration's directory.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Portal {
    #[serde(deserialize_with = "crate::yaml::optional_socket_address")]
    pub listen: Option<SocketAddr>,
    /// The address that browsers use, if it differs from `listen`.
    #[serde(deserialize_with = "crate::yaml::optional_url")]
    pub url: Option<Url>,
    /// This and `key` are PEM files.
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// Whether the portal may serve plain HTTP on an address other than loopback.
    pub allow_http: bool,
    pub title: String,
    pub logo: Option<PathBuf>,
    /// A notice in Markdown.
    pub announcement: Option<String>,
    /// How long a sign-in link works.
    pub link_seconds: NonZeroU32,
    /// How long a sign-in lasts.
    pub sign_in_hours: NonZeroU32,
    #[serde(deserialize_with = "crate::yaml::optional_section")]
    pub oidc: Option<Oidc>,
    #[serde(deserialize_with = "crate::yaml::optional_section")]
    pub proxy: Option<FrontProxy>,
    pub users: Users,
}

/// An OpenID Connect provider.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Oidc {
    pub issuer: String,
    pub client_id: String,
    pub client_secret_file: Option<PathBuf>,
    /// The claim that names the user.
    pub claim: Option<String>,
    /// The scopes to request in addition to `openid`.
    pub scopes: Option<Vec<String>>,
}

/// A web server in front of the portal, which signs users in and names the user in a header.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct FrontProxy {
    pub header: String,
    pub peers: Vec<Network>,
    /// The proxy authenticates itself by sending this file's text. Without the file, its header is
    /// ignored.
    pub secret_file: Option<PathBuf>,
    #[serde(default, deserialize_with = "crate::yaml::optional_url")]
    pub sign_out_url: Option<Url>,
}

/// An address, or a range of them.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(IpNet);

impl TryFrom<String> for Network {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map(Self).map_err(|_| format!("'{text}' is not like 10.0.0.5 or 10.0.0.0/24"))
    }
}

impl FrontProxy {
    pub fn is_at(&self, address: IpAddr) -> bool {
        self.peers.iter().any(|network| network.0.contains(&address.to_canonical()))
    }

    /// Reads the secret. `config` is the configuration's directory.
    pub fn secret(&self, config: &Path) -> Result<ProxySecret, Problem> {
        let useless = |why: &str| {
            let message = format!("the front proxy's header signs nobody in, since {why}");
            let hint = "put a random text in a private file, name that as 'portal.proxy.secret_file', \
                        and have the proxy send it as Onequeue-Proxy-Secret";
            Problem::new(message, hint).at("onequeue.yml")
        };
        let file = self.secret_file.as_ref().map(|file| config.join(file));
        let file = file.ok_or_else(|| useless("the proxy has no secret to prove itself with"))?;
        let read = || Ok((std::fs::read(&file)?, is_public(&file)?));
        let (bytes, is_public) = read().map_err(|error: std::io::Error| {
            useless(&format!("its secret cannot be read: {error}"))
        })?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        if text.trim().is_empty() {
            return Err(useless("its secret is empty"));
        }
        if text.trim().contains(|letter: char| letter.is_control() || !letter.is_ascii()) {
            return Err(useless("its secret is not one line of ASCII, as a header must be"));
        }
        let exposure = is_public.then(|| {
            let message =
                "every user can read 'portal.proxy.secret_file', so the secret proves nothing";
            let hint = "write a new secret to it, and let only the daemon's user read it";
            Problem::new(message, hint).at(file.display())
        });
        Ok(ProxySecret { text: text.trim().to_owned(), exposure })
    }
}

pub struct ProxySecret {
    pub text: String,
    /// Present if every user of this host can read the secret.
    pub exposure: Option<Problem>,
}

/// Whether the modes of the file and of its directories let everybody read it.
fn is_public(file: &Path) -> std::io::Result<bool> {
    let file = file.canonicalize()?;
    let mut is_public = file.metadata()?.mode() & 0o004 != 0;
    for directory in file.ancestors().skip(1) {
        is_public &= directory.metadata()?.mode() & 0o001 != 0;
    }
    Ok(is_public)
}

/// Maps the names that a provider or a proxy gives to Unix users.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Users {
    /// If set, a name must end in `@` and this domain, which are then removed.
    pub domain: Option<String>,
    pub map: BTreeMap<String, String>,
}

impl Users {
    pub fn account<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        match (self.map.get(name), &self.domain) {
            (Some(user), _) => Some(user),
            (None, Some(domain)) => {
                let (user, theirs) = name.rsplit_once('@')?;
                theirs.eq_ignore_ascii_case(domain).then_some(user)
            }
            (None, None) => Some(name),
        }
    }
}

impl Portal {
    /// Fails if the portal must not be opened with these settings.
    pub fn check(&self) -> Result<(), Problem> {
        let invalid = |message: &str, hint| Err(Problem::new(message, hint).at("onequeue.yml"));
        let is_exposed =
            self.listen.is_some_and(|address| !address.ip().to_canonical().is_loopback());
        if self.certificate.is_some() != self.key.is_some() {
            invalid("'portal' has only one of 'certificate' and 'key'", "give both, or neither")
        } else if is_exposed && self.certificate.is_none() && !self.allow_http {
            let hint = "give 'portal' a 'certificate' and a 'key'; behind a proxy that has TLS, \
                        listen on 127.0.0.1 or set 'allow_http: true'";
            invalid("the portal would send sign-ins over the network as plain HTTP", hint)
        } else if self.url.as_ref().is_some_and(|url| url.path() != "/" || !url.has_host()) {
            let hint = "give the portal a host or a port of its own, as in https://hpc.example.org";
            invalid("'portal.url' is more or less than a scheme, a host and a port", hint)
        } else {
            Ok(())
        }
    }

    /// Returns why the front proxy's secret cannot authenticate it, if there is a reason.
    pub fn proxy_fault(&self, config: &Path) -> Option<Problem> {
        self.proxy.as_ref()?.secret(config).map_or_else(Some, |secret| secret.exposure)
    }

    /// Returns each file that the section names, with its key, except the proxy's secret.
    pub fn files(&self) -> impl Iterator<Item = (&'static str, &PathBuf)> {
        let files = [
            ("certificate", self.certificate.as_ref()),
            ("key", self.key.as_ref()),
            ("logo", self.logo.as_ref()),
            (
                "oidc.client_secret_file",
                self.oidc.as_ref().and_then(|oidc| oidc.client_secret_file.as_ref()),
            ),
        ];
        files.into_iter().filter_map(|(key, file)| Some((key, file?)))
    }
}

impl Default for Portal {
    fn default() -> Self {
        Self {
            listen: None,
            url: None,
            certificate: None,
            key: None,
            allow_http: false,
            title: "Onequeue".to_owned(),
            logo: None,
            announcement: None,
            link_seconds: positive(300),
            sign_in_hours: positive(12),
            oidc: None,
            proxy: None,
            users: Users::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn name_from_another_domain_is_nobodys_unless_it_is_mapped() {
        let map = [("guest@far.example".to_owned(), "visitor7".to_owned())].into();
        let users = Users { domain: Some("uni.example".to_owned()), map };
        let names = ["ann@UNI.example", "ann@far.example", "ann", "guest@far.example"];
        assert_eq!(
            names.map(|name| users.account(name)),
            [Some("ann"), None, None, Some("visitor7")]
        );
    }

    #[test]
    fn proxys_secret_is_read_as_editors_save_it_and_refused_if_no_header_can_carry_it() {
        let dir = tempfile::tempdir().unwrap();
        let header = "x-user".to_owned();
        let secret_file = Some("secret".into());
        let proxy = FrontProxy { header, peers: Vec::new(), secret_file, sign_out_url: None };
        let read = |saved: &str| {
            std::fs::write(dir.path().join("secret"), saved).unwrap();
            proxy.secret(dir.path()).map(|secret| secret.text)
        };
        assert_eq!(read("\u{feff}s3cret\r\n"), Ok("s3cret".to_owned()));
        assert!(read("two\nlines\n").unwrap_err().message.contains("not one line"));
    }
}
