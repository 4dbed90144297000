//! The part of a migration that SQL cannot do.

use onequeue_model::{Job, JobId, Request};
use rusqlite::Connection;

use crate::packing::pack_bytes;
use crate::sql::{Sql, values};
use crate::stored::Json;
use crate::{PAGE, Result, list_entries, requests};

/// Brings each job and its request into format 10.
pub(super) fn pack_records(connection: &Connection) -> Result<()> {
    let database: &dyn Sql = connection;
    let mut after = JobId(0);
    loop {
        let sql = "SELECT id, body FROM jobs WHERE id > ?1 ORDER BY id LIMIT ?2";
        let page: Vec<(JobId, String)> =
            database.rows(sql, values![after, PAGE], |row| Ok((row.get(0)?, row.get(1)?)))?;
        let Some((last, _)) = page.last() else { break };
        after = *last;
        for (id, body) in page {
            let sql = "UPDATE jobs SET body = '', packed = ?2 WHERE id = ?1";
            database.run(sql, values![id, pack_bytes(body.as_bytes())?])?;
            list_entries::put(database, None, &serde_json::from_str::<Json<Job>>(&body)?.0)?;
            let sql = "DELETE FROM old_requests WHERE job = ?1 RETURNING body";
            for Json::<Request>(request) in database.bodies(sql, values![id])? {
                requests::put(database, id, &request)?;
            }
        }
    }
    Ok(connection.execute_batch("DROP TABLE old_requests; ALTER TABLE jobs DROP COLUMN body")?)
}
