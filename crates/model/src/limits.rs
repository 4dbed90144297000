//! The limits on a process's resources, which a job inherits from its submitter.

use std::collections::BTreeMap;

/// Slurm's names for the limits that it passes on.
pub const NAMES: [&str; 10] =
    ["AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK"];

/// Soft limits by name, in the kernel's units. `None` is unlimited.
pub type Limits = BTreeMap<String, Option<u64>>;

/// The direction in which a job's limit may change where the scheduler is not Slurm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Any,
    Lower,
    Raise,
}

/// A scheduler enforces a job's share of time and memory with some limits, and a site raises the
/// limit on locked memory because its network needs that.
pub fn direction(name: &str) -> Direction {
    match name {
        "AS" | "CPU" | "DATA" | "RSS" => Direction::Lower,
        "MEMLOCK" => Direction::Raise,
        _ => Direction::Any,
    }
}

/// Returns the names that the value of `--propagate` selects, or `None` if the value is wrong.
pub fn selected(value: &str) -> Option<Vec<&'static str>> {
    let known = |item: &str| {
        let item = item.strip_prefix("RLIMIT_").unwrap_or(item);
        NAMES.into_iter().find(|name| *name == item)
    };
    match value {
        "ALL" => Some(NAMES.into()),
        "NONE" => Some(Vec::new()),
        list => list.split([',', ' ', '\t']).filter(|item| !item.is_empty()).map(known).collect(),
    }
}
