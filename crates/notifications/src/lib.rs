//! Tells users that a job has ended or is near its time limit: in the browser, and through the site's
//! webhook and command. Each reads the ledger's notices at its own pace, so none delays another, or a job.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod deliver;
mod receiver;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use onequeue_api as api;
use onequeue_broker::access::Caller;
use onequeue_broker::{Broker, tasks};
use onequeue_ledger::{Ledger, LedgerError, PAGE};
use onequeue_model::notice::Notice;
use onequeue_model::{RequestError, State};

pub use self::receiver::Receiver;

/// A job that a scheduler refuses ends a moment before its submitter is told. Its notice is then taken
/// back, so nobody reads a notice that is newer than this.
const DELAY: SignedDuration = SignedDuration::from_secs(1);
/// For how long a browser that was closed can still get a notice.
const KEPT: SignedDuration = SignedDuration::from_hours(24);

pub struct Notifications {
    broker: Arc<Broker>,
    ledger: Ledger,
}

fn ago(span: SignedDuration) -> Timestamp {
    onequeue_clock::wall().checked_sub(span).unwrap_or_default()
}

fn view(id: u64, notice: Notice) -> api::Notification {
    api::Notification {
        id,
        event: notice.kind,
        at: onequeue_clock::whole_seconds(notice.at),
        job: notice.number,
        user: notice.user,
        name: notice.name,
        cluster: notice.cluster,
        state: notice.state,
        exit_code: notice.exit_code,
        tasks: notice.tasks,
        text: notice.message,
    }
}

impl Notifications {
    pub fn start(broker: &Arc<Broker>) -> Arc<Self> {
        let this =
            Arc::new(Self { broker: Arc::clone(broker), ledger: broker.jobs.ledger.clone() });
        let tasks = &broker.clusters.tasks;
        tasks.spawn("limit-watcher", &this, Self::watch_limits);
        tasks.spawn("notification-retention", &this, Self::remove_old);
        tasks.spawn("webhook", &this, |this| this.deliver(Receiver::Webhook));
        tasks.spawn("notify-command", &this, |this| this.deliver(Receiver::Command));
        this
    }

    /// Returns the caller's own notifications.
    pub async fn list(
        &self,
        caller: &Caller,
        query: &api::NotificationQuery,
    ) -> Result<api::Notifications, RequestError> {
        let (uid, after) = (caller.owner().uid, query.after);
        let read = self.ledger.read(move |records| {
            let last = records.last_notice(ago(DELAY))?;
            Ok((records.notices(after.unwrap_or(last), last, Some(uid))?, last))
        });
        let (notices, last) = read.await?;
        let next = notices.get(PAGE - 1).map_or(last, |(id, _)| *id);
        let notifications = notices.into_iter().map(|(id, notice)| view(id, notice)).collect();
        Ok(api::Notifications { notifications, next })
    }

    async fn watch_limits(self: Arc<Self>) {
        let mut given = HashSet::new();
        loop {
            let site = self.broker.clusters.snapshot();
            let seconds = 60 * u64::from(site.config.settings.notify.minutes_before_limit);
            let now = onequeue_clock::wall();
            let running = self.ledger.open_jobs(|job| seconds > 0 && job.state == State::Running);
            let mut due: Vec<_> =
                running.iter().filter_map(|job| Notice::of_near_limit(job, seconds, now)).collect();
            let all: HashSet<_> = due.iter().map(|notice| notice.once.clone()).collect();
            // The ledger takes no warning twice, even after a restart. This only spares it the commit.
            due.retain(|notice| !given.contains(&notice.once));
            let write = async {
                if due.is_empty() {
                    return Ok(());
                }
                let put = move |transaction: &mut onequeue_ledger::Transaction<'_>| {
                    due.iter().try_for_each(|notice| transaction.put_notice(notice))
                };
                self.ledger.write(put).await
            };
            if write.await.is_ok() {
                given = all;
            }
            tasks::passed();
            tokio::time::sleep(site.poll_interval()).await;
        }
    }

    async fn remove_old_once(&self) -> Result<(), LedgerError> {
        let read = self.ledger.read(|records| {
            let mut last = records.last_notice(ago(KEPT))?;
            for receiver in Receiver::ALL {
                last = last.min(records.bookmark(&receiver.bookmark())?.unwrap_or(last));
            }
            Ok(last)
        });
        match read.await? {
            0 => Ok(()),
            last => self.ledger.write(move |transaction| transaction.remove_notices(last)).await,
        }
    }

    async fn remove_old(self: Arc<Self>) {
        loop {
            self.broker.jobs.ok_or_log(self.remove_old_once().await);
            tasks::passed();
            tokio::time::sleep(Duration::from_secs(3600)).await;
        }
    }

    /// Returns how many notifications each receiver has failed to take so far.
    pub async fn undelivered(&self) -> Result<Vec<(Receiver, u64)>, LedgerError> {
        let count = |records: &onequeue_ledger::Records<'_>| {
            let of = |receiver: Receiver| Ok((receiver, records.count_retries(receiver.name())?));
            Receiver::ALL.into_iter().map(of).collect()
        };
        self.ledger.read(count).await
    }
}
