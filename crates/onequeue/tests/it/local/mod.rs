//! Tests that need no scheduler: their jobs run on `local`.

mod api;
mod bad_input;
mod cluster_files;
mod daemon;
mod orders;
mod queue;
mod reports;
mod run;
mod submit;
