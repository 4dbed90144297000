//! What Grid Engine and PBS have in common: commands of the same names, and no knowledge of
//! sbatch's options or Slurm's variables.

mod answer;
mod client;
mod conflicts;
mod mail;
mod node;
pub(crate) mod options;
mod task_layout;
pub(crate) mod units;

pub(crate) use answer::{Phrases, error_message};
pub(crate) use client::Client;
pub(crate) use conflicts::asks_for_cpus;
pub(crate) use mail::Mail;
pub(crate) use node::settings;
pub(crate) use task_layout::TaskLayout;

/// Bash that gives a run its user's variables and Slurm's.
pub(crate) const NODE_CODE: &str = include_str!("node.bash");

#[cfg(test)]
pub(crate) mod testing;
