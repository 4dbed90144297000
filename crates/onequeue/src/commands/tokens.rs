//! `onequeue tokens`

use onequeue_api::{NewToken, Token};
use onequeue_config::Paths;

use crate::cli::TokenAction;
use crate::client::Client;
use crate::error::Error;
use crate::table::{self, Fit};
use crate::terminal;

const COLUMNS: [(&str, Fit); 4] = [
    ("ID", Fit::Whole),
    ("USER", Fit::Cut(8, 32)),
    ("EXPIRES", Fit::Whole),
    ("NAME", Fit::Cut(4, 60)),
];

fn row(token: &Token) -> [String; 4] {
    [
        token.id.to_string(),
        token.user.clone(),
        token.expires_at.to_string(),
        token.name.clone().unwrap_or_default(),
    ]
}

pub async fn tokens(paths: Paths, action: Option<TokenAction>, json: bool) -> Result<u8, Error> {
    let client = Client::connect(paths).await?;
    let token = match action {
        Some(TokenAction::Create { name, days }) => {
            let lifetime_seconds = days.map(|days| (days * 86_400.0).ceil() as u32);
            client.create_token(&NewToken { name, lifetime_seconds }).await?
        }
        Some(TokenAction::Revoke { id }) => client.revoke_token(id).await?,
        None if json => return terminal::print_json(&client.tokens().await?).map(|()| 0),
        None => {
            let tokens = client.tokens().await?;
            return terminal::print(&table::render(
                COLUMNS,
                tokens.iter().map(row),
                terminal::width(),
            ))
            .map(|()| 0);
        }
    };
    match &token.secret {
        _ if json => terminal::print_json(&token)?,
        Some(secret) => {
            terminal::print_line(secret)?;
            terminal::say(&format!(
                "note: token {} is valid until {}, and will not be shown again",
                token.id, token.expires_at
            ));
        }
        None => terminal::print_line(&format!("revoked token {}", token.id))?,
    }
    Ok(0)
}
