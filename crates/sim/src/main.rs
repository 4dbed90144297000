//! The program behind `scripts/sim`.

use std::process::ExitCode;

use clap::Parser;
use onequeue_sim::Options;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match onequeue_sim::run(&Options::parse(), &mut std::io::stdout().lock()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: the simulation cannot run: {error}");
            ExitCode::from(2)
        }
    }
}
