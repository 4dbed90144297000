//! An adapter for each scheduler, and the traits that the broker knows them by.
//!
//! Every adapter implements [`Adapter`], and some of the optional [`capabilities`]. The [`Registry`]
//! makes the adapter that a cluster file names. See `docs/contributors/adding-a-scheduler.md`.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod adapter;
mod cancel_waiting;
pub mod capabilities;
mod error;
pub mod fuzz;
mod grid_engine;
mod host_probe;
mod local;
mod pbs;
mod qsub;
mod registry;
mod scheduler_info;
mod slurm;

pub use self::adapter::{Adapter, ListQuery, Refusal, SubmitRequest, TrackedJob};
pub use self::error::AdapterError;
pub use self::host_probe::PROBE_DEADLINE;
pub use self::registry::{AdapterFactory, Registry, Target};
pub use self::scheduler_info::SchedulerInfo;
