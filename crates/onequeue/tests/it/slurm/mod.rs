//! Tests on the lab's real Slurm. `scripts/test` shares them out among its versions.

mod adoption;
mod arrays;
mod commands;
mod doctor;
mod drop_in;
mod evidence;
mod exactly_once;
mod federation;
mod interference;
mod moves;
mod native_cancels;
mod outages;
mod outcomes;
mod own_jobs;
mod races;
mod refusals;
mod restarts;
mod restore;
mod routes;
mod scoped_cancel;
pub mod site;
mod spool_faults;
pub mod ssh;
mod submit_limits;
mod tiers;
mod viability;
mod wrapper;
