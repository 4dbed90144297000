//! Lets each user have one request at a time that handles many jobs.
//!
//! Such a request takes hundreds of megabytes and keeps a thread busy, so a few of them at once could
//! stop the daemon for everybody.

use std::sync::Arc;

use tokio::sync::{OnceCell, OwnedSemaphorePermit};

use crate::{Broker, BrokerError, Caller, limits};

/// A request for no more jobs than this never waits for its turn.
pub(crate) const FEW_JOBS: usize = 100;

/// A request's turn, once it has needed one. The turn ends with the request's last [`Caller`].
#[derive(Clone, Debug, Default)]
pub(crate) struct LargeRequestTurn(Arc<OnceCell<Option<OwnedSemaphorePermit>>>);

impl Broker {
    /// Waits until the caller's request may handle this many jobs.
    pub(crate) async fn await_turn_for(&self, caller: &Caller, jobs: usize) {
        if jobs > FEW_JOBS {
            caller.turn.0.get_or_init(|| self.large_requests.wait_for(caller.owner().uid)).await;
        }
    }

    /// The same for jobs that may have to be read from the ledger's file. Fails if they are too many.
    pub(crate) async fn await_turn_to_read(
        &self,
        caller: &Caller,
        jobs: usize,
    ) -> Result<(), BrokerError> {
        limits::check_named(jobs)?;
        self.await_turn_for(caller, jobs).await;
        Ok(())
    }
}
