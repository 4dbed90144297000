//! The way into the portal.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A link that signs its holder in, once.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SignInLink {
    pub url: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

/// The OpenID Connect identity that an account is bound to.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Identity {
    /// The account's name.
    pub user: String,
    pub issuer: String,
    /// The provider's `sub` claim.
    pub subject: String,
    /// The time of the account's first sign-in.
    #[schema(value_type = String, format = DateTime)]
    pub bound_at: Timestamp,
}
