//! The embedded scheduler's core: tiers, priority, backfill and preemption. The core does no I/O
//! and has no clock, so the `local` adapter and the simulator make the same decisions.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod allocation;
mod backfill;
mod occupancy;
mod pass;
mod priority;
mod request;
mod reservations;
mod scheduler;
pub mod setup;
mod trial;
mod usage;
mod vacancies;
mod victims;

pub use allocation::{Allocation, Phase};
pub use pass::{Decision, Wait};
pub use scheduler::{Id, Job, Scheduler};
pub use setup::{Preempt, Setup};
pub use usage::Usage;
