//! The start gate: an append-only chain of entries, of which only one writer can add the next.
//!
//! - A wrapper appends its claim only after an `open` that names its attempt, or after its own
//!   attempt's claim with a lower restart count whose run left no final receipt. Only then does the
//!   user's script start.
//! - The daemon appends `open` or `close_gate` directly after the entry that its evidence concerns.
//! - While no daemon runs, the drop-in `scancel` closes the gate too, with [`Entry::cancel_text`].
//! - A withdrawn attempt is never named again.
//!
//! The text of an entry is a stored format: wrappers that are already queued keep writing it.

use jiff::Timestamp;

use crate::{Receipt, SubmissionId};

/// A wrapper's exit code when the gate does not let it through. Grid Engine acts on 99 and 100.
pub const EXIT_REFUSED: i32 = 75;
/// A wrapper's exit code when it cannot write its claim.
pub const EXIT_NO_CLAIM: i32 = 74;
/// A wrapper's exit code when the job's directory lacks its files. It proves that the script did
/// not start, since a script that exits with this code is reported to the scheduler as exiting with
/// 1.
pub const EXIT_NO_FILES: i32 = 117;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Open(Vec<SubmissionId>),
    Claim(Claim),
    /// Written as `shut`. An unreadable entry counts as closed too, since no wrapper passes either.
    Closed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub submission_id: SubmissionId,
    pub native_id: String,
    pub restart: u32,
    pub at: Timestamp,
    pub host: String,
    /// The id that Slurm gave this one task of an array, if the run has that id in `%j`.
    pub task_id: Option<u64>,
}

impl Entry {
    /// Returns the entry's text, with the nonce by which the writer recognizes its own entry.
    pub fn to_text(&self, nonce: &SubmissionId) -> String {
        match self {
            Self::Open(submission_ids) => {
                let submission_ids: Vec<String> =
                    submission_ids.iter().map(SubmissionId::to_string).collect();
                format!("open:{}:{nonce}", submission_ids.join(","))
            }
            Self::Claim(Claim { submission_id, native_id, restart, at, host, task_id }) => {
                let task_id = task_id.map(|id| format!("={id}")).unwrap_or_default();
                format!(
                    "claim:{submission_id}:{native_id}:{restart}:{}:{host}:{nonce}{task_id}",
                    at.as_second()
                )
            }
            Self::Closed => format!("shut:{nonce}"),
        }
    }

    /// Returns the text of a [`Self::Closed`] which also says that the attempt's job is cancelled.
    pub fn cancel_text(attempt: &SubmissionId, nonce: &SubmissionId) -> String {
        format!("shut:{nonce}:cancel={attempt}")
    }

    /// Returns the attempt that an entry from [`Self::cancel_text`] names.
    pub fn cancelled_in(text: &str) -> Option<SubmissionId> {
        SubmissionId::parse(text.strip_prefix("shut:")?.split_once(":cancel=")?.1)
    }

    pub fn from_text(text: &str) -> Self {
        let read = || match text.split(':').collect::<Vec<_>>()[..] {
            ["open", submission_ids, _] => Some(Self::Open(
                submission_ids.split(',').map(SubmissionId::parse).collect::<Option<_>>()?,
            )),
            // A PBS id can end in its server's port.
            ["claim", submission_id, ref native_id @ .., restart, at, host, nonce] => {
                Some(Self::Claim(Claim {
                    submission_id: SubmissionId::parse(submission_id)?,
                    native_id: native_id.join(":"),
                    restart: restart.parse().ok()?,
                    at: Timestamp::from_second(at.parse().ok()?).ok()?,
                    host: host.to_owned(),
                    task_id: nonce.split_once('=').and_then(|(_, id)| id.parse().ok()),
                }))
            }
            _ => None,
        };
        read().unwrap_or(Self::Closed)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gate(pub Vec<Entry>);

impl Gate {
    /// Whether `claim` may be the next entry. `receipt` is that of the last entry, if it has one.
    pub fn admits(&self, claim: &Claim, receipt: Option<&Receipt>) -> bool {
        match self.0.last() {
            Some(Entry::Open(submission_ids)) => submission_ids.contains(&claim.submission_id),
            Some(Entry::Claim(last)) => {
                last.submission_id == claim.submission_id
                    && last.native_id == claim.native_id
                    && last.restart < claim.restart
                    && !receipt.is_some_and(Receipt::is_final)
            }
            Some(Entry::Closed) | None => false,
        }
    }

    /// Whether any `open` names the attempt.
    pub fn names(&self, submission_id: &SubmissionId) -> bool {
        self.0
            .iter()
            .any(|entry| matches!(entry, Entry::Open(open) if open.contains(submission_id)))
    }

    /// Returns the attempt's latest claim and that entry's index, which names the run's receipt.
    pub fn last_claim_of(&self, submission_id: &SubmissionId) -> Option<(usize, &Claim)> {
        self.0.iter().enumerate().rev().find_map(|(index, entry)| match entry {
            Entry::Claim(claim) if claim.submission_id == *submission_id => Some((index, claim)),
            _ => None,
        })
    }

    /// Whether the attempt is kept out for good. Competing attempts may still come through.
    pub fn has_passed_over(&self, submission_id: &SubmissionId, index: usize) -> bool {
        let without_it =
            matches!(self.0.last(), Some(Entry::Open(open)) if !open.contains(submission_id));
        self.is_closed_from(index) || (self.0.len() > index && without_it)
    }

    /// Whether the gate is closed for good to the attempt whose `open` belongs at `index`. A `shut`
    /// entry before that place does not count, since the `open` may still be on its way.
    pub fn is_closed_from(&self, index: usize) -> bool {
        self.0.len() > index && self.0.last() == Some(&Entry::Closed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claim_keeps_a_native_id_that_ends_in_a_port() {
        let submission_id = SubmissionId::from_random(u128::MAX);
        let native_id = "7.pbs1:15001".to_owned();
        let host = "n1".to_owned();
        let at = Timestamp::UNIX_EPOCH;
        let claim = Entry::Claim(Claim {
            submission_id: submission_id.clone(),
            native_id,
            restart: 2,
            at,
            host,
            task_id: Some(9),
        });
        assert_eq!(Entry::from_text(&claim.to_text(&submission_id)), claim);
    }
}
