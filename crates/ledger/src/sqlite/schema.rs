//! Opens the database and brings it to the current format.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, Transaction};
use rusqlite_migration::{Error, M, Migrations};

use super::upgrade;
use crate::LedgerError;

/// The format that this version writes, in SQLite and in PostgreSQL.
pub(crate) const FORMAT: usize = 10;

/// This list only ever grows, since a released ledger must open in every later version.
fn migrations() -> [M<'static>; FORMAT] {
    [
        M::up(include_str!("../../migrations/sqlite/1-initial.sql")),
        M::up(include_str!("../../migrations/sqlite/2-passes.sql")),
        M::up(include_str!("../../migrations/sqlite/3-chronicles.sql")),
        M::up(include_str!("../../migrations/sqlite/4-portal.sql")),
        M::up(include_str!("../../migrations/sqlite/5-apps.sql")),
        M::up(include_str!("../../migrations/sqlite/6-identities.sql")),
        M::up(include_str!("../../migrations/sqlite/7-numbers.sql")),
        M::up(include_str!("../../migrations/sqlite/8-outbox.sql")),
        M::up(include_str!("../../migrations/sqlite/9-usage.sql")),
        M::up_with_hook(
            include_str!("../../migrations/sqlite/10-packing.sql"),
            |transaction: &Transaction<'_>| {
                // A hook has no other way to pass its own error on.
                let wrap =
                    |error: LedgerError| rusqlite::Error::ToSqlConversionFailure(error.into());
                Ok(upgrade::pack_records(transaction).map_err(wrap)?)
            },
        ),
    ]
}

/// A ledger holds scripts and environments. SQLite gives its journal the same mode.
pub(crate) fn create_private(path: &Path) -> std::io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

pub(crate) fn check_version(connection: &Connection) -> Result<(), LedgerError> {
    match connection.pragma_query_value(None, "user_version", |row| row.get::<_, usize>(0))? {
        0 => Err(LedgerError::Damaged("it is empty, or not Onequeue's".to_owned())),
        version if version > FORMAT => Err(LedgerError::TooNew),
        _ => Ok(()),
    }
}

pub(crate) fn open(path: &Path) -> Result<Connection, LedgerError> {
    // A new ledger gets its name only when it is complete, so that an empty file always means
    // damage.
    if !path.try_exists()? {
        let draft = path.with_added_extension("new");
        create_private(&draft)?;
        migrate(&mut Connection::open(&draft)?)?;
        std::fs::rename(draft, path)?;
    }
    let mut connection = Connection::open(path)?;
    check_version(&connection)?;
    // A write-ahead log needs shared memory, which NFS and Lustre cannot give. A rollback journal
    // is safe there, and one that is kept has room for small changes when the disk is full. With
    // the lock kept too, a commit opens and locks nothing, and no outside reader can make it fail.
    connection.execute_batch(
        "PRAGMA locking_mode = EXCLUSIVE;
         PRAGMA journal_mode = PERSIST;
         PRAGMA journal_size_limit = 1048576;
         PRAGMA synchronous = FULL;
         PRAGMA foreign_keys = ON;
         PRAGMA secure_delete = ON;",
    )?;
    // Without this, SQLite plans a statement again each time that it gets other values.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    connection.set_prepared_statement_cache_capacity(160);
    migrate(&mut connection).map(|()| connection)
}

pub(crate) fn migrate(connection: &mut Connection) -> Result<(), LedgerError> {
    Migrations::from_iter(migrations()).to_latest(connection).map_err(|error| match error {
        Error::RusqliteError { err: rusqlite::Error::ToSqlConversionFailure(error), .. } => {
            error.downcast().map_or_else(|other| LedgerError::Io(other.to_string()), |own| *own)
        }
        Error::RusqliteError { err, .. } => err.into(),
        other => LedgerError::Damaged(other.to_string()),
    })
}
