//! The daemons that share a ledger.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The header of a standby's answer to a request that it could not pass on, so that no leader has it.
pub const NOT_FORWARDED: &str = "onequeue-not-forwarded";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Daemon {
    pub host: String,
    pub pid: u32,
    pub version: String,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Leader,
    Standby,
    /// The daemon's heartbeats have ceased, though it was not told to stop.
    Silent,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Leader, Self::Standby, Self::Silent];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Leader => "leader",
            Self::Standby => "standby",
            Self::Silent => "silent",
        }
    }
}

/// Says in one line which daemon leads, and what the others do. Returns `None` if there are none.
pub fn describe_daemons(daemons: &[Daemon]) -> Option<String> {
    let of_role = |role: Role| {
        let hosts: Vec<&str> = daemons
            .iter()
            .filter(|daemon| daemon.role == role)
            .map(|daemon| &*daemon.host)
            .collect();
        let none = (role == Role::Standby).then(|| "no standby".to_owned());
        if hosts.is_empty() {
            none
        } else {
            Some(format!("{}: {}", role.as_str(), hosts.join(", ")))
        }
    };
    (!daemons.is_empty())
        .then(|| Role::ALL.into_iter().filter_map(of_role).collect::<Vec<_>>().join("; "))
}
