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

/// How often the reason for a wait is brought up to date.
const NEWS_EVERY: Duration = Duration::from_secs(3);
const COLUMNS: [(&str, Fit); 4] = [
    ("NAME", Fit::Whole),
    ("TITLE", Fit::Cut(10, 40)),
    ("CATEGORY", Fit::Cut(8, 24)),
    ("CLUSTERS", Fit::Cut(8, 60)),
];

#[derive(Subcommand)]
pub enum Action {
    /// Render an app with its defaults, submit nothing, and name each problem; exit 1 if it cannot render
    Check {
        /// The app's folder
        dir: PathBuf,
    },
    /// Start an app, and print its job's id
    Launch {
        /// The name of the app's folder, and for a sub-app /NAME
        name: String,
        /// Give a field of its form a value
        #[arg(long, value_name = "FIELD=VALUE", value_parser = setting)]
        set: Vec<(String, String)>,
        /// Wait until it is ready, and print its address too; exit 1 if it ends first
        #[arg(long)]
        wait: bool,
    },
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as FIELD=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

async fn list(client: &Client, json: bool) -> Result<(), Error> {
    let apps = client.apps().await?;
    if json {
        return terminal::print_json(&apps);
    }
    let row =
        |it: &App| [it.name.clone(), it.title.clone(), it.category.clone(), it.clusters.join(",")];
    terminal::print(&table::render(COLUMNS, apps.iter().map(row), terminal::width()))
}

async fn until_ready(client: &Client, mut launch: Launch) -> Result<Launch, Error> {
    let mut progress = Progress::default();
    while launch.phase != Phase::Ready && !launch.job.state.is_final() {
        progress.show(match &launch.reason {
            Some(reason) => format!("job {} runs, and is not ready: {reason}", launch.id),
            None => terminal::summary(&launch.job),
        });
        let now = client.await_launch(launch.id, NEWS_EVERY).await?;
        launch = Launch { warnings: launch.warnings, messages: launch.messages, ..now };
    }
    Ok(launch)
}

async fn launch(client: &Client, new: &NewLaunch, wait: bool, json: bool) -> Result<(), Error> {
    let mut launch = client.launch(new, &onequeue_adapters::random_id().to_string()).await?;
    terminal::pass_on(&launch.messages, &launch.warnings);
    let id = launch.id;
    if !json {
        terminal::print_line(&id.to_string())?;
    }
    if wait {
        let lost = |_: &Error| terminal::say(&format!("note: the app was launched, as job {id}"));
        launch = until_ready(client, launch).await.inspect_err(lost)?;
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
