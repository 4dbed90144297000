//! Values for the tests of usage.

use jiff::Timestamp;

use super::{Allocation, Measurement, Period, Reading, Run, Sample, Source, Tres, Used};
use crate::{JobId, State, TimeLimit};

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

pub fn reading(source: Source, cpu_seconds: u64, megabytes: u64) -> Reading {
    let cpu_ms = Some(cpu_seconds * 1000);
    let used = Used { cpu_ms, peak_bytes: Some(megabytes << 20), ..Used::default() };
    Reading::new(source, used)
}

/// A completed run of job 1, with 4 CPUs, 4 GB and 10 hours.
pub fn run(start: i64, end: i64) -> Run {
    Run {
        job: Some(JobId(1)),
        restarts: Some(0),
        cluster: "a".into(),
        native_id: Some("7".into()),
        state: Some(State::Completed),
        submitted_at: at(start),
        period: Period { started_at: Some(at(start)), ended_at: at(end), suspended_seconds: 0 },
        allocation: Allocation {
            given: Tres::parse("cpu=4,mem=4G,node=1"),
            time_limit: Some(TimeLimit::Minutes(600)),
            ..Allocation::default()
        },
        ..Run::default()
    }
}

pub fn measurement(restarts: u32, start: i64, end: i64) -> Measurement {
    Measurement {
        restarts,
        started_at: at(start),
        measured_at: at(end),
        reading: reading(Source::Wrapper, 30, 308),
        memory_mb: None,
        samples: vec![Sample(1, 900, 5000), Sample(2, 1900, 6000)],
    }
}
