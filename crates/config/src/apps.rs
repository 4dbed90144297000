//! The `apps` section of `onequeue.yml`.

use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::settings::positive;

/// A path may contain `~` and `%u`. A relative path starts from the configuration's directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Apps {
    /// More directories that hold apps, like the configuration's own `apps`.
    pub dirs: Vec<PathBuf>,
    /// Open OnDemand's configuration directory, for its sub-apps and its `ondemand.d`.
    pub ondemand: Option<PathBuf>,
    /// Ruby files, loaded before any ERB.
    pub initializers: Vec<PathBuf>,
    /// The directory in which each launch gets a directory of its own.
    pub data: Option<String>,
    /// Whether the apps that come with Onequeue are offered.
    pub own: bool,
    /// The time limit for rendering each ERB file.
    pub render_seconds: NonZeroU32,
    /// This setting and the next two mean the same as in Open OnDemand.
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
