//! Interactive apps in Open OnDemand's layout: their forms, and what a launch comes to.
//!
//! An app's files are read, and its code is run, only in a process of the user's: by a [`Task`], or by
//! [`check`]. The rest works on what the tasks answer.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod catalogue;
pub mod check;
pub mod connection;
mod definition;
mod files;
mod folder;
pub mod form;
pub mod fuzz;
mod launch;
mod native;
mod options;
mod own;
mod panels;
mod prepare;
mod ruby;
mod script;
mod settings;
mod task;
mod value;
mod world;

pub use catalogue::App;
pub use definition::Definition;
pub use folder::Folder;
pub use launch::{Launch, Place};
pub use panels::{Panel, Panels, Scene};
pub use prepare::{Order, Prepared, Staged, files_of};
pub use script::{CLUSTER_VARIABLE, DIRECTORY_VARIABLE, JOB_SCRIPT, PATH_VARIABLE, Template};
pub use task::{Task, WORK, work};
pub use world::{Cluster, SchedulerKind, World};
