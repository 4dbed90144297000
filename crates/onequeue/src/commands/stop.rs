//! `onequeue stop`

use std::time::Duration;

use onequeue_api::Status;
use onequeue_config::Paths;
use onequeue_failover::shared_home;
use onequeue_model::Problem;
use tokio::time::{Instant, sleep};

use crate::client::Client;
use crate::client::remote::RemoteDaemon;
use crate::error::Error;
use crate::{autostart, client, terminal};

const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// Stops a personal daemon, and returns false if none was running. Waits until the ledger is
/// unlocked, so that the next command can start a daemon.
async fn stop_personal_daemon(paths: &Paths) -> Result<bool, Problem> {
    let deadline = Instant::now() + STOP_TIMEOUT;
    if let Some(link) = autostart::try_other_host(paths).await? {
        let host = shared_home::other_owner(paths);
        // The daemon's end shows in the state directory, whether or not its answer arrives.
        let _ = client::exchange(link, client::request("stop", Some(&()), None)?).await;
        while host.is_some() && shared_home::other_owner(paths) == host && Instant::now() < deadline
        {
            sleep(Duration::from_millis(50)).await;
        }
        return Ok(true);
    }
    let mut stopped = None;
    while let Some(holder) = autostart::local_daemon(paths).filter(|holder| {
        stopped.is_none_or(|stopped_pid| holder.pid.is_none_or(|pid| pid == stopped_pid))
    }) {
        if stopped.is_none()
            && let Some(stream) = autostart::try_connect(paths).await?
            && let Ok(reply) =
                client::exchange(stream, client::request("stop", Some(&()), None)?).await
        {
            stopped = Some(client::decode::<Status>(&reply)?.pid);
        } else if Instant::now() > deadline {
            let pid = holder.pid.map_or("PID".to_owned(), |pid| pid.to_string());
            let hint = format!("end it with 'kill -9 {pid}'; no job is lost by that");
            return Err(Problem::new("the daemon does not stop", hint));
        }
        sleep(Duration::from_millis(5)).await;
    }
    Ok(stopped.is_some())
}

/// Stops a site's daemon, and returns false if none was running. Only root can read the lock, so
/// only root waits for the daemon to exit.
async fn stop_site_daemon(paths: Paths, is_remote: bool) -> Result<bool, Problem> {
    if !is_remote && autostart::try_connect(&paths).await?.is_none() {
        return Ok(false);
    }
    let deadline = Instant::now() + STOP_TIMEOUT;
    let pid = Client::unchecked(paths.clone())?.stop().await?.pid;
    while Instant::now() < deadline
        && autostart::local_daemon(&paths)
            .is_some_and(|holder| holder.pid.is_none_or(|holder_pid| holder_pid == pid))
    {
        sleep(Duration::from_millis(5)).await;
    }
    Ok(true)
}

pub async fn stop(paths: Paths, json: bool) -> Result<u8, Error> {
    let is_remote = RemoteDaemon::from_environment()?.is_some();
    let stopped = if is_remote || paths.is_site() {
        stop_site_daemon(paths, is_remote).await?
    } else {
        stop_personal_daemon(&paths).await?
    };
    match stopped {
        _ if json => terminal::print_json(&serde_json::json!({ "stopped": stopped }))?,
        true => terminal::print_line("stopped the daemon; jobs keep running")?,
        false => terminal::print_line("no daemon is running on this host")?,
    }
    Ok(0)
}
