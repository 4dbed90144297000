//! The error that a request to the daemon fails with.

use crate::Problem;

/// The class of a [`RequestError`], which decides the HTTP status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The request itself is wrong.
    Invalid,
    TooLarge,
    NotFound,
    /// The caller is not allowed to make the request.
    Forbidden,
    /// The request clashes with what exists, as a key that was used for another submission does.
    Conflict,
    /// The cluster cannot or will not take the job.
    Refused,
    /// The same request may succeed later.
    Unavailable,
}

impl ErrorKind {
    pub fn of(self, problem: impl Into<Problem>) -> RequestError {
        RequestError { kind: self, problem: problem.into() }
    }

    pub fn because(self, message: impl ToString, hint: impl ToString) -> RequestError {
        self.of(Problem::new(message.to_string(), hint.to_string()))
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", problem.message)]
pub struct RequestError {
    pub kind: ErrorKind,
    pub problem: Problem,
}
