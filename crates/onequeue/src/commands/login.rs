//! `onequeue clusters login`

use std::process::Command;

use onequeue_config::Paths;
use onequeue_exec::ssh;
use onequeue_model::Problem;

use crate::client::Client;
use crate::error::Error;
use crate::terminal;

/// Opens the SSH connection to a cluster. The user types the password into ssh, so it never reaches
/// Onequeue.
pub async fn login(paths: Paths, cluster: &str, json: bool) -> Result<u8, Error> {
    let client = Client::connect(paths).await?;
    let mut login = client.login(cluster).await?;
    if login.account.is_none() {
        if client.is_remote() {
            let hint = "run this command there, without ONEQUEUE_URL";
            return Err(Problem::new(
                format!("the connection to {} starts on the daemon's host", login.host),
                hint,
            )
            .into());
        }
        let mut words = ssh::login_command(&login.host, &login.sockets).into_iter();
        let status = Command::new(words.next().unwrap_or_default())
            .args(words)
            .stdout(std::io::stderr())
            .status();
        if !status.is_ok_and(|status| status.success()) {
            let hint = format!(
                "check that 'ssh {}' works; the cluster's jobs wait until then",
                login.host
            );
            return Err(Problem::new(format!("the login to {} failed", login.host), hint).into());
        }
        login = client.login(cluster).await?;
    }
    if let Some(problem) = login.problem {
        return Err(problem.into());
    }
    match &login.account {
        Some(user) if !json => {
            terminal::print_line(&format!("connected to {cluster}, as {user}@{}", login.host))?
        }
        _ => terminal::print_json(&login)?,
    }
    Ok(0)
}
