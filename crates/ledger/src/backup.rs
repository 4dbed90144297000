//! Backups. Each backup says in a table of its own when it was taken. However the file is put back,
//! the daemon that opens it therefore knows that jobs may have changed since.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rusqlite::backup::{Backup, StepResult};
use rusqlite::{Connection, OpenFlags};

pub use crate::restore::Restore;
use crate::sqlite::schema;
use crate::{LedgerError, Result};

/// The bookmark for the time of the last backup.
pub const LAST_BACKUP: &str = "last-backup";
const PAGES_AT_A_TIME: i32 = 256;

/// Copies the database into a new file, and calls `between` to do other work between the pieces.
/// That work's changes go into the backup too.
pub(crate) fn copy(source: &Connection, to: &Path, between: &dyn Fn()) -> Result<()> {
    schema::create_private(to)?;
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
    mark(&target, onequeue_clock::wall())
}

pub(crate) fn mark(copy: &Connection, taken_at: Timestamp) -> Result<()> {
    let sql = "CREATE TABLE backup AS SELECT ? AS taken_at, 0 AS restores, 0 AS replaced_id";
    Ok(copy.execute(sql, [taken_at.as_second()]).map(drop)?)
}

pub(crate) fn taken_at(connection: &Connection) -> Result<Option<Timestamp>> {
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

pub(crate) fn beside(path: &Path, ending: impl AsRef<OsStr>) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

/// Copies a backup to a draft beside the ledger, and notes in it where its ids must go on.
pub(crate) fn stage(backup: &mut File, ledger: &Path, last_id: u64) -> Result<PathBuf> {
    let draft = beside(ledger, ".new");
    let mut file = schema::create_private(&draft)?;
    std::io::copy(backup, &mut file)?;
    // An earlier restore may have been of this backup too, and have gone on from the same id.
    let mut counter =
        File::options().append(true).create(true).open(beside(ledger, ".restores"))?;
    let restores = counter.metadata()?.len();
    counter.write_all(b"\n")?;
    counter.sync_all()?;
    let sql = "UPDATE backup SET restores = ?, replaced_id = ?";
    Connection::open(&draft)?.execute(sql, [restores, last_id])?;
    file.sync_all()?;
    Ok(draft)
}

/// Returns a name for the ledger that a restore replaces.
pub(crate) fn aside(ledger: &Path) -> PathBuf {
    beside(ledger, format!(".replaced-{}", onequeue_clock::wall().as_millisecond()))
}

/// Puts a backup in a ledger's place. Returns where the replaced ledger has gone, if there was one.
/// The caller must hold the ledger's [`crate::Ownership`].
pub fn put_back(backup: &mut File, ledger: &Path) -> Result<Option<PathBuf>> {
    let last_id = |connection: Connection| {
        connection.query_row("SELECT id FROM last_id", [], |row| row.get(0)).ok()
    };
    let draft = stage(backup, ledger, read_only(ledger).ok().and_then(last_id).unwrap_or(0))?;
    let aside = ledger.exists().then(|| aside(ledger));
    // A hard link keeps the old ledger, so that there is no moment without a ledger.
    aside.iter().try_for_each(|aside| fs::hard_link(ledger, aside))?;
    // SQLite would play the old ledger's journal into the new one.
    let journal = beside(ledger, "-journal");
    match &aside {
        _ if !journal.exists() => {}
        Some(aside) => fs::rename(journal, beside(aside, "-journal"))?,
        None => fs::remove_file(journal)?,
    }
    rename_durably(&draft, ledger).map(|()| aside)
}

/// Gives a file its name once it is on disk, and makes that name last.
pub fn rename_durably(from: &Path, to: &Path) -> Result<()> {
    File::open(from)?.sync_all()?;
    fs::rename(from, to)?;
    Ok(File::open(to.parent().unwrap_or(to))?.sync_all()?)
}
