//! The failure to get an answer from a scheduler.

use onequeue_exec::RunError;
use onequeue_model::dispatch::Submitted;

/// Why a scheduler gave no usable answer. This says nothing about any job.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct AdapterError(pub String);

impl From<RunError> for AdapterError {
    fn from(error: RunError) -> Self {
        Self(error.to_string())
    }
}

impl From<std::io::Error> for AdapterError {
    fn from(error: std::io::Error) -> Self {
        Self(error.to_string())
    }
}

/// The result of a submit whose command gave no answer. Only a command that never started is sure
/// to have submitted nothing.
pub(crate) fn unanswered_submit(error: &RunError) -> Submitted {
    match error {
        RunError::Start { .. } => Submitted::NotSent(error.to_string()),
        _ => Submitted::Unknown { why: error.to_string(), refusal: false },
    }
}

/// Parses a long answer on a blocking thread, so that it delays no request.
pub(crate) async fn parse_blocking<T: Send + 'static>(
    parse: impl FnOnce() -> Result<T, AdapterError> + Send + 'static,
) -> Result<T, AdapterError> {
    tokio::task::spawn_blocking(parse).await.map_err(|error| AdapterError(error.to_string()))?
}
