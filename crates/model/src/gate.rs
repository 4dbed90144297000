//! The start gate: an append-only chain of entries, of which only one writer can add the next.
//!
//! - A wrapper appends its claim only after an `open` that names its copy, or after its own copy's
//!   claim with a lower restart count whose run left no final receipt. Only then does the user's
//!   script start.
//! - The daemon appends `open` or `shut` directly after the entry that its evidence concerns.
//! - A withdrawn copy is never named again.
//!
//! The text of an entry is a stored format: wrappers that are already queued keep writing it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Receipt, SubmissionId};

/// A wrapper's exit code when the gate does not let it through. Grid Engine acts on 99 and 100.
pub const EXIT_REFUSED: i32 = 75;
/// A wrapper's exit code when it cannot write its claim.
pub const EXIT_NO_CLAIM: i32 = 74;
/// A wrapper's exit code when the job's directory lacks its files. It proves that the script did not
/// start, since a script that exits with this code is reported to the scheduler as exiting with 1.
pub const EXIT_NO_FILES: i32 = 117;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Open(Vec<SubmissionId>),
    Claim(Claim),
    /// Also what an entry that cannot be read counts as: no wrapper goes past either.
    Shut,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub token: SubmissionId,
    pub native_id: String,
    pub restart: u32,
    pub at: Timestamp,
    pub host: String,
}

impl Entry {
    /// The entry's text, with the nonce by which its writer knows it again.
    pub fn to_text(&self, nonce: &SubmissionId) -> String {
        match self {
            Self::Open(tokens) => {
                let tokens: Vec<String> = tokens.iter().map(SubmissionId::to_string).collect();
                format!("open:{}:{nonce}", tokens.join(","))
            }
            Self::Claim(Claim { token, native_id, restart, at, host }) => {
                format!("claim:{token}:{native_id}:{restart}:{}:{host}:{nonce}", at.as_second())
            }
            Self::Shut => format!("shut:{nonce}"),
        }
    }

    pub fn from_text(text: &str) -> Self {
        let read = || match text.split(':').collect::<Vec<_>>()[..] {
            ["open", tokens, _] => {
                Some(Self::Open(tokens.split(',').map(SubmissionId::parse).collect::<Option<_>>()?))
            }
            // A PBS id can end in its server's port.
            ["claim", token, ref native_id @ .., restart, at, host, _] => {
                Some(Self::Claim(Claim {
                    token: SubmissionId::parse(token)?,
                    native_id: native_id.join(":"),
                    restart: restart.parse().ok()?,
                    at: Timestamp::from_second(at.parse().ok()?).ok()?,
                    host: host.to_owned(),
                }))
            }
            _ => None,
        };
        read().unwrap_or(Self::Shut)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gate(pub Vec<Entry>);

impl Gate {
    /// Whether `claim` may be the next entry. `receipt` is that of the last entry, if it has one.
    pub fn admits(&self, claim: &Claim, receipt: Option<&Receipt>) -> bool {
        match self.0.last() {
            Some(Entry::Open(tokens)) => tokens.contains(&claim.token),
            Some(Entry::Claim(last)) => {
                last.token == claim.token
                    && last.native_id == claim.native_id
                    && last.restart < claim.restart
                    && !receipt.is_some_and(Receipt::is_final)
            }
            Some(Entry::Shut) | None => false,
        }
    }

    /// Whether any `open` names the copy.
    pub fn names(&self, token: &SubmissionId) -> bool {
        self.0.iter().any(|entry| matches!(entry, Entry::Open(open) if open.contains(token)))
    }

    /// The copy's latest claim, and its index, which names its receipt.
    pub fn last_claim_of(&self, token: &SubmissionId) -> Option<(usize, &Claim)> {
        self.0.iter().enumerate().rev().find_map(|(index, entry)| match entry {
            Entry::Claim(claim) if claim.token == *token => Some((index, claim)),
            _ => None,
        })
    }

    /// Whether the copy is kept out for good, while its rivals may still come through.
    pub fn has_passed_over(&self, token: &SubmissionId, index: usize) -> bool {
        let without_it = matches!(self.0.last(), Some(Entry::Open(open)) if !open.contains(token));
        self.is_shut_from(index) || (self.0.len() > index && without_it)
    }

    /// Whether it is shut for good on the copy whose `open` belongs at `index`. A `shut` from
    /// before that place does not count: the `open` may be on its way.
    pub fn is_shut_from(&self, index: usize) -> bool {
        self.0.len() > index && self.0.last() == Some(&Entry::Shut)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claim_keeps_a_native_id_that_ends_in_a_port() {
        let token = SubmissionId::from_random(u128::MAX);
        let (native_id, host) = ("7.pbs1:15001".to_owned(), "n1".to_owned());
        let at = Timestamp::UNIX_EPOCH;
        let claim = Entry::Claim(Claim { token: token.clone(), native_id, restart: 2, at, host });
        assert_eq!(Entry::from_text(&claim.to_text(&token)), claim);
    }
}
