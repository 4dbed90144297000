//! The stored form of an attempt, which the JSON calls a copy.

use jiff::Timestamp;
use onequeue_model as model;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::convert::{Stored, is_default, stored_enum, stored_struct};
use super::job::Owner;
use super::phase::{GateFlags, PresenceFlags, RunFlags};

stored_struct! {
    #[derive(Default)]
    #[serde(default)]
    struct Attempt for model::Attempt {
        token as submission_id: Option<SubmissionId>,
        via as submitted_to: String,
        cluster: String,
        reach as eligible: Vec<String>,
        members: Vec<String>,
        account as login: Option<Owner>,
        host: Option<String>,
        stand_in as remote_workdir: Option<String>,
        returned as stage_out: Option<StageOut>,
        ran_on: Option<String>,
        native_id: Option<String>,
        native_index: Option<u32>,
        #[serde(skip_serializing_if = "is_default")]
        in_whole_array: bool,
        native_submit: Option<Timestamp>,
        native_state: Option<NativeState>,
        hindrance as pending_reason: PendingReason,
        #[serde(skip_serializing_if = "is_default")]
        may_exit_on_cancel: bool,
        last_seen: Option<Timestamp>,
        sending as submit: Sending,
        sent_at: Timestamp,
        restarts: u32,
        earlier_restarts: u32,
        #[serde(skip_serializing_if = "is_default")]
        admitted_restarts: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        watched_requeue: Option<WatchedRequeue>,
        #[serde(skip_serializing_if = "Option::is_none")]
        lists_ended_seconds: Option<u32>,
        #[serde(skip_serializing_if = "Option::is_none")]
        partition: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        listed_name: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        queue_host: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        listed_start: Option<Timestamp>,
        #[serde(skip_serializing_if = "is_default")]
        is_listed_without_token as is_listed_without_submission_id: bool,
        controllers: i64,
        gate_index: usize,
        unwanted: Option<String>,
        false_start as launch_failed: bool,
        #[serde(flatten)]
        gate: GateFlags,
        #[serde(flatten)]
        run: RunFlags,
        #[serde(flatten)]
        presence: PresenceFlags,
    }
}

/// A string of hex digits, which is checked when it is read.
struct SubmissionId(model::SubmissionId);

impl Serialize for SubmissionId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl<'de> Deserialize<'de> for SubmissionId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let id = model::SubmissionId::parse(&String::deserialize(deserializer)?);
        id.map(Self).ok_or_else(|| D::Error::custom("not a submission id"))
    }
}

impl Stored<model::SubmissionId> for SubmissionId {
    fn store(id: &model::SubmissionId) -> Self {
        Self(id.clone())
    }

    fn load(self) -> model::SubmissionId {
        self.0
    }
}

impl Stored<model::ControllerStarts> for i64 {
    fn store(starts: &model::ControllerStarts) -> Self {
        starts.0
    }

    fn load(self) -> model::ControllerStarts {
        model::ControllerStarts(self)
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Sending {
    #[default]
    Intended,
    Unknown {
        why: String,
        refusal: bool,
    },
    Refused {
        why: String,
        for_now: bool,
    },
    Accepted,
}

impl Stored<model::SubmitStatus> for Sending {
    fn store(status: &model::SubmitStatus) -> Self {
        match status.clone() {
            model::SubmitStatus::Intended => Self::Intended,
            model::SubmitStatus::Unknown { why, refusal } => Self::Unknown { why, refusal },
            model::SubmitStatus::Refused { why, for_now } => Self::Refused { why, for_now },
            model::SubmitStatus::Accepted => Self::Accepted,
        }
    }

    fn load(self) -> model::SubmitStatus {
        match self {
            Self::Intended => model::SubmitStatus::Intended,
            Self::Unknown { why, refusal } => model::SubmitStatus::Unknown { why, refusal },
            Self::Refused { why, for_now } => model::SubmitStatus::Refused { why, for_now },
            Self::Accepted => model::SubmitStatus::Accepted,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum NativeState {
    Pending,
    Held,
    Running,
    Suspended,
    Finishing,
    Elsewhere,
    Ended(Ending),
    Other(String),
}

impl Stored<model::NativeState> for NativeState {
    fn store(state: &model::NativeState) -> Self {
        match state {
            model::NativeState::Pending => Self::Pending,
            model::NativeState::Held => Self::Held,
            model::NativeState::Running => Self::Running,
            model::NativeState::Suspended => Self::Suspended,
            model::NativeState::Finishing => Self::Finishing,
            model::NativeState::Elsewhere => Self::Elsewhere,
            model::NativeState::Ended(ending) => Self::Ended(Stored::store(ending)),
            model::NativeState::Other(name) => Self::Other(name.clone()),
        }
    }

    fn load(self) -> model::NativeState {
        match self {
            Self::Pending => model::NativeState::Pending,
            Self::Held => model::NativeState::Held,
            Self::Running => model::NativeState::Running,
            Self::Suspended => model::NativeState::Suspended,
            Self::Finishing => model::NativeState::Finishing,
            Self::Elsewhere => model::NativeState::Elsewhere,
            Self::Ended(ending) => model::NativeState::Ended(ending.load()),
            Self::Other(name) => model::NativeState::Other(name),
        }
    }
}

stored_enum! {
    enum Ending for model::Ending {
        Completed,
        Failed,
        Cancelled,
        Timeout,
        OutOfMemory,
        Preempted,
        NodeFail,
    }
}

stored_enum! {
    #[derive(Default)]
    enum PendingReason for model::PendingReason {
        #[default]
        Line as Queue,
        Itself as OwnOptions,
        Limit,
        Refusal,
        FalseStart as LaunchFailure,
    }
}

stored_struct! {
    struct Claim for model::gate::Claim {
        token as submission_id: SubmissionId,
        native_id: String,
        restart: u32,
        at: Timestamp,
        host: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        task_id: Option<u64>,
    }
}

stored_struct! {
    struct Record for model::Record {
        ending: Ending,
        exit_code: Option<i32>,
        started_at: Option<Timestamp>,
        ended_at: Option<Timestamp>,
        detail: Option<String>,
        may_requeue: bool,
        #[serde(default)]
        hides_cancel: bool,
        #[serde(default)]
        launch_failed: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        is_by_signal: bool,
    }
}

stored_struct! {
    #[derive(Default)]
    #[serde(default)]
    struct StageOut for model::StageOut {
        restart: u32,
        faults: Vec<String>,
    }
}

stored_struct! {
    struct WatchedRequeue for model::WatchedRequeue {
        restarts: u32,
        noticed_at: Timestamp,
        follows_end: bool,
    }
}
