//! Reads what jobs used from the clusters' accounting, and reports on many jobs at once.
//!
//! The ledger stores each run as it ends, with the wrapper's measurements. The tasks here only add to
//! that, so a slow or broken accounting delays no outcome.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod collect;
mod expire;
mod import;
mod records;
mod report;
mod site_files;
mod standing;

use std::collections::HashMap;
use std::sync::Arc;

use onequeue_broker::Broker;
use onequeue_broker::clusters::OnDemand;
use onequeue_ledger::Ledger;
use onequeue_model::usage::Share;
use parking_lot::Mutex;

use self::import::Progress;
pub use self::report::Waster;
use self::site_files::{Kind, SiteFile};

pub struct Usage {
    broker: Arc<Broker>,
    ledger: Ledger,
    /// How the import of each cluster's accounting stands, by the cluster's name.
    imports: Mutex<HashMap<String, Progress>>,
    /// The key is the cluster's name, and the uid that asks unless that is the poller's.
    shares: OnDemand<(String, Option<u32>), Vec<Share>>,
    /// The key has the file's path or URL.
    files: OnDemand<(Kind, String), SiteFile>,
}

impl Usage {
    pub fn start(broker: &Arc<Broker>) -> Arc<Self> {
        let usage = Arc::new(Self {
            broker: Arc::clone(broker),
            ledger: broker.jobs.ledger.clone(),
            imports: Mutex::default(),
            shares: OnDemand::default(),
            files: OnDemand::default(),
        });
        let this = Arc::clone(&usage);
        broker.clusters.on_each_start(move |cluster| {
            let clusters = &this.broker.clusters;
            cluster.spawn(clusters.supervised("usage-collector", &this, cluster, Self::collect));
            cluster.spawn(clusters.supervised("usage-importer", &this, cluster, Self::import));
        });
        broker.clusters.tasks.spawn("usage-retention", &usage, Self::keep_runs_current);
        usage
    }
}
