//! Parsers for Slurm's syntax: the options that users write, and what its commands print. No I/O.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

pub mod array;
pub mod conf;
pub mod getopt;
pub mod hostlist;
pub mod replies;
pub mod sbatch;
pub mod time_spec;
pub mod units;
