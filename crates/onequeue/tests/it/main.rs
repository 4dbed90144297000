//! Tests of the `onequeue` binary, as its users meet it.
#![cfg(test)]

mod local;
mod slurm;
mod support;
