//! A ledger in PostgreSQL, which several daemons share and one of them leads.
//!
//! Each of the leader's transactions begins by counting itself in the row of its term, which fails
//! once the term is over. A takeover needs the same row, so it comes wholly before or wholly after
//! each transaction.

mod address;
mod election;
mod last_seen;
pub(crate) mod schema;
mod session;

use std::cell::Cell;
use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use onequeue_clock::Lease;
use tokio_postgres::error::{Severity, SqlState};

pub use self::address::Address;
pub(crate) use self::election::NEXT_EPOCH;
pub use self::election::{Daemon, Election, Replication, Roll};
use self::last_seen::{Commit, LastSeen};
pub(crate) use self::session::Session;
use crate::restore::EarlierCopy;
use crate::sql::{Sql, values};
use crate::store::{Done, Store};
use crate::{LedgerError, Result, transfer};

/// The server's own message leaves out its details, which can quote a record.
fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => error.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

impl From<tokio_postgres::Error> for LedgerError {
    fn from(error: tokio_postgres::Error) -> Self {
        let failed =
            error.as_db_error().filter(|error| error.parsed_severity() == Some(Severity::Error));
        match failed.map(|error| error.code()) {
            // A server that has become a replica is as good as gone.
            None | Some(&SqlState::READ_ONLY_SQL_TRANSACTION) => {
                Self::Disconnected(describe(&error))
            }
            Some(&SqlState::LOCK_NOT_AVAILABLE) => Self::Stalled,
            Some(&SqlState::DISK_FULL) => Self::Full,
            Some(&SqlState::DATA_CORRUPTED | &SqlState::INDEX_CORRUPTED) => {
                Self::Damaged(describe(&error))
            }
            Some(_) => Self::Refused(describe(&error)),
        }
    }
}

/// A daemon's time as the leader.
#[derive(Clone)]
pub struct Term {
    pub epoch: i64,
    pub lease: Lease,
    address: Address,
    daemon: String,
    last_seen: Arc<LastSeen>,
}

/// The name under which the server lists the session that a daemon writes through.
fn writer_name(daemon: &str) -> String {
    format!("onequeue writer {daemon}")
}

pub(crate) struct Postgres {
    session: Session,
    term: Term,
    /// The number of the open transaction within the term.
    commits: Cell<i64>,
}

impl Postgres {
    pub fn open(term: Term) -> Result<Self> {
        let session = Session::open(&term.address, &writer_name(&term.daemon), term.lease.clone())?;
        let store = Self { session, term, commits: Cell::default() };
        store.begin()?;
        schema::migrate(&store.session)?;
        store.commit(false).map(|()| store)
    }
}

impl Store for Postgres {
    fn sql(&self) -> &dyn Sql {
        &self.session
    }

    fn begin(&self) -> Result<()> {
        self.session.run("BEGIN", &[])?;
        let sql = "UPDATE terms SET commits = commits + 1 WHERE epoch = ?1 AND NOT is_over RETURNING commits";
        let Some(commits) = self.sql().optional(sql, values![self.term.epoch])? else {
            self.term.lease.end();
            return Err(LedgerError::Deposed);
        };
        self.commits.set(commits);
        Ok(())
    }

    fn commit(&self, _: bool) -> Result<()> {
        self.session.commit()?;
        self.term.last_seen.record(Commit { epoch: self.term.epoch, number: self.commits.get() });
        Ok(())
    }

    fn roll_back(&self) {
        self.session.roll_back();
    }

    fn take_earlier_copy(&self) -> Result<Option<EarlierCopy>> {
        let sql =
            "UPDATE ledger SET has_gap = false, complete_since = ?1 WHERE has_gap RETURNING true";
        let has_gap = self.sql().optional::<bool>(sql, values![self.term.epoch])?;
        has_gap.map(|_| EarlierCopy::unmarked(self.sql())).transpose()
    }

    fn back_up(&self, to: PathBuf, _: &dyn Fn(), done: Done) {
        let address = self.term.address.clone();
        let write = move || transfer::BackupSession::open(&address)?.write(&to);
        // If the thread cannot be started, dropping `done` gives the caller an error.
        let _ = std::thread::Builder::new().spawn(move || done(write()));
    }
}
