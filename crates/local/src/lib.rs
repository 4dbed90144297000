//! The batch system of one machine, which runs jobs under the embedded scheduler.
//!
//! The queue is a directory, and each running job has a supervisor process of its own, so neither
//! depends on the daemon staying up. The `local` adapter drives a [`LocalCluster`] as other adapters
//! drive a scheduler's commands.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod admit;
mod cluster;
mod cycle;
mod machine;
mod memory;
mod meter;
mod process_tree;
mod queue;
mod rows;
mod script;
mod spec;
mod supervisor;

pub use self::cluster::{LocalCluster, QueueError};
pub use self::process_tree::ON_DEMAND;
pub use self::queue::LIST_ENDED_SECONDS;
pub use self::supervisor::{SUPERVISE, SupervisedJob, supervise, supervise_as_user};
