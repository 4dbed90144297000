//! The HTTP API, on a Unix socket and for a site's other hosts over TLS.
//!
//! The public modules are what the portal shares with the API: connections, limits and the audit log.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod apps;
pub mod audit;
mod bodies;
pub mod door;
mod drop_in;
pub mod extract;
mod identities;
mod job_list;
pub mod listen;
pub mod metrics;
mod munge;
pub mod reply;
pub mod routes;
mod services;
pub mod throttle;
pub mod tls;

use std::sync::Arc;

use async_trait::async_trait;
use onequeue_api::SignInLink;
use onequeue_broker::access::Caller;
use onequeue_model::Problem;
use tokio::net::UnixListener;
use tokio::sync::watch;

use crate::audit::Audit;
use crate::metrics::Requests;
use crate::munge::Munge;
use crate::reply::Refusal;
pub use crate::services::Services;
use crate::throttle::Throttle;
use crate::tls::TlsListener;

type Service = Arc<Shared>;

/// What the API needs from the portal. Both methods open the portal's port if it is closed.
#[async_trait]
pub trait PortalLinks: Send + Sync {
    /// Returns the portal's address, without a final slash.
    async fn base_url(self: Arc<Self>) -> Result<String, Refusal>;

    /// Returns a link that signs `caller` in once.
    async fn sign_in_link(self: Arc<Self>, caller: &Caller) -> Result<SignInLink, Refusal>;
}

/// The state that all requests share, whether they come to the API or to the portal.
pub struct Shared {
    services: Services,
    stopping: watch::Sender<bool>,
    pub audit: Audit,
    munge: Munge,
    pub requests: Requests,
    pub throttle: Throttle,
}

pub struct Server {
    service: Service,
    network: Option<TlsListener>,
}

impl Server {
    /// Takes the API's TCP port, if the settings ask for one.
    pub async fn open(services: Services, stopping: watch::Sender<bool>) -> Result<Self, Problem> {
        let (paths, api) = (services.paths(), services.with_settings(|it| it.api.clone()));
        let network = match api.filter(|_| services.is_multi_user()) {
            Some(api) => Some(TlsListener::open(&api, &paths.config).await?),
            None => None,
        };
        let audit = Audit::new(services.is_multi_user().then(|| paths.audit_log()));
        let (munge, requests, throttle) = Default::default();
        let service = Arc::new(Shared { services, stopping, audit, munge, requests, throttle });
        Ok(Self { service, network })
    }

    pub fn shared(&self) -> Arc<Shared> {
        Arc::clone(&self.service)
    }

    /// Serves until `stopping` is set, by the caller or by a request, and the requests under way are
    /// answered.
    pub async fn serve(self, socket: UnixListener, portal: Arc<dyn PortalLinks>) {
        let router = routes::router(&self.service, portal);
        listen::listen(self.service, router, socket, self.network).await;
    }
}

impl std::ops::Deref for Shared {
    type Target = Services;

    fn deref(&self) -> &Services {
        &self.services
    }
}

impl Shared {
    pub async fn stopped(&self) {
        let _ = self.stopping.subscribe().wait_for(|stopping| *stopping).await;
    }
}
