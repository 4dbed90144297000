//! The requests and replies of the HTTP API. Their JSON and their OpenAPI schema names are public,
//! so add to them but never rename or remove anything.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod apps;
mod backup;
mod cluster;
mod control;
mod daemon;
mod doctor;
mod drop_in;
mod job;
mod notice;
mod portal;
mod priority;
mod report_csv;
mod submit;
mod token;
mod usage;

pub use apps::{App, Launch, NewLaunch, Phase};
pub use backup::Backup;
pub use cluster::{CancelDrain, Capacity, Cluster, Drain, DrainPeriod, Login, Sibling, Status};
pub use control::{ControlRequest, ControlResult, Move, Verdict};
pub use daemon::{Daemon, NOT_FORWARDED, Role, describe_daemons};
pub use doctor::{CheckedCluster, Diagnosis, DoctorQuery, Finding, Severity};
pub use drop_in::{Call, EXIT_CODE, OPTION_TAKES_VALUE, RealCommand, STDERR_BYTES, StartEstimate};
pub use job::{
    Attempt, Event, Job, JobDetail, JobFilter, LogQuery, RuledOut, Stream, WaitQuery, Why,
};
pub use notice::{Notification, NotificationQuery, Notifications};
pub use portal::{Identity, SignInLink};
pub use priority::{Factor, Priorities, PriorityQuery, QueueEntry};
use serde::{Deserialize, Serialize};
pub use submit::{MAX_ENVIRONMENT_BYTES, MAX_REQUEST_BYTES, Submission, Submitted, Text};
pub use token::{NewToken, Token, munge_payload};
pub use usage::{
    Advice, Balance, FairShare, JobUsage, Quota, Range, Report, ReportQuery, ReportRow, Resources,
    Run, Sample, Spread, Standing, Step, Usage,
};
use utoipa::ToSchema;

pub const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// The header that gives the whole size of a job's output.
pub const FILE_SIZE: &str = "onequeue-file-size";

/// An error or warning: what is wrong, where, and what to do next.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub message: String,
    /// Where the problem is: a file and line, a variable, or the command line.
    pub place: Option<String>,
    pub hint: String,
    /// Lines that follow the message, such as each cluster's reason.
    #[serde(default)]
    pub details: Vec<String>,
}

impl From<onequeue_model::Problem> for Problem {
    fn from(
        onequeue_model::Problem { message, place, hint, details }: onequeue_model::Problem,
    ) -> Self {
        Self { message, place, hint, details }
    }
}

impl From<Problem> for onequeue_model::Problem {
    fn from(Problem { message, place, hint, details }: Problem) -> Self {
        Self { message, place, hint, details }
    }
}

/// The body of every reply that is not a success.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Failure {
    pub error: Problem,
}
