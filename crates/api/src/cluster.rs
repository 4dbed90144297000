//! Clusters, and the daemon itself.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Problem;

/// A cluster, with its health and capacity.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Cluster {
    pub name: String,
    pub title: Option<String>,
    pub adapter: Option<String>,
    /// Whether the cluster answered its last poll. Null until the first poll ends.
    pub reachable: Option<bool>,
    /// Whether jobs may be sent to the cluster. Those jobs wait while the cluster is unreachable.
    pub usable: bool,
    /// Why the cluster is unusable, unreachable, drained or quarantined.
    pub reason: Option<String>,
    /// What to do about `reason`.
    pub hint: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_seen: Option<Timestamp>,
    pub features: Vec<String>,
    /// The scheduler's own name for the cluster.
    pub native_name: Option<String>,
    pub version: Option<String>,
    pub capacity: Option<Capacity>,
    pub running: u32,
    pub waiting: u32,
    /// The members of the cluster's Slurm federation that have no cluster file. Onequeue tracks
    /// their jobs through this cluster.
    pub siblings: Vec<Sibling>,
    pub warnings: Vec<Problem>,
    /// The federations in the settings that include this cluster.
    pub federations: Vec<String>,
    /// True if the cluster gets no new jobs because a drain is in force. `reason` says why.
    pub drained: bool,
    /// The drains that are in force or scheduled, in the order of their starts.
    #[serde(default)]
    pub drains: Vec<DrainPeriod>,
    /// True if the cluster is quarantined: it gets no new jobs for a while, because several jobs
    /// have failed to launch there.
    pub set_aside: bool,
    /// The host on which Onequeue runs the cluster's commands, over SSH.
    pub submit_host: Option<String>,
}

/// The caller's SSH connection to a cluster's `submit_host`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Login {
    pub host: String,
    /// The caller's login name on that host, if the connection works.
    pub account: Option<String>,
    /// Why the connection does not work.
    pub problem: Option<Problem>,
    /// The directory on the daemon's host in which ssh must create the connection's control socket.
    pub sockets: String,
}

/// A request to send a cluster no new jobs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Drain {
    /// The text to show to users whose jobs are waiting for the cluster.
    pub reason: Option<String>,
    /// When the drain starts, such as `2027-03-01T08:00:00Z` or `now+2days`. A time with no zone is
    /// in that of the daemon's host. By default the drain starts at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// When the drain ends. By default it lasts until the cluster is resumed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
}

/// A request to cancel drains that have not begun.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CancelDrain {
    /// The start of the drain to cancel. By default all are cancelled.
    pub from: Option<String>,
}

/// A period in which a cluster gets no new jobs.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DrainPeriod {
    /// Null if the drain began as soon as it was asked for.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub from: Option<Timestamp>,
    /// Null if the drain lasts until the cluster is resumed.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
    pub reason: String,
    /// False until the drain begins.
    pub in_force: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Capacity {
    pub nodes: u32,
    pub cpus: u32,
    pub idle_cpus: u32,
}

/// A member of a Slurm federation that has no cluster file.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Sibling {
    pub name: String,
    pub reachable: Option<bool>,
    pub reason: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_seen: Option<Timestamp>,
}

/// The daemon's version and problems.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    /// True in site mode, where one daemon serves all users.
    #[serde(default)]
    pub site: bool,
    /// The daemon's current problems, such as an invalid edit of the configuration or a ledger that
    /// cannot be written.
    pub problems: Vec<Problem>,
    /// Warnings about the settings, such as unknown keys.
    pub warnings: Vec<Problem>,
    /// The daemons that share the ledger, if it is in PostgreSQL. The other fields are the leader's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub daemons: Vec<crate::Daemon>,
}
