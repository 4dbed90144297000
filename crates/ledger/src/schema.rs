//! Opens the database and brings it to the current format.

use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rusqlite::Connection;
use rusqlite_migration::{Error, M, MigrationDefinitionError, Migrations};

use crate::LedgerError;

/// Only ever added to: a released ledger must open in every later version.
const MIGRATIONS: &[M<'_>] = &[
    M::up(include_str!("../migrations/1-initial.sql")),
    M::up(include_str!("../migrations/2-passes.sql")),
    M::up(include_str!("../migrations/3-chronicles.sql")),
    M::up(include_str!("../migrations/4-portal.sql")),
    M::up(include_str!("../migrations/5-apps.sql")),
];

pub(crate) fn open(path: &Path) -> Result<Connection, LedgerError> {
    // It holds scripts and environments. SQLite gives its journal the same mode.
    let mut private = std::fs::OpenOptions::new();
    let created = private.append(true).create(true).mode(0o600).open(path);
    drop(created.map_err(|error| LedgerError::Io(error.to_string()))?);

    let mut connection = Connection::open(path)?;
    // A write-ahead log needs shared memory, which NFS and Lustre cannot give. A rollback journal
    // is safe there, and one that is kept has room for small changes when the disk is full.
    connection.execute_batch(
        "PRAGMA journal_mode = PERSIST;
         PRAGMA journal_size_limit = 1048576;
         PRAGMA synchronous = FULL;
         PRAGMA foreign_keys = ON;
         PRAGMA secure_delete = ON;",
    )?;
    connection.set_prepared_statement_cache_capacity(32);
    Migrations::from_slice(MIGRATIONS).to_latest(&mut connection).map_err(|error| match error {
        Error::MigrationDefinition(MigrationDefinitionError::DatabaseTooFarAhead) => {
            LedgerError::TooNew
        }
        Error::RusqliteError { err, .. } => err.into(),
        other => LedgerError::Damaged(other.to_string()),
    })?;
    Ok(connection)
}
