//! Where Onequeue keeps things, its settings, and cluster files in Open OnDemand's format.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod cluster;
mod files;
mod load;
mod paths;
mod settings;
mod yaml;

pub use cluster::{Acl, ClusterFile, Scheduler, SlurmSettings};
pub use files::{MAX_CLUSTER_FILES, MAX_FILE_BYTES, Sources};
pub use load::{Cluster, Config, LOCAL};
pub use paths::Paths;
pub use settings::{Adopt, Federation, Settings};
