//! What can go wrong with the ledger.

use onequeue_model::{ErrorKind, Problem, RequestError};
use rusqlite::ErrorCode;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LedgerError {
    #[error("the ledger cannot be written: its disk is full")]
    Full,
    #[error("the ledger was written by a newer version of Onequeue")]
    TooNew,
    #[error("the ledger is damaged: {0}")]
    Damaged(String),
    #[error("the ledger cannot be read or written: {0}")]
    Io(String),
    #[error("the ledger is closed")]
    Closed,
}

impl From<rusqlite::Error> for LedgerError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::Full,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Self::Damaged(error.to_string())
            }
            _ => Self::Io(error.to_string()),
        }
    }
}

impl From<std::io::Error> for LedgerError {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::StorageFull => Self::Full,
            _ => Self::Io(error.to_string()),
        }
    }
}

impl From<serde_json::Error> for LedgerError {
    // The error's own text would quote the record, which may be a script.
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(format!("a record cannot be read at byte {}", error.column()))
    }
}

impl From<LedgerError> for Problem {
    fn from(error: LedgerError) -> Self {
        let hint = match error {
            LedgerError::Full => "free some space and try again; nothing was changed",
            LedgerError::TooNew => "use that version, or another ONEQUEUE_HOME",
            LedgerError::Damaged(_) => {
                "put a backup in its place with 'onequeue restore FILE', or move it away and raise \
                 'first_job_id' above every id that was given"
            }
            LedgerError::Io(_) => "check the space, quota and permissions of its directory",
            LedgerError::Closed => "the daemon is stopping; try again",
        };
        Self::new(error, hint)
    }
}

impl From<LedgerError> for RequestError {
    fn from(error: LedgerError) -> Self {
        ErrorKind::Unavailable.of(error)
    }
}
