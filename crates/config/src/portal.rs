//! The `portal` section of `onequeue.yml`.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::path::PathBuf;

use ipnet::IpNet;
use serde::Deserialize;
use url::Url;

/// Relative paths are within the configuration's directory.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Portal {
    pub listen: Option<SocketAddr>,
    /// Where browsers find it, if that is not at `listen`.
    pub url: Option<Url>,
    /// PEM files.
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// It may speak plain HTTP beyond loopback.
    pub allow_http: bool,
    pub title: String,
    pub logo: Option<PathBuf>,
    /// Markdown.
    pub announcement: Option<String>,
    /// How long a sign-in link works, and how long a sign-in lasts.
    pub link_seconds: NonZeroU32,
    pub sign_in_hours: NonZeroU32,
    pub oidc: Option<Oidc>,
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
    /// Beside `openid`.
    pub scopes: Option<Vec<String>>,
}

/// A web server in front, which signs users in and names each in a header.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct FrontProxy {
    pub header: String,
    pub peers: Vec<Network>,
    /// If given, the proxy must send this file's text too.
    pub secret_file: Option<PathBuf>,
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
}

/// From the names that a provider or a proxy gives, to Unix accounts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Users {
    /// If given, a name must end in `@` and this, which is dropped.
    pub domain: Option<String>,
    pub map: BTreeMap<String, String>,
}

impl Users {
    pub fn account<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        match (self.map.get(name), &self.domain) {
            (Some(account), _) => Some(account),
            (None, Some(domain)) => {
                let (account, theirs) = name.rsplit_once('@')?;
                theirs.eq_ignore_ascii_case(domain).then_some(account)
            }
            (None, None) => Some(name),
        }
    }
}

impl Default for Portal {
    fn default() -> Self {
        let positive = |n| NonZeroU32::new(n).unwrap_or(NonZeroU32::MIN);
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
        assert_eq!(names.map(|it| users.account(it)), [Some("ann"), None, None, Some("visitor7")]);
    }
}
