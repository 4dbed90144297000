//! Turns a database that lacks its last commits into a working ledger. It may be a backup that was put
//! back, an earlier copy of the file, or a replica that took over too early.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use onequeue_model::restore;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::open::OpenJobs;
use crate::sql::{Sql, values};
use crate::store::Store;
use crate::{Records, Result, Transaction};

/// Ids are skipped for the jobs that may have come since a backup: a fixed number, and a number for
/// each second of the backup's age.
const IDS_SKIPPED: (u64, u64) = (10_000_000, 10);

const RESTORES: &str = "restores";

/// A restore that this ledger has been through.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restore {
    pub taken_at: Timestamp,
    pub restored_at: Timestamp,
    /// The ids that jobs may have been given between those two times.
    pub skipped_ids: RangeInclusive<u64>,
}

impl Records<'_> {
    /// Returns the restores, oldest first.
    pub fn restores(&self) -> Result<Vec<Restore>> {
        Ok(self.bookmark(RESTORES)?.unwrap_or_default())
    }
}

pub(crate) struct EarlierCopy {
    pub taken_at: Timestamp,
    /// How many restores came before this one. Each may have been of the same backup.
    pub restores: u64,
    /// The last id of the ledger that the copy replaces, if that is known.
    pub replaced_id: u64,
}

impl EarlierCopy {
    /// Describes a copy that does not say when it was taken, by the time of its last event.
    pub fn unmarked(database: &dyn Sql) -> Result<Self> {
        let last = database.optional::<i64>("SELECT max(at_ms) FROM events", &[])?;
        let taken_at = last.and_then(|ms| Timestamp::from_second(ms / 1000).ok());
        Ok(Self {
            taken_at: taken_at.unwrap_or_else(onequeue_clock::wall),
            restores: 0,
            replaced_id: 0,
        })
    }
}

/// Does nothing to a database that is up to date. Otherwise ids skip from `first_id` at least.
pub(crate) fn take_up(store: &dyn Store, first_id: u64) -> Result<()> {
    let open = RwLock::<OpenJobs>::default();
    let mut transaction = Transaction::begin(store, &open);
    // The commit fails with the same error.
    let _ = transaction.try_change(|transaction| {
        store.take_earlier_copy()?.map_or(Ok(()), |copy| transaction.take_up(&copy, first_id))
    });
    transaction.commit().map(drop)
}

impl Transaction<'_> {
    fn take_up(&mut self, copy: &EarlierCopy, first_id: u64) -> Result<()> {
        let EarlierCopy { taken_at, restores, replaced_id } = *copy;
        let age =
            onequeue_clock::wall().duration_since(taken_at).as_secs().try_into().unwrap_or(0_u64);
        let last_known_id = self.records.last_id()?;
        let last_id = last_known_id.max(first_id) + restores * IDS_SKIPPED.0;
        let last_id = last_id.max(replaced_id) + IDS_SKIPPED.0 + IDS_SKIPPED.1 * age;
        self.execute("UPDATE last_id SET id = ?1", values![last_id])?;
        let mut restores = self.records.restores()?;
        restores.push(Restore {
            taken_at,
            restored_at: onequeue_clock::wall(),
            skipped_ids: last_known_id + 1..=last_id,
        });
        self.put_bookmark(RESTORES, &restores)?;
        // Any API token or sign-in may have been revoked since.
        self.execute("DELETE FROM passes", &[])?;
        self.execute("DELETE FROM sign_ins", &[])?;
        for id in self.records.0.column("SELECT id FROM jobs WHERE closed = 0 ORDER BY id", &[])? {
            self.update(id, |job, now| ((), restore::mark(job, taken_at, now)))?;
        }
        Ok(())
    }
}
