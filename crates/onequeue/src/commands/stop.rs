//! `onequeue stop`

use std::time::Duration;

use onequeue_api::Status;
use onequeue_config::Paths;
use onequeue_ledger::Ownership;
use onequeue_model::Problem;
use tokio::time::{Instant, sleep};

use crate::error::Error;
use crate::{client, launcher, terminal};

const STOP_WAIT: Duration = Duration::from_secs(30);

/// Returns once the ledger is free, so that the next command can start a daemon.
pub async fn stop(paths: Paths, json: bool) -> Result<u8, Error> {
    let (deadline, mut stopped) = (Instant::now() + STOP_WAIT, None);
    while let Some(holder) = Ownership::holder(&paths.lock())
        .filter(|it| stopped.is_none_or(|pid| it.pid.is_none_or(|holder| holder == pid)))
    {
        if stopped.is_none()
            && let Some(stream) = launcher::try_connect(&paths).await?
            && let Ok(reply) =
                client::exchange(stream, client::request("stop", Some(&()), None)?).await
        {
            stopped = Some(client::decode::<Status>(&reply)?.pid);
        } else if Instant::now() > deadline {
            let pid = holder.pid.map_or("PID".to_owned(), |pid| pid.to_string());
            let hint = format!("end it with 'kill -9 {pid}'; no job is lost by that");
            return Err(Problem::new("the daemon does not stop", hint).into());
        }
        sleep(Duration::from_millis(5)).await;
    }
    match stopped {
        _ if json => terminal::print_json(&serde_json::json!({ "stopped": stopped.is_some() }))?,
        Some(_) => terminal::print_line("stopped the daemon; jobs run on")?,
        None => terminal::print_line("no daemon is running on this host")?,
    }
    Ok(0)
}
