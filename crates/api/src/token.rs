//! How a client on another host authenticates: with an API token or a MUNGE credential.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A request to create an API token.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewToken {
    /// A label that says what the token is for.
    pub name: Option<String>,
    /// How long the token is valid. The default is 90 days, and the maximum is 366 days.
    pub lifetime_seconds: Option<u32>,
}

/// An API token.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: u64,
    pub user: String,
    pub name: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
    /// The value to send as a bearer token. Only the reply that creates the token includes it.
    pub secret: Option<String>,
}

/// Returns the payload that a MUNGE credential must carry for this request. The payload keeps a
/// credential that was made for another purpose from being accepted.
pub fn munge_payload(method: &str, path: &str) -> String {
    format!("onequeue {method} {path}")
}
