//! Tests of the `onequeue` binary, as its users meet it.
#![cfg(test)]

mod browser;
mod clients;
mod conformance;
mod failover;
mod local;
mod pbs;
mod sge;
mod slurm;
mod support;
