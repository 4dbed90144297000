//! `onequeue stop`

use std::time::Duration;

use onequeue_api::Status;
use onequeue_config::Paths;
use onequeue_ledger::Ownership;
use onequeue_model::Problem;
use tokio::time::{Instant, sleep};

use crate::afar::Afar;
use crate::client::Client;
use crate::error::Error;
use crate::{client, launcher, terminal};

const STOP_WAIT: Duration = Duration::from_secs(30);

/// Returns once the ledger is free, so that the next command can start a daemon.
async fn stop_own(paths: &Paths) -> Result<bool, Problem> {
    let (deadline, mut stopped) = (Instant::now() + STOP_WAIT, None);
    while let Some(holder) = Ownership::holder(&paths.lock())
        .filter(|it| stopped.is_none_or(|pid| it.pid.is_none_or(|holder| holder == pid)))
    {
        if stopped.is_none()
            && let Some(stream) = launcher::try_connect(paths).await?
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

/// Only root can see the lock, and so wait for the end.
async fn stop_sites(paths: Paths, is_remote: bool) -> Result<bool, Problem> {
    if !is_remote && launcher::try_connect(&paths).await?.is_none() {
        return Ok(false);
    }
    let (lock, deadline) = (paths.lock(), Instant::now() + STOP_WAIT);
    let pid = Client::connect(paths).await?.stop().await?.pid;
    while Instant::now() < deadline
        && Ownership::holder(&lock).is_some_and(|it| it.pid.is_none_or(|it| it == pid))
    {
        sleep(Duration::from_millis(5)).await;
    }
    Ok(true)
}

pub async fn stop(paths: Paths, json: bool) -> Result<u8, Error> {
    let stopped = match Afar::from_environment()?.is_some() {
        false if !paths.is_site() => stop_own(&paths).await?,
        is_remote => stop_sites(paths, is_remote).await?,
    };
    match stopped {
        _ if json => terminal::print_json(&serde_json::json!({ "stopped": stopped }))?,
        true => terminal::print_line("stopped the daemon; jobs run on")?,
        false => terminal::print_line("no daemon is running on this host")?,
    }
    Ok(0)
}
