//! Notices that an earlier copy of the ledger's file has been put in its place.
//!
//! Such a copy knows nothing of the jobs that ran since, and would run them again. So the ledger
//! counts its commits that changed a job, and a file beside it repeats the count. That file is
//! written after the commit and is not synced: it can lag behind the ledger, but it is never ahead.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use rusqlite::Connection;

use crate::Result;

/// The count is kept in this field of SQLite's header, so older formats have it too, as 0. The
/// count wraps.
const FIELD: &str = "application_id";

fn of(connection: &Connection) -> Result<i32> {
    Ok(connection.pragma_query_value(None, FIELD, |row| row.get(0))?)
}

/// Counts the transaction that is open.
pub(crate) fn advance(connection: &Connection) -> Result<()> {
    Ok(connection.pragma_update(None, FIELD, of(connection)?.wrapping_add(1))?)
}

/// The file beside the ledger that repeats the count. On a full disk the file may be missing, and
/// the ledger works without it.
#[derive(Default)]
pub(crate) struct GenerationFile(Option<File>);

impl GenerationFile {
    /// A ledger that is yet to be made starts its count again.
    pub fn open(ledger: &Path) -> Self {
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600);
        options.truncate(matches!(ledger.try_exists(), Ok(false)));
        Self(options.open(ledger.with_added_extension("generation")).ok())
    }

    /// Whether the ledger has had commits that this database lacks.
    pub fn is_ahead_of(&self, connection: &Connection) -> Result<bool> {
        let mut bytes = [0; 4];
        let is_read = self.0.as_ref().is_some_and(|mut file| file.read_exact(&mut bytes).is_ok());
        Ok(is_read && i32::from_be_bytes(bytes).wrapping_sub(of(connection)?) > 0)
    }

    /// Repeats the count of a database that has no transaction open.
    pub fn record(&self, connection: &Connection) {
        if let Some((file, count)) = self.0.as_ref().zip(of(connection).ok()) {
            // After a failure the file only lags.
            let _ = file.write_all_at(&count.to_be_bytes(), 0);
        }
    }
}
