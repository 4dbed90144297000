//! The stored form of what a user asked for.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use onequeue_model as model;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::convert::{Stored, stored_enum, stored_struct};

stored_struct! {
    #[derive(Default)]
    #[serde(default)]
    struct Request for model::Request {
        script: Bytes,
        arguments: Vec<Bytes>,
        environment: BTreeMap<String, Bytes>,
        variables: Vec<(String, String)>,
        export: Export,
        submit_dir: String,
        umask: Option<u32>,
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        limits: BTreeMap<String, Option<u64>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        group: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        home: Option<String>,
        time_zone: Option<String>,
        append: Option<bool>,
        resources: Resources,
        cluster_constraint: Option<String>,
        drop_in: bool,
        job_ids: Option<JobIds>,
        options: Vec<NativeOption>,
        words: Option<Vec<String>>,
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        variants: BTreeMap<String, Request>,
        #[serde(skip_serializing_if = "Option::is_none")]
        directory: Option<String>,
    }
}

stored_enum! {
    enum JobIds for model::JobIds {
        Onequeue,
        Native,
    }
}

stored_struct! {
    struct NativeOption for model::NativeOption {
        name: String,
        value: Option<String>,
        place: String,
    }
}

stored_struct! {
    #[derive(Default)]
    #[serde(default)]
    struct Resources for model::Resources {
        partition: Option<String>,
        min_nodes: Option<u32>,
        max_nodes: Option<u32>,
        tasks: Option<u32>,
        tasks_per_node: Option<u32>,
        cpus_per_task: Option<u32>,
        memory_mb: Option<u64>,
        memory_per_cpu_mb: Option<u64>,
        time_limit: Option<TimeLimit>,
        least_time: Option<u32>,
        exclusive: bool,
        overcommit: bool,
        gres: Vec<Gres>,
        gpus: Option<Gres>,
        gpus_per_task: Option<Gres>,
        constraint: Option<String>,
        has_qos: bool,
        has_reservation: bool,
    }
}

stored_struct! {
    struct Gres for model::Gres {
        name: String,
        model: Option<String>,
        count: u64,
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum TimeLimit {
    Minutes(u32),
    Unlimited,
    Partition,
}

impl Stored<model::TimeLimit> for TimeLimit {
    fn store(limit: &model::TimeLimit) -> Self {
        match *limit {
            model::TimeLimit::Minutes(minutes) => Self::Minutes(minutes),
            model::TimeLimit::Unlimited => Self::Unlimited,
            model::TimeLimit::Partition => Self::Partition,
        }
    }

    fn load(self) -> model::TimeLimit {
        match self {
            Self::Minutes(minutes) => model::TimeLimit::Minutes(minutes),
            Self::Unlimited => model::TimeLimit::Unlimited,
            Self::Partition => model::TimeLimit::Partition,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Export {
    #[default]
    All,
    None,
    Nil,
    Named(Vec<String>),
}

impl Stored<model::Export> for Export {
    fn store(export: &model::Export) -> Self {
        match export.clone() {
            model::Export::All => Self::All,
            model::Export::None => Self::None,
            model::Export::Nil => Self::Nil,
            model::Export::Named(names) => Self::Named(names),
        }
    }

    fn load(self) -> model::Export {
        match self {
            Self::All => model::Export::All,
            Self::None => model::Export::None,
            Self::Nil => model::Export::Nil,
            Self::Named(names) => model::Export::Named(names),
        }
    }
}

/// A request, with its script and its environment taken out.
pub(crate) struct SplitRequest {
    pub script: Script,
    pub environment: Environment,
    pub rest: Rest,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Script(Bytes);

#[derive(Serialize, Deserialize)]
pub(crate) struct Environment(BTreeMap<String, Bytes>);

#[derive(Serialize, Deserialize)]
pub(crate) struct Rest(Request);

impl SplitRequest {
    pub fn of(request: &model::Request) -> Self {
        let mut rest = Request::store(request);
        Self {
            script: Script(std::mem::take(&mut rest.script)),
            environment: Environment(std::mem::take(&mut rest.environment)),
            rest: Rest(rest),
        }
    }

    pub fn join(self) -> model::Request {
        Request { script: self.script.0, environment: self.environment.0, ..self.rest.0 }.load()
    }
}

#[derive(Default)]
struct Bytes(Vec<u8>);

/// Bytes are stored as a string if they are UTF-8, and otherwise as `{"base64": "..."}`.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Encoded<T> {
    Text(T),
    Binary { base64: String },
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let encoded = match std::str::from_utf8(&self.0) {
            Ok(text) => Encoded::Text(text),
            Err(_) => Encoded::Binary { base64: BASE64_STANDARD.encode(&self.0) },
        };
        encoded.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Encoded::<String>::deserialize(deserializer)? {
            Encoded::Text(text) => Ok(Self(text.into_bytes())),
            Encoded::Binary { base64 } => {
                BASE64_STANDARD.decode(base64).map(Self).map_err(D::Error::custom)
            }
        }
    }
}

impl Stored<model::Bytes> for Bytes {
    fn store(model::Bytes(bytes): &model::Bytes) -> Self {
        Self(bytes.clone())
    }

    fn load(self) -> model::Bytes {
        model::Bytes(self.0)
    }
}
