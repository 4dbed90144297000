//! One followed scheduler: its adapter, what it last said, and the signals between its tasks.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use onequeue_adapters::{Adapter, Runner};
use onequeue_model::{JobCopy, JobId, Poll, Token};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::drain::FalseStarts;

/// When each copy of a job was last listed.
pub(crate) type LastSeen = Vec<(Option<Token>, Timestamp)>;

pub(crate) struct Cluster {
    pub name: String,
    pub adapter: Arc<dyn Adapter>,
    pub runner: Runner,
    pub created: Instant,
    pub heard: RwLock<Heard>,
    /// For each of its open jobs. Not worth a write to the ledger.
    pub seen: RwLock<HashMap<JobId, LastSeen>>,
    /// The other clusters that have copies of its jobs.
    pub watches: RwLock<BTreeSet<String>>,
    pub false_starts: Mutex<FalseStarts>,
    /// When something last happened that makes a change likely.
    pub active_at: Mutex<Instant>,
    pub wake_poller: Notify,
    pub wake_surveyor: Notify,
    pub wake_reconciler: Notify,
    pub wake_dispatcher: Notify,
    /// Whether the result of a poll has been applied to its jobs yet.
    pub warm: watch::Sender<bool>,
    /// The time of the oldest listing that its jobs were last brought in line with.
    pub reconciled: watch::Sender<Timestamp>,
    stopped: watch::Sender<bool>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Heard {
    pub poll: Poll,
    pub last_seen: Option<Timestamp>,
    pub silent_since: Option<Timestamp>,
    /// How long its last listing took.
    pub took: Duration,
}

impl Cluster {
    pub fn new(
        name: &str,
        adapter: Arc<dyn Adapter>,
        runner: Runner,
        last_seen: Option<Timestamp>,
    ) -> Self {
        Self {
            name: name.to_owned(),
            adapter,
            runner,
            created: Instant::now(),
            heard: RwLock::new(Heard { last_seen, ..Heard::default() }),
            seen: RwLock::default(),
            watches: RwLock::default(),
            false_starts: Mutex::default(),
            wake_surveyor: Notify::new(),
            reconciled: watch::Sender::default(),
            active_at: Mutex::new(Instant::now()),
            wake_poller: Notify::new(),
            wake_reconciler: Notify::new(),
            wake_dispatcher: Notify::new(),
            warm: watch::Sender::new(false),
            stopped: watch::Sender::new(false),
        }
    }

    pub fn poll(&self) -> Poll {
        self.heard.read().poll.clone()
    }

    pub fn last_seen(&self, job: JobId, copy: &JobCopy) -> Option<Timestamp> {
        let seen = self.seen.read();
        seen.get(&job)?.iter().find(|(token, _)| *token == copy.token).map(|(_, at)| *at)
    }

    /// Polls it more often for a while.
    pub fn expect_change(&self) {
        *self.active_at.lock() = Instant::now();
        self.wake_poller.notify_one();
    }

    pub fn stop(&self) {
        self.stopped.send_replace(true);
        self.wake_dispatcher.notify_one();
    }

    pub fn is_stopped(&self) -> bool {
        *self.stopped.borrow()
    }

    /// Runs a task that may be cut off at any point, until the cluster is stopped.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut stopped = self.stopped.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                () = task => {}
                _ = stopped.wait_for(|stopped| *stopped) => {}
            }
        });
    }
}
