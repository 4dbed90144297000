//! Drains a cluster, so that it gets no new jobs, and resumes it.

use std::sync::Arc;

use onequeue_api as api;
use onequeue_model::{ErrorKind, RequestError};

use super::Control;
use crate::access::Caller;
use crate::clusters::unknown_cluster;

const MAX_REASON_BYTES: usize = 1024;

impl Control {
    /// Drains a cluster. With `None`, resumes it, which also ends a quarantine.
    pub async fn drain(
        self: &Arc<Self>,
        caller: &Caller,
        name: &str,
        request: Option<api::Drain>,
    ) -> Result<api::Cluster, RequestError> {
        caller.must_be_admin("drain or resume a cluster")?;
        self.clusters.reload().await;
        let site = self.clusters.snapshot();
        let missing = |problem| ErrorKind::NotFound.of(problem);
        let managed = caller.accessible_cluster(&site, name).map_err(missing)?;
        let reason =
            request.map(|request| request.reason.filter(|reason| !reason.trim().is_empty()));
        if reason.iter().flatten().any(|reason| reason.len() > MAX_REASON_BYTES) {
            let message =
                format!("the reason is longer than the limit of {MAX_REASON_BYTES} bytes");
            return Err(ErrorKind::TooLarge.because(message, "shorten it"));
        }
        let drained =
            reason.map(|reason| reason.unwrap_or_else(|| format!("by {}", caller.name())));
        self.clusters.set_drained(&managed.cluster, drained).await?;
        let cluster =
            self.query.list_clusters(caller).await.into_iter().find(|cluster| cluster.name == name);
        cluster.ok_or_else(|| missing(unknown_cluster(&site, name)))
    }
}
