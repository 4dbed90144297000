//! `onequeue identities`

use clap::Subcommand;
use onequeue_api::Identity;
use onequeue_config::Paths;

use crate::client::Client;
use crate::error::Error;
use crate::table::{self, Fit};
use crate::terminal;

pub const HELP: &str = "\
An account is bound to the provider's issuer and subject at its first sign-in to the portal. After
that, no other identity can sign in to it. Admins see all accounts, and other users their own.

Examples:
  onequeue identities
  onequeue identities reset ann";

const COLUMNS: [(&str, Fit); 4] = [
    ("USER", Fit::Cut(8, 32)),
    ("BOUND", Fit::Whole),
    ("ISSUER", Fit::Cut(8, 80)),
    ("SUBJECT", Fit::Cut(8, 80)),
];

#[derive(Subcommand)]
pub enum Change {
    /// Unbind an account and sign it out, so that its next sign-in binds it anew (admins only)
    Reset { user: String },
}

fn row(identity: Identity) -> [String; 4] {
    [identity.user, identity.bound_at.to_string(), identity.issuer, identity.subject]
}

pub async fn identities(paths: Paths, change: Option<Change>, json: bool) -> Result<u8, Error> {
    let client = Client::connect(paths).await?;
    match change {
        Some(Change::Reset { user }) => match client.reset_identity(&user).await? {
            identity if json => terminal::print_json(&identity)?,
            identity => terminal::print_line(&format!("reset the identity of {}", identity.user))?,
        },
        None if json => terminal::print_json(&client.identities().await?)?,
        None => {
            let rows = client.identities().await?.into_iter().map(row);
            terminal::print(&table::render(COLUMNS, rows, terminal::width()))?;
        }
    }
    Ok(0)
}
