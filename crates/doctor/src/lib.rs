//! Small checks, each a pure function from gathered evidence to findings. No I/O and no clock.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod chronicle;
pub mod cluster;
pub mod conf;
pub mod evidence;
mod finding;
pub mod test_job;
mod tiers;

pub use chronicle::{Chronicle, Snapshot};
pub use finding::{Code, in_order};
