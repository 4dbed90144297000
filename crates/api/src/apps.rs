//! Interactive apps.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Job, Problem};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct App {
    /// Its folder's name, and for a sub-app a slash and that of its file.
    pub name: String,
    pub title: String,
    /// Markdown.
    pub description: String,
    pub category: String,
    /// Those of the caller's that it names. Empty if only its rendering tells.
    pub clusters: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewLaunch {
    pub app: String,
    /// By the names of its form's fields. Any other has its default.
    #[serde(default)]
    pub values: BTreeMap<String, String>,
    /// The launcher's PATH, which the app gets as ONEQUEUE_APP_PATH.
    #[serde(default)]
    pub search_path: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Waiting,
    /// Its job runs, and cannot be connected to.
    Starting,
    Ready,
    /// Its job has left the queue. The job's state says how.
    Ended,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Launch {
    /// Its job's.
    pub id: u64,
    pub app: String,
    pub title: String,
    pub phase: Phase,
    /// The app's address on the portal, once it is ready.
    pub url: Option<String>,
    /// The address of its card.
    pub card: String,
    /// Why it is not ready, though its job runs.
    pub reason: Option<String>,
    pub job: Job,
    /// These two come only with the launch itself.
    #[serde(default)]
    pub warnings: Vec<Problem>,
    #[serde(default)]
    pub messages: Vec<String>,
}
