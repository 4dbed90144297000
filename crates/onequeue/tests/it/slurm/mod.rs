//! Tests on the lab's real Slurm. `scripts/test` runs them on each version.

mod adoption;
mod commands;
mod evidence;
mod exactly_once;
mod federation;
mod interference;
mod outages;
mod outcomes;
mod wrapper;
