//! What each job asked for. Many jobs have the same script or the same environment, so those are
//! stored apart, each only once.

use onequeue_model::{JobId, Request};
use sha2::{Digest, Sha256};

use crate::packing::{pack, pack_bytes};
use crate::sql::{Sql, values};
use crate::stored::SplitRequest;
use crate::{Records, Result, Transaction};

impl Records<'_> {
    pub fn request(&self, id: JobId) -> Result<Option<Request>> {
        let sql = "SELECT s.packed, e.packed, requests.packed FROM requests
                   JOIN texts s ON s.id = script JOIN texts e ON e.id = environment WHERE job = ?1";
        let mut found = self.0.rows(sql, values![id], |row| {
            let (script, environment) = (row.json(0)?, row.json(1)?);
            Ok(SplitRequest { script, environment, rest: row.json(2)? }.join())
        })?;
        Ok(found.pop())
    }
}

/// Returns the id of the stored text that is equal to `json`, which is stored first if there is none.
fn put_text(database: &dyn Sql, json: &[u8]) -> Result<u64> {
    let digest = Sha256::digest(json).to_vec();
    match database.optional("SELECT id FROM texts WHERE digest = ?1", values![digest])? {
        Some(id) => Ok(id),
        None => database.one(
            "INSERT INTO texts (digest, packed) VALUES (?1, ?2) RETURNING id",
            values![digest, pack_bytes(json)?],
        ),
    }
}

/// Stores the request of a job that has none.
pub(crate) fn put(database: &dyn Sql, id: JobId, request: &Request) -> Result<()> {
    let SplitRequest { script, environment, rest } = SplitRequest::of(request);
    let script = put_text(database, &serde_json::to_vec(&script)?)?;
    let environment = put_text(database, &serde_json::to_vec(&environment)?)?;
    let sql = "INSERT INTO requests VALUES (?1, ?2, ?3, ?4)";
    database.run(sql, values![id, script, environment, pack(&rest)?])
}

impl Transaction<'_> {
    pub fn put_request(&mut self, id: JobId, request: &Request) -> Result<()> {
        self.remove_request(id)?;
        put(self.records.0, id, request)
    }

    /// Removes a job's request, with its script and environment unless another job has them too.
    pub(crate) fn remove_request(&mut self, id: JobId) -> Result<()> {
        let sql = "DELETE FROM requests WHERE job = ?1 RETURNING script, environment";
        let texts =
            self.records.0.rows(sql, values![id], |row| Ok([row.get::<u64>(0)?, row.get(1)?]))?;
        let sql = "DELETE FROM texts WHERE id = ?1
                   AND NOT EXISTS (SELECT 1 FROM requests WHERE script = ?1)
                   AND NOT EXISTS (SELECT 1 FROM requests WHERE environment = ?1)";
        texts.into_iter().flatten().try_for_each(|text| self.execute(sql, values![text]))
    }
}
