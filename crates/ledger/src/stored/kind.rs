//! The stored form of a job's kind: five optional fields, side by side in the job's JSON.

use onequeue_model::{self as model, JobId, JobKind};
use serde::{Deserialize, Serialize};

use super::array::Array;
use super::convert::{Stored, stored_struct};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct KindFields {
    spool: Option<Spool>,
    pub array: Option<Array>,
    array_id: Option<u64>,
    array_index: Option<u32>,
    first_task: Option<u64>,
}

stored_struct! {
    #[derive(Default)]
    #[serde(default)]
    struct Spool for model::Spool {
        dir: String,
        host: Option<String>,
        cleaned: bool,
        holds_output: bool,
    }
}

impl Stored<JobKind> for KindFields {
    fn store(kind: &JobKind) -> Self {
        let own =
            |spool: &model::Spool| Self { spool: Some(Spool::store(spool)), ..Self::default() };
        match kind {
            JobKind::Single { spool } => own(spool),
            JobKind::Array { spool, array } => {
                Self { array: Some(Array::store(array)), ..own(spool) }
            }
            JobKind::Task { spool, array_id, index } => {
                Self { array_id: Some(array_id.0), array_index: Some(*index), ..own(spool) }
            }
            JobKind::Adopted => Self::default(),
            JobKind::AdoptedTask { index, first_task } => Self {
                array_index: Some(*index),
                first_task: Stored::store(first_task),
                ..Self::default()
            },
        }
    }

    /// No daemon mixes the fields of two kinds. If a record does, `spool` decides whether the job
    /// is adopted, then `array` whether it is an array, and the fields that do not fit are dropped.
    fn load(self) -> JobKind {
        let Self { spool, array, array_id, array_index, first_task } = self;
        let Some(spool) = spool.map(Stored::load) else {
            let first_task = first_task.map(JobId);
            return array_index
                .map_or(JobKind::Adopted, |index| JobKind::AdoptedTask { index, first_task });
        };
        match (array, array_id.zip(array_index)) {
            (Some(array), _) => JobKind::Array { spool, array: array.load() },
            (None, Some((array_id, index))) => {
                JobKind::Task { spool, array_id: JobId(array_id), index }
            }
            (None, None) => JobKind::Single { spool },
        }
    }
}
