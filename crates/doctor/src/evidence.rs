//! The facts that are collected about one cluster before any check runs.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::Offset;
use onequeue_model::layout::ClusterLayout;
use onequeue_model::{Problem, Row};
use onequeue_slurm_syntax::conf::Conf;
use onequeue_slurm_syntax::replies::health::{Keys, Node};

use crate::ClusterHistory;

#[derive(Debug)]
pub struct ClusterEvidence {
    pub name: String,
    /// The cluster through whose file this one is reached, if this one has no file of its own.
    pub via: Option<String>,
    /// Why the cluster gets no new jobs, if it is drained or quarantined.
    pub closed: Option<String>,
    pub host: Host,
    pub answer: Result<SchedulerState, Failure>,
    /// `None` for another scheduler, or if the host is unreachable.
    pub slurm: Option<Slurm>,
    /// The `slurm.conf` of a local cluster that has one.
    pub local_conf: Option<Conf>,
    pub history: ClusterHistory,
}

/// The host on which the cluster's commands run.
#[derive(Debug, Default)]
pub struct Host {
    /// The host's name, if it is reached by SSH.
    pub name: Option<String>,
    /// The paths or names of the scheduler's commands that are missing.
    pub lacks: Vec<String>,
    pub search_path: String,
    /// Seconds by which the host's clock is ahead of the daemon's.
    pub ahead: i64,
    pub zone: Option<Offset>,
    /// The `slurm.conf` that Slurm's commands would read on the host.
    pub conf: Option<String>,
}

/// What the scheduler reported.
#[derive(Debug, Default)]
pub struct SchedulerState {
    pub identity: Identity,
    /// The other members of the cluster's native federation.
    pub siblings: Vec<String>,
    pub layout: Arc<ClusterLayout>,
    /// The waiting jobs that the caller may see.
    pub waiting: Vec<Row>,
    /// Maps those jobs' native ids to Onequeue's ids.
    pub ids: HashMap<String, String>,
    /// The numbers that the scheduler is giving to its jobs. Empty if these are Onequeue's own ids.
    pub native_ids: Vec<u64>,
    /// The least and the greatest id that Onequeue has given, or is about to give.
    pub own_ids: (u64, u64),
}

/// Identifies a controller. Two files that reach the same controller give equal identities.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// The cluster's name according to its scheduler.
    pub name: String,
    pub controller: String,
}

#[derive(Debug)]
pub enum Failure {
    /// The host cannot be reached by SSH. The user may be able to fix that by logging in.
    Ssh { why: String, needs_login: bool, hint: Option<String> },
    /// The first command failed, with this message.
    Unreachable(String),
    /// A later command failed, so the scheduler is reachable.
    Partial(String),
}

#[derive(Debug, Default)]
pub struct Slurm {
    /// The name for `-M`.
    pub cluster: Option<String>,
    /// Whether the cluster file says how to reach the controller, rather than relying on the host's
    /// default.
    pub names_controller: bool,
    /// The `slurm.conf` that the cluster's commands read.
    pub client_conf: Option<Result<Conf, Problem>>,
    /// The controller's `slurm.conf`, if the commands read another cluster's or none.
    pub controller_conf: Option<Conf>,
    pub ping: Ping,
    /// The clusters that the accounting database knows, if it was asked.
    pub database: Option<Result<Vec<String>, String>>,
    pub controller: Option<Controller>,
    /// The end of the controller's log, if it is readable.
    pub log: Option<String>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub enum Ping {
    #[default]
    Up,
    /// Holds everything that `scontrol ping` printed.
    Failed(String),
    Hung,
}

#[derive(Debug, Default)]
pub struct Controller {
    pub settings: Keys,
    pub partitions: Vec<Keys>,
    pub nodes: Vec<Node>,
    /// Seconds by which the controller's clock is ahead of the daemon's.
    pub ahead: i64,
}

/// Returns by how many seconds a remote clock is certainly ahead of ours, or behind if negative.
/// The remote clock read `remote` at some time between `asked` and `answered`.
pub fn ahead(remote: Timestamp, asked: Timestamp, answered: Timestamp) -> i64 {
    remote.as_second() - remote.as_second().min(answered.as_second()).max(asked.as_second())
}

impl Controller {
    pub fn setting(&self, key: &str) -> &str {
        self.settings.get(key).map_or("", String::as_str)
    }
}

impl Slurm {
    pub fn client_conf(&self) -> Option<&Conf> {
        self.client_conf.as_ref()?.as_ref().ok()
    }

    /// Returns the `slurm.conf` that describes this cluster. With `-M`, the one that the commands
    /// read may describe another.
    pub fn own_conf(&self) -> Option<&Conf> {
        let name = self.controller.as_ref().map(|controller| controller.setting("ClusterName"));
        let is_own = |conf: &&Conf| {
            name.or(self.cluster.as_deref())
                .is_none_or(|name| conf.settings.has("ClusterName", name))
        };
        self.client_conf().filter(is_own).or(self.controller_conf.as_ref().filter(is_own))
    }
}

impl ClusterEvidence {
    pub(crate) fn controller(&self) -> Option<&Controller> {
        self.slurm.as_ref()?.controller.as_ref()
    }

    pub(crate) fn host_name(&self) -> &str {
        self.host.name.as_deref().unwrap_or("the daemon's host")
    }

    /// Returns the name of the cluster file that reaches this cluster.
    pub(crate) fn file(&self) -> String {
        format!("{}.yml", self.via.as_ref().unwrap_or(&self.name))
    }
}
