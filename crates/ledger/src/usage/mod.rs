//! Runs with their usage, and the totals of each day and month.
//!
//! A run is stored in the commit that ends it, with what the job's record says. Measurements and
//! accounting's records are added later. Each change of a run changes the totals in the same commit.

mod read;
mod stored;
mod write;

use jiff::Timestamp;
use onequeue_model::usage::{Run, Sample, Step};
use serde::{Deserialize, Serialize};

pub use self::write::Import;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId(i64);

#[derive(Clone, Debug)]
pub struct StoredRun {
    pub id: RunId,
    pub run: Run,
    /// When the cluster's accounting is next to be asked about the run.
    pub due_at: Option<Timestamp>,
}

impl StoredRun {
    /// Whether accounting's record has not been read yet, and is still looked for.
    pub fn awaits_accounting(&self) -> bool {
        self.due_at.is_some() && self.run.accounted.is_none()
    }
}

#[derive(Clone, Debug, Default)]
pub struct RunDetails {
    pub steps: Vec<Step>,
    pub samples: Vec<Sample>,
}

/// Which of a cluster's runs the ledger has, by the times of their ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Coverage {
    /// When Onequeue first followed the cluster.
    pub followed_since: Option<Timestamp>,
    /// All that accounting holds from the first time up to the second has been read.
    pub imported: Option<(Timestamp, Timestamp)>,
    /// The first and the last end of the runs that have been removed. The totals still have them.
    pub expired: Option<(Timestamp, Timestamp)>,
}

fn coverage_name(cluster: &str) -> String {
    format!("coverage/{cluster}")
}

/// The bookmark for the time zone whose days the totals follow.
const ZONE: &str = "time_zone";
/// The bookmark for the last job that is known to have its run. The migration sets it.
const COUNTED_JOBS: &str = "counted_jobs";
