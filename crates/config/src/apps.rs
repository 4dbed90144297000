//! The `apps` section of `onequeue.yml`.

use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::settings::positive;

/// A path may have `~` and `%u`. A relative one is within the configuration's directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Apps {
    /// Each holds apps, as `apps` does.
    pub dirs: Vec<PathBuf>,
    /// Open OnDemand's configuration, for its sub-apps and its `ondemand.d`.
    pub ondemand: Option<PathBuf>,
    /// Ruby files, loaded before any ERB.
    pub initializers: Vec<PathBuf>,
    /// Where launches have their directories.
    pub data: Option<String>,
    /// Whether the apps that come with Onequeue are offered.
    pub own: bool,
    /// For each file with ERB.
    pub render_seconds: NonZeroU32,
    /// These three are as in Open OnDemand.
    pub module_file_dir: Option<PathBuf>,
    pub global_bc_form_items: Value,
    pub auto_groups_filter: Option<String>,
}

impl Default for Apps {
    fn default() -> Self {
        Self {
            dirs: Vec::new(),
            ondemand: None,
            initializers: Vec::new(),
            data: None,
            own: true,
            render_seconds: positive(10),
            module_file_dir: None,
            global_bc_form_items: Value::Null,
            auto_groups_filter: None,
        }
    }
}
