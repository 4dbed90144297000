//! Signing in to the portal.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A link that signs a user in to the portal. The link works only once.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SignInLink {
    pub url: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

/// The OpenID Connect identity that a user is bound to.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Identity {
    /// The user's login name.
    pub user: String,
    pub issuer: String,
    /// The provider's `sub` claim.
    pub subject: String,
    /// The time of the user's first sign-in.
    #[schema(value_type = String, format = DateTime)]
    pub bound_at: Timestamp,
}
