//! The stored form of where a job may run, and of the jobs that it waits for.

use std::collections::BTreeMap;

use onequeue_model as model;
use onequeue_model::dependency;
use serde::{Deserialize, Serialize};

use super::convert::{Stored, is_default, stored_enum, stored_struct};
use super::request::Resources;

stored_struct! {
    #[derive(Default)]
    #[serde(default)]
    struct Routing for model::routing::Routing {
        route: Route,
        source: String,
        resources: Resources,
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        variants: BTreeMap<String, Resources>,
        candidates: Vec<String>,
        ruled_out: Vec<RuledOut>,
        members: BTreeMap<String, Vec<String>>,
        barred as excluded: Vec<String>,
        abroad as needs_staging: Vec<String>,
        origin_host: Option<String>,
        fallback: Vec<String>,
        former: Vec<String>,
        shunned as deprioritized: Vec<String>,
        stumbled as failed_launch_on: Vec<String>,
        targets: Vec<String>,
        #[serde(skip_serializing_if = "is_default")]
        with_whole_array: bool,
        standings as statuses: Vec<CandidateStatus>,
        expected_at_once: bool,
        moves: u32,
    }
}

stored_enum! {
    #[derive(Default)]
    enum Route for model::routing::Route {
        #[serde(rename = "first-fit", alias = "first_fit")]
        FirstFit,
        #[default]
        Earliest,
        Race,
    }
}

stored_struct! {
    struct CandidateStatus for model::routing::CandidateStatus {
        cluster: String,
        was as description: String,
        blocked: bool,
    }
}

stored_struct! {
    #[derive(Default)]
    #[serde(default)]
    struct RuledOut for model::routing::RuledOut {
        cluster: String,
        asks: Option<String>,
        why: String,
        hint: Option<String>,
        place: Option<String>,
    }
}

stored_struct! {
    struct Bar for model::control::exclusion::Exclusion {
        clusters: Vec<String>,
        by: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        only_while_waiting: Vec<String>,
    }
}

stored_struct! {
    struct Dependency for model::dependency::Dependency {
        any: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        outlives_failure: bool,
        terms: Vec<Term>,
    }
}

stored_struct! {
    struct Parent for model::dependency::Parent {
        id: u64,
        label: String,
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Term {
    On(Condition, Parent),
    Singleton,
}

impl Stored<dependency::Term> for Term {
    fn store(term: &dependency::Term) -> Self {
        match term {
            dependency::Term::On(condition, parent) => {
                Self::On(Stored::store(condition), Stored::store(parent))
            }
            dependency::Term::Singleton => Self::Singleton,
        }
    }

    fn load(self) -> dependency::Term {
        match self {
            Self::On(condition, parent) => dependency::Term::On(condition.load(), parent.load()),
            Self::Singleton => dependency::Term::Singleton,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Condition {
    Started { minutes_ago: u32 },
    Completed,
    NotCompleted,
    Ended,
    TaskCompleted,
}

impl Stored<dependency::Condition> for Condition {
    fn store(condition: &dependency::Condition) -> Self {
        match *condition {
            dependency::Condition::Started { minutes_ago } => Self::Started { minutes_ago },
            dependency::Condition::Completed => Self::Completed,
            dependency::Condition::NotCompleted => Self::NotCompleted,
            dependency::Condition::Ended => Self::Ended,
            dependency::Condition::TaskCompleted => Self::TaskCompleted,
        }
    }

    fn load(self) -> dependency::Condition {
        match self {
            Self::Started { minutes_ago } => dependency::Condition::Started { minutes_ago },
            Self::Completed => dependency::Condition::Completed,
            Self::NotCompleted => dependency::Condition::NotCompleted,
            Self::Ended => dependency::Condition::Ended,
            Self::TaskCompleted => dependency::Condition::TaskCompleted,
        }
    }
}
