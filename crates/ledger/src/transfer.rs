//! Copies a whole ledger between an SQLite file and PostgreSQL, for a move, a backup or a restore.
//!
//! Each function blocks its thread, which must not be one of an asynchronous runtime. Except for a
//! backup, the caller must hold the [`crate::Ownership`] of `file`, the place of the ledger in SQLite.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use onequeue_clock::Lease;
use rusqlite::Connection;

use crate::backup::{self, beside, rename_durably};
use crate::postgres::schema::{IN_USE, election_tables};
use crate::postgres::{self, Address, NEXT_EPOCH, Session};
use crate::restore::{self, EarlierCopy};
use crate::sql::{Row, Sql, Value, values};
use crate::sqlite::{Sqlite, schema};
use crate::{LedgerError, Records, Result, bookmarks};

const ROWS_AT_A_TIME: usize = 1000;
const BYTES_AT_A_TIME: usize = 16 << 20;
/// The bookmark for a random number, which the two ends of the last move have in common.
const LAST_MOVE: &str = "last-move";
const DATABASE: &str = "the database of 'ledger.url'";

/// Returns the name that a ledger's file has after its jobs were moved to PostgreSQL.
pub fn moved_file(file: &Path) -> PathBuf {
    beside(file, ".moved")
}

/// Returns the name that the file has while it is being moved, under which no daemon opens it.
fn moving_file(file: &Path) -> PathBuf {
    beside(file, ".moving")
}

/// Whether a move of the file to PostgreSQL has been begun, and not completed.
pub fn is_moving(file: &Path) -> bool {
    moving_file(file).exists()
}

/// Whether the file's jobs are, or may be, in PostgreSQL.
pub fn has_left(file: &Path) -> bool {
    is_moving(file) || moved_file(file).exists()
}

struct Table {
    name: String,
    /// The names of the columns, quoted and separated by commas.
    columns: String,
    width: usize,
}

impl Table {
    /// Returns the ledger's tables. One that refers to another comes after it.
    fn all(file: &dyn Sql) -> Result<Vec<Self>> {
        let sql = "SELECT t.name, group_concat('\"' || c.name || '\"'), count(*)
                   FROM sqlite_schema t, pragma_table_info(t.name) c
                   WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite%' GROUP BY t.name
                   ORDER BY EXISTS (SELECT 1 FROM pragma_foreign_key_list(t.name)), t.name";
        file.rows(sql, &[], |row| {
            Ok(Self { name: row.get(0)?, columns: row.get(1)?, width: row.get(2)? })
        })
    }

    fn select(&self) -> String {
        format!("SELECT {} FROM {}", self.columns, self.name)
    }

    fn values_in<'a>(&self, row: &'a dyn Row) -> Result<Vec<Value<'a>>> {
        (0..self.width).map(|column| row.value(column)).collect()
    }
}

/// Returns each table whose ids PostgreSQL gives out, with the last of them.
fn sequences(database: &dyn Sql) -> Result<Vec<(String, i64)>> {
    let sql = "SELECT replace(sequencename, '_id_seq', '') FROM pg_sequences WHERE schemaname = current_schema()";
    // After a restart, a sequence's value is the next id until it has given one out.
    let with_last = |table: String| {
        let sql = format!("SELECT last_value - (NOT is_called)::int FROM {table}_id_seq");
        database.one(&sql, &[]).map(|last| (table, last))
    };
    database.column(sql, &[])?.into_iter().map(with_last).collect()
}

/// Writes what the session's transaction sees to a new file.
fn export(session: &Session, to: &Path) -> Result<Connection> {
    schema::create_private(to)?;
    let mut file = Connection::open(to)?;
    schema::migrate(&mut file)?;
    // The file is new, and is synced once it is whole.
    file.execute_batch(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN; DELETE FROM last_id",
    )?;
    for table in Table::all(&file)? {
        let places = vec!["?"; table.width].join(", ");
        let insert = format!("INSERT INTO {} ({}) VALUES ({places})", table.name, table.columns);
        session.each(&table.select(), &[], &mut |row| file.run(&insert, &table.values_in(row)?))?;
    }
    file.run("DELETE FROM sqlite_sequence", &[])?;
    for (table, last) in sequences(session)? {
        file.run("INSERT INTO sqlite_sequence VALUES (?1, ?2)", values![table, last])?;
    }
    file.execute_batch("COMMIT")?;
    Ok(file)
}

/// Replaces all that the database holds with the file's ledger, and commits.
fn import(file: &dyn Sql, session: &Session) -> Result<()> {
    let tables = Table::all(file)?;
    let names: Vec<&str> = tables.iter().map(|table| &*table.name).collect();
    session.batch(&format!("SET CONSTRAINTS ALL IMMEDIATE; TRUNCATE {}", names.join(", ")))?;
    for table in &tables {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        file.each(&table.select(), &[], &mut |row| {
            let values = table.values_in(row)?;
            bytes += values.iter().map(Value::size).sum::<usize>();
            rows.push(values.into_iter().map(Value::into_owned).collect());
            if rows.len() < ROWS_AT_A_TIME && bytes < BYTES_AT_A_TIME {
                return Ok(());
            }
            bytes = 0;
            session.copy_in(&table.name, &table.columns, &std::mem::take(&mut rows))
        })?;
        session.copy_in(&table.name, &table.columns, &rows)?;
    }
    for (table, _) in sequences(session)? {
        let sql = format!(
            "SELECT max(id) FROM (SELECT max(id) AS id FROM {table} UNION SELECT seq FROM sqlite_sequence WHERE name = ?1)"
        );
        let last = file.optional::<i64>(&sql, values![table])?.unwrap_or(0);
        session.batch(&format!("ALTER TABLE {table} ALTER id RESTART WITH {}", last + 1))?;
    }
    session.batch(&format!(
        "UPDATE ledger SET has_gap = false, is_moved = false, complete_since = {NEXT_EPOCH}; ANALYZE {}",
        names.join(", ")
    ))?;
    session.commit()
}

/// Begins a transaction in a database that no daemon uses, or can use until the session ends.
fn take_database(address: &Address) -> Result<Session> {
    let session = Session::open(address, "onequeue transfer", Lease::default())?;
    let database: &dyn Sql = &session;
    // The server takes a moment to notice that a daemon has stopped.
    session.batch("SET lock_timeout = '3s'")?;
    database.each("SELECT pg_advisory_lock(?1)", values![IN_USE], &mut |_| Ok(())).map_err(
        |error| match error {
            LedgerError::Stalled => LedgerError::InUse,
            other => other,
        },
    )?;
    session.batch("SET lock_timeout = 0; BEGIN")?;
    session.batch(&election_tables())?;
    // A leader that was cut off may not know yet that it has lost its connection.
    session.batch("UPDATE terms SET is_over = true WHERE NOT is_over; DELETE FROM daemons")?;
    postgres::schema::migrate(&session).map(|()| session)
}

/// Whether anything has been stored that a user or an admin would miss.
fn has_records(database: &dyn Sql) -> Result<bool> {
    let sql = "SELECT id > 0 OR EXISTS (SELECT 1 FROM passes) OR EXISTS (SELECT 1 FROM identities) FROM last_id";
    database.one(sql, &[])
}

fn is_moved(database: &dyn Sql) -> Result<bool> {
    database.one("SELECT is_moved FROM ledger", &[])
}

fn count_jobs(database: &dyn Sql) -> Result<u64> {
    database.one("SELECT count(*) FROM jobs", &[])
}

/// A connection through which a backup is written, while the leader goes on.
pub struct BackupSession(Session);

impl BackupSession {
    pub fn open(address: &Address) -> Result<Self> {
        Session::open(address, "onequeue backup", Lease::default()).map(Self)
    }

    /// Writes the ledger as it is at one moment to a file.
    pub fn write(&self, to: &Path) -> Result<()> {
        let (session, taken_at) = (&self.0, onequeue_clock::wall());
        session
            .batch("SET enable_seqscan = on; BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
        if !(session as &dyn Sql).one::<bool>("SELECT to_regclass('jobs') IS NOT NULL", &[])? {
            return Err(LedgerError::Missing(DATABASE.to_owned()));
        }
        if is_moved(session)? {
            return Err(LedgerError::MovedToFile);
        }
        let format: usize = (session as &dyn Sql).one("SELECT format FROM ledger", &[])?;
        if format != schema::FORMAT {
            let why =
                format!("its format is {format}, so only the leader's version can back it up");
            return Err(LedgerError::Refused(why));
        }
        backup::mark(&export(session, to)?, taken_at)?;
        session.commit()
    }

    /// Notes when the last backup was taken. No decision rests on that, so it needs no leader.
    pub fn note(&self, taken_at: Timestamp) -> Result<()> {
        bookmarks::put(&self.0, backup::LAST_BACKUP, &taken_at)?;
        self.0.batch("SELECT")
    }
}

fn last_move(database: &dyn Sql) -> Result<Option<u64>> {
    Records(database).bookmark(LAST_MOVE)
}

/// Moves the file's ledger to the database, and returns how many jobs it has. At no moment can daemons
/// use both, and a move that was interrupted is completed.
pub fn to_postgres(file: &Path, address: &Address, first_id: u64) -> Result<u64> {
    let moving = moving_file(file);
    if !file.try_exists()? && !moving.try_exists()? {
        return Err(LedgerError::Missing(file.display().to_string()));
    }
    let session = take_database(address)?;
    let (is_in_use, moved_from) =
        (has_records(&session)? && !is_moved(&session)?, last_move(&session)?);
    let occupied = || Err(LedgerError::Occupied(DATABASE.to_owned()));
    if file.try_exists()? {
        let source = Sqlite::open(file)?;
        if is_in_use || (has_records(&session)? && last_move(&source.connection)? != moved_from) {
            return occupied();
        }
        restore::take_up(&source, first_id)?;
        bookmarks::put(&source.connection, LAST_MOVE, &fastrand::u64(..))?;
        drop(source);
        rename_durably(file, &moving)?;
    }
    let source = Sqlite::open_draft(&moving)?;
    match last_move(&source.connection)? == moved_from {
        true => {}
        false if is_in_use => return occupied(),
        false => import(&source.connection, &session)?,
    }
    let jobs = count_jobs(&source.connection)?;
    drop(source);
    remove_if_present(&beside(&moving, "-journal"))?;
    rename_durably(&moving, &moved_file(file)).map(|()| jobs)
}

/// Moves the database's ledger to the file, and returns how many jobs it has.
pub fn to_sqlite(address: &Address, file: &Path) -> Result<u64> {
    if let Some(taken) = [file.to_owned(), moving_file(file)].iter().find(|file| file.exists()) {
        return Err(LedgerError::Occupied(taken.display().to_string()));
    }
    let session = take_database(address)?;
    if !has_records(&session)? && !moved_file(file).try_exists()? {
        return Err(LedgerError::Missing(DATABASE.to_owned()));
    }
    let draft = beside(file, ".new");
    bookmarks::put(&session, LAST_MOVE, &fastrand::u64(..))?;
    let copy = export(&session, &draft)?;
    // After an earlier move, jobs may have gone on in another file.
    if is_moved(&session)? || (&session as &dyn Sql).one("SELECT has_gap FROM ledger", &[])? {
        backup::mark(&copy, EarlierCopy::unmarked(&copy)?.taken_at)?;
    }
    let jobs = count_jobs(&copy)?;
    drop(copy);
    session.batch("UPDATE ledger SET is_moved = true")?;
    session.commit()?;
    // These belong to the file that was moved away.
    for ending in [".generation", "-journal"] {
        remove_if_present(&beside(file, ending))?;
    }
    rename_durably(&draft, file)?;
    remove_if_present(&moved_file(file)).map(|()| jobs)
}

/// Replaces the database's ledger with a backup. Returns the file that now has the replaced ledger,
/// if there was one.
pub fn put_back(
    backup: &mut File,
    address: &Address,
    file: &Path,
    first_id: u64,
) -> Result<Option<PathBuf>> {
    let session = take_database(address)?;
    let aside = has_records(&session)?.then(|| backup::aside(file));
    if let Some(aside) = &aside {
        let draft = beside(file, ".new");
        backup::mark(&export(&session, &draft)?, onequeue_clock::wall())?;
        rename_durably(&draft, aside)?;
    }
    let draft = backup::stage(backup, file, Records(&session).last_id()?)?;
    let imported = Sqlite::open_draft(&draft).and_then(|source| {
        restore::take_up(&source, first_id)?;
        import(&source.connection, &session)
    });
    remove_if_present(&beside(&draft, "-journal"))?;
    fs::remove_file(draft)?;
    imported.map(|()| aside)
}

fn remove_if_present(file: &Path) -> Result<()> {
    match fs::remove_file(file) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}
