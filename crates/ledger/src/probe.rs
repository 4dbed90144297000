//! Finds out whether a submit could be stored now.
//!
//! The last write says little: a small change still fits in the ledger's file on a full disk.

use std::io::Write;
use std::path::Path;

use crate::{Result, Transaction, schema};

/// Room for a usual job's record, script and environment.
const PROBE_BYTES: usize = 256 << 10;

/// Writes and removes a file beside the ledger, which meets quotas and read-only mounts too.
pub(crate) fn write_beside(ledger: &Path) -> Result<()> {
    let path = ledger.with_added_extension("probe");
    let mut file = schema::create_private(&path)?;
    let written = file.write_all(&vec![0; PROBE_BYTES]).and_then(|()| file.sync_data());
    drop(file);
    Ok(written.and(std::fs::remove_file(path))?)
}

impl Transaction<'_> {
    /// Makes the commit write `PROBE_BYTES` to the ledger itself, without changing any record.
    pub(crate) fn write_filler(&self) -> Result<()> {
        Ok(self.records.0.execute_batch(&format!(
            "CREATE TABLE probe AS SELECT zeroblob({PROBE_BYTES}); DROP TABLE probe"
        ))?)
    }
}
