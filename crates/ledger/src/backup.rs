//! Backups. Each backup says in a table of its own when it was taken. However the file is put back,
//! the daemon that opens it therefore knows that jobs may have changed since.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::ops::RangeInclusive;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use onequeue_model::restore;
use rusqlite::backup::{Backup, StepResult};
use rusqlite::{Connection, OpenFlags};
use serde::{Deserialize, Serialize};

use crate::{LedgerError, Records, Result, Transaction, schema};

const RESTORES: &str = "restores";
const PAGES_AT_A_TIME: i32 = 256;
/// Ids are skipped for the jobs that may have come since a backup: a fixed number, and a number for
/// each second of the backup's age.
const IDS_SKIPPED: (u64, u64) = (10_000_000, 10);

/// Copies the database into an empty file, and calls `between` to do other work between the pieces.
/// That work's changes go into the backup too.
pub(crate) fn copy(source: &Connection, to: &Path, mut between: impl FnMut()) -> Result<()> {
    let mut target = Connection::open(to)?;
    // The file is new, and is synced once it is whole.
    target.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")?;
    let backup = Backup::new(source, &mut target)?;
    loop {
        match backup.step(PAGES_AT_A_TIME)? {
            StepResult::Done => break,
            StepResult::More => between(),
            _ => return Err(LedgerError::Io("another process has it locked".to_owned())),
        }
    }
    drop(backup);
    let sql = "CREATE TABLE backup AS SELECT ? AS taken_at, 0 AS restores, 0 AS replaced_id";
    Ok(target.execute(sql, [onequeue_clock::wall().as_second()]).map(drop)?)
}

fn taken_at(connection: &Connection) -> Result<Option<Timestamp>> {
    if !connection.table_exists(None, "backup")? {
        return Ok(None);
    }
    let second = connection.query_row("SELECT taken_at FROM backup", [], |row| row.get(0))?;
    Ok(Some(Timestamp::from_second(second).unwrap_or_default()))
}

fn read_only(path: &Path) -> Result<Connection> {
    Ok(Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?)
}

/// Checks the whole of a backup. Returns its time, or `None` if the file is a ledger but no backup.
pub fn verify(path: &Path) -> Result<Option<Timestamp>> {
    let connection = read_only(path)?;
    schema::check_version(&connection)?;
    let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if verdict != "ok" {
        return Err(LedgerError::Damaged(verdict.replace('\n', " ")));
    }
    taken_at(&connection)
}

fn beside(path: &Path, ending: impl AsRef<OsStr>) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

/// Puts a backup in a ledger's place. Returns where the replaced ledger has gone, if there was one.
/// The caller must hold the ledger's [`crate::Ownership`].
pub fn put_back(backup: &Path, ledger: &Path) -> Result<Option<PathBuf>> {
    let draft = beside(ledger, ".new");
    let directory = ledger.parent().unwrap_or(ledger);
    let mut file = schema::create_private(&draft)?;
    std::io::copy(&mut File::open(backup)?, &mut file)?;
    // In site mode root does this, on behalf of the daemon's user.
    let owner = directory.metadata()?;
    if file.metadata()?.uid() != owner.uid() {
        fchown(&file, Some(owner.uid()), Some(owner.gid()))?;
    }
    let last_id = |connection: Connection| {
        connection.query_row("SELECT id FROM last_id", [], |row| row.get(0)).ok()
    };
    let last_id: u64 = read_only(ledger).ok().and_then(last_id).unwrap_or(0);
    // An earlier restore may have been of this backup too, and have gone on from the same id.
    let mut counter =
        File::options().append(true).create(true).open(beside(ledger, ".restores"))?;
    let restores = counter.metadata()?.len();
    counter.write_all(b"\n")?;
    counter.sync_all()?;
    let sql = "UPDATE backup SET restores = ?, replaced_id = ?";
    Connection::open(&draft)?.execute(sql, [restores, last_id])?;
    file.sync_all()?;

    let aside = beside(ledger, format!(".replaced-{}", onequeue_clock::wall().as_millisecond()));
    let aside = ledger.exists().then_some(aside);
    // A hard link keeps the old ledger, so that there is no moment without a ledger.
    aside.iter().try_for_each(|aside| fs::hard_link(ledger, aside))?;
    // SQLite would play the old ledger's journal into the new one.
    let journal = beside(ledger, "-journal");
    match &aside {
        _ if !journal.exists() => {}
        Some(aside) => fs::rename(journal, beside(aside, "-journal"))?,
        None => fs::remove_file(journal)?,
    }
    fs::rename(draft, ledger)?;
    File::open(directory)?.sync_all()?;
    Ok(aside)
}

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

impl Transaction<'_> {
    /// Marks a plain copy of a ledger as a backup that was taken at its last event.
    pub(crate) fn mark_as_backup(&mut self) -> Result<()> {
        let sql = "CREATE TABLE IF NOT EXISTS backup AS
                   SELECT coalesce(max(at_ms) / 1000, ?) AS taken_at, 0 AS restores, 0 AS replaced_id
                   FROM events";
        Ok(self.records.0.execute(sql, [onequeue_clock::wall().as_second()]).map(drop)?)
    }

    /// Turns the database into a working ledger, if it is a backup.
    pub(crate) fn take_up_backup(&mut self, first_id: u64) -> Result<()> {
        let connection = self.records.0;
        let Some(taken_at) = taken_at(connection)? else { return Ok(()) };
        let seconds =
            onequeue_clock::wall().duration_since(taken_at).as_secs().try_into().unwrap_or(0_u64);
        let skipped = IDS_SKIPPED.0 + IDS_SKIPPED.1 * seconds;
        let last_known_id = self.records.last_id()?;
        let sql =
            "UPDATE last_id SET id = max(max(id, ?) + restores * ?, replaced_id) + ? FROM backup";
        connection.execute(sql, [first_id, IDS_SKIPPED.0, skipped])?;
        let skipped_ids = last_known_id + 1..=self.records.last_id()?;
        let mut restores = self.records.restores()?;
        restores.push(Restore { taken_at, restored_at: onequeue_clock::wall(), skipped_ids });
        self.put_bookmark(RESTORES, &restores)?;
        // Any API token or sign-in may have been revoked since the backup.
        connection.execute_batch("DELETE FROM passes; DELETE FROM sign_ins; DROP TABLE backup")?;
        for job in self.records.open()? {
            self.update(job.id, |job, now| ((), restore::mark(job, taken_at, now)))?;
        }
        Ok(())
    }
}
