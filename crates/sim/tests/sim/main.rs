//! Tests of the simulation, and tests that are set in it.
#![cfg(test)]

mod conformance;
mod election;
mod outages;
mod regressions;
mod requests;
mod restore;
mod routing;
mod seeds;
mod story;
mod takeovers;
