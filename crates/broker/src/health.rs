//! Whether the daemon can do its work: the ledger can be written, and no background task is failing.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use onequeue_ledger::LedgerError;
use onequeue_model::Problem;

use crate::{Broker, TaskStatus};

/// Anybody may ask for the daemon's health, so one probe of the disk answers for this long.
const PROBE_LASTS: Duration = Duration::from_secs(1);
const PROBE_WAIT: Duration = Duration::from_secs(10);

/// When the last probe of the ledger's disk ended, and its result.
#[derive(Default)]
pub(crate) struct LastProbe(tokio::sync::Mutex<Option<(Instant, Result<(), LedgerError>)>>);

impl Broker {
    /// Why changes cannot be stored, if they cannot. It tries a write, so the answer is right even
    /// while nobody submits.
    pub async fn ledger_trouble(&self) -> Option<Problem> {
        let mut last = self.last_probe.0.lock().await;
        let stands = |(at, result): &(Instant, Result<(), LedgerError>)| {
            at.elapsed() < PROBE_LASTS && (result.is_err() || !self.ledger.has_failed())
        };
        let result = match last.clone().filter(stands) {
            Some((_, result)) => result,
            None => {
                let probe = tokio::time::timeout(PROBE_WAIT, self.ledger.probe()).await;
                let silent = || format!("a write has not ended in {} s", PROBE_WAIT.as_secs());
                let result = probe.unwrap_or_else(|_| Err(LedgerError::Io(silent())));
                *last = Some((Instant::now(), result.clone()));
                result
            }
        };
        result.err().map(|error| Problem {
            message: format!("{error}; until it can be, the jobs' states may be out of date"),
            ..error.into()
        })
    }

    /// A silent cluster does not count: it is no fault of the daemon's.
    pub async fn trouble(&self) -> Option<Problem> {
        self.ledger_trouble().await.or_else(|| self.tasks.trouble())
    }

    /// The same, but cheap enough for every command: it probes the disk only after a failed write.
    pub async fn known_trouble(&self) -> Option<Problem> {
        if self.ledger.has_failed() { self.trouble().await } else { self.tasks.trouble() }
    }

    /// By the task's name and its cluster, which is empty for a task that serves all clusters.
    pub fn task_statuses(&self) -> BTreeMap<(&'static str, String), TaskStatus> {
        self.tasks.statuses()
    }
}
