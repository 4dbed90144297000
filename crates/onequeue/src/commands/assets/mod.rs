//! `onequeue assets install`

mod npm;
mod staging;

use std::path::PathBuf;

use clap::Subcommand;
use onequeue_config::Paths;
use onequeue_config::assets::{LIBRARIES, VARIABLE};
use onequeue_model::Problem;
use serde_json::{Map, json};

use self::staging::Staging;
use crate::error::Error;
use crate::{autostart, terminal};

pub const HELP: &str = "\
The libraries are npm packages at fixed versions, so this command needs npm and access to its
registry. A running daemon picks them up without a restart.

Examples:
  onequeue assets install
  onequeue assets install --to ./assets    To bundle, or to copy to a host without a network";

#[derive(Subcommand)]
pub enum Action {
    /// Download the libraries for the portal's terminal, editor and plots, with npm
    #[command(after_help = HELP)]
    Install {
        /// Install into this directory instead of the default one
        #[arg(long, value_name = "DIR")]
        to: Option<PathBuf>,
    },
}

/// Installs the libraries in `dir`, and returns its canonical path.
async fn install(dir: PathBuf) -> Result<PathBuf, Problem> {
    // Check the directory first, so that an unusable one does not waste a download.
    let staging = Staging::beside(&dir)?;
    let packages = tokio::select! {
        packages = npm::fetch() => packages?,
        Ok(()) = onequeue_root_launcher::parent::stop_signal() => {
            return Err(Problem::new("interrupted, so nothing was changed", "run it again"));
        }
    };
    staging.fill(&packages.path().join("node_modules"))?;
    staging.put_in_place()
}

fn default_directory() -> Result<PathBuf, Problem> {
    let paths = Paths::from_environment(false)?;
    let dir = paths.assets_target();
    // Create the state directory privately now. It would be world-readable if it were created as a
    // parent of `dir`.
    if dir.starts_with(&paths.state) && !paths.is_site() {
        autostart::make_state_directory(&paths)?;
    }
    Ok(dir)
}

pub async fn assets(Action::Install { to }: Action, json: bool) -> Result<u8, Error> {
    let dir = install(to.map_or_else(default_directory, Ok)?).await?;
    let active_dir = Paths::from_environment(false).ok().and_then(|paths| paths.assets());
    let in_use =
        active_dir.and_then(|path| path.canonicalize().ok()).is_some_and(|path| path == dir);
    let dir = dir.display().to_string();
    if json {
        let versions =
            LIBRARIES.iter().map(|library| (library.package.to_owned(), library.version.into()));
        let packages: Map<_, _> = versions.collect();
        terminal::print_json(&json!({ "directory": dir, "in_use": in_use, "packages": packages }))?;
    } else {
        let next_step = match in_use {
            true => "Reload the portal's page to use them.".to_owned(),
            false => format!("A daemon uses them if {VARIABLE} names that directory."),
        };
        terminal::print_line(&format!("Installed the browser libraries in {dir}. {next_step}"))?;
    }
    Ok(0)
}
