//! Lets each user have one request at a time that handles many jobs.
//!
//! Such a request takes hundreds of megabytes and keeps a thread busy, so a few of them at once could
//! stop the daemon for everybody.

use std::sync::Arc;

use onequeue_model::{ErrorKind, RequestError};
use tokio::sync::{OnceCell, OwnedSemaphorePermit};

use super::Caller;
use crate::per_user_limit::PerUserLimit;

/// A request for no more jobs than this never waits for its turn.
pub const FEW_JOBS: usize = 100;
/// The most jobs that one request may bring into memory from the ledger's file, at about 3 KB each.
const MAX_NAMED_JOBS: usize = 100_000;

/// A request's turn, once the request has needed one. The turn ends with the request's last [`Caller`].
#[derive(Clone)]
pub struct LargeRequestTurn {
    limit: Arc<PerUserLimit>,
    permit: Arc<OnceCell<Option<OwnedSemaphorePermit>>>,
}

impl LargeRequestTurn {
    pub fn new(limit: Arc<PerUserLimit>) -> Self {
        Self { limit, permit: Arc::default() }
    }
}

/// Fails if one request may not bring this many jobs into memory.
pub fn check_named(jobs: usize) -> Result<(), RequestError> {
    if jobs > MAX_NAMED_JOBS {
        let message = format!("the request concerns more jobs than the limit of {MAX_NAMED_JOBS}");
        return Err(ErrorKind::TooLarge.because(message, "name fewer jobs, or a range of tasks"));
    }
    Ok(())
}

impl Caller {
    /// Waits until this request may handle so many jobs.
    pub async fn await_turn_for(&self, jobs: usize) {
        if jobs > FEW_JOBS {
            self.turn.permit.get_or_init(|| self.turn.limit.wait_for(self.owner().uid)).await;
        }
    }

    /// Waits until this request may read so many jobs from the ledger's file. Fails if they are too many.
    pub async fn await_turn_to_read(&self, jobs: usize) -> Result<(), RequestError> {
        check_named(jobs)?;
        self.await_turn_for(jobs).await;
        Ok(())
    }
}
