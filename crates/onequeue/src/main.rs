//! The `onequeue` binary: the daemon, and the commands that are its clients.

mod account_check;
mod afar;
mod cli;
mod client;
mod commands;
mod daemon;
mod error;
mod launcher;
mod progress;
mod shims;
mod site;
mod socket;
mod table;
mod terminal;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;
use onequeue_adapters::{agent, local};
use onequeue_api::{Move, PriorityQuery};
use onequeue_config::Paths;
use onequeue_model::Problem;
use onequeue_model::order::JobAction;
use tokio::runtime::Builder;

use crate::cli::{Cli, Command};
use crate::commands::{
    clusters, jobs, logs, order, priority, run, show, simulate, stop, submit, tokens, wait, why,
};
use crate::error::Error;

/// The C library's keeps what a large answer has freed, and slows the proxy.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// As if by SIGPIPE.
const READER_GONE: u8 = 141;

fn main() -> ExitCode {
    if let Some(command) = shims::called_as() {
        let report = |problem: &Problem| drop(shims::finish(shims::failure(command, problem, 1)));
        return conclude(Builder::new_current_thread(), shims::perform(command), 1, report);
    }
    let Cli { json, command } = Cli::parse();
    // Where 1 has a meaning of its own, an error of Onequeue's gets another code.
    let (on_error, builder) = match command {
        Command::Run(_) => (125, Builder::new_current_thread()),
        Command::Wait { .. } => (2, Builder::new_current_thread()),
        Command::Serve { .. } => (1, daemon::runtime()),
        _ => (1, Builder::new_current_thread()),
    };
    conclude(builder, perform(command, json), on_error, |problem| {
        terminal::report("error", problem)
    })
}

fn conclude(
    mut builder: Builder,
    work: impl Future<Output = Result<u8, Error>>,
    on_error: u8,
    report: impl Fn(&Problem),
) -> ExitCode {
    let result = match builder.enable_all().build() {
        Ok(runtime) => {
            let result = runtime.block_on(work);
            // A thread that a hung file system holds must not hold the process.
            runtime.shutdown_background();
            result
        }
        Err(error) => Err(Problem::new(error, "check your limits with 'ulimit -a'").into()),
    };
    ExitCode::from(match result {
        Ok(code) => code,
        Err(Error::ReaderGone) => READER_GONE,
        Err(Error::Problem(problem)) => {
            report(&problem);
            on_error
        }
    })
}

/// The words after the command's name, as they were typed: sbatch's grammar is not clap's.
fn job_words() -> Vec<OsString> {
    std::env::args_os().skip(1).skip_while(|word| word == "--json").skip(1).collect()
}

/// Returns the exit code.
async fn perform(command: Command, json: bool) -> Result<u8, Error> {
    let paths = || Paths::from_environment(false);
    let order = async |verb, order| order::order(paths()?, verb, order, json).await;
    match command {
        Command::Run(_) => run::run(paths()?, &job_words(), json).await,
        Command::Submit(_) => submit::submit(paths()?, &job_words(), json).await,
        Command::Jobs(filter) => jobs::jobs(paths()?, filter.into(), json).await,
        Command::Show { id } => show::show(paths()?, &id, json).await,
        Command::Logs { id, follow } => logs::logs(paths()?, &id, follow, json).await,
        Command::Wait { ids, timeout } => wait::wait(paths()?, &ids, timeout, json).await,
        Command::Cancel(jobs) => order(JobAction::Cancel, jobs.into()).await,
        Command::Hold(jobs) => order(JobAction::Hold, jobs.into()).await,
        Command::Release(jobs) => order(JobAction::Release, jobs.into()).await,
        Command::Requeue(jobs) => order(JobAction::Requeue, jobs.into()).await,
        Command::Why { id } => why::why(paths()?, &id, json).await,
        Command::Priority { id, clusters } => {
            priority::priority(paths()?, &PriorityQuery { id, cluster: cli::list(&clusters) }, json)
                .await
        }
        Command::Simulate(simulation) => simulate::simulate(&simulation, json),
        Command::Move { ids, clusters } => {
            order::move_jobs(paths()?, &Move { jobs: ids, to: clusters.join(",") }, json).await
        }
        Command::Clusters { change: None } => clusters::clusters(paths()?, json).await,
        Command::Clusters { change: Some(change) } => {
            clusters::change(paths()?, change, json).await
        }
        Command::Doctor(options) => commands::doctor::doctor(options, json).await,
        Command::Portal => commands::portal::portal(paths()?, json).await,
        Command::Apps { action } => commands::apps::apps(paths()?, action, json).await,
        Command::AppWork => onequeue_apps::work().map(|()| 0).map_err(Error::of_output),
        Command::Demo(options) => commands::demo::demo(options, json).await,
        Command::Judge => Ok(u8::from(onequeue_policy::judge_here().is_err())),
        Command::Tokens { change } => tokens::tokens(paths()?, change, json).await,
        Command::Serve { on_demand, service_user } => daemon::serve(on_demand, service_user).await,
        Command::Agent { uid, service, memory_mb } => {
            Ok(u8::from(agent::serve(uid, service, memory_mb).await.is_err()))
        }
        Command::CheckAccount { uid, service, from } => {
            Ok(u8::from(account_check::serve(uid, service, from).is_err()))
        }
        Command::Identities { change } => {
            commands::identities::identities(paths()?, change, json).await
        }
        Command::Shims { action: cli::ShimsAction::Install { dir } } => {
            shims::install::install(&dir, json)
        }
        Command::Assets { action } => commands::assets::assets(action, json).await,
        Command::Backup { file } => commands::backup::backup(paths()?, file, json).await,
        Command::Restore { file } => commands::backup::restore(&paths()?, &file, json),
        Command::Completions { shell } => commands::manual::completions(shell),
        Command::ManPages { dir } => commands::manual::man_pages(&dir),
        Command::Stop => stop::stop(paths()?, json).await,
        Command::Supervise { entry, agent } => {
            Ok(u8::from(local::supervise(entry, agent).await.is_err()))
        }
    }
}
