//! Tests on the lab's real Slurm. `scripts/test` shares them out among its versions.

mod adoption;
mod arrays;
mod cancel_on_one_member;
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
pub mod site;
mod spool_faults;
pub mod ssh;
mod submit_limits;
mod tiers;
mod viability;
mod wrapper;
