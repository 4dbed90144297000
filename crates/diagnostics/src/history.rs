//! Records how each cluster's node sizes and settings change over time, and stores that history in
//! the ledger.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use onequeue_broker::clusters::Cluster;
use onequeue_broker::tasks;
use onequeue_config::Scheduler;
use onequeue_doctor::evidence::ClusterEvidence;
use onequeue_doctor::{ClusterHistory, Snapshot};
use onequeue_ledger::LedgerError;
use onequeue_slurm_syntax::conf::Conf;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Doctor;

/// How often the settings are read and the history is stored, while no node changes its size.
const REFRESH_EVERY: Duration = Duration::from_secs(300);

type SharedHistory = Arc<Mutex<ClusterHistory>>;

/// The histories that have been read from the ledger, by cluster.
#[derive(Default)]
pub(crate) struct Histories(Mutex<HashMap<String, SharedHistory>>);

impl Doctor {
    async fn history(&self, name: &str) -> Result<SharedHistory, LedgerError> {
        if let Some(loaded) = self.histories.0.lock().get(name) {
            return Ok(Arc::clone(loaded));
        }
        let cluster = name.to_owned();
        let stored =
            self.broker.jobs.ledger.read(move |records| records.config_history(&cluster)).await?;
        let new = || Arc::new(Mutex::new(stored.unwrap_or_default()));
        Ok(Arc::clone(self.histories.0.lock().entry(name.to_owned()).or_insert_with(new)))
    }

    /// A failed write is ignored. It loses nothing, since each write stores the whole history.
    async fn store_history(&self, name: &str, history: &SharedHistory) {
        let name = name.to_owned();
        let history = Arc::clone(history);
        let ledger = &self.broker.jobs.ledger;
        let write = ledger
            .write(move |transaction| transaction.put_config_history(&name, &*history.lock()));
        let _ = write.await;
    }

    /// Puts the cluster's history into `case`, with what this run has seen added. The addition is
    /// kept only if the cluster was queried as the user that polls it.
    pub(crate) async fn add_history(&self, case: &mut ClusterEvidence, as_poller: bool) {
        let Ok(answer) = &case.answer else { return };
        let Ok(shared) = self.history(&case.name).await else { return };
        let history = if as_poller { shared } else { Arc::new(Mutex::new(shared.lock().clone())) };
        let settings = match &case.slurm {
            Some(slurm) => Snapshot::of(slurm),
            None => Snapshot::of_file(case.local_conf.as_ref()),
        };
        case.history = {
            let mut history = history.lock();
            let now = onequeue_clock::wall();
            history.observe_nodes(&answer.layout, now);
            history.observe_settings(settings, now);
            history.clone()
        };
        if as_poller {
            self.store_history(&case.name, &history).await;
        }
    }

    /// Reads the `slurm.conf` of a `local` cluster, if it has a valid one.
    pub(crate) async fn local_conf(&self, scheduler: &Scheduler) -> Option<Conf> {
        let settings = scheduler.embedded()?;
        let settings = settings.clone();
        let paths = self.broker.clusters.paths.clone();
        tokio::task::spawn_blocking(move || settings.read(&paths)?.ok()).await.ok()?
    }

    /// The task that adds to a cluster's history each time that its nodes have been polled.
    pub(crate) async fn record_history(self: Arc<Self>, cluster: Arc<Cluster>) {
        let Cluster { name, access, adapter, .. } = &*cluster;
        let mut load_changes = self.broker.clusters.loads.polled.subscribe();
        let mut last_layout = None;
        let mut refreshed_at: Option<Instant> = None;
        loop {
            let new_layout = self.broker.clusters.loads.layout(name).filter(|layout| {
                !layout.nodes.is_empty()
                    && !last_layout.as_ref().is_some_and(|last| Arc::ptr_eq(last, layout))
            });
            if let Some(layout) = new_layout
                && let Ok(history) = self.history(name).await
            {
                let has_changed = history.lock().observe_nodes(&layout, onequeue_clock::wall());
                if has_changed || refreshed_at.is_none_or(|at| at.elapsed() > REFRESH_EVERY) {
                    // The sizes are stored first, in case the daemon is stopped soon after its
                    // start.
                    self.store_history(name, &history).await;
                    let settings = match self.local_conf(&access.scheduler).await {
                        Some(conf) => Snapshot::of_file(Some(&conf)),
                        None => match adapter.diagnostics() {
                            Some(diagnostics) => diagnostics.settings().await,
                            None => Snapshot::default(),
                        },
                    };
                    history.lock().observe_settings(settings, onequeue_clock::wall());
                    self.store_history(name, &history).await;
                    refreshed_at = Some(Instant::now());
                }
                last_layout = Some(layout);
            }
            tasks::passed();
            if load_changes.changed().await.is_err() {
                return;
            }
        }
    }
}
