//! What the daemon last knew, as far as the drop-in commands need it to work without the daemon.
//!
//! Every user of the host can read the file. It therefore has nothing that a job or a drain's reason
//! would tell.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// A field that a command does not know may be a rule that it would skip, so that is an error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Summary {
    /// Tells this ledger's files from those of another ledger that shares a spool.
    pub ledger: String,
    /// Onequeue's own ids, including those that it is about to give out.
    pub own_ids: RangeInclusive<u64>,
    /// The uids of the users who have used more than half of `max_jobs_per_user`.
    pub users_near_quota: BTreeSet<u32>,
    /// The Slurm clusters that have described themselves.
    pub clusters: BTreeMap<String, ClusterSummary>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClusterSummary {
    /// The cluster's name in its `slurm.conf`.
    pub native_name: String,
    /// A drain is in force, or is scheduled.
    pub is_drained: bool,
    /// A submit has to name the cluster, or its Slurm federation would offer the job to others.
    pub pins: bool,
    pub has_accounting: bool,
    /// No other Slurm cluster gives out ids, except for the members of its Slurm federation.
    pub is_only_slurm: bool,
    /// The cluster's next ids, if no job has any of them and no other cluster is about to give them out.
    pub free_ids: Result<RangeInclusive<u64>, IdConflict>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IdConflict {
    /// This other cluster gives out nearby ids, or has not said which it gives out.
    Cluster(String),
    OwnIds,
}

impl Summary {
    /// How many ids a cluster is taken to give out, at most, while the daemon is down.
    pub const IDS_AHEAD: u32 = 1_000_000;

    pub fn read(file: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(file)?)?)
    }

    /// Replaces the file, unless it has this summary already.
    pub fn write(&self, file: &Path) -> io::Result<()> {
        let text = serde_json::to_vec(self)?;
        if fs::read(file).is_ok_and(|old| old == text) {
            return Ok(());
        }
        let dir = file.parent().unwrap_or(file);
        let draft = file.with_added_extension("part");
        fs::create_dir_all(dir)?;
        fs::set_permissions(dir, Permissions::from_mode(0o755))?;
        fs::write(&draft, text)?;
        fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
        fs::rename(draft, file)
    }

    /// Returns the directory in a spool that has the notes of jobs submitted without the daemon.
    pub fn notes_directory(spool: &Path, ledger: &str) -> PathBuf {
        spool.join(format!("direct-{ledger}"))
    }
}
