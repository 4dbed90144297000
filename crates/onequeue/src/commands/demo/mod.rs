//! `onequeue demo`: a site to play with, which leaves nothing behind.

mod playground;
mod site;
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

use self::playground::Playground;
use crate::error::Error;
use crate::terminal;

pub const HELP: &str = "\
Three embedded clusters in a federation, with small jobs that keep coming. A cluster's page has a
button that switches it off. Ctrl-C ends the jobs and removes the site.

Examples:
  onequeue demo
  onequeue demo --listen 127.0.0.1:8470    On a port that you forward with ssh -L";

const PACE: Duration = Duration::from_secs(4);

#[derive(Args)]
pub struct Options {
    /// The portal's address [default: a free port on loopback]
    #[arg(long, value_name = "ADDRESS:PORT")]
    listen: Option<SocketAddr>,
}

/// Listens from the call on, so that no signal finds the demo unready to clear up.
fn asked_to_end() -> io::Result<impl Future<Output = ()>> {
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
    terminal::say("switch one off on its page, and see what becomes of its jobs.");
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

async fn play(playground: &Playground, has_assets: bool, json: bool) -> Result<u8, Error> {
    let SignInLink { url, expires_at } = playground.ask(&["portal"]).await?;
    let home = playground.paths().config.display().to_string();
    if json {
        terminal::print_json(&json!({ "url": url, "expires_at": expires_at, "home": home }))?;
    } else {
        terminal::print_line(&url)?;
        welcome(&home, has_assets);
    }
    for name in workload::OPENING {
        playground.submit(name).await;
    }
    for name in workload::ROUND.iter().cycle() {
        sleep(PACE).await;
        if playground.unfinished().await.is_ok_and(|count| count < workload::MOST_UNFINISHED) {
            playground.submit(name).await;
        }
    }
    Ok(0)
}

pub async fn demo(Options { listen }: Options, json: bool) -> Result<u8, Error> {
    let asked_to_end = asked_to_end()
        .map_err(|error| Problem::new(error, "check your limits with 'ulimit -a'"))?;
    let own = Paths::from_environment(false).ok();
    let installed = own.as_ref().and_then(Paths::assets);
    // If there are none yet, where they will be: the demo then needs no restart.
    let assets = installed.clone().or(own.map(|paths| paths.assets_target()));
    let playground = Playground::make(listen, assets)?;
    let result = tokio::select! {
        result = play(&playground, installed.is_some(), json) => result,
        () = asked_to_end => Ok(0),
    };
    playground.clear().await?;
    result
}
