//! What the ledger's queries need of a database, whether it is SQLite or PostgreSQL.
//!
//! Each statement is written once, in the SQL that both understand, with numbered parameters such
//! as `?1`. Three spellings of SQLite's are allowed too, and are translated for PostgreSQL:
//! `IN (SELECT value FROM json_each(?1))` for a list, `INDEXED BY`, and `instr`.

use std::borrow::Cow;

use onequeue_model::JobId;
use serde::de::DeserializeOwned;

use crate::{LedgerError, Result, packing};

/// A null has a type too, since PostgreSQL fixes a parameter's type when it prepares a statement.
#[derive(Clone, Debug)]
pub(crate) enum Value<'a> {
    Integer(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Bytes(Option<Cow<'a, [u8]>>),
    Integers(Vec<i64>),
    Texts(Option<Vec<String>>),
}

pub(crate) trait ToValue {
    const NULL: Value<'static>;

    fn to_value(&self) -> Value<'_>;
}

macro_rules! values {
    ($($value:expr),* $(,)?) => { &[$($crate::sql::ToValue::to_value(&$value)),*] };
}
pub(crate) use values;

pub(crate) trait FromValue: Sized {
    fn from_value(value: Value<'_>) -> Option<Self>;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl ToValue for $type {
            const NULL: Value<'static> = Value::Integer(None);

            /// No stored number comes near the limit, so a larger one only matches nothing.
            fn to_value(&self) -> Value<'_> {
                Value::Integer(Some(i64::try_from(i128::try_from(*self).unwrap_or(i128::MAX)).unwrap_or(i64::MAX)))
            }
        }

        impl FromValue for $type {
            fn from_value(value: Value<'_>) -> Option<Self> {
                let Value::Integer(number) = value else { return None };
                i128::from(number?).try_into().ok()
            }
        }
    )*};
}
integers!(i64, u32, u64, usize);

impl ToValue for bool {
    const NULL: Value<'static> = Value::Integer(None);

    fn to_value(&self) -> Value<'_> {
        Value::Integer(Some((*self).into()))
    }
}

impl ToValue for JobId {
    const NULL: Value<'static> = Value::Integer(None);

    fn to_value(&self) -> Value<'_> {
        self.0.to_value()
    }
}

impl ToValue for str {
    const NULL: Value<'static> = Value::Text(None);

    fn to_value(&self) -> Value<'_> {
        Value::Text(Some(self.into()))
    }
}

impl ToValue for String {
    const NULL: Value<'static> = Value::Text(None);

    fn to_value(&self) -> Value<'_> {
        self.as_str().to_value()
    }
}

impl ToValue for Vec<u8> {
    const NULL: Value<'static> = Value::Bytes(None);

    fn to_value(&self) -> Value<'_> {
        Value::Bytes(Some(self.into()))
    }
}

impl ToValue for [String] {
    const NULL: Value<'static> = Value::Texts(None);

    fn to_value(&self) -> Value<'_> {
        Value::Texts(Some(self.to_vec()))
    }
}

impl ToValue for [JobId] {
    const NULL: Value<'static> = Value::Integers(Vec::new());

    fn to_value(&self) -> Value<'_> {
        Value::Integers(self.iter().filter_map(|id| id.0.try_into().ok()).collect())
    }
}

impl<T: ToValue> ToValue for Option<T> {
    const NULL: Value<'static> = T::NULL;

    fn to_value(&self) -> Value<'_> {
        self.as_ref().map_or(T::NULL, T::to_value)
    }
}

impl<T: ToValue + ?Sized> ToValue for &T {
    const NULL: Value<'static> = T::NULL;

    fn to_value(&self) -> Value<'_> {
        (**self).to_value()
    }
}

impl Value<'_> {
    pub fn is_null(&self) -> bool {
        matches!(
            self,
            Self::Integer(None) | Self::Text(None) | Self::Bytes(None) | Self::Texts(None)
        )
    }

    /// The length of a text or of bytes.
    pub fn size(&self) -> usize {
        match self {
            Self::Text(Some(text)) => text.len(),
            Self::Bytes(Some(bytes)) => bytes.len(),
            _ => 0,
        }
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Integer(number) => Value::Integer(number),
            Self::Text(text) => Value::Text(text.map(|text| text.into_owned().into())),
            Self::Bytes(bytes) => Value::Bytes(bytes.map(|bytes| bytes.into_owned().into())),
            Self::Integers(numbers) => Value::Integers(numbers),
            Self::Texts(texts) => Value::Texts(texts),
        }
    }
}

impl FromValue for JobId {
    fn from_value(value: Value<'_>) -> Option<Self> {
        u64::from_value(value).map(Self)
    }
}

impl FromValue for bool {
    fn from_value(value: Value<'_>) -> Option<Self> {
        i64::from_value(value).map(|number| number != 0)
    }
}

impl FromValue for String {
    fn from_value(value: Value<'_>) -> Option<Self> {
        let Value::Text(text) = value else { return None };
        text.map(Cow::into_owned)
    }
}

impl<T: FromValue> FromValue for Option<T> {
    fn from_value(value: Value<'_>) -> Option<Self> {
        if value.is_null() { Some(None) } else { T::from_value(value).map(Some) }
    }
}

fn wrong_type(column: usize) -> LedgerError {
    LedgerError::Damaged(format!("column {column} of a row has a value of the wrong type"))
}

pub(crate) trait Row {
    fn value(&self, column: usize) -> Result<Value<'_>>;
}

impl dyn Row + '_ {
    pub fn get<T: FromValue>(&self, column: usize) -> Result<T> {
        T::from_value(self.value(column)?).ok_or_else(|| wrong_type(column))
    }

    pub fn text(&self, column: usize) -> Result<Cow<'_, str>> {
        match self.value(column)? {
            Value::Text(Some(text)) => Ok(text),
            _ => Err(wrong_type(column)),
        }
    }

    /// Reads JSON that is stored as text, or [packed](packing).
    pub fn json<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        match self.value(column)? {
            Value::Text(Some(text)) => Ok(serde_json::from_str(&text)?),
            Value::Bytes(Some(bytes)) => Ok(serde_json::from_slice(&packing::unpack(&bytes)?)?),
            value if value.is_null() => Ok(serde_json::from_str("null")?),
            _ => Err(wrong_type(column)),
        }
    }
}

pub(crate) type TakeRow<'a> = &'a mut dyn FnMut(&dyn Row) -> Result<()>;

pub(crate) trait Sql {
    /// Passes each row to `take`, which must not use the same database.
    fn each(&self, sql: &str, values: &[Value<'_>], take: TakeRow<'_>) -> Result<()>;

    /// Runs a statement that returns nothing. Its error may come from a later call of the same
    /// transaction.
    fn run(&self, sql: &str, values: &[Value<'_>]) -> Result<()>;
}

impl dyn Sql + '_ {
    pub fn rows<T>(
        &self,
        sql: &str,
        values: &[Value<'_>],
        read: impl Fn(&dyn Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.each(sql, values, &mut |row| read(row).map(|row| rows.push(row)))?;
        Ok(rows)
    }

    /// Returns the first column of each row.
    pub fn column<T: FromValue>(&self, sql: &str, values: &[Value<'_>]) -> Result<Vec<T>> {
        self.rows(sql, values, |row| row.get(0))
    }

    /// Returns the value of a query that finds at most one.
    pub fn optional<T: FromValue>(&self, sql: &str, values: &[Value<'_>]) -> Result<Option<T>> {
        Ok(self.column::<Option<T>>(sql, values)?.pop().flatten())
    }

    /// Returns the value of a query that always finds one.
    pub fn one<T: FromValue>(&self, sql: &str, values: &[Value<'_>]) -> Result<T> {
        let missing = || LedgerError::Damaged("a row that every ledger has is missing".to_owned());
        self.optional(sql, values)?.ok_or_else(missing)
    }

    /// Returns the JSON in the first column of each row.
    pub fn bodies<T: DeserializeOwned>(&self, sql: &str, values: &[Value<'_>]) -> Result<Vec<T>> {
        self.rows(sql, values, |row| row.json(0))
    }
}
