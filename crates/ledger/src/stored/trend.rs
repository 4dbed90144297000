//! The stored form of a cluster's load over the last week.

use onequeue_model as model;

use super::convert::stored_struct;

stored_struct! {
    #[derive(Default)]
    #[serde(default)]
    struct Trend for model::trend::Trend {
        samples: Vec<(i64, Option<Reading>)>,
        until: i64,
    }
}

stored_struct! {
    #[derive(Default)]
    #[serde(default)]
    struct Reading for model::trend::Reading {
        cpus: f32,
        busy_cpus: f32,
        waiting: f32,
        wait: f32,
    }
}
