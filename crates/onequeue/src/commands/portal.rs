//! `onequeue portal`

use jiff::Timestamp;
use onequeue_config::Paths;
use onequeue_failover::shared_home;
use onequeue_model::text::roughly;

use crate::client::Client;
use crate::error::Error;
use crate::terminal;

pub async fn portal(paths: Paths, json: bool) -> Result<u8, Error> {
    let link = Client::connect(paths.clone()).await?.portal().await?;
    if json {
        return terminal::print_json(&link).map(|()| 0);
    }
    terminal::print_line(&link.url)?;
    let time_left = roughly(Timestamp::now().duration_until(link.expires_at).as_secs());
    terminal::say(&format!(
        "note: the link signs you in once, within {time_left}; show it to nobody"
    ));
    if std::env::var_os("SSH_CONNECTION").is_some()
        && let Some((address, port)) = loopback_port(&link.url)
    {
        let host = shared_home::other_owner(&paths).unwrap_or_else(onequeue_exec::host_name);
        terminal::say(&format!(
            "note: from another computer, first run 'ssh -L {port}:{address}:{port} {host}' there"
        ));
    }
    Ok(0)
}

/// Returns the address and port of a link, if only this host can reach that address.
fn loopback_port(link: &str) -> Option<(&str, &str)> {
    let (host, port) = link.split('/').nth(2)?.rsplit_once(':')?;
    match host.ends_with(".localhost") {
        true => Some(("127.0.0.1", port)),
        false => host.starts_with("127.").then_some((host, port)),
    }
}
