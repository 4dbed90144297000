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

/// Bash that gives a run its user's variables and Slurm's.
pub(crate) const NODE_CODE: &str = include_str!("node.bash");

#[cfg(test)]
pub(crate) mod testing;
