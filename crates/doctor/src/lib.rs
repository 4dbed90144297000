//! Small checks, each a pure function from gathered evidence to findings. No I/O and no clock.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

pub mod cluster;
pub mod conf;
pub mod evidence;
mod finding;
mod history;
pub mod test_job;
mod tiers;

pub use finding::{Code, in_order};
pub use history::{ClusterHistory, Snapshot};
