//! The statements by which daemons find each other and choose a leader. `model::election` decides
//! when each is due.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use onequeue_clock::Lease;
use onequeue_model::election::Leader;
use tokio_postgres::Client;
use tokio_postgres::types::Type;

use super::last_seen::{Commit, LastSeen};
use super::{Address, Term, schema, writer_name};
use crate::sqlite::schema::FORMAT;
use crate::{LedgerError, Result};

/// An epoch that is later than any before it, also if the server's clock has been stepped back.
pub(crate) const NEXT_EPOCH: &str =
    "greatest((extract(epoch FROM clock_timestamp()) * 1000)::bigint,
    (SELECT max(epoch) + 1 FROM terms), (SELECT complete_since FROM ledger))";

#[derive(Clone, Debug)]
pub struct Daemon {
    pub id: String,
    /// What the daemon says of itself.
    pub card: String,
    /// The time since its last heartbeat, by the server's clock.
    pub silent_for: Duration,
}

/// What one heartbeat found.
#[derive(Clone, Debug, Default)]
pub struct Roll {
    pub daemons: Vec<Daemon>,
    pub leader: Option<Leader>,
    /// Why this daemon cannot lead.
    pub obstacle: Option<LedgerError>,
    /// The database has lost commits, which only a leader that is starting can deal with.
    pub has_gap: bool,
    pub replication: Replication,
}

/// What a commit has reached when the server acknowledges it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Replication {
    pub has_fsync: bool,
    pub has_replica: bool,
    pub is_synchronous: bool,
}

/// One daemon's part in the election. After an error or a timeout, call [`Self::disconnect`].
pub struct Election {
    address: Address,
    daemon: String,
    card: String,
    client: Option<Client>,
    last_seen: Arc<LastSeen>,
}

impl Election {
    /// `file` keeps the last commit that this daemon has seen.
    pub fn new(address: Address, daemon: String, card: String, file: &Path) -> Self {
        Self { address, daemon, card, client: None, last_seen: Arc::new(LastSeen::open(file)) }
    }

    pub fn disconnect(&mut self) {
        self.client = None;
    }

    /// Does nothing if the daemon is connected.
    pub async fn connect(&mut self) -> Result<()> {
        if self.client.is_none() {
            let client = self.address.connect(&format!("onequeue {}", self.daemon)).await?;
            schema::join(&client).await?;
            // A daemon that is frozen in the middle of a takeover must not hold up the others.
            client
                .batch_execute(
                    "SET idle_in_transaction_session_timeout = '2s'; SET lock_timeout = '2s'",
                )
                .await?;
            client
                .batch_execute("DELETE FROM daemons WHERE seen_at < now() - interval '7 days'")
                .await?;
            self.client = Some(client);
        }
        Ok(())
    }

    fn client(&self) -> Result<&Client> {
        self.client
            .as_ref()
            .ok_or_else(|| LedgerError::Disconnected("there is no connection".to_owned()))
    }

    /// Shows that this daemon is alive, and only then looks who leads. A takeover locks the leader's
    /// row, so it either sees this heartbeat or is seen by it.
    pub async fn heartbeat(&self) -> Result<Roll> {
        let client = self.client()?;
        let sql = "INSERT INTO daemons (id, card) VALUES ($1, $2) ON CONFLICT (id)
                   DO UPDATE SET heartbeats = daemons.heartbeats + 1, seen_at = clock_timestamp(), card = $2";
        client.query_typed(sql, &[(&self.daemon, Type::TEXT), (&self.card, Type::TEXT)]).await?;

        let seen = self.last_seen.get();
        let sql = "UPDATE ledger SET has_gap = true WHERE NOT has_gap AND $1 >= complete_since
                   AND NOT EXISTS (SELECT FROM terms WHERE epoch = $1 AND commits >= $2)";
        client.query_typed(sql, &[(&seen.epoch, Type::INT8), (&seen.number, Type::INT8)]).await?;

        let sql = "SELECT format, has_gap, is_moved, epoch, commits, daemon, heartbeats,
                       current_setting('fsync')::bool, EXISTS (SELECT FROM pg_stat_replication),
                       current_setting('synchronous_standby_names') <> ''
                   FROM ledger LEFT JOIN terms ON NOT is_over LEFT JOIN daemons ON id = daemon";
        let state = client.query_typed_one(sql, &[]).await?;
        let mut leader = None;
        if let Some(epoch) = state.try_get(3)? {
            self.last_seen.record(Commit { epoch, number: state.try_get(4)? });
            leader =
                Some(Leader { epoch, daemon: state.try_get(5)?, heartbeats: state.try_get(6)? });
        }
        let is_too_new =
            usize::try_from(state.try_get::<_, i64>(0)?).is_ok_and(|format| format > FORMAT);
        let moved = state.try_get::<_, bool>(2)?.then_some(LedgerError::MovedToFile);

        let sql = "SELECT id, card, extract(epoch FROM clock_timestamp() - seen_at)::float8 FROM daemons ORDER BY id";
        let mut daemons = Vec::new();
        for row in client.query_typed(sql, &[]).await? {
            let silent_for = Duration::try_from_secs_f64(row.try_get(2)?).unwrap_or_default();
            daemons.push(Daemon { id: row.try_get(0)?, card: row.try_get(1)?, silent_for });
        }
        Ok(Roll {
            daemons,
            leader,
            obstacle: moved.or(is_too_new.then_some(LedgerError::TooNew)),
            has_gap: state.try_get(1)?,
            replication: Replication {
                has_fsync: state.try_get(7)?,
                has_replica: state.try_get(8)?,
                is_synchronous: state.try_get(9)?,
            },
        })
    }

    /// Begins a term, unless the leader is no longer as `last` was seen. The lease must count from
    /// before this call.
    pub async fn take_over(&self, last: Option<&Leader>, lease: Lease) -> Result<Option<Term>> {
        let client = self.client()?;
        client.batch_execute("BEGIN").await?;
        if let Some(Leader { epoch, daemon, heartbeats }) = last {
            let sql = "SELECT heartbeats FROM daemons WHERE id = $1 FOR UPDATE";
            let row = client.query_typed_opt(sql, &[(daemon, Type::TEXT)]).await?;
            if row.map(|row| row.try_get(0)).transpose()? != *heartbeats {
                return Ok(client.batch_execute("ROLLBACK").await.map(|()| None)?);
            }
            // A leader that was frozen in the middle of a transaction still has its locks.
            let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                       WHERE datname = current_database() AND usename = session_user AND application_name = $1";
            client.query_typed(sql, &[(&writer_name(daemon), Type::TEXT)]).await?;
            client
                .query_typed(
                    "UPDATE terms SET is_over = true WHERE epoch = $1",
                    &[(epoch, Type::INT8)],
                )
                .await?;
        }
        // The index that allows one leader decides between daemons that try at the same time.
        let sql = format!(
            "INSERT INTO terms (epoch, daemon) SELECT {NEXT_EPOCH}, $1 ON CONFLICT DO NOTHING RETURNING epoch"
        );
        let won = client.query_typed_opt(&sql, &[(&self.daemon, Type::TEXT)]).await?;
        client.batch_execute("COMMIT").await?;
        Ok(won.map(|row| row.try_get(0)).transpose()?.map(|epoch| Term {
            epoch,
            lease,
            address: self.address.clone(),
            daemon: self.daemon.clone(),
            last_seen: Arc::clone(&self.last_seen),
        }))
    }

    /// Ends this daemon's term, if it has one, so that another can take over at once.
    pub async fn resign(&self) -> Result<()> {
        let sql = "UPDATE terms SET is_over = true WHERE daemon = $1 AND NOT is_over";
        Ok(self.client()?.query_typed(sql, &[(&self.daemon, Type::TEXT)]).await.map(drop)?)
    }

    /// Resigns, and takes this daemon off the list.
    pub async fn leave(&self) -> Result<()> {
        // A takeover may have been cut short.
        self.client()?.batch_execute("BEGIN; ROLLBACK").await?;
        self.resign().await?;
        let sql = "DELETE FROM daemons WHERE id = $1";
        Ok(self.client()?.query_typed(sql, &[(&self.daemon, Type::TEXT)]).await.map(drop)?)
    }
}
