//! The embedded scheduler's core: tiers, priority, backfill and preemption. It does no I/O and has
//! no clock, so the `local` adapter and the simulator run the same decisions.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod ask;
mod floor;
mod pass;
mod plan;
mod priority;
mod reserve;
mod run;
mod scheduler;
pub mod setup;
mod trial;
mod usage;
mod vacancies;
mod victims;

pub use pass::{Decision, Wait};
pub use run::{Phase, Run};
pub use scheduler::{Id, Job, Scheduler};
pub use setup::{Preempt, Setup};
pub use usage::Usage;
