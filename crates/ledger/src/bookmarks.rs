//! Small values under a name, by which background work goes on where it stopped.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sql::{Sql, values};
use crate::{Records, Result, Transaction};

impl Records<'_> {
    pub fn bookmark<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.0.bodies("SELECT body FROM bookmarks WHERE name = ?1", values![name])?.pop())
    }
}

pub(crate) fn put(database: &dyn Sql, name: &str, value: &impl Serialize) -> Result<()> {
    let sql = "INSERT INTO bookmarks VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET body = ?2";
    database.run(sql, values![name, serde_json::to_string(value)?])
}

impl Transaction<'_> {
    pub fn put_bookmark(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        put(self.records.0, name, value)
    }

    pub fn remove_bookmark(&mut self, name: &str) -> Result<()> {
        self.execute("DELETE FROM bookmarks WHERE name = ?1", values![name])
    }
}
