//! The `usage` and `notify` sections of `onequeue.yml`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use url::Url;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// How far back the clusters' accounting is imported. With 0, it is asked only about known jobs.
    pub import_days: u32,
    /// For each account, the users who see the figures of all its jobs.
    pub account_leaders: BTreeMap<String, Vec<String>>,
    /// Paths or URLs. These four settings default to Open OnDemand's variables.
    pub quota_files: Option<Vec<String>>,
    pub quota_warning_percent: Option<u32>,
    pub balance_files: Option<Vec<String>>,
    pub balance_warning: Option<u64>,
}

impl Default for Usage {
    fn default() -> Self {
        Self {
            import_days: 3650,
            account_leaders: BTreeMap::new(),
            quota_files: None,
            quota_warning_percent: None,
            balance_files: None,
            balance_warning: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Notify {
    /// Each notification is posted here as JSON.
    #[serde(deserialize_with = "crate::yaml::optional_url")]
    pub webhook: Option<Url>,
    /// This program gets each notification as JSON on its stdin.
    pub command: Option<PathBuf>,
    /// How long before its time limit a job's owner is warned. With 0, nobody is.
    pub minutes_before_limit: u32,
}

impl Default for Notify {
    fn default() -> Self {
        Self { webhook: None, command: None, minutes_before_limit: 10 }
    }
}
