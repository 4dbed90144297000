//! A checkup, and what it finds.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Checkup {
    /// Only these clusters or federations, separated by commas.
    pub cluster: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Diagnosis {
    /// Errors first, then warnings, then notes.
    pub findings: Vec<Finding>,
    /// The clusters that were asked.
    pub clusters: Vec<Examined>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Examined {
    pub name: String,
    /// It answered, and is neither drained nor set aside.
    pub takes_jobs: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    /// The kind of finding, such as `cluster-mismatch`.
    pub code: String,
    pub severity: Severity,
    /// A cluster, or a file with any line.
    pub subject: String,
    pub message: String,
    /// What was seen, a line each.
    pub evidence: Vec<String>,
    /// The fix.
    pub hint: String,
}

/// Only what fails, or will, is an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
    Note,
}

impl Severity {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Note => "note",
        }
    }
}
