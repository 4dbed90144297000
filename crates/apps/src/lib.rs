//! Interactive apps in Open OnDemand's layout: their forms, and the jobs that launch them.
//!
//! An app's files are read, and its code is run, only in a process that runs as the user: by a
//! [`Task`] or by [`check`]. Everything else works on the results of tasks.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod bundled;
pub mod check;
pub mod connection;
mod context;
mod definition;
mod files;
mod folder;
pub mod form;
pub mod fuzz;
mod launch;
mod native;
mod options;
mod panels;
mod prepare;
mod registry;
mod ruby;
mod script;
mod settings;
mod task;
mod value;

pub use context::{AppContext, Cluster, SchedulerKind};
pub use definition::Definition;
pub use folder::Folder;
pub use launch::{Launch, Place};
pub use panels::{Panel, PanelInput, Panels};
pub use prepare::{Prepared, RenderRequest, Staged, files_of};
pub use registry::App;
pub use script::{CLUSTER_VARIABLE, DIRECTORY_VARIABLE, JOB_SCRIPT, PATH_VARIABLE, Template};
pub use task::{Task, WORK, work};
