//! `onequeue.yml`. Every setting is optional.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use onequeue_model::Problem;
use onequeue_model::route::Route;
use serde::Deserialize;

use crate::yaml;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// Where a job goes that names no cluster.
    pub default: Option<String>,
    pub federations: Option<BTreeMap<String, Federation>>,
    /// Read instead of `clusters.d`.
    pub clusters_dir: Option<PathBuf>,
    pub first_job_id: NonZeroU32,
    /// How long a job stays in the ledger after its end.
    pub retention_days: u32,
    /// How long evidence is awaited for a job that is gone.
    pub lost_after_seconds: u32,
    /// The time between polls of a cluster where nothing is about to change.
    pub poll_seconds: NonZeroU32,
    /// The deadline of each scheduler command.
    pub command_timeout_seconds: NonZeroU32,
    pub adopt: Adopt,
    /// The label of this host's storage domain.
    pub storage: Option<String>,
    /// How long a cluster may be silent before its waiting jobs move.
    pub move_after_seconds: u32,
    /// A cluster where so many copies of raced jobs wait gets no job's second copy.
    pub race_limit: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Federation {
    pub clusters: Vec<String>,
    pub route: Option<Route>,
}

/// Whose jobs are adopted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Adopt {
    All,
    Mine,
}

impl Default for Settings {
    fn default() -> Self {
        let positive = |n| NonZeroU32::new(n).unwrap_or(NonZeroU32::MIN);
        Self {
            default: None,
            federations: None,
            clusters_dir: None,
            first_job_id: positive(100_000_001),
            retention_days: 90,
            lost_after_seconds: 120,
            poll_seconds: positive(5),
            // Longer than Slurm's own 10 s, so that its message is the one that users see.
            command_timeout_seconds: positive(15),
            adopt: Adopt::All,
            storage: None,
            move_after_seconds: 60,
            race_limit: 50,
        }
    }
}

impl Settings {
    pub fn federations(&self) -> impl Iterator<Item = (&String, &Federation)> {
        self.federations.iter().flatten()
    }

    /// The settings, and warnings about them.
    pub(crate) fn parse(file: &str, text: &str) -> Result<(Self, Vec<Problem>), Problem> {
        let (settings, unused) = yaml::read::<Self>(file, text)?;
        Ok((settings, unused.iter().map(|key| yaml::unknown_key(file, key)).collect()))
    }
}
