//! The daemon's requests to the launcher.
//!
//! The bytes and the command lines must not change. During an upgrade, a launcher of the old
//! version can serve a new binary.

use std::net::{IpAddr, Ipv6Addr};

use nix::unistd::Uid;

/// The hidden subcommand of the `onequeue` binary that runs an agent.
pub const AGENT: &str = "__agent";
/// The hidden subcommand that calls [`crate::account_check::serve`].
pub const CHECK_ACCOUNT: &str = "__check-account";

/// A process for the launcher to start. Each request comes with a socket, which becomes the stdin
/// of that process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// An agent that becomes the user. With `memory_mb`, it first makes a cgroup for a local job.
    Agent { uid: u32, memory_mb: Option<u64> },
    /// A check of whether the host would let the user log in from an address.
    CheckAccount { uid: u32, from: IpAddr },
}

impl Request {
    pub(crate) const MAX_BYTES: usize = 20;

    /// The uid, followed by nothing, by the memory limit, or by the address in its IPv6 form.
    pub fn to_bytes(self) -> Vec<u8> {
        let (uid, rest) = match self {
            Self::Agent { uid, memory_mb: None } => (uid, Vec::new()),
            Self::Agent { uid, memory_mb: Some(limit) } => (uid, limit.to_ne_bytes().into()),
            Self::CheckAccount { uid, from: IpAddr::V4(address) } => {
                (uid, address.to_ipv6_mapped().octets().into())
            }
            Self::CheckAccount { uid, from: IpAddr::V6(address) } => (uid, address.octets().into()),
        };
        [&uid.to_ne_bytes()[..], &rest].concat()
    }

    pub(crate) fn parse(message: &[u8]) -> Option<Self> {
        let (uid, rest) = message.split_first_chunk()?;
        let uid = u32::from_ne_bytes(*uid);
        if rest.is_empty() {
            return Some(Self::Agent { uid, memory_mb: None });
        }
        if let Ok(limit) = rest.try_into() {
            return Some(Self::Agent { uid, memory_mb: Some(u64::from_ne_bytes(limit)) });
        }
        let from = Ipv6Addr::from(<[u8; 16]>::try_from(rest).ok()?).to_canonical();
        Some(Self::CheckAccount { uid, from })
    }

    /// The arguments of the requested process. `service` is the daemon's user.
    pub(crate) fn arguments(self, service: Uid) -> Vec<String> {
        let (subcommand, uid, last) = match self {
            Self::Agent { uid, memory_mb } => {
                (AGENT, uid, memory_mb.map(|limit| format!("--memory-mb={limit}")))
            }
            Self::CheckAccount { uid, from } => (CHECK_ACCOUNT, uid, Some(from.to_string())),
        };
        let mut arguments = vec![subcommand.to_owned(), uid.to_string(), service.to_string()];
        arguments.extend(last);
        arguments
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_request_keeps_its_length_and_its_command_line() {
        let check = |from: &str| Request::CheckAccount { uid: 1001, from: from.parse().unwrap() };
        for (request, length, command_line) in [
            (Request::Agent { uid: 1001, memory_mb: None }, 4, "__agent 1001 7"),
            (
                Request::Agent { uid: 1001, memory_mb: Some(64) },
                12,
                "__agent 1001 7 --memory-mb=64",
            ),
            (check("192.0.2.1"), 20, "__check-account 1001 7 192.0.2.1"),
            (check("2001:db8::1"), 20, "__check-account 1001 7 2001:db8::1"),
        ] {
            let bytes = request.to_bytes();
            assert_eq!(bytes.len(), length);
            assert_eq!(Request::parse(&bytes), Some(request));
            assert_eq!(request.arguments(Uid::from_raw(7)).join(" "), command_line);
        }
    }

    #[test]
    fn message_of_any_other_length_is_no_request() {
        let parses = |length: &usize| Request::parse(&vec![1; *length]).is_some();
        assert_eq!((0..64).filter(parses).collect::<Vec<_>>(), [4, 12, Request::MAX_BYTES]);
    }
}
