//! A deterministic simulation that tests the real broker and ledger.
//!
//! A seed gives a [`scenario`]. An [`episode`] plays it: the `daemon` runs on virtual time in a
//! simulated [`world`], and the checker holds its reports against what really happened. See
//! `docs/contributors/simulation.md`.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

pub mod check;
pub mod daemon;
pub mod episode;
mod run;
pub mod scenario;
pub mod time;
pub mod totals;
mod trace;
pub mod world;

pub use daemon::SetupError;
pub use run::{Options, run};
