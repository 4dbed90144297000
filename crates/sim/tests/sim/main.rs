//! Tests of the simulation, and tests that are set in it.
#![cfg(test)]

mod conformance;
mod regressions;
mod seeds;
mod story;
