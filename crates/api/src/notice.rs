//! What users are told without asking.

use std::collections::BTreeMap;

use jiff::Timestamp;
use onequeue_model::State;
use onequeue_model::notice::NoticeKind;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// The news that a job or an array has ended, or is near its time limit.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Notification {
    /// A later notification has a higher id. One that is delivered twice has the same id both times.
    pub id: u64,
    /// `ended` or `near_time_limit`.
    #[schema(value_type = String)]
    pub event: NoticeKind,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// The id of the job, or of its array.
    pub job: u64,
    pub user: String,
    /// The job's name, exactly as its owner gave it.
    pub name: String,
    pub cluster: Option<String>,
    /// Null for an array that was submitted straight to its scheduler.
    #[schema(value_type = Option<String>)]
    pub state: Option<State>,
    pub exit_code: Option<i32>,
    /// For an array, how many of its tasks are in each state.
    #[schema(value_type = Option<BTreeMap<String, u32>>)]
    pub tasks: Option<BTreeMap<State, u32>>,
    /// A sentence that tells the news. It holds nothing that a user wrote.
    pub text: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct NotificationQuery {
    /// Return only later notifications than this one. Without it, the reply has none.
    pub after: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Notifications {
    /// Up to 500, oldest first.
    pub notifications: Vec<Notification>,
    /// The value of `after` for the next request.
    pub next: u64,
}
