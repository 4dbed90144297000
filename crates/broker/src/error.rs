//! Why a request was not met.

use onequeue_ledger::LedgerError;
use onequeue_model::Problem;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request itself is wrong.
    Invalid,
    TooLarge,
    NotFound,
    /// It is not for this caller to ask.
    Forbidden,
    /// It clashes with what is there, as a key that was used for another submission does.
    Conflict,
    /// The cluster cannot or will not take the job.
    Refused,
    /// The same request may succeed later.
    Unavailable,
}

impl ErrorKind {
    pub(crate) fn of(self, problem: impl Into<Problem>) -> BrokerError {
        BrokerError { kind: self, problem: problem.into() }
    }

    pub(crate) fn because(self, message: impl ToString, hint: impl ToString) -> BrokerError {
        self.of(Problem::new(message.to_string(), hint.to_string()))
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", problem.message)]
pub struct BrokerError {
    pub kind: ErrorKind,
    pub problem: Problem,
}

impl From<LedgerError> for BrokerError {
    fn from(error: LedgerError) -> Self {
        ErrorKind::Unavailable.of(error)
    }
}
