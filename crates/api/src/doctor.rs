//! A run of `onequeue doctor`, and its findings.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DoctorQuery {
    /// Check only these clusters or federations, separated by commas.
    pub cluster: Option<String>,
}

/// The result of the doctor's checks.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Diagnosis {
    /// The findings: errors first, then warnings, then notes.
    pub findings: Vec<Finding>,
    /// The clusters that were checked.
    pub clusters: Vec<CheckedCluster>,
}

/// A cluster that the doctor has checked.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Examined)]
pub struct CheckedCluster {
    pub name: String,
    /// True if the cluster answered, and is neither drained nor quarantined.
    pub takes_jobs: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    /// The kind of finding, such as `cluster-mismatch`.
    pub code: String,
    pub severity: Severity,
    /// What the finding is about: a cluster, or a file and perhaps a line number.
    pub subject: String,
    pub message: String,
    /// The observations behind the finding, one in each line.
    pub evidence: Vec<String>,
    /// How to fix the problem.
    pub hint: String,
}

/// How serious a finding is. A finding is an error only if something fails now or is going to fail.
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
