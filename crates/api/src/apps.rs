//! Interactive apps.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Job, Problem};

/// An interactive app that the caller can launch.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct App {
    /// The name of the app's folder. For a sub-app, a slash and the name of the sub-app's file
    /// follow.
    pub name: String,
    pub title: String,
    /// The app's description, in Markdown.
    pub description: String,
    pub category: String,
    /// The clusters that the app names and the caller may use. The list is empty if the app's
    /// clusters are known only after its templates are rendered.
    pub clusters: Vec<String>,
}

/// A request to launch an app.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewLaunch {
    pub app: String,
    /// The values for the app's form, by field name. A field that is left out gets its default.
    #[serde(default)]
    pub values: BTreeMap<String, String>,
    /// The caller's PATH, which the app receives as ONEQUEUE_APP_PATH.
    #[serde(default)]
    pub search_path: Option<String>,
}

/// How far a launched app has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Waiting,
    /// The app's job is running, but the app does not accept connections yet.
    Starting,
    Ready,
    /// The app's job has left the queue. The job's state says how it ended.
    Ended,
}

/// One launch of an app, and the job that runs it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Launch {
    /// The id of the launch's job.
    pub id: u64,
    pub app: String,
    pub title: String,
    pub phase: Phase,
    /// The app's URL on the portal, once the app is ready.
    pub url: Option<String>,
    /// The URL of the launch's card, the portal page that shows its state.
    pub card: String,
    /// Why the app is not ready, although its job is running.
    pub reason: Option<String>,
    pub job: Job,
    /// Warnings about the submission. Only the reply that creates the launch has any.
    #[serde(default)]
    pub warnings: Vec<Problem>,
    /// Messages from the submit policy. Only the reply that creates the launch has any.
    #[serde(default)]
    pub messages: Vec<String>,
}
