//! Parses `connection.yml`, and checks that it names one of the job's nodes. The job's owner can
//! write anything in that file.

use std::collections::BTreeMap;

use onequeue_config::is_host_name;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

pub const FILE: &str = "connection.yml";
pub const MAX_BYTES: u64 = 64 << 10;
/// An unprivileged program cannot listen on a lower port.
const LOWEST_PORT: u16 = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connection {
    pub host: String,
    pub port: u16,
    /// All the ports that the proxy may connect to.
    pub ports: Vec<u16>,
    pub keys: BTreeMap<String, String>,
}

/// One node's names according to its scheduler: first the node's name, then its host names and
/// addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node(pub Vec<String>);

impl Connection {
    /// Parses the file. The error is the end of a sentence whose subject is the file. Values stay
    /// text, so that a password of digits keeps its leading zeros.
    pub fn parse(text: &str) -> Result<Self, String> {
        let entry = |line: &str| {
            let (name, value) = line.split_once(':')?;
            let value = value.trim();
            let unquoted = ['"', '\'']
                .iter()
                .find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote));
            Some((name.trim().to_owned(), unquoted.unwrap_or(value).to_owned()))
        };
        let keys: BTreeMap<_, _> = text.lines().filter_map(entry).collect();
        let given = |name| {
            keys.get(name).filter(|value| !value.is_empty()).ok_or(format!("names no {name}"))
        };
        let host = given("host")?.clone();
        let port = given("port")?;
        if !is_host_name(&host)
            || !host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        {
            return Err(format!("names the host '{host:.80}', which is no host's name"));
        }
        let as_port = |text: &String| text.parse().ok().filter(|port| *port >= LOWEST_PORT);
        let port = as_port(port).ok_or(format!(
            "names the port '{port:.20}', which is not from {LOWEST_PORT} to 65535"
        ))?;
        let is_port = |name: &str| !name.ends_with("password");
        let ports = keys
            .iter()
            .filter(|(name, _)| is_port(name))
            .filter_map(|(_, value)| as_port(value))
            .collect();
        Ok(Self { host, port, ports, keys })
    }

    /// Replaces each `{name}` in an address with that key's value.
    pub(crate) fn fill(&self, address: &str) -> String {
        const KEPT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
        self.keys.iter().fold(address.to_owned(), |address, (name, value)| {
            address.replace(&format!("{{{name}}}"), &utf8_percent_encode(value, KEPT).to_string())
        })
    }
}

fn first_label(name: &str) -> &str {
    if name.parse::<std::net::IpAddr>().is_ok() {
        return name;
    }
    name.split('.').next().unwrap_or(name)
}

pub fn is_loopback(name: &str) -> bool {
    name == "localhost"
        || name.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
}

impl Node {
    /// Returns the names by which to connect to the node, the most reliable first.
    ///
    /// A short name may also exist on another cluster. So it is left out for a remote node that has
    /// an address or a qualified name.
    pub fn addresses(&self) -> Vec<String> {
        // The scheduler's name for a node need not be a host name.
        let names = self.0.iter().skip(usize::from(self.0.len() > 1)).rev();
        let is_full = |name: &String| name.contains(['.', ':']);
        let needs_full = names.clone().any(is_full) && !names.clone().any(|name| is_loopback(name));
        names.filter(|name| !needs_full || is_full(name)).cloned().collect()
    }

    /// Returns the names to connect to in turn, if `host` is one of this node's names. No DNS
    /// look-up is made.
    ///
    /// `domains` is the text of the site's own settings. A qualified `host` is accepted if its
    /// domain is written there.
    pub fn addresses_for(&self, host: &str, domains: &str) -> Option<Vec<String>> {
        let is_address = host.parse::<std::net::IpAddr>().is_ok();
        let host = host.to_lowercase();
        let is_short = |name: &String| !is_address && first_label(name).eq_ignore_ascii_case(&host);
        let in_domain = host.split_once('.').is_some_and(|(label, domain)| {
            let mut written = domains.split(|c: char| !c.is_alphanumeric() && !"-.".contains(c));
            self.0.iter().any(|name| !is_address && first_label(name).eq_ignore_ascii_case(label))
                && domain.contains('.')
                && written.any(|word| word.trim_matches('.').eq_ignore_ascii_case(domain))
        });
        let is_own = self.0.iter().any(|name| name.eq_ignore_ascii_case(&host));
        if !is_own && !in_domain && !self.0.iter().any(is_short) {
            return None;
        }
        let mut addresses = self.addresses();
        let is_host = |name: &String| name.eq_ignore_ascii_case(&host);
        if in_domain && !addresses.iter().any(is_host) {
            addresses.push(host.clone());
        }
        // A job that gives its node's plain name has not chosen one of the node's networks.
        let is_chosen = !self.0.first().is_some_and(is_host);
        addresses.sort_by_key(|name| (!is_loopback(name), !(is_chosen && is_host(name))));
        addresses.dedup();
        Some(addresses)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_text_and_a_password_is_no_port() {
        let text =
            "host: n1\r\nport: 8080\npassword: 012345\nwebsocket: 9000\napi_port: 22\ntb: 4000\n";
        let connection = Connection::parse(text).unwrap();
        assert_eq!(
            (&*connection.keys["password"], connection.ports),
            ("012345", vec![8080, 4000, 9000])
        );
        let error = |text| Connection::parse(text).unwrap_err();
        assert_eq!(error("host: \nport: 8080"), "names no host");
        assert!(error("host: a/../b\nport: 8080").contains("no host's name"));
        assert!(error("host: a\nport: 80").contains("from 1024"));
    }

    #[test]
    fn host_is_a_node_by_its_names_or_in_a_domain_that_the_site_has_written() {
        let node = Node(["n1", "n1.mgmt.example.org", "10.0.0.1"].map(String::from).into());
        let first =
            |host| Some(node.addresses_for(host, "host=$(hostname -s).ib.example.org")?.remove(0));
        assert_eq!(first("N1").unwrap(), "10.0.0.1");
        assert_eq!(first("n1.mgmt.example.org").unwrap(), "n1.mgmt.example.org");
        assert_eq!(first("n1.ib.example.org").unwrap(), "n1.ib.example.org");
        for host in [
            "n2",
            "n1.evil.example",
            "n1.example.org",
            "n1.hostname",
            "10",
            "10.0.0.2",
            "localhost",
        ] {
            assert_eq!(first(host), None, "{host}");
        }
    }

    #[test]
    fn name_that_may_be_another_clusters_is_not_tried() {
        let ways = |names: &str, host| {
            Node(names.split(' ').map(String::from).collect())
                .addresses_for(host, "")
                .unwrap()
                .join(" ")
        };
        assert_eq!(ways("n1 n1 10.2.0.1", "n1"), "10.2.0.1");
        assert_eq!(ways("n1 host7 host7", "n1"), "host7");
        assert_eq!(ways("n1 n1 n1-ib", "n1"), "n1-ib n1");
        assert_eq!(ways("n1", "n1"), "n1");
        assert_eq!(ways("n1 n1 127.0.0.1 here", "here"), "127.0.0.1 here n1");
    }
}
