//! What Grid Engine and PBS have in common: commands of the same names, and no notion of sbatch's
//! options or of Slurm's variables.

mod answer;
mod clash;
mod client;
mod node;
pub(crate) mod options;
mod spread;
pub(crate) mod units;

pub(crate) use answer::{Phrases, complaint};
pub(crate) use clash::asks_for_cpus;
pub(crate) use client::Client;
pub(crate) use node::settings;
pub(crate) use spread::Spread;

use crate::Silence;

/// Bash that gives a run its user's variables and Slurm's.
pub(crate) const NODE_CODE: &str = include_str!("node.bash");

/// Reads a long answer away from the threads that serve requests.
pub(crate) async fn read_aside<T: Send + 'static>(
    read: impl FnOnce() -> Result<T, Silence> + Send + 'static,
) -> Result<T, Silence> {
    tokio::task::spawn_blocking(read).await.map_err(|error| Silence(error.to_string()))?
}

#[cfg(test)]
pub(crate) mod testing;
