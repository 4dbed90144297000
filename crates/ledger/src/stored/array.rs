//! The stored form of an array.

use std::collections::BTreeMap;

use jiff::Timestamp;
use onequeue_model as model;
use serde::{Deserialize, Serialize};

use super::convert::{Stored, stored_struct};
use super::job::State;

stored_struct! {
    #[derive(Default)]
    #[serde(default)]
    struct Array for model::array::Array {
        indices: Indices,
        limit: Option<u32>,
        patterns: Patterns,
        unmade as unexpanded: Indices,
        rest as unexpanded_state: State,
        rest_reason as unexpanded_reason: Option<String>,
        tally as state_counts: BTreeMap<State, u32>,
        highest_exit_code: Option<i32>,
        first_start: Option<Timestamp>,
    }
}

stored_struct! {
    #[derive(Default)]
    #[serde(default)]
    struct Patterns for model::pattern::Patterns {
        stdin: Option<String>,
        stdout: Option<String>,
        stderr: Option<String>,
        copy_in: Vec<String>,
        copy_out: Vec<String>,
    }
}

/// Each run of indices is its first index, its step and its count.
#[derive(Default, Serialize, Deserialize)]
struct Indices(Vec<(u32, u32, u32)>);

impl Stored<model::Indices> for Indices {
    fn store(indices: &model::Indices) -> Self {
        Self(indices.runs().collect())
    }

    fn load(self) -> model::Indices {
        model::Indices::from_runs(self.0)
    }
}
