//! The embedded scheduler's core: tiers, priority, backfill and preemption. It does no I/O and has
//! no clock, so the `local` adapter and the simulator run the same decisions.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

pub mod setup;

pub use setup::Setup;
