//! Runs commands and file operations as one user on one host.
//!
//! A [`Runner`] does so in the daemon itself, through an [`agent`] that runs as the user, or over
//! [`ssh`]. It also starts streams and terminals, and works on [a user's files](user_files).
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

pub mod agent;
mod app_support;
mod descriptors;
pub mod fuzz;
mod job_files;
mod launcher;
pub mod limits;
mod process;
mod runner;
pub mod shell;
pub mod ssh;
mod stream;
pub mod umask;
pub mod user_files;

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

use parking_lot::Mutex;

pub use self::launcher::Launcher;
pub use self::process::{Command, Output, RunError, blocking};
pub use self::runner::{Runner, Runners};
pub use self::stream::{Ended, Process, Running, Size};

pub fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

/// Returns a copy of a host's name that lasts as long as the process. Each name is kept once.
pub fn kept_host_name(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock();
    let kept = names.get(name).copied().unwrap_or_else(|| name.to_owned().leak());
    names.insert(kept);
    kept
}

/// The path of this program. An upgrade may have put a newer binary there since it started.
pub fn program() -> io::Result<PathBuf> {
    let path = std::env::current_exe()?;
    let replaced = path.to_str().and_then(|text| text.strip_suffix(" (deleted)"));
    Ok(replaced.map(Into::into).unwrap_or(path))
}
