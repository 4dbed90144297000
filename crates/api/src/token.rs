//! How a client on another host says who it is.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewToken {
    /// What it is for.
    pub name: Option<String>,
    /// How long it is good for; by default 90 days, and at most 366.
    pub lifetime_seconds: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: u64,
    pub user: String,
    pub name: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
    /// Only in the reply that creates it.
    pub secret: Option<String>,
}

/// What a MUNGE credential must carry, so that one which was made for another use is worth nothing.
pub fn munge_payload(method: &str, path: &str) -> String {
    format!("onequeue {method} {path}")
}
