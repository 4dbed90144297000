//! `onequeue completions`, and the man pages. Both are made from the command line's definition.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use onequeue_model::Problem;

use crate::cli::Cli;
use crate::error::Error;
use crate::terminal;

/// Returns the command line's definition without its hidden subcommands.
fn public_commands() -> clap::Command {
    let all = Cli::command();
    let shown = all.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()).cloned();
    clap::Command::new("onequeue").args(all.get_arguments()).subcommands(shown)
}

pub fn completions(shell: Shell) -> Result<u8, Error> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public_commands(), "onequeue", &mut script);
    terminal::print(&String::from_utf8_lossy(&script)).map(|()| 0)
}

pub fn man_pages(dir: &Path) -> Result<u8, Error> {
    clap_mangen::generate_to(Cli::command(), dir)
        .map_err(|error| Problem::new(error, "name a directory of yours").at(dir.display()))?;
    Ok(0)
}
