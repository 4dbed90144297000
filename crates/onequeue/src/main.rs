//! The `onequeue` binary: the daemon, and the commands that are its clients.

mod autostart;
mod cli;
mod client;
mod commands;
mod daemon;
mod error;
mod progress;
mod shims;
mod site;
mod table;
mod terminal;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;
use onequeue_api::{Move, PriorityQuery};
use onequeue_config::Paths;
use onequeue_exec::agent;
use onequeue_model::Problem;
use onequeue_model::control::JobAction;
use onequeue_root_launcher::account_check;
use tokio::runtime::Builder;

use crate::cli::{Cli, Command};
use crate::commands::{
    clusters, control, jobs, logs, priority, run, show, simulate, stop, submit, tokens, wait, why,
};
use crate::error::Error;

/// The C library's allocator holds on to the memory that a large reply has freed, and slows the
/// proxy.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The exit code that a shell reports for a process killed by SIGPIPE.
const BROKEN_PIPE: u8 = 141;

fn main() -> ExitCode {
    if let Some(command) = shims::called_as() {
        let report = |problem: &Problem| drop(shims::finish(shims::failure(command, problem, 1)));
        return run_to_exit(Builder::new_current_thread(), shims::run_command(command), 1, report);
    }
    let Cli { json, command } = Cli::parse();
    // `run` and `wait` use exit code 1 to report on the job, so Onequeue's own errors get another
    // code.
    let (error_code, builder) = match command {
        Command::Run(_) => (125, Builder::new_current_thread()),
        Command::Wait { .. } => (2, Builder::new_current_thread()),
        Command::Serve { .. } => (1, daemon::runtime()),
        _ => (1, Builder::new_current_thread()),
    };
    run_to_exit(builder, run_command(command, json), error_code, |problem| {
        terminal::report("error", problem)
    })
}

/// Runs `work` on a new runtime, and turns its result into the process's exit code.
fn run_to_exit(
    mut builder: Builder,
    work: impl Future<Output = Result<u8, Error>>,
    error_code: u8,
    report: impl Fn(&Problem),
) -> ExitCode {
    let result = match builder.enable_all().build() {
        Ok(runtime) => {
            let result = runtime.block_on(work);
            // A thread that is stuck on a hung file system must not keep the process from exiting.
            runtime.shutdown_background();
            result
        }
        Err(error) => Err(Problem::new(error, "check your limits with 'ulimit -a'").into()),
    };
    ExitCode::from(match result {
        Ok(code) => code,
        Err(Error::BrokenPipe) => BROKEN_PIPE,
        Err(Error::Problem(problem)) => {
            report(&problem);
            error_code
        }
    })
}

/// Returns the arguments after the subcommand as they were typed, because clap cannot parse
/// sbatch's option syntax.
fn sbatch_args() -> Vec<OsString> {
    std::env::args_os().skip(1).skip_while(|word| word == "--json").skip(1).collect()
}

/// Runs the subcommand, and returns its exit code.
async fn run_command(command: Command, json: bool) -> Result<u8, Error> {
    let paths = || Paths::from_environment(false);
    let control = async |action, request| control::control(paths()?, action, request, json).await;
    match command {
        Command::Run(_) => run::run(paths()?, &sbatch_args(), json).await,
        Command::Submit(_) => submit::submit(paths()?, &sbatch_args(), json).await,
        Command::Jobs(filter) => jobs::jobs(paths()?, filter.into(), json).await,
        Command::Show { id } => show::show(paths()?, &id, json).await,
        Command::Logs { id, follow } => logs::logs(paths()?, &id, follow, json).await,
        Command::Wait { ids, timeout } => wait::wait(paths()?, &ids, timeout, json).await,
        Command::Cancel(jobs) => control(JobAction::Cancel, jobs.into()).await,
        Command::Hold(jobs) => control(JobAction::Hold, jobs.into()).await,
        Command::Release(jobs) => control(JobAction::Release, jobs.into()).await,
        Command::Requeue(jobs) => control(JobAction::Requeue, jobs.into()).await,
        Command::Why { id } => why::why(paths()?, &id, json).await,
        Command::Priority { id, clusters } => {
            priority::priority(
                paths()?,
                &PriorityQuery { id, cluster: cli::comma_list(&clusters) },
                json,
            )
            .await
        }
        Command::Report(options) => commands::report::report(paths()?, options, json).await,
        Command::Usage => commands::standing::usage(paths()?, json).await,
        Command::Simulate(options) => simulate::simulate(&options, json),
        Command::Move { ids, clusters } => {
            control::move_jobs(paths()?, &Move { jobs: ids, to: clusters.join(",") }, json).await
        }
        Command::Clusters { action: None } => clusters::clusters(paths()?, json).await,
        Command::Clusters { action: Some(action) } => clusters::act(paths()?, action, json).await,
        Command::Doctor(options) => commands::doctor::doctor(options, json).await,
        Command::Portal => commands::portal::portal(paths()?, json).await,
        Command::Apps { action } => commands::apps::apps(paths()?, action, json).await,
        Command::AppWork => onequeue_apps::work().map(|()| 0).map_err(Error::from_output),
        Command::Demo(options) => commands::demo::demo(options, json).await,
        Command::Judge => Ok(u8::from(onequeue_policy::run_child().is_err())),
        Command::Tokens { action } => tokens::tokens(paths()?, action, json).await,
        Command::Serve { on_demand, service_user } => daemon::serve(on_demand, service_user).await,
        Command::Agent { uid, service, memory_mb } => {
            let served = agent::serve(uid, service, memory_mb, onequeue_local::supervise_as_user);
            Ok(u8::from(served.await.is_err()))
        }
        Command::CheckAccount { uid, service, from } => {
            Ok(u8::from(account_check::serve(uid, service, from).is_err()))
        }
        Command::Identities { action } => {
            commands::identities::identities(paths()?, action, json).await
        }
        Command::Shims { action: cli::ShimsAction::Install { dir } } => {
            shims::install::install(&dir, json)
        }
        Command::Assets { action } => commands::assets::assets(action, json).await,
        Command::Backup { file } => commands::backup::backup(paths()?, file, json).await,
        Command::Restore { file } => commands::backup::restore(&paths()?, &file, json).await,
        Command::Ledger { action } => commands::ledger::ledger(&paths()?, action, json).await,
        Command::Completions { shell } => commands::manual::completions(shell),
        Command::ManPages { dir } => commands::manual::man_pages(&dir),
        Command::Stop => stop::stop(paths()?, json).await,
        Command::Supervise { entry, agent } => {
            Ok(u8::from(onequeue_local::supervise(entry, agent).await.is_err()))
        }
    }
}
