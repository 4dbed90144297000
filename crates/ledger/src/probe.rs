//! Finds out whether a submit could be stored now.
//!
//! The last write says little: a small change still fits in the ledger's file on a full disk.

use std::io::Write;
use std::path::Path;

use crate::sqlite::schema;
use crate::{Result, Transaction};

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
    pub(crate) fn write_filler(&mut self) -> Result<()> {
        self.put_bookmark("probe", &" ".repeat(PROBE_BYTES))?;
        self.remove_bookmark("probe")
    }
}
