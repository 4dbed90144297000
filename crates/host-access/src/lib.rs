//! Gives users their files and terminals, on this host and on the clusters' login hosts. Only the
//! cluster files decide which hosts can be reached; a request never names a host.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

pub mod files;
mod hosts;
pub mod shell;

use std::io;
use std::sync::Arc;

use onequeue_broker::Broker;
use onequeue_broker::per_user_limit::PerUserLimit;
use onequeue_exec::ssh;
use onequeue_model::{ErrorKind, RequestError};

pub use self::hosts::AccessHosts;

const MAX_FILE_REQUESTS_PER_USER: usize = 32;
const MAX_TERMINALS_PER_USER: usize = 10;

pub struct HostAccess {
    broker: Arc<Broker>,
    file_requests: PerUserLimit,
    terminals: PerUserLimit,
}

impl HostAccess {
    pub fn new(broker: &Arc<Broker>) -> Self {
        Self {
            broker: Arc::clone(broker),
            file_requests: PerUserLimit::new(MAX_FILE_REQUESTS_PER_USER),
            terminals: PerUserLimit::new(MAX_TERMINALS_PER_USER),
        }
    }
}

/// Explains a failure to reach a host. For a cluster's host, the hint says how to repair the SSH
/// connection if the cause is a known one.
fn unreachable_host(error: &io::Error, cluster: Option<&str>) -> RequestError {
    let why = error.to_string();
    let hint = cluster.and_then(|cluster| ssh::hint(&why, cluster));
    ErrorKind::Unavailable.because(why, hint.unwrap_or_else(|| "try again in a while".into()))
}
