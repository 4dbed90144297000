//! A connection to PostgreSQL for a thread that may block.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::error::Error;
use std::pin::pin;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::{FutureExt, TryStreamExt};
use onequeue_clock::Lease;
use regex_lite::Regex;
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::binary_copy::BinaryCopyInWriter;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Statement};

use super::Address;
use crate::sql::{Row, Sql, TakeRow, Value};
use crate::{LedgerError, Result};

/// A server that says nothing for this long counts as gone.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(300);
const MOST_QUEUED: usize = 256;

/// PostgreSQL's text cannot hold NUL, which a user's text can. This escape keeps the order of texts.
fn escape(text: &str) -> Cow<'_, str> {
    match text.contains(['\0', '\x01']) {
        true => text.replace('\x01', "\x01\x02").replace('\0', "\x01\x01").into(),
        false => text.into(),
    }
}

fn unescape(text: &str) -> Cow<'_, str> {
    match text.contains('\x01') {
        true => text.replace("\x01\x01", "\0").replace("\x01\x02", "\x01").into(),
        false => text.into(),
    }
}

/// See [`crate::sql`].
fn translate(sql: &str) -> String {
    static RULES: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
        let rules = [
            (r"IN \(SELECT value FROM json_each\((\?\d+)\)\)", "= ANY($1)"),
            (r"INDEXED BY \w+", ""),
            (r"\binstr\(", "strpos("),
            (r"\?(\d)", "$$$1"),
        ];
        rules.into_iter().filter_map(|(from, to)| Some((Regex::new(from).ok()?, to))).collect()
    });
    RULES.iter().fold(sql.to_owned(), |sql, (from, to)| from.replace_all(&sql, *to).into_owned())
}

fn type_of(value: &Value<'_>) -> Type {
    match value {
        Value::Integer(_) => Type::INT8,
        Value::Text(_) => Type::TEXT,
        Value::Bytes(_) => Type::BYTEA,
        Value::Integers(_) => Type::INT8_ARRAY,
        Value::Texts(_) => Type::TEXT_ARRAY,
    }
}

impl ToSql for Value<'_> {
    fn to_sql(
        &self,
        to: &Type,
        out: &mut BytesMut,
    ) -> std::result::Result<IsNull, Box<dyn Error + Sync + Send>> {
        match self {
            Self::Integer(Some(number)) => number.to_sql_checked(to, out),
            Self::Text(Some(text)) => escape(text).to_sql_checked(to, out),
            Self::Bytes(Some(bytes)) => bytes.to_sql_checked(to, out),
            Self::Integers(numbers) => numbers.to_sql_checked(to, out),
            Self::Texts(Some(texts)) => {
                texts.iter().map(|text| escape(text)).collect::<Vec<_>>().to_sql_checked(to, out)
            }
            _ => Ok(IsNull::Yes),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl Row for tokio_postgres::Row {
    fn value(&self, column: usize) -> Result<Value<'_>> {
        let value = match self.columns().get(column).map(|column| column.type_()) {
            Some(&Type::INT8) => self.try_get(column).map(Value::Integer),
            Some(&Type::BOOL) => {
                self.try_get(column).map(|is: Option<bool>| Value::Integer(is.map(i64::from)))
            }
            Some(&Type::BYTEA) => {
                self.try_get(column).map(|bytes: Option<&[u8]>| Value::Bytes(bytes.map(Cow::from)))
            }
            _ => self.try_get(column).map(|text: Option<&str>| Value::Text(text.map(unescape))),
        };
        value.map_err(|error| LedgerError::Damaged(super::describe(&error)))
    }
}

pub(crate) struct Session {
    client: Client,
    statements: RefCell<HashMap<String, Statement>>,
    /// Statements whose results nobody waits for. They are sent together, to save round trips.
    queued: RefCell<Vec<(Statement, Vec<Value<'static>>)>>,
    /// It ends with the connection, since nobody then knows what has been committed.
    lease: Lease,
    runtime: Runtime,
}

impl Session {
    pub fn open(address: &Address, name: &str, lease: Lease) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(address.connect(name)).inspect_err(|_| lease.end())?;
        Ok(Self {
            client,
            statements: RefCell::default(),
            queued: RefCell::default(),
            lease,
            runtime,
        })
    }

    fn wait<T>(
        &self,
        work: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        let result =
            match self.runtime.block_on(async { tokio::time::timeout(ANSWER_TIMEOUT, work).await })
            {
                Ok(result) => result.map_err(LedgerError::from),
                Err(_) => Err(LedgerError::Disconnected("it has stopped answering".to_owned())),
            };
        if let Err(LedgerError::Disconnected(_)) = result {
            self.lease.end();
        }
        result
    }

    fn prepare(&self, sql: &str, values: &[Value<'_>]) -> Result<Statement> {
        if let Some(statement) = self.statements.borrow().get(sql) {
            return Ok(statement.clone());
        }
        let types: Vec<Type> = values.iter().map(type_of).collect();
        let statement = self.wait(self.client.prepare_typed(&translate(sql), &types))?;
        self.statements.borrow_mut().insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    /// Sends the queued statements, and right behind them the request that `last` makes.
    fn after_queued<T>(
        &self,
        last: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        let queued = self.queued.take();
        self.wait(async {
            // The driver sends a request when its future is first polled.
            let mut sent = Vec::new();
            for (statement, values) in &queued {
                let mut request = Box::pin(self.client.execute_raw(statement, values));
                if (&mut request).now_or_never().transpose()?.is_none() {
                    sent.push(request);
                }
            }
            let mut last = pin!(last);
            let early = (&mut last).now_or_never();
            for request in sent {
                request.await?;
            }
            match early {
                Some(result) => result,
                None => last.await,
            }
        })
    }

    /// Runs statements that have no parameters, in PostgreSQL's own SQL.
    pub fn batch(&self, sql: &str) -> Result<()> {
        self.after_queued(self.client.batch_execute(sql))
    }

    pub fn commit(&self) -> Result<()> {
        // In a transaction that has failed, COMMIT alone would roll back and report no error.
        self.batch("SELECT; COMMIT")
    }

    pub fn roll_back(&self) {
        self.queued.take();
        // If this fails, so has the connection, and the server rolls back by itself.
        let _ = self.batch("ROLLBACK");
    }

    /// Adds rows to a table, far faster than statements would.
    pub fn copy_in(&self, table: &str, columns: &str, rows: &[Vec<Value<'_>>]) -> Result<()> {
        let described = self.prepare(&format!("SELECT {columns} FROM {table}"), &[])?;
        let types: Vec<Type> =
            described.columns().iter().map(|column| column.type_().clone()).collect();
        let copy = self.prepare(&format!("COPY {table} ({columns}) FROM STDIN BINARY"), &[])?;
        self.after_queued(async {
            let mut writer =
                pin!(BinaryCopyInWriter::new(self.client.copy_in(&copy).await?, &types));
            for row in rows {
                writer.as_mut().write_raw(row).await?;
            }
            writer.finish().await.map(drop)
        })
    }
}

impl Sql for Session {
    fn each(&self, sql: &str, values: &[Value<'_>], take: TakeRow<'_>) -> Result<()> {
        let statement = self.prepare(sql, values)?;
        let mut rows = pin!(self.after_queued(self.client.query_raw(&statement, values))?);
        while let Some(row) = self.wait(rows.try_next())? {
            take(&row)?;
        }
        Ok(())
    }

    fn run(&self, sql: &str, values: &[Value<'_>]) -> Result<()> {
        let owned = values.iter().cloned().map(Value::into_owned).collect();
        let statement = self.prepare(sql, values)?;
        self.queued.borrow_mut().push((statement, owned));
        let is_full = self.queued.borrow().len() >= MOST_QUEUED;
        if is_full { self.after_queued(async { Ok(()) }) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_texts_have_no_nul_and_keep_their_order() {
        let letters = ["", "\0", "\x01", "\x02", "a"];
        let pairs = letters.iter().flat_map(|a| letters.map(|b| format!("{a}{b}")));
        let texts: Vec<String> = pairs.flat_map(|ab| letters.map(|c| format!("{ab}{c}"))).collect();
        for text in &texts {
            assert!(!escape(text).contains('\0'));
            assert_eq!(unescape(&escape(text)), **text);
            for other in &texts {
                assert_eq!(escape(text).cmp(&escape(other)), text.cmp(other));
            }
        }
    }
}
