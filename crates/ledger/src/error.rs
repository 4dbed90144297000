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
    /// A change that was under way may or may not have been committed.
    #[error("the ledger's database cannot be reached: {0}")]
    Disconnected(String),
    #[error("the ledger's database cannot be used: {0}")]
    Refused(String),
    #[error("another daemon has taken over the ledger")]
    Deposed,
    #[error("the ledger has been moved from PostgreSQL to a file")]
    MovedToFile,
    #[error("the ledger's database does not finish its commits")]
    Stalled,
    #[error("a daemon is using the ledger's database")]
    InUse,
    #[error("{0} already holds a ledger, which would be lost")]
    Occupied(String),
    #[error("{0} holds no ledger")]
    Missing(String),
}

impl LedgerError {
    pub(crate) fn panicked() -> Self {
        Self::Io("a bug in Onequeue stopped the work".to_owned())
    }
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
            LedgerError::Disconnected(_) => {
                "the site's admins should check that PostgreSQL runs at 'ledger.url', and any synchronous replica too; jobs that were sent run on"
            }
            LedgerError::Refused(_) => {
                "check the section 'ledger' of onequeue.yml: its user must own the database, 'password_file' must have the password, and 'sslrootcert' the server's authority"
            }
            LedgerError::Deposed => "try again",
            LedgerError::MovedToFile => {
                "remove 'ledger.url' from onequeue.yml on the host that has the file, or run 'onequeue ledger move postgres' there"
            }
            LedgerError::Stalled => {
                "the site's admins should check the replicas in 'synchronous_standby_names', and the database's disk; jobs that were sent run on"
            }
            LedgerError::InUse => "stop the daemon on every host first; nothing was changed",
            LedgerError::Occupied(_) => {
                "if that ledger is not needed, remove it first; nothing was changed"
            }
            LedgerError::Missing(_) => {
                "check 'ledger.url', and for a move its direction; nothing was changed"
            }
        };
        Self::new(error, hint)
    }
}

impl From<LedgerError> for RequestError {
    fn from(error: LedgerError) -> Self {
        ErrorKind::Unavailable.of(error)
    }
}
