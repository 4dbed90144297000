//! `onequeue portal`

use jiff::Timestamp;
use onequeue_config::Paths;
use onequeue_model::text::roughly;

use crate::client::Client;
use crate::error::Error;
use crate::terminal;

pub async fn portal(paths: Paths, json: bool) -> Result<u8, Error> {
    let link = Client::connect(paths).await?.portal().await?;
    if json {
        return terminal::print_json(&link).map(|()| 0);
    }
    terminal::print_line(&link.url)?;
    let left = roughly(Timestamp::now().duration_until(link.expires_at).as_secs());
    terminal::say(&format!("note: the link signs you in once, within {left}; show it to nobody"));
    if std::env::var_os("SSH_CONNECTION").is_some() && link.url.starts_with("http://127.") {
        terminal::say("note: from another computer, forward the link's port with 'ssh -L'");
    }
    Ok(0)
}
