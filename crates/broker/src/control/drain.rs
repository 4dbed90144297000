//! Drains a cluster, now or later, so that it gets no new jobs, and resumes it.

use std::sync::Arc;

use jiff::Timestamp;
use onequeue_api as api;
use onequeue_model::routing::{Drain, Drains};
use onequeue_model::{ErrorKind, RequestError};
use onequeue_slurm_syntax::time_spec::{self, Period};

use super::Control;
use crate::access::Caller;
use crate::clusters::unknown_cluster;

/// Parses the times of a request. One without a zone is in the host's.
fn period(from: Option<&str>, until: Option<&str>, now: Timestamp) -> Result<Period, RequestError> {
    time_spec::coming_period(from, until, &time_spec::in_zone(now, None))
        .map_err(|problem| ErrorKind::Invalid.of(problem))
}

impl Control {
    /// Drains a cluster, or schedules a drain. With `None`, resumes the cluster, which also ends a
    /// quarantine.
    pub async fn drain(
        self: &Arc<Self>,
        caller: &Caller,
        name: &str,
        request: Option<api::Drain>,
    ) -> Result<api::Cluster, RequestError> {
        let resumes = request.is_none();
        let change = |drains: &mut Drains, now| {
            let Some(api::Drain { reason, from, until }) = request else {
                drains.resume(now);
                return Ok(());
            };
            let Period { from, until } = period(from.as_deref(), until.as_deref(), now)?;
            let reason = reason.filter(|reason| !reason.trim().is_empty());
            let reason = reason.unwrap_or_else(|| format!("by {}", caller.name()));
            drains.add(Drain::new(from, until, reason, now)?, now)
        };
        self.change_drains(caller, name, resumes, change).await
    }

    /// Cancels drains that have not begun.
    pub async fn cancel_drain(
        self: &Arc<Self>,
        caller: &Caller,
        name: &str,
        request: api::CancelDrain,
    ) -> Result<api::Cluster, RequestError> {
        let change = |drains: &mut Drains, now| {
            drains.cancel(period(request.from.as_deref(), None, now)?.from, now)
        };
        self.change_drains(caller, name, false, change).await
    }

    async fn change_drains(
        self: &Arc<Self>,
        caller: &Caller,
        name: &str,
        ends_quarantine: bool,
        change: impl FnOnce(&mut Drains, Timestamp) -> Result<(), RequestError>,
    ) -> Result<api::Cluster, RequestError> {
        caller.must_be_admin("drain or resume a cluster")?;
        self.clusters.reload().await;
        let site = self.clusters.snapshot();
        let missing = |problem| ErrorKind::NotFound.of(problem);
        let managed = caller.accessible_cluster(&site, name).map_err(missing)?;
        self.clusters.change_drains(&managed.cluster, ends_quarantine, change).await?;
        let cluster =
            self.query.list_clusters(caller).await.into_iter().find(|cluster| cluster.name == name);
        cluster.ok_or_else(|| missing(unknown_cluster(&site, name)))
    }
}
