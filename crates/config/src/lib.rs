//! Where Onequeue keeps things, its settings, and cluster files in Open OnDemand's format.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod apps;
pub mod assets;
mod cluster;
mod files;
pub mod fuzz;
pub mod last_valid;
mod load;
mod local;
mod paths;
mod portal;
mod psych;
mod readers;
mod scheduler;
mod settings;
mod slurm_conf;
mod summary;
mod usage;
mod yaml;

pub use apps::Apps;
pub use cluster::{Acl, ClusterFile, is_host_name};
pub use files::Sources;
pub use load::{Cluster, Config};
pub use local::LocalSettings;
pub use paths::Paths;
pub use portal::{FrontProxy, Oidc, Portal, ProxySecret, Users};
pub use readers::{Readers, UnixUser};
pub use scheduler::{AccountOption, Commands, GridEngineKeys, PbsKeys, Scheduler, SlurmSettings};
pub use settings::{Adopt, Api, Federation, Settings, SharedLedger};
pub use slurm_conf::{read_saved_text, read_slurm_conf};
pub use summary::{ClusterSummary, IdConflict, Summary};
pub use usage::{Notify, Usage};
pub use yaml::read_yaml;
