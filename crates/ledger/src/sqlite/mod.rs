//! A ledger in an SQLite file.

mod generation;
pub(crate) mod schema;
mod upgrade;

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rusqlite::Connection;
use rusqlite::types::{ToSqlOutput, ValueRef};

use self::generation::GenerationFile;
use crate::restore::EarlierCopy;
use crate::sql::{Row, Sql, TakeRow, Value};
use crate::store::{Done, Store};
use crate::{Result, backup};

impl rusqlite::ToSql for Value<'_> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(match self {
            Self::Integer(Some(number)) => (*number).into(),
            Self::Text(Some(text)) => (&**text).into(),
            Self::Bytes(Some(bytes)) => (&**bytes).into(),
            Self::Integers(numbers) => serde_json::json!(numbers).to_string().into(),
            Self::Texts(Some(texts)) => serde_json::json!(texts).to_string().into(),
            _ => rusqlite::types::Null.into(),
        })
    }
}

impl Row for rusqlite::Row<'_> {
    fn value(&self, column: usize) -> Result<Value<'_>> {
        Ok(match self.get_ref(column)? {
            ValueRef::Integer(number) => Value::Integer(Some(number)),
            ValueRef::Text(text) => Value::Text(Some(String::from_utf8_lossy(text))),
            ValueRef::Blob(bytes) => Value::Bytes(Some(bytes.into())),
            ValueRef::Null | ValueRef::Real(_) => Value::Integer(None),
        })
    }
}

impl Sql for Connection {
    fn each(&self, sql: &str, values: &[Value<'_>], take: TakeRow<'_>) -> Result<()> {
        let mut statement = self.prepare_cached(sql)?;
        let mut rows = statement.query(rusqlite::params_from_iter(values))?;
        while let Some(row) = rows.next()? {
            take(row)?;
        }
        Ok(())
    }

    fn run(&self, sql: &str, values: &[Value<'_>]) -> Result<()> {
        self.each(sql, values, &mut |_| Ok(()))
    }
}

pub(crate) struct Sqlite {
    pub connection: Connection,
    generation_file: GenerationFile,
}

impl Sqlite {
    pub fn open(path: &Path) -> Result<Self> {
        let generation_file = GenerationFile::open(path);
        Ok(Self { connection: schema::open(path)?, generation_file })
    }

    /// Opens a file that is not yet in a ledger's place.
    pub fn open_draft(path: &Path) -> Result<Self> {
        Ok(Self { connection: schema::open(path)?, generation_file: GenerationFile::default() })
    }
}

impl Store for Sqlite {
    fn sql(&self) -> &dyn Sql {
        &self.connection
    }

    fn begin(&self) -> Result<()> {
        Ok(self.connection.execute_batch("BEGIN")?)
    }

    fn commit(&self, has_changed_jobs: bool) -> Result<()> {
        if has_changed_jobs {
            generation::advance(&self.connection)?;
        }
        self.connection.execute_batch("COMMIT")?;
        self.generation_file.record(&self.connection);
        Ok(())
    }

    fn roll_back(&self) {
        // This fails only if there is nothing left to roll back.
        let _ = self.connection.execute_batch("ROLLBACK");
    }

    fn take_earlier_copy(&self) -> Result<Option<EarlierCopy>> {
        if backup::taken_at(&self.connection)?.is_none() {
            let is_behind = self.generation_file.is_ahead_of(&self.connection)?;
            return is_behind.then(|| EarlierCopy::unmarked(self.sql())).transpose();
        }
        let sql = "SELECT taken_at, restores, replaced_id FROM backup";
        let mut marks = self.sql().rows(sql, &[], |row| {
            let taken_at = Timestamp::from_second(row.get(0)?).unwrap_or_default();
            Ok(EarlierCopy { taken_at, restores: row.get(1)?, replaced_id: row.get(2)? })
        })?;
        self.connection.execute_batch("DROP TABLE backup")?;
        Ok(marks.pop())
    }

    fn back_up(&self, to: PathBuf, between: &dyn Fn(), done: Done) {
        done(backup::copy(&self.connection, &to, between));
    }

    fn set_pragma(&self, name: &str, value: i32) -> Result<()> {
        Ok(self.connection.pragma_update(None, name, value)?)
    }
}
