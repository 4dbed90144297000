//! The HTTP API, on a Unix socket and for a site's other hosts over TLS, and the portal.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod apps;
mod audit;
mod bodies;
mod door;
mod drop_in;
mod extract;
mod identities;
mod job_list;
mod listen;
mod metrics;
mod munge;
mod portal;
mod reply;
mod routes;
mod throttle;
mod tls;

use std::sync::Arc;

use onequeue_broker::Broker;
use onequeue_model::Problem;
pub use portal::describe_routes;
use tokio::net::UnixListener;
use tokio::sync::watch;

use crate::audit::Audit;
use crate::metrics::Requests;
use crate::munge::Munge;
use crate::portal::Portal;
use crate::throttle::Throttle;
use crate::tls::TlsListener;

type Service = Arc<Shared>;

struct Shared {
    broker: Arc<Broker>,
    stopping: watch::Sender<bool>,
    audit: Audit,
    munge: Munge,
    requests: Requests,
    throttle: Throttle,
    portal: Portal,
}

pub struct Server {
    service: Service,
    network: Option<TlsListener>,
}

impl Server {
    /// Takes the TCP ports that the settings ask for.
    pub async fn open(broker: Arc<Broker>, stopping: watch::Sender<bool>) -> Result<Self, Problem> {
        let (paths, api) = (broker.paths(), broker.with_settings(|it| it.api.clone()));
        let network = match api.filter(|_| broker.is_site()) {
            Some(api) => Some(TlsListener::open(&api, &paths.config).await?),
            None => None,
        };
        let audit = Audit::new(broker.is_site().then(|| paths.audit_log()));
        let (munge, requests, throttle, portal) = Default::default();
        let service =
            Arc::new(Shared { broker, stopping, audit, munge, requests, throttle, portal });
        portal::open_at_start(&service).await?;
        Ok(Self { service, network })
    }

    /// Serves until `stopping` is set, by the caller or by a request, and the requests under way are
    /// answered.
    pub async fn serve(self, socket: UnixListener) {
        listen::listen(Arc::clone(&self.service), socket, self.network).await;
        portal::until_closed(&self.service).await;
    }
}

impl Shared {
    async fn stopped(&self) {
        let _ = self.stopping.subscribe().wait_for(|stopping| *stopping).await;
    }
}

#[cfg(test)]
fn fixed_seed() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
