//! Clusters, and the daemon itself.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Problem;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Cluster {
    pub name: String,
    pub title: Option<String>,
    pub adapter: Option<String>,
    /// Null until the first poll ends.
    pub reachable: Option<bool>,
    /// Whether jobs may be sent to it. They wait while it is not reachable.
    pub usable: bool,
    /// Why it is not usable, not reachable, drained or set aside.
    pub reason: Option<String>,
    /// What to do about that.
    pub hint: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_seen: Option<Timestamp>,
    pub features: Vec<String>,
    /// The scheduler's own name for it.
    pub native_name: Option<String>,
    pub version: Option<String>,
    pub capacity: Option<Capacity>,
    pub running: u32,
    pub waiting: u32,
    /// The members of its Slurm federation that have no cluster file, and are followed through it.
    pub siblings: Vec<Sibling>,
    pub warnings: Vec<Problem>,
    /// The federations of the settings that it is in.
    pub federations: Vec<String>,
    /// It gets no new jobs until it is resumed. `reason` says why.
    pub drained: bool,
    /// It gets no new jobs for a while, since it has failed several at their start.
    pub set_aside: bool,
    /// The host that it is reached through, by SSH.
    pub submit_host: Option<String>,
}

/// The caller's connection to a cluster's `submit_host`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Login {
    pub host: String,
    /// The account there, if the connection works.
    pub account: Option<String>,
    /// Why it does not.
    pub problem: Option<Problem>,
    /// The directory on the daemon's host where ssh is to leave the connection's socket.
    pub sockets: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Drain {
    /// Shown to those whose jobs wait for it.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Capacity {
    pub nodes: u32,
    pub cpus: u32,
    pub idle_cpus: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Sibling {
    pub name: String,
    pub reachable: Option<bool>,
    pub reason: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_seen: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    /// It serves all users of a site.
    #[serde(default)]
    pub site: bool,
    /// What is wrong now: broken edits of the configuration, or a ledger that cannot be written.
    pub problems: Vec<Problem>,
    /// Remarks on the settings, such as unknown keys.
    pub warnings: Vec<Problem>,
}
