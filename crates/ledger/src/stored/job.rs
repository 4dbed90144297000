//! The stored form of a job.

use std::collections::BTreeMap;

use jiff::Timestamp;
use onequeue_model as model;
use serde::{Deserialize, Serialize};

use super::attempt::Attempt;
use super::convert::{Stored, is_default, stored_enum, stored_struct};
use super::file_name::FileName;
use super::kind::KindFields;
use super::request::TimeLimit;
use super::routing::{Bar, Dependency, Routing};

stored_struct! {
    #[derive(Default)]
    #[serde(default)]
    struct Job for model::Job {
        id: u64,
        #[serde(skip_serializing_if = "is_default")]
        numbering: Numbering,
        name: String,
        comment: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        mail: Option<Mail>,
        #[serde(skip_serializing_if = "Option::is_none")]
        app: Option<String>,
        owner: Owner,
        via as submitted_to: String,
        cluster: String,
        state: State,
        reason: Option<String>,
        exit_code: Option<i32>,
        #[serde(skip_serializing_if = "is_default")]
        is_by_signal: bool,
        stale: Option<String>,
        submitted_at: Timestamp,
        started_at: Option<Timestamp>,
        ended_at: Option<Timestamp>,
        restarts: u32,
        interruption: Option<Interruption>,
        placement: Placement,
        asked: Attributes,
        listed: Attributes,
        priority: Option<u32>,
        workdir: String,
        stdin: Option<FileName>,
        stdout: Option<FileName>,
        stderr: Option<FileName>,
        copy_in: Vec<FileName>,
        copy_out: Vec<FileName>,
        #[serde(flatten)]
        kind: KindFields,
        dependency: Option<Dependency>,
        routing: Routing,
        bar as exclusion: Option<Bar>,
        hold: bool,
        order as control: Option<Order>,
        order_refused as control_refused: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        order_dropped as control_dropped: Option<String>,
        obstacle as dispatch_error: Option<String>,
        setbacks as dispatch_retries: u32,
        #[serde(skip_serializing_if = "is_default")]
        relaunches: u32,
        not_before: Option<Timestamp>,
        #[serde(skip_serializing_if = "is_default")]
        extra_weight: u32,
        copies as attempts: Vec<Attempt>,
        #[serde(skip_serializing_if = "Option::is_none")]
        backed_up_at: Option<Timestamp>,
        rejected: bool,
        unlisted: bool,
        closed: bool,
    }
}

/// Returns the size of the job's stored JSON. For an array it returns the size of a task's, which
/// has everything but the array's own part.
pub fn record_bytes(job: &model::Job) -> usize {
    let mut stored = Job::store(job);
    stored.kind.array = None;
    serde_json::to_vec(&stored).map_or(0, |json| json.len())
}

impl Stored<model::JobId> for u64 {
    fn store(id: &model::JobId) -> Self {
        id.0
    }

    fn load(self) -> model::JobId {
        model::JobId(self)
    }
}

stored_enum! {
    #[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
    enum State for model::State {
        #[default]
        Pending,
        Held,
        Running,
        Suspended,
        Ending,
        Completed,
        Failed,
        Cancelled,
        Timeout,
        OutOfMemory,
        Preempted,
        NodeFail,
        Lost,
    }
}

stored_struct! {
    #[derive(Default)]
    struct Owner for model::Owner {
        uid: u32,
        name: String,
    }
}

stored_struct! {
    #[derive(Default)]
    #[serde(default)]
    struct Placement for model::Placement {
        partition: Option<String>,
        nodes: Option<String>,
        cpus: Option<u32>,
        time_limit: Option<TimeLimit>,
    }
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Numbering {
    #[default]
    Own,
    Open,
    Native(u64),
}

impl Stored<model::Numbering> for Numbering {
    fn store(numbering: &model::Numbering) -> Self {
        match *numbering {
            model::Numbering::Own => Self::Own,
            model::Numbering::Open => Self::Open,
            model::Numbering::Native(number) => Self::Native(number),
        }
    }

    fn load(self) -> model::Numbering {
        match self {
            Self::Own => model::Numbering::Own,
            Self::Open => model::Numbering::Open,
            Self::Native(number) => model::Numbering::Native(number),
        }
    }
}

stored_struct! {
    struct Mail for model::mail::Mail {
        to: String,
        types: Vec<String>,
        is_with_scheduler: bool,
    }
}

stored_struct! {
    struct Order for model::control::ControlRequest {
        verb as action: JobAction,
        by: String,
        at: Timestamp,
        restarts: u32,
        #[serde(default)]
        whole_array: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tried_at: Option<Timestamp>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        only_if: Option<Condition>,
    }
}

stored_enum! {
    enum JobAction for model::control::JobAction {
        Cancel,
        Hold,
        Release,
        Requeue,
    }
}

stored_enum! {
    enum Condition for model::control::Condition {
        Waiting,
        Running,
    }
}

stored_struct! {
    struct Interruption for model::preemption::Interruption {
        stop: Stop,
        cluster: String,
        after: Timestamp,
        before: Timestamp,
        started_at: Option<Timestamp>,
        placement: Placement,
        by: Option<Preemptor>,
    }
}

stored_enum! {
    enum Stop for model::preemption::Stop {
        Ended,
        Requeued,
        Suspended,
    }
}

stored_struct! {
    struct Preemptor for model::preemption::Preemptor {
        job: String,
        partition: String,
        tier: u32,
    }
}

/// `null` means that the attributes are not known, and `{}` that all have their usual values.
#[derive(Default, Serialize, Deserialize)]
struct Attributes(Option<BTreeMap<Attribute, String>>);

impl Stored<model::Attributes> for Attributes {
    fn store(attributes: &model::Attributes) -> Self {
        if attributes.is_empty() {
            return Self(None);
        }
        let entries = attributes.iter().map(|(key, text)| (Stored::store(&key), text.to_owned()));
        Self(Some(entries.collect()))
    }

    fn load(self) -> model::Attributes {
        let Some(entries) = self.0 else { return model::Attributes::default() };
        entries.into_iter().map(|(key, text)| (key.load(), text)).collect()
    }
}

stored_enum! {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum Attribute for model::Attribute {
        Account,
        ArrayLimit,
        BatchHost,
        Command,
        Contiguous,
        CoreSpec,
        Cores,
        CpusPerTask,
        Dependency,
        Eligible,
        ExcludedNodes,
        Features,
        Group,
        GroupId,
        Input,
        Licenses,
        Memory,
        MinCpus,
        Nice,
        Nodes,
        Oversubscribe,
        Partition,
        Qos,
        Requeue,
        RequiredNodes,
        Reservation,
        Sockets,
        SubmitHost,
        Tasks,
        TasksPerNode,
        Threads,
        TmpDisk,
        Tres,
        TresPerJob,
        TresPerNode,
        TresPerTask,
        Wckey,
    }
}
