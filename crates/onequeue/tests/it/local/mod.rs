//! Tests that need no scheduler: their jobs run on `local`.

mod api;
mod arrays;
mod assets;
mod bad_input;
mod cluster_files;
mod daemon;
mod dependencies;
mod destinations;
mod doctor;
mod drop_in;
mod moves;
mod orders;
mod policy;
mod queue;
mod reports;
mod run;
mod simulate;
mod submit;
mod tiers;
