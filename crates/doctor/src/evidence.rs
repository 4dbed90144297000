//! What is gathered about one cluster before any check is made.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::Offset;
use onequeue_model::layout::ClusterLayout;
use onequeue_model::{Problem, Row};
use onequeue_slurm_syntax::conf::Conf;
use onequeue_slurm_syntax::replies::health::{Keys, Node};

use crate::Chronicle;

#[derive(Debug)]
pub struct Case {
    pub name: String,
    /// The cluster through whose file it is reached, if it has none of its own.
    pub via: Option<String>,
    /// Why it gets no new jobs, if it is drained or set aside.
    pub closed: Option<String>,
    pub host: Host,
    pub answer: Result<Answer, Failure>,
    /// Absent for another scheduler, and where the host is out of reach.
    pub slurm: Option<Slurm>,
    /// The `slurm.conf` of a local cluster that has one.
    pub local_conf: Option<Conf>,
    pub chronicle: Chronicle,
}

/// Where the cluster's commands run.
#[derive(Debug, Default)]
pub struct Host {
    /// If it is reached by SSH.
    pub name: Option<String>,
    /// The paths or names of the scheduler's commands that are not there.
    pub lacks: Vec<String>,
    pub search_path: String,
    /// Seconds by which its clock is ahead of the daemon's.
    pub ahead: i64,
    pub zone: Option<Offset>,
    /// The `slurm.conf` that Slurm's commands would read there.
    pub conf: Option<String>,
}

#[derive(Debug, Default)]
pub struct Answer {
    pub identity: Identity,
    /// The other members of its native federation.
    pub siblings: Vec<String>,
    pub layout: Arc<ClusterLayout>,
    /// Those that the caller may see.
    pub waiting: Vec<Row>,
    /// Onequeue's ids for them, by their native ids.
    pub ids: HashMap<String, String>,
    /// The numbers that the scheduler is giving to its jobs. Empty if these are Onequeue's own ids.
    pub native_ids: Vec<u64>,
    /// The least and the greatest id that Onequeue has given, or is about to give.
    pub own_ids: (u64, u64),
}

/// Equal for two files that reach the same controller.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// The scheduler's own.
    pub name: String,
    pub controller: String,
}

#[derive(Debug)]
pub enum Failure {
    /// The host cannot be reached, and its user may be able to do something about that.
    Ssh { why: String, needs_login: bool, hint: Option<String> },
    /// The first question failed, in these words.
    Silent(String),
    /// A later one did, so the scheduler is there.
    Partial(String),
}

#[derive(Debug, Default)]
pub struct Slurm {
    /// The name for `-M`.
    pub cluster: Option<String>,
    /// Its file says how to reach it, and does not leave that to the daemon's host.
    pub is_aimed: bool,
    /// The file that its commands read.
    pub client_conf: Option<Result<Conf, Problem>>,
    /// The controller's file, where the commands read another cluster's or none.
    pub controller_conf: Option<Conf>,
    pub ping: Ping,
    /// The clusters that the accounting database knows, if it was asked.
    pub database: Option<Result<Vec<String>, String>>,
    pub controller: Option<Controller>,
    /// The end of the controller's log, where that can be read.
    pub log: Option<String>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub enum Ping {
    #[default]
    Up,
    /// With all that the command said.
    Failed(String),
    Hung,
}

#[derive(Debug, Default)]
pub struct Controller {
    pub settings: Keys,
    pub partitions: Vec<Keys>,
    pub nodes: Vec<Node>,
    /// Seconds by which its clock is ahead of the daemon's.
    pub ahead: i64,
}

/// By how many seconds a clock that read `told`, between two readings of ours, is surely ahead.
pub fn ahead(told: Timestamp, asked: Timestamp, answered: Timestamp) -> i64 {
    told.as_second() - told.as_second().min(answered.as_second()).max(asked.as_second())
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

    /// The file that describes this cluster. With `-M`, the commands' own may describe another.
    pub fn own_conf(&self) -> Option<&Conf> {
        let name = self.controller.as_ref().map(|it| it.setting("ClusterName"));
        let is_own = |conf: &&Conf| {
            name.or(self.cluster.as_deref())
                .is_none_or(|name| conf.settings.has("ClusterName", name))
        };
        self.client_conf().filter(is_own).or(self.controller_conf.as_ref().filter(is_own))
    }
}

impl Case {
    pub(crate) fn controller(&self) -> Option<&Controller> {
        self.slurm.as_ref()?.controller.as_ref()
    }

    pub(crate) fn place(&self) -> &str {
        self.host.name.as_deref().unwrap_or("the daemon's host")
    }

    /// The name of the cluster file that reaches it.
    pub(crate) fn file(&self) -> String {
        format!("{}.yml", self.via.as_ref().unwrap_or(&self.name))
    }
}
