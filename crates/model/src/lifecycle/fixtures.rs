//! What the tests of the lifecycle share: a job whose one attempt has the native id 7.

use jiff::Timestamp;

use crate::gate::{Claim, Entry, Gate};
use crate::{Attempt, Job, JobKind, SubmissionId, SubmitStatus};

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn submission_id() -> SubmissionId {
    SubmissionId::from_random(1)
}

pub fn accepted_attempt() -> Attempt {
    Attempt {
        submission_id: Some(submission_id()),
        submit: SubmitStatus::Accepted,
        ..Attempt::default()
    }
}

pub fn own_job(attempt: Attempt) -> Job {
    Job { attempts: vec![attempt], kind: JobKind::own(Default::default(), None), ..Job::default() }
}

/// The claim of the attempt's first run, at 1 s.
pub fn claim() -> Claim {
    let native_id = "7".to_owned();
    Claim {
        task_id: None,
        submission_id: submission_id(),
        native_id,
        restart: 0,
        at: at(1),
        host: "n".into(),
    }
}

pub fn open_gate() -> Gate {
    Gate(vec![Entry::Open(vec![submission_id()])])
}

pub fn claimed_gate() -> Gate {
    let mut gate = open_gate();
    gate.0.push(Entry::Claim(claim()));
    gate
}
