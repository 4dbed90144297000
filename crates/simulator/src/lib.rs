//! A workload on the embedded scheduler's core, in virtual time. No I/O.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod cluster;
mod engine;
pub mod report;
mod router;
pub mod timeline;
pub mod workload;

pub use cluster::Cluster;
pub use engine::{Outcome, Span, simulate};
