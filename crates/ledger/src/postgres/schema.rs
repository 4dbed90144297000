//! Makes the tables, and brings them to the current format.

use tokio_postgres::Client;

use super::Session;
use crate::sql::{Sql, values};
use crate::sqlite::schema::FORMAT;
use crate::{LedgerError, Result};

/// Each migration, with the format that it leads to. This list only ever grows.
const MIGRATIONS: [(usize, &str); 1] =
    [(10, include_str!("../../migrations/postgres/10-initial.sql"))];

/// The advisory lock that each daemon shares for as long as it is connected, and that a restore or a
/// move needs for itself. The number spells "onequeue".
pub(crate) const IN_USE: i64 = i64::from_be_bytes(*b"onequeue");

/// Returns the statements that make the tables of the election, if they are missing.
pub(crate) fn election_tables() -> String {
    let tables = include_str!("../../migrations/postgres/election.sql");
    format!(
        "DO $make$ BEGIN
             IF current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII') THEN
                 RAISE 'its encoding is %, and must be UTF8', current_setting('server_encoding');
             END IF;
             PERFORM pg_advisory_xact_lock({IN_USE} + 1);
             IF to_regclass('terms') IS NULL THEN {tables} END IF;
         END $make$"
    )
}

/// Prepares a new connection of a daemon's. This waits while a restore or a move is under way.
pub(super) async fn join(client: &Client) -> Result<()> {
    client.batch_execute(&format!("SELECT pg_advisory_lock_shared({IN_USE})")).await?;
    Ok(client.batch_execute(&election_tables()).await?)
}

/// The caller must have begun a transaction.
pub(crate) fn migrate(session: &Session) -> Result<()> {
    let database: &dyn Sql = session;
    let found: usize = database.one("SELECT format FROM ledger", &[])?;
    if found > FORMAT {
        return Err(LedgerError::TooNew);
    }
    for (format, sql) in MIGRATIONS.into_iter().filter(|(format, _)| *format > found) {
        session.batch(sql)?;
        database.run("UPDATE ledger SET format = ?1", values![format])?;
    }
    Ok(())
}
