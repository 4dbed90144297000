//! Backups of the ledger.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A backup of the ledger.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Backup {
    /// The path of the backup on the daemon's host.
    pub file: String,
    pub bytes: u64,
    #[schema(value_type = String, format = DateTime)]
    pub taken_at: Timestamp,
}
