//! Looks after the daemon itself: retention, backups and health. It also sends jobs' mail.

mod backup;
mod health;
mod mail;
mod retention;

use std::sync::Arc;

use onequeue_auth::Users;
use tokio::sync::watch;

use self::health::Probes;
use crate::clusters::Clusters;
use crate::env::SharedLedger;
use crate::jobs::Jobs;

pub struct Maintenance {
    users: Arc<Users>,
    jobs: Arc<Jobs>,
    clusters: Arc<Clusters>,
    /// Held while a backup is written.
    backing_up: tokio::sync::Mutex<()>,
    probes: Probes,
    pub shared_ledger: watch::Receiver<SharedLedger>,
}

impl Maintenance {
    pub(crate) fn new(
        users: &Arc<Users>,
        jobs: &Arc<Jobs>,
        clusters: &Arc<Clusters>,
        shared_ledger: watch::Receiver<SharedLedger>,
    ) -> Self {
        Self {
            users: Arc::clone(users),
            jobs: Arc::clone(jobs),
            clusters: Arc::clone(clusters),
            backing_up: tokio::sync::Mutex::default(),
            probes: Probes::default(),
            shared_ledger,
        }
    }

    pub(crate) fn start(self: &Arc<Self>) {
        self.clusters.tasks.spawn("retention", self, Self::enforce_retention);
        self.clusters.tasks.spawn("mail", self, Self::send_mail);
    }
}
