//! Small values under a name, by which background work goes on where it stopped.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Records, Result, Transaction};

impl Records<'_> {
    pub fn bookmark<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.bodies("SELECT body FROM bookmarks WHERE name = ?", [name])?.pop())
    }
}

impl Transaction<'_> {
    pub fn put_bookmark(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        let body = serde_json::to_string(value)?;
        self.execute("INSERT OR REPLACE INTO bookmarks VALUES (?, ?)", [name, &body])
    }

    pub fn remove_bookmark(&mut self, name: &str) -> Result<()> {
        self.execute("DELETE FROM bookmarks WHERE name = ?", [name])
    }
}
