//! `onequeue identities`

use clap::Subcommand;
use onequeue_api::Identity;
use onequeue_config::Paths;

use crate::client::Client;
use crate::error::Error;
use crate::table::{self, Fit};
use crate::terminal;

pub const HELP: &str = "\
A user's first sign-in to the portal binds that user to the provider's issuer and subject. After
that, no other identity can sign in as that user. Admins see all users, and others only themselves.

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
pub enum Action {
    /// Unbind a user and sign the user out, so that the next sign-in binds again (admins only)
    Reset {
        /// The user's login name
        user: String,
    },
}

fn row(identity: Identity) -> [String; 4] {
    [identity.user, identity.bound_at.to_string(), identity.issuer, identity.subject]
}

pub async fn identities(paths: Paths, action: Option<Action>, json: bool) -> Result<u8, Error> {
    let client = Client::connect(paths).await?;
    match action {
        Some(Action::Reset { user }) => match client.reset_identity(&user).await? {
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
