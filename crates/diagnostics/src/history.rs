//! Keeps each cluster's chronicle up to date from its surveys, and in the ledger.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use onequeue_broker::clusters::Cluster;
use onequeue_broker::tasks;
use onequeue_config::Scheduler;
use onequeue_doctor::{Chronicle, Snapshot};
use onequeue_ledger::LedgerError;
use onequeue_slurm_syntax::conf::Conf;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Doctor;

/// How often the settings are read, and the chronicle stored, while no node changes its size.
const REFRESH_EVERY: Duration = Duration::from_secs(300);

pub(crate) type Shared = Arc<Mutex<Chronicle>>;

/// Those that have been read from the ledger.
#[derive(Default)]
pub(crate) struct Chronicles(Mutex<HashMap<String, Shared>>);

impl Doctor {
    pub(crate) async fn chronicle(&self, name: &str) -> Result<Shared, LedgerError> {
        if let Some(known) = self.histories.0.lock().get(name) {
            return Ok(Arc::clone(known));
        }
        let cluster = name.to_owned();
        let stored =
            self.broker.jobs.ledger.read(move |records| records.chronicle(&cluster)).await?;
        let new = || Arc::new(Mutex::new(stored.unwrap_or_default()));
        Ok(Arc::clone(self.histories.0.lock().entry(name.to_owned()).or_insert_with(new)))
    }

    /// A failure loses nothing, since the next time stores all of it.
    pub(crate) async fn store_chronicle(&self, name: &str, chronicle: &Shared) {
        let (name, chronicle) = (name.to_owned(), Arc::clone(chronicle));
        let write = self
            .broker
            .jobs
            .ledger
            .write(move |transaction| transaction.put_chronicle(&name, &*chronicle.lock()));
        let _ = write.await;
    }

    pub(crate) async fn local_conf(&self, scheduler: &Scheduler) -> Option<Conf> {
        let Scheduler::Local(settings) = scheduler else { return None };
        let (settings, paths) = (settings.clone(), self.broker.clusters.paths.clone());
        tokio::task::spawn_blocking(move || settings.read(&paths)?.ok()).await.ok()?
    }

    pub(crate) async fn keep_chronicle(self: Arc<Self>, cluster: Arc<Cluster>) {
        let Cluster { name, access, adapter, .. } = &*cluster;
        let (mut news, mut last, mut refreshed) =
            (self.broker.clusters.loads.news.subscribe(), None, None::<Instant>);
        loop {
            let layout = self.broker.clusters.loads.layout(name).filter(|layout| {
                !layout.nodes.is_empty()
                    && !last.as_ref().is_some_and(|last| Arc::ptr_eq(last, layout))
            });
            if let Some(layout) = layout
                && let Ok(chronicle) = self.chronicle(name).await
            {
                let is_news = chronicle.lock().observe_nodes(&layout, onequeue_clock::wall());
                if is_news || refreshed.is_none_or(|at| at.elapsed() > REFRESH_EVERY) {
                    // The sizes are stored first, in case the daemon is stopped soon after its start.
                    self.store_chronicle(name, &chronicle).await;
                    let snapshot = match self.local_conf(&access.scheduler).await {
                        Some(conf) => Snapshot::of_file(Some(&conf)),
                        None => match adapter.diagnostics() {
                            Some(diagnostics) => diagnostics.settings().await,
                            None => Snapshot::default(),
                        },
                    };
                    chronicle.lock().observe_settings(snapshot, onequeue_clock::wall());
                    self.store_chronicle(name, &chronicle).await;
                    refreshed = Some(Instant::now());
                }
                last = Some(layout);
            }
            tasks::passed();
            if news.changed().await.is_err() {
                return;
            }
        }
    }
}
