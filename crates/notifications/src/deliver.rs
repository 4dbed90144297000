//! Delivers each notice to one receiver at least once. The ledger has the last notice that the receiver
//! was offered, and those that it failed to take, so a restart loses none.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};
use onequeue_broker::tasks;
use onequeue_ledger::LedgerError;
use onequeue_model::notice::Notice;
use tokio::time::sleep;

use crate::receiver::Target;
use crate::{DELAY, Notifications, Receiver, ago, view};

const AT_ONCE: usize = 8;
/// These take about a day.
const MAX_TRIES: u32 = 35;
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// A notice, with its id and the tries that have failed.
type Due = (u64, Notice, u32);

/// Returns when to try again after this many failed tries, if at all.
fn next_try(tries: u32, now: Timestamp) -> Option<Timestamp> {
    let pause = SignedDuration::from_secs(1 << tries.min(12)).min(SignedDuration::from_hours(1));
    now.checked_add(pause).ok().filter(|_| tries < MAX_TRIES)
}

impl Notifications {
    pub(crate) async fn deliver(self: Arc<Self>, receiver: Receiver) {
        let mut config = self.broker.clusters.config();
        loop {
            config.mark_unchanged();
            let is_configured = receiver.is_configured(&self.broker.clusters);
            let done = match is_configured {
                true => self.deliver_due(receiver).await,
                false => self.forget(receiver).await,
            };
            tasks::passed();
            if is_configured || self.broker.jobs.ok_or_log(done).is_none() {
                sleep(LOOK_EVERY).await;
            } else if config.changed().await.is_err() {
                return;
            }
        }
    }

    /// A receiver that is configured again later gets no notice from the time between.
    async fn forget(&self, receiver: Receiver) -> Result<(), LedgerError> {
        if self
            .ledger
            .read(move |records| records.bookmark::<u64>(&receiver.bookmark()))
            .await?
            .is_none()
        {
            return Ok(());
        }
        let remove = self.ledger.write(move |transaction| {
            transaction.remove_retries(receiver.name())?;
            transaction.remove_bookmark(&receiver.bookmark())
        });
        remove.await
    }

    async fn deliver_due(&self, receiver: Receiver) -> Result<(), LedgerError> {
        let read = self.ledger.read(move |records| {
            let Some(after) = records.bookmark(&receiver.bookmark())? else { return Ok(None) };
            let new = records.notices(after, records.last_notice(ago(DELAY))?, None)?;
            let new = new.into_iter().map(|(id, notice)| (id, notice, 0));
            let again = records.notices_to_retry(receiver.name(), onequeue_clock::wall())?;
            Ok(Some(new.chain(again).collect::<Vec<Due>>()))
        });
        let Some(due) = read.await? else {
            let begin = self.ledger.write(move |transaction| {
                let last = transaction.records.last_notice(ago(DELAY))?;
                transaction.put_bookmark(&receiver.bookmark(), &last)
            });
            return begin.await;
        };
        if due.is_empty() {
            return Ok(());
        }
        match receiver.target(&self.broker.clusters) {
            Some(Ok(target)) => {
                for some in due.chunks(AT_ONCE) {
                    // A receiver that is down gets few tries a second, however many notices wait.
                    if !self.offer(receiver, &target, some).await? {
                        break;
                    }
                }
            }
            Some(Err(why)) => tracing::warn!(receiver = receiver.name(), %why, "it cannot be used"),
            None => {}
        }
        Ok(())
    }

    /// Returns whether the receiver took any of the notices.
    async fn offer(
        &self,
        receiver: Receiver,
        target: &Target,
        due: &[Due],
    ) -> Result<bool, LedgerError> {
        let send = async |(id, notice, tries): &Due| {
            let failure = target.send(&view(*id, notice.clone())).await.err();
            let retry = failure.as_ref().and_then(|_| next_try(tries + 1, onequeue_clock::wall()));
            if let Some(why) = failure.as_ref().filter(|_| *tries == 0 || retry.is_none()) {
                let is_given_up = retry.is_none();
                tracing::warn!(receiver = receiver.name(), job = notice.number, is_given_up, %why, "a notification was not delivered");
            }
            (*id, *tries, retry, failure.is_none())
        };
        let results = join_all(due.iter().map(send).collect::<Vec<_>>()).await;
        let took_any = results.iter().any(|(.., was_taken)| *was_taken);
        let write = self.ledger.write(move |transaction| {
            for (id, tries, retry, _) in results {
                transaction.put_retry(receiver.name(), id, retry.map(|at| (tries + 1, at)))?;
                if tries == 0 {
                    transaction.put_bookmark(&receiver.bookmark(), &id)?;
                }
            }
            Ok(took_any)
        });
        write.await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tries_go_on_for_about_a_day() {
        let mut tries = 0;
        let times = std::iter::successors(Some(Timestamp::UNIX_EPOCH), |at| {
            tries += 1;
            next_try(tries, *at)
        });
        assert_eq!(times.last().unwrap().as_second() / 3600, 24);
    }
}
