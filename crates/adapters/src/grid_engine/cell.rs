//! What a cell's configuration says: its accounting, and its names for resources.

use std::collections::BTreeMap;

use onequeue_config::GridEngineKeys;
use serde::{Deserialize, Serialize};

use crate::SchedulerInfo;
use crate::qsub::units;

/// The usual names of these resources, in order of preference.
const MEMORY: [&str; 6] = ["h_vmem", "mem_free", "m_mem_free", "virtual_free", "h_rss", "h_data"];
const GPUS: [&str; 3] = ["gpu", "gpus", "ngpus"];
/// Added to the interval between two writes of the accounting file.
const LAG_MARGIN_SECONDS: u32 = 3;

/// What the adapter keeps in `SchedulerInfo::adapter_state`. The ledger stores it, so a new field
/// needs a default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Cell {
    /// The resources that a job may ask for.
    pub resources: BTreeMap<String, Counted>,
    /// The resources' short names, each with the full name.
    pub shortcuts: BTreeMap<String, String>,
    /// The parallel environments in order of preference, each with its allocation rule.
    pub environments: Vec<(String, String)>,
}

/// How a job's request for a resource is taken from what a host has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Counted {
    Not,
    PerSlot,
    /// Per slot, and the amount need not be a whole number.
    PerSlotInParts,
    PerJob,
    PerHost,
    Exclusive,
}

/// A value from `qconf -sconf` or `-sp`.
pub(super) fn setting<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(' ')?.trim()))
}

/// Reads `qconf -sc`.
pub(super) fn resources(text: &str) -> BTreeMap<String, Counted> {
    let resource = |line: &str| {
        let words: Vec<&str> = line.split_whitespace().collect();
        let [name, _, kind, relation, "YES" | "FORCED", consumable, ..] = words[..] else {
            return None;
        };
        let counted = match (relation, consumable) {
            ("EXCL", _) => Counted::Exclusive,
            (_, "YES") if kind == "DOUBLE" => Counted::PerSlotInParts,
            (_, "YES") => Counted::PerSlot,
            (_, "JOB") => Counted::PerJob,
            (_, "HOST") => Counted::PerHost,
            _ => Counted::Not,
        };
        Some((name.to_owned(), counted))
    };
    text.lines().filter_map(resource).collect()
}

/// Reads `qconf -sc`.
pub(super) fn shortcuts(text: &str) -> BTreeMap<String, String> {
    let shortcut = |line: &str| {
        let mut words = line.split_whitespace();
        let name = words.next()?;
        let short = words.next()?;
        (name != short && !name.starts_with('#')).then(|| (short.to_owned(), name.to_owned()))
    };
    text.lines().filter_map(shortcut).collect()
}

/// Returns how many seconds late an accounting record may be, from the output of `qconf -sconf`.
/// Returns `None` if accounting is off.
pub(super) fn accounting_lag(configuration: &str) -> Option<u32> {
    let parameter = |key: &str| {
        let mut items = configuration.split([' ', ',', '\n']);
        items.find_map(|item| item.strip_prefix(key)?.strip_prefix('='))
    };
    let flush = parameter("accounting_flush_time").or(parameter("flush_time"));
    let lag = flush.and_then(units::seconds).unwrap_or(15).saturating_add(LAG_MARGIN_SECONDS);
    parameter("accounting").is_none_or(|value| !value.eq_ignore_ascii_case("false")).then_some(lag)
}

impl Cell {
    pub fn of(description: &SchedulerInfo) -> Self {
        Self::deserialize(&description.adapter_state).unwrap_or_default()
    }

    pub fn full_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.shortcuts.get(name).map_or(name, String::as_str)
    }

    pub fn consumes(&self, name: &str) -> bool {
        self.resources.get(name).is_some_and(|counted| *counted != Counted::Not)
    }

    /// Returns the name of the memory resource. If the cell counts none, `mem_free` at least places
    /// a job where enough memory is free.
    pub fn memory<'a>(&self, keys: &'a GridEngineKeys) -> &'a str {
        let counted = || MEMORY.into_iter().find(|name| self.consumes(name));
        keys.memory_resource.as_deref().or_else(counted).unwrap_or("mem_free")
    }

    pub fn gpus<'a>(&self, keys: &'a GridEngineKeys) -> Option<&'a str> {
        keys.gpu_resource.as_deref().or_else(|| GPUS.into_iter().find(|name| self.consumes(name)))
    }

    pub fn exclusive<'a>(&'a self, keys: &'a GridEngineKeys) -> Option<&'a str> {
        let own = self.resources.iter().find(|(_, counted)| **counted == Counted::Exclusive);
        keys.exclusive_resource.as_ref().or(own.map(|(name, _)| name)).map(String::as_str)
    }
}
