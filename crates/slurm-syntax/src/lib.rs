//! Slurm's languages: the options that users write, and the replies that its commands print. No I/O.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

pub mod array;
pub mod conf;
pub mod hostlist;
pub mod replies;
pub mod sbatch;
pub mod units;
