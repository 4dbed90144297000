//! `connection.yml`, and whether it names a host of the job's. The job's owner can write anything there.

use std::collections::BTreeMap;

use onequeue_config::is_host_name;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

pub const FILE: &str = "connection.yml";
pub const MAX_BYTES: u64 = 64 << 10;
/// A user's program can have none below this.
const LOWEST_PORT: u16 = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connection {
    pub host: String,
    pub port: u16,
    /// All that the proxy leads to.
    pub ports: Vec<u16>,
    pub keys: BTreeMap<String, String>,
}

/// One node's names by its scheduler's word: its own, and then those that lead to it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node(pub Vec<String>);

impl Connection {
    /// Fails with the end of a sentence about the file. Values stay text, as a password of digits must.
    pub fn parse(text: &str) -> Result<Self, String> {
        let entry = |line: &str| {
            let (name, value) = line.split_once(':')?;
            let value = value.trim();
            let unquoted =
                ['"', '\''].iter().find_map(|it| value.strip_prefix(*it)?.strip_suffix(*it));
            Some((name.trim().to_owned(), unquoted.unwrap_or(value).to_owned()))
        };
        let keys: BTreeMap<_, _> = text.lines().filter_map(entry).collect();
        let given =
            |name| keys.get(name).filter(|it| !it.is_empty()).ok_or(format!("names no {name}"));
        let (host, port) = (given("host")?.clone(), given("port")?);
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
            .filter_map(|(_, it)| as_port(it))
            .collect();
        Ok(Self { host, port, ports, keys })
    }

    /// Fills in each `{name}` of an address.
    pub(crate) fn fill(&self, address: &str) -> String {
        const KEPT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
        self.keys.iter().fold(address.to_owned(), |address, (name, value)| {
            address.replace(&format!("{{{name}}}"), &utf8_percent_encode(value, KEPT).to_string())
        })
    }
}

fn first_label(name: &str) -> &str {
    let is_address = name.parse::<std::net::IpAddr>().is_ok();
    name.split('.').next().filter(|_| !is_address).unwrap_or(name)
}

pub fn is_loopback(name: &str) -> bool {
    name == "localhost" || name.parse::<std::net::IpAddr>().is_ok_and(|it| it.is_loopback())
}

impl Node {
    /// Those of its names that lead to it, the surest first. A short name may be another cluster's
    /// too, so it does not count for a node elsewhere that has an address or a full name.
    pub fn leads(&self) -> Vec<String> {
        // The scheduler's first name for a node need not be any host's.
        let names = self.0.iter().skip(usize::from(self.0.len() > 1)).rev();
        let is_full = |name: &String| name.contains(['.', ':']);
        let needs_full = names.clone().any(is_full) && !names.clone().any(|it| is_loopback(it));
        names.filter(|it| !needs_full || is_full(it)).cloned().collect()
    }

    /// The names to try in turn, if `host` is this node by its name alone. `domains` is the text of
    /// the site's own settings, in which any domain that its nodes have is written.
    pub fn way_to(&self, host: &str, domains: &str) -> Option<Vec<String>> {
        let (is_address, host) = (host.parse::<std::net::IpAddr>().is_ok(), host.to_lowercase());
        let is_short = |own: &String| !is_address && first_label(own).eq_ignore_ascii_case(&host);
        let in_domain = host.split_once('.').is_some_and(|(label, domain)| {
            let mut written = domains.split(|c: char| !c.is_alphanumeric() && !"-.".contains(c));
            self.0.iter().any(|own| !is_address && first_label(own).eq_ignore_ascii_case(label))
                && domain.contains('.')
                && written.any(|it| it.trim_matches('.').eq_ignore_ascii_case(domain))
        });
        let is_own = self.0.iter().any(|own| own.eq_ignore_ascii_case(&host));
        if !is_own && !in_domain && !self.0.iter().any(is_short) {
            return None;
        }
        let mut ways = self.leads();
        let is_host = |name: &String| name.eq_ignore_ascii_case(&host);
        if in_domain && !ways.iter().any(is_host) {
            ways.push(host.clone());
        }
        // A job that gives its node's plain name has made no choice among the node's networks.
        let is_chosen = !self.0.first().is_some_and(is_host);
        ways.sort_by_key(|it| (!is_loopback(it), !(is_chosen && is_host(it))));
        ways.dedup();
        Some(ways)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_stay_text_and_a_password_is_no_port() {
        let text =
            "host: n1\r\nport: 8080\npassword: 012345\nwebsocket: 9000\napi_port: 22\ntb: 4000\n";
        let it = Connection::parse(text).unwrap();
        assert_eq!((&*it.keys["password"], it.ports), ("012345", vec![8080, 4000, 9000]));
        let wrong = |text| Connection::parse(text).unwrap_err();
        assert_eq!(wrong("host: \nport: 8080"), "names no host");
        assert!(wrong("host: a/../b\nport: 8080").contains("no host's name"));
        assert!(wrong("host: a\nport: 80").contains("from 1024"));
    }

    #[test]
    fn host_is_a_node_by_its_names_or_in_a_domain_that_the_site_has_written() {
        let node = Node(["n1", "n1.mgmt.example.org", "10.0.0.1"].map(String::from).into());
        let first = |host| Some(node.way_to(host, "host=$(hostname -s).ib.example.org")?.remove(0));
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
            Node(names.split(' ').map(String::from).collect()).way_to(host, "").unwrap().join(" ")
        };
        assert_eq!(ways("n1 n1 10.2.0.1", "n1"), "10.2.0.1");
        assert_eq!(ways("n1 host7 host7", "n1"), "host7");
        assert_eq!(ways("n1 n1 n1-ib", "n1"), "n1-ib n1");
        assert_eq!(ways("n1", "n1"), "n1");
        assert_eq!(ways("n1 n1 127.0.0.1 here", "here"), "127.0.0.1 here n1");
    }
}
