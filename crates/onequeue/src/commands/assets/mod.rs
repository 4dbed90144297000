//! `onequeue assets install`

mod npm;
mod place;

use std::path::PathBuf;

use clap::Subcommand;
use onequeue_config::Paths;
use onequeue_config::assets::{LIBRARIES, VARIABLE};
use onequeue_model::Problem;
use serde_json::{Map, json};

use self::place::Draft;
use crate::error::Error;
use crate::{daemon, launcher, terminal};

pub const HELP: &str = "\
They are pinned npm packages, so this needs npm and its registry. A running daemon needs no restart.

Examples:
  onequeue assets install
  onequeue assets install --to ./assets    To bundle, or to copy to a host without a network";

#[derive(Subcommand)]
pub enum Action {
    /// Get the terminal, the editor and the plots with npm
    #[command(after_help = HELP)]
    Install {
        /// Put them here, not where this installation looks
        #[arg(long, value_name = "DIR")]
        to: Option<PathBuf>,
    },
}

/// Gives the directory's full name.
async fn install(dir: PathBuf) -> Result<PathBuf, Problem> {
    // First, so that a directory that will not do costs no download.
    let draft = Draft::beside(&dir)?;
    let packages = tokio::select! {
        packages = npm::fetch() => packages?,
        Ok(()) = daemon::signalled() => {
            return Err(Problem::new("interrupted, so nothing was changed", "run it again"));
        }
    };
    draft.fill(&packages.path().join("node_modules"))?;
    draft.put_in_place()
}

fn own_directory() -> Result<PathBuf, Problem> {
    let paths = Paths::from_environment(false)?;
    let dir = paths.assets_target();
    // Made as a mere parent, it would be open to all.
    if dir.starts_with(&paths.state) && !paths.is_site() {
        launcher::make_state_directory(&paths)?;
    }
    Ok(dir)
}

pub async fn assets(Action::Install { to }: Action, json: bool) -> Result<u8, Error> {
    let dir = install(to.map_or_else(own_directory, Ok)?).await?;
    let in_force = Paths::from_environment(false).ok().and_then(|paths| paths.assets());
    let in_use = in_force.and_then(|it| it.canonicalize().ok()).is_some_and(|it| it == dir);
    let dir = dir.display().to_string();
    if json {
        let versions = LIBRARIES.iter().map(|it| (it.package.to_owned(), it.version.into()));
        let packages: Map<_, _> = versions.collect();
        terminal::print_json(&json!({ "directory": dir, "in_use": in_use, "packages": packages }))?;
    } else {
        let next = match in_use {
            true => "Reload the portal's page to use them.".to_owned(),
            false => format!("A daemon uses them if {VARIABLE} names that directory."),
        };
        terminal::print_line(&format!("Installed the browser libraries in {dir}. {next}"))?;
    }
    Ok(0)
}
