//! Backs up the ledger while the daemon runs.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use onequeue_api as api;
use onequeue_ledger::backup::{self, LAST_BACKUP};
use onequeue_ledger::{LedgerError, Transaction};
use onequeue_model::RequestError;

use super::Maintenance;
use crate::access::Caller;

/// Verifies the draft and only then renames it, so that a file with a backup's name is always
/// complete.
fn finish(draft: &Path, file: &Path) -> Result<api::Backup, LedgerError> {
    let taken_at = backup::verify(draft)?.unwrap_or_default();
    backup::rename_durably(draft, file)?;
    Ok(api::Backup { file: file.display().to_string(), bytes: file.metadata()?.len(), taken_at })
}

impl Maintenance {
    pub async fn back_up(self: &Arc<Self>, caller: &Caller) -> Result<api::Backup, RequestError> {
        caller.must_be_admin("back up the ledger")?;
        let this = Arc::clone(self);
        // This runs as its own task, so that a caller who disconnects does not cut it short.
        let work = tokio::spawn(async move {
            let _alone = this.backing_up.lock().await;
            let state = &this.clusters.paths.state;
            let name = onequeue_clock::wall().strftime("backup-%Y%m%dT%H%M%S%.3fZ.db").to_string();
            let draft = state.join("backup.part");
            let file = state.join(name);
            let copied = this.jobs.ledger.back_up(draft.clone()).await;
            let rest = move || {
                let made = copied.and_then(|()| finish(&draft, &file));
                made.inspect_err(|_| drop(fs::remove_file(draft)))
            };
            let backup = tokio::task::spawn_blocking(rest).await.or(Err(LedgerError::Closed))??;
            let note = move |transaction: &mut Transaction<'_>| {
                transaction.put_bookmark(LAST_BACKUP, &backup.taken_at)
            };
            // The backup is good even if the ledger can take no note of it.
            let _ = this.jobs.ledger.write(note).await;
            Ok(backup)
        });
        Ok(work.await.unwrap_or(Err(LedgerError::Closed))?)
    }

    /// Returns when the last backup was taken, if there has been one.
    pub async fn last_backup(&self) -> Result<Option<Timestamp>, LedgerError> {
        self.jobs.ledger.read(|records| records.bookmark(LAST_BACKUP)).await
    }
}
