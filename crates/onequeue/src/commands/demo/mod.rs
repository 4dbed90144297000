//! `onequeue demo`: a temporary installation with sample jobs, which is removed on exit.

mod config;
mod installation;
mod workload;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use clap::Args;
use onequeue_api::SignInLink;
use onequeue_config::Paths;
use onequeue_model::Problem;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use self::installation::Installation;
use crate::error::Error;
use crate::terminal;

pub const HELP: &str = "\
The demo runs a federation of three small clusters on this machine, and keeps submitting sample
jobs to them. Each cluster's page in the portal has a button that switches the cluster off. Ctrl-C
cancels the jobs and removes the demo's files.

Examples:
  onequeue demo
  onequeue demo --listen 127.0.0.1:8470    On a port that you forward with ssh -L";

const SUBMIT_INTERVAL: Duration = Duration::from_secs(4);

#[derive(Args)]
pub struct Options {
    /// The portal's address [default: a free port on loopback]
    #[arg(long, value_name = "ADDRESS:PORT")]
    listen: Option<SocketAddr>,
}

/// Returns a future that completes on INT, TERM or HUP. The handlers are installed at once, so that
/// an early signal cannot skip the clean-up.
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}

fn welcome(home: &str, has_assets: bool) {
    terminal::say("Open that link, which works once. The clusters are alpha, beta and gamma;");
    terminal::say("switch one off on its page, and see what happens to its jobs.");
    terminal::say("To use the commands on this site, in another terminal:");
    terminal::say(&format!("  export ONEQUEUE_HOME='{}'", home.replace('\'', r"'\''")));
    terminal::say("  onequeue jobs      # or clusters, run -- hostname, or portal for a new link");
    if !has_assets {
        terminal::say(
            "For the terminal, the editor and the plots, first run there: onequeue assets install",
        );
    }
    terminal::say("Ctrl-C ends the jobs and removes the site.");
}

async fn run_workload(
    installation: &Installation,
    has_assets: bool,
    json: bool,
) -> Result<u8, Error> {
    let SignInLink { url, expires_at } = installation.run_command(&["portal"]).await?;
    let home = installation.paths().config.display().to_string();
    if json {
        terminal::print_json(&json!({ "url": url, "expires_at": expires_at, "home": home }))?;
    } else {
        terminal::print_line(&url)?;
        welcome(&home, has_assets);
    }
    for name in workload::FIRST_JOBS {
        installation.submit(name).await;
    }
    for name in workload::REPEATED_JOBS.iter().cycle() {
        sleep(SUBMIT_INTERVAL).await;
        if installation.count_unfinished().await.is_ok_and(|count| count < workload::MAX_UNFINISHED)
        {
            installation.submit(name).await;
        }
    }
    Ok(0)
}

pub async fn demo(Options { listen }: Options, json: bool) -> Result<u8, Error> {
    let stop_signal =
        stop_signal().map_err(|error| Problem::new(error, "check your limits with 'ulimit -a'"))?;
    let user_paths = Paths::from_environment(false).ok();
    let installed = user_paths.as_ref().and_then(Paths::assets);
    // If the libraries are not installed yet, point at where they will be, so that the demo needs
    // no restart.
    let assets = installed.clone().or(user_paths.map(|paths| paths.assets_target()));
    let installation = Installation::create(listen, assets)?;
    let result = tokio::select! {
        result = run_workload(&installation, installed.is_some(), json) => result,
        () = stop_signal => Ok(0),
    };
    installation.remove().await?;
    result
}
