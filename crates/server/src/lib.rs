//! The HTTP API: on a Unix socket, and for a site's other hosts over TLS.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod audit;
mod door;
mod drop_in;
mod listen;
mod metrics;
mod munge;
mod reply;
mod routes;
mod throttle;
mod tls;

use std::path::PathBuf;
use std::sync::Arc;

use onequeue_broker::Broker;
pub use tls::TlsListener;
use tokio::net::UnixListener;
use tokio::sync::watch;

use crate::audit::Audit;
use crate::metrics::Requests;
use crate::munge::Munge;
use crate::throttle::Throttle;

type Service = Arc<Shared>;

struct Shared {
    broker: Arc<Broker>,
    stopping: watch::Sender<bool>,
    audit: Audit,
    munge: Munge,
    requests: Requests,
    throttle: Throttle,
}

/// Serves until `stopping` is set, by the caller or by a request, and the requests under way are
/// answered. A site's daemon writes who did what to `audit_log`.
pub async fn serve(
    socket: UnixListener,
    network: Option<TlsListener>,
    broker: Arc<Broker>,
    audit_log: PathBuf,
    stopping: watch::Sender<bool>,
) {
    let audit = Audit::new(broker.is_site().then_some(audit_log));
    let (munge, requests, throttle) = Default::default();
    let service = Arc::new(Shared { broker, stopping, audit, munge, requests, throttle });
    listen::listen(service, socket, network).await;
}

impl Shared {
    async fn stopped(&self) {
        let _ = self.stopping.subscribe().wait_for(|stopping| *stopping).await;
    }
}
