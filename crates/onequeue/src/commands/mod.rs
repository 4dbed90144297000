//! One module for each subcommand. Each subcommand's function returns the process's exit code.

pub mod apps;
pub mod assets;
pub mod backup;
pub mod clusters;
pub mod control;
pub mod demo;
pub mod doctor;
pub mod identities;
pub mod jobs;
pub mod login;
pub mod logs;
pub mod manual;
pub mod portal;
pub mod priority;
pub mod run;
pub mod show;
pub mod simulate;
pub mod site_options;
pub mod stop;
pub mod submission;
pub mod submit;
pub mod terminal_job;
pub mod tokens;
pub mod wait;
pub mod why;
