//! Asks a cluster for its jobs, as often as a change is likely and the scheduler can bear.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use onequeue_adapters::Silence;
use onequeue_model::{Listing, Poll};
use tokio::time::{Instant, sleep_until};

use crate::Broker;
use crate::cluster::Cluster;

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const DESCRIBE_EVERY: Duration = Duration::from_secs(60);

/// The pause after a poll that `took` so long and ended when the cluster had been `quiet` so long.
fn pause(quiet: Duration, took: Duration, longest: Duration) -> Duration {
    (quiet / 4).max(took * 10).max(SHORTEST_PAUSE).min(longest)
}

impl Broker {
    pub(crate) async fn poll(self: Arc<Self>, cluster: Arc<Cluster>) {
        let mut described_at = None;
        loop {
            let began = Instant::now();
            let describe = described_at.is_none_or(|at| began - at > DESCRIBE_EVERY);
            let answer = self.ask(&cluster, describe).await;
            described_at =
                answer.as_ref().ok().and(if describe { Some(began) } else { described_at });
            self.publish(&cluster, answer, began.elapsed()).await;

            let ended = Instant::now();
            let took = ended - began;
            loop {
                let quiet = ended.saturating_duration_since(*cluster.active_at.lock());
                tokio::select! {
                    () = sleep_until(ended + pause(quiet, took, self.site().poll_interval())) => break,
                    () = cluster.adapter.changed() => break,
                    () = cluster.wake_poller.notified() => {}
                }
            }
        }
    }

    async fn ask(self: &Arc<Self>, cluster: &Cluster, describe: bool) -> Result<Listing, Silence> {
        let sought = || self.sought_on(&cluster.name);
        let listing = cluster.adapter.list_with(&sought);
        if !describe {
            return listing.await;
        }
        let (description, listing) = tokio::join!(cluster.adapter.describe(), listing);
        let known = || self.site().clusters.get(&cluster.name)?.plan.description.clone();
        match description {
            Ok(description) => self.learn(&cluster.name, description).await,
            // A listing can come by another way than a description, and is worth having alone.
            Err(_) if known().is_some() && !matches!(cluster.poll(), Poll::NotAsked) => {}
            Err(silence) => return listing.and(Err(silence)),
        }
        listing
    }

    async fn publish(&self, cluster: &Cluster, answer: Result<Listing, Silence>, took: Duration) {
        let was_silent = matches!(cluster.poll(), Poll::Silent(_));
        let fell_silent = answer.is_err() && !was_silent;
        match answer {
            Ok(listing) => {
                if was_silent {
                    tracing::info!(cluster = cluster.name, "answering again");
                    cluster.expect_change();
                }
                let mut heard = cluster.heard.write();
                (heard.last_seen, heard.silent_since, heard.took) =
                    (Some(listing.asked_at), None, took);
                heard.poll = Poll::Answered(Arc::new(listing));
            }
            Err(Silence(why)) => {
                if fell_silent {
                    tracing::warn!(cluster = cluster.name, why, "not answering");
                }
                let mut heard = cluster.heard.write();
                heard.silent_since.get_or_insert_with(Timestamp::now);
                heard.poll = Poll::Silent(why);
            }
        }
        self.site().concerned(&cluster.name).for_each(|it| it.wake_reconciler.notify_one());
        cluster.wake_surveyor.notify_one();
        if fell_silent {
            self.remember_last_seen().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polls_slow_down_when_nothing_happens_or_the_scheduler_is_slow() {
        let ms = Duration::from_millis;
        assert_eq!(pause(ms(0), ms(10), ms(5000)), ms(250));
        assert_eq!(pause(ms(8000), ms(10), ms(5000)), ms(2000));
        assert_eq!(pause(ms(0), ms(300), ms(5000)), ms(3000));
        assert_eq!(pause(ms(60_000), ms(9000), ms(5000)), ms(5000));
    }
}
