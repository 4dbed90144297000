//! The names of jobs and attempts.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The ledger's id for a job. It is never reused. Users may know the job by another number: see
/// [`crate::Numbering`].
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct JobId(pub u64);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// 96 random bits in hex, which tell an attempt from every other job that has had its native id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SubmissionId(String);

impl SubmissionId {
    const DIGITS: usize = 24;

    pub fn from_random(bits: u128) -> Self {
        Self(format!("{:024x}", bits >> 32))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let valid = text.len() == Self::DIGITS && text.bytes().all(|b| b.is_ascii_hexdigit());
        valid.then(|| Self(text.to_owned()))
    }

    /// The name of the attempt's log in the job's directory.
    ///
    /// The scheduler is given this log as the output file. Its listings therefore carry the
    /// submission id, and the job's name and comment stay the user's own.
    pub fn log_name(&self) -> String {
        format!("copy-{self}.log")
    }

    /// The name of the file in which the wrapper notes the state of the stage-out files before the
    /// run.
    pub fn stamps_name(&self) -> String {
        format!("stamps.{self}")
    }

    /// Returns the submission id of the first log name in `text`.
    pub fn find_in(text: &str) -> Option<Self> {
        text.split("/copy-").skip(1).find_map(|rest| Self::parse(rest.split_once(".log")?.0))
    }
}

impl fmt::Display for SubmissionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A job as a user names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobRef {
    Id(JobId),
    Task { array: JobId, index: u32 },
    Native { cluster: String, native_id: String },
}

impl fmt::Display for JobRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Task { array, index } => write!(f, "{array}_{index}"),
            Self::Native { cluster, native_id } => write!(f, "{cluster}:{native_id}"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("'{0}' is not a job id")]
pub struct JobRefError(pub String);

impl FromStr for JobRef {
    type Err = JobRefError;

    fn from_str(text: &str) -> Result<Self, JobRefError> {
        let id = |text: &str| Some(JobId(text.parse::<i64>().ok()?.try_into().ok()?));
        let task = |(array, index): (&str, &str)| {
            Some(Self::Task { array: id(array)?, index: index.parse().ok()? })
        };
        let own = id(text).map(Self::Id).or(text.split_once('_').and_then(task));
        match (own, text.rsplit_once(':')) {
            (Some(own), _) => Ok(own),
            (_, Some((cluster, native_id))) if !cluster.is_empty() && !native_id.is_empty() => {
                Ok(Self::Native { cluster: cluster.to_owned(), native_id: native_id.to_owned() })
            }
            _ => Err(JobRefError(text.to_owned())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn submission_id_is_found_only_in_a_log_name() {
        let submission_id = SubmissionId::from_random(u128::MAX / 7);
        let line = format!("sbatch --output=/a/copy-cat/{} --hold", submission_id.log_name());
        assert_eq!(SubmissionId::find_in(&line), Some(submission_id.clone()));
        assert_eq!(SubmissionId::find_in(&format!("/a/{submission_id}.log")), None);
    }

    #[test]
    fn job_is_named_by_id_or_by_cluster_and_native_id() {
        assert_eq!("12".parse::<JobRef>().unwrap(), JobRef::Id(JobId(12)));
        assert_eq!(
            "dev:7_1".parse::<JobRef>().unwrap(),
            JobRef::Native { cluster: "dev".into(), native_id: "7_1".into() }
        );
        assert_eq!("7_1".parse::<JobRef>().unwrap(), JobRef::Task { array: JobId(7), index: 1 });
        for wrong in ["", "7_", "-1", "dev:", ":1", "1.5", "99999999999999999999"] {
            assert!(wrong.parse::<JobRef>().is_err(), "{wrong}");
        }
    }
}
