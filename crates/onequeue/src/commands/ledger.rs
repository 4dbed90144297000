//! `onequeue ledger move`, and what it shares with `onequeue restore`.

use std::path::Path;

use clap::{Subcommand, ValueEnum};
use nix::unistd::geteuid;
use onequeue_config::Paths;
use onequeue_failover::shared_home;
use onequeue_ledger::postgres::Address;
use onequeue_ledger::{LedgerError, OwnerError, transfer};
use onequeue_model::Problem;
use onequeue_model::text::counted;
use serde_json::json;
use tokio::sync::oneshot;

use crate::error::Error;
use crate::{daemon, site, terminal};

pub const HELP: &str = "\
Stop every daemon first. 'ledger.url' in onequeue.yml names the database, in both directions. Jobs
keep running meanwhile, and keep their ids.

Examples:
  onequeue ledger move postgres   # after you have set ledger.url
  onequeue ledger move sqlite     # then remove ledger.url";

#[derive(Subcommand)]
pub enum Action {
    /// Move the ledger from its SQLite file to PostgreSQL, or back
    #[command(after_help = HELP)]
    Move {
        /// Where the ledger is to be
        to: Store,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Store {
    Postgres,
    Sqlite,
}

/// A connection to PostgreSQL blocks its thread, and has a runtime of its own.
pub async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Problem> {
    let (done, result) = oneshot::channel();
    let thread = std::thread::Builder::new().spawn(move || done.send(work()).is_ok());
    thread.map_err(|error| Problem::new(error, "check your limits with 'ulimit -a'"))?;
    result.await.map_err(|_| Problem::new("the work has stopped", "this is a bug in Onequeue"))
}

/// Runs `work` as the daemon's user, while no daemon can start here. It is given the place of the
/// ledger's file, and the database that the settings name.
pub async fn without_daemon<T: Send + 'static>(
    paths: &Paths,
    work: impl FnOnce(&Path, Option<Address>) -> Result<T, LedgerError> + Send + 'static,
) -> Result<T, Problem> {
    let service_user = paths.service_user()?;
    let is_site = service_user.is_some();
    if let Some(name) = service_user {
        if !geteuid().is_root() {
            return Err(Problem::new("this installation is a site's", "run this as root")
                .at(paths.config.display()));
        }
        site::become_service_user(paths, &name)?;
    }
    onequeue_exec::umask::make_private();
    let database = paths
        .read_settings()?
        .ledger
        .map(|ledger| daemon::database_of(paths, &ledger))
        .transpose()?;
    let running =
        || Problem::new(OwnerError::Running, "stop the daemon first").at(paths.lock().display());
    let ownership = daemon::own(paths, is_site).await?.ok_or_else(running)?;
    if !is_site {
        tokio::spawn(shared_home::keep(paths.clone(), Default::default(), oneshot::channel().0));
    }
    let file = paths.ledger();
    let place = database.is_none().then(|| file.display().to_string());
    let result = on_own_thread(move || work(&file, database)).await?;
    ownership.release();
    result.map_err(|error| Problem { place, ..error.into() })
}

pub async fn ledger(paths: &Paths, Action::Move { to }: Action, json: bool) -> Result<u8, Error> {
    let settings = paths.read_settings()?;
    let first_id = settings.first_job_id.get().into();
    let unset = || {
        Problem::new("'ledger.url' is not set", "name the database there first")
            .at(paths.settings().display())
    };
    let moved = without_daemon(paths, move |file, database| {
        let move_to = |database| match to {
            Store::Postgres => transfer::to_postgres(file, &database, first_id),
            Store::Sqlite => transfer::to_sqlite(&database, file),
        };
        database.map(move_to).transpose()
    });
    let jobs = moved.await?.ok_or_else(unset)?;
    let (place, note) = match to {
        Store::Postgres => (
            "PostgreSQL".to_owned(),
            format!(
                "the old file is now {}, and can be removed once a daemon has run",
                transfer::moved_file(&paths.ledger()).display()
            ),
        ),
        Store::Sqlite => (
            paths.ledger().display().to_string(),
            "remove the section 'ledger' from onequeue.yml, and start only this host's daemon"
                .to_owned(),
        ),
    };
    if json {
        return terminal::print_json(&json!({ "jobs": jobs, "to": place })).map(|()| 0);
    }
    terminal::print_line(&format!("moved the ledger, with {}, to {place}", counted(jobs, "job")))?;
    terminal::say(&format!("note: {note}"));
    Ok(0)
}
