//! Parsers for what Slurm's commands print, from version 22.05 on.
//!
//! Names, comments and paths can hold any byte, so fields are separated by random delimiters. A
//! header must come first: it proves that the command answered, and marks where any banner ends.

pub mod cluster;
pub mod health;
pub mod history;
pub mod layout;
pub mod messages;
pub mod reasons;
pub mod sacct;
pub mod sprio;
pub mod squeue;
pub mod sshare;
pub mod usage;

use jiff::Timestamp;
use onequeue_model::{Ending, NativeState, SubmissionId};

/// The random strings that follow each field and each record.
#[derive(Clone, Debug)]
pub struct Delimiters {
    field: String,
    record: String,
}

impl Delimiters {
    pub fn new(nonce: &SubmissionId) -> Self {
        // 48 bits cannot be guessed. More would waste space, since every field of every row has
        // them.
        let nonce: String = nonce.to_string().chars().take(12).collect();
        // A suffix that began with a digit would be read as a width.
        Self { field: format!("@f{nonce}"), record: format!("@r{nonce}") }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("its answer is not the listing that was asked for")]
pub struct NoHeader;

/// Parses a time printed with `SLURM_TIME_FORMAT=%s`. Words such as `N/A` and `Unknown` give
/// `None`.
fn time(text: &str) -> Option<Timestamp> {
    Timestamp::from_second(text.parse().ok().filter(|seconds| *seconds > 0)?).ok()
}

/// Returns `None` for the words that Slurm prints in place of a missing value.
fn present(text: &str) -> Option<&str> {
    Some(text).filter(|text| !matches!(*text, "" | "(null)" | "None" | "N/A" | "NA"))
}

fn state(word: &str) -> NativeState {
    NativeState::Ended(match word {
        "COMPLETED" => Ending::Completed,
        "FAILED" => Ending::Failed,
        "CANCELLED" => Ending::Cancelled,
        "TIMEOUT" | "DEADLINE" => Ending::Timeout,
        "OUT_OF_MEMORY" => Ending::OutOfMemory,
        "PREEMPTED" => Ending::Preempted,
        "NODE_FAIL" | "BOOT_FAIL" => Ending::NodeFail,
        "PENDING" | "CONFIGURING" | "REQUEUED" | "REQUEUE_FED" | "EXPEDITING" => {
            return NativeState::Pending;
        }
        "REQUEUE_HOLD" | "SPECIAL_EXIT" | "RESV_DEL_HOLD" => return NativeState::Held,
        "RUNNING" | "SIGNALING" | "RESIZING" => return NativeState::Running,
        "SUSPENDED" | "STOPPED" => return NativeState::Suspended,
        "COMPLETING" | "STAGE_OUT" => return NativeState::Finishing,
        "REVOKED" => return NativeState::Elsewhere,
        other => return NativeState::Other(other.to_owned()),
    })
}

/// Parses an exit code from `CODE:SIGNAL`, or from the raw wait status that squeue printed before
/// 24.11. Death by signal N gives 128+N. Slurm's own error numbers, which share the field, give
/// `None`.
fn exit_code(text: &str) -> Option<i32> {
    /// Slurm's codes for "could not launch" and "out of memory" look like signals above these.
    const ORDINARY_SIGNALS: std::ops::RangeInclusive<i32> = 1..=31;
    let (code, signal): (i32, i32) = match text.split_once(':') {
        Some((code, signal)) => (code.parse().ok()?, signal.parse().ok()?),
        None => text.parse::<i32>().ok().map(|status| (status >> 8, status & 0x7f))?,
    };
    match (code, signal) {
        (0..=255, 0) => Some(code),
        (0, signal) if ORDINARY_SIGNALS.contains(&signal) => Some(128 + signal),
        _ => None,
    }
}

/// Whether an exit status is that of a death by a signal.
fn is_by_signal(text: &str) -> bool {
    let is_code =
        text.ends_with(":0") || text.parse::<i32>().is_ok_and(|status| status & 0x7f == 0);
    !is_code && exit_code(text).is_some()
}

/// Whether an exit status is Slurm's code for a job that never ran because its output file could
/// not be opened.
fn is_launch_failure(text: &str) -> bool {
    matches!(text, "4021" | "0:53")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exit_codes_agree_between_versions() {
        for (old, new, code) in [
            ("0", "0:0", Some(0)),
            ("768", "3:0", Some(3)),
            ("35072", "137:0", Some(137)),
            ("9", "0:9", Some(137)),
            ("139", "0:11", Some(139)),
            ("4021", "0:53", None),
            ("253", "0:125", None),
        ] {
            assert_eq!((exit_code(old), exit_code(new)), (code, code), "{old}");
        }
    }
}
