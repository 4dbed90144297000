//! Tests that need no scheduler: their jobs run on `local`.

mod api;
mod app_check;
mod app_proxy;
mod apps;
mod arrays;
mod assets;
mod bad_input;
mod cluster_files;
mod daemon;
mod dependencies;
mod destinations;
mod doctor;
mod drop_in;
mod files;
mod moves;
mod orders;
mod policy;
mod portal;
mod queue;
mod reports;
mod run;
mod shell;
mod sign_in;
mod simulate;
mod submit;
mod tiers;
