//! `onequeue apps`

mod check;

use std::path::PathBuf;
use std::time::Duration;

use clap::Subcommand;
use onequeue_api::{App, Launch, NewLaunch, Phase};
use onequeue_config::Paths;
use onequeue_model::Problem;

use crate::client::Client;
use crate::error::Error;
use crate::progress::Progress;
use crate::table::{self, Fit};
use crate::terminal;

pub const HELP: &str = "\
Examples:
  onequeue apps
  onequeue apps launch jupyterlab --set cores=4 --wait
  onequeue apps check /var/www/ood/apps/sys/bc_rstudio";

/// How often `--wait` updates its progress message.
const REFRESH_INTERVAL: Duration = Duration::from_secs(3);
const COLUMNS: [(&str, Fit); 4] = [
    ("NAME", Fit::Whole),
    ("TITLE", Fit::Cut(10, 40)),
    ("CATEGORY", Fit::Cut(8, 24)),
    ("CLUSTERS", Fit::Cut(8, 60)),
];

#[derive(Subcommand)]
pub enum Action {
    /// Check an app by rendering it with its default values, without submitting a job; exit 1 on
    /// errors
    Check {
        /// The app's folder
        dir: PathBuf,
    },
    /// Start an app, and print its job's id
    Launch {
        /// The app's name, as 'onequeue apps' lists it: its folder, or FOLDER/NAME for a sub-app
        name: String,
        /// Set a field of the app's form
        #[arg(long, value_name = "FIELD=VALUE", value_parser = parse_field)]
        set: Vec<(String, String)>,
        /// Wait until the app is ready, and print its URL too; exit 1 if its job ends first
        #[arg(long)]
        wait: bool,
    },
}

fn parse_field(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as FIELD=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

async fn list(client: &Client, json: bool) -> Result<(), Error> {
    let apps = client.apps().await?;
    if json {
        return terminal::print_json(&apps);
    }
    let row = |app: &App| {
        [app.name.clone(), app.title.clone(), app.category.clone(), app.clusters.join(",")]
    };
    terminal::print(&table::render(COLUMNS, apps.iter().map(row), terminal::width()))
}

async fn until_ready(client: &Client, mut launch: Launch) -> Result<Launch, Error> {
    let mut progress = Progress::default();
    while launch.phase != Phase::Ready && !launch.job.state.is_final() {
        progress.show(match &launch.reason {
            Some(reason) => {
                format!("job {} is running, but the app is not ready: {reason}", launch.id)
            }
            None => terminal::summary(&launch.job),
        });
        let latest = client.await_launch(launch.id, REFRESH_INTERVAL).await?;
        launch = Launch { warnings: launch.warnings, messages: launch.messages, ..latest };
    }
    Ok(launch)
}

async fn launch(client: &Client, new: &NewLaunch, wait: bool, json: bool) -> Result<(), Error> {
    let mut launch = client.launch(new, &onequeue_spool::random_id().to_string()).await?;
    terminal::print_submit_notices(&launch.messages, &launch.warnings);
    let id = launch.id;
    if !json {
        terminal::print_line(&id.to_string())?;
    }
    if wait {
        let note_job =
            |_: &Error| terminal::say(&format!("note: the app was launched, as job {id}"));
        launch = until_ready(client, launch).await.inspect_err(note_job)?;
    }
    match &launch.url {
        _ if json => terminal::print_json(&launch)?,
        Some(url) if wait => terminal::print_line(url)?,
        _ => {}
    }
    if wait && launch.url.is_none() {
        let message =
            format!("the app ended before it was ready: {}", terminal::summary(&launch.job));
        return Err(Problem::new(message, format!("'onequeue logs {id}' has its output")).into());
    }
    if !json {
        terminal::say(&format!(
            "note: its card is {}; 'onequeue portal' signs a browser in",
            launch.card
        ));
    }
    Ok(())
}

pub async fn apps(paths: Paths, action: Option<Action>, json: bool) -> Result<u8, Error> {
    match action {
        Some(Action::Check { dir }) => return check::check(&paths, &dir, json),
        Some(Action::Launch { name, set, wait }) => {
            let new = NewLaunch {
                app: name,
                values: set.into_iter().collect(),
                search_path: std::env::var("PATH").ok(),
            };
            launch(&Client::connect(paths).await?, &new, wait, json).await?;
        }
        None => list(&Client::connect(paths).await?, json).await?,
    }
    Ok(0)
}
