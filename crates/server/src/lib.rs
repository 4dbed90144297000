//! The HTTP API, on a Unix socket and for a site's other hosts over TLS.
//!
//! The public modules are what the portal shares with the API: connections, limits and the audit log.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

pub mod audit;
mod authenticate;
mod bodies;
pub mod extract;
pub mod listen;
pub mod metrics;
pub mod middleware;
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

use crate::audit::AuditLog;
use crate::metrics::Requests;
use crate::munge::Munge;
use crate::reply::ApiError;
pub use crate::services::Services;
use crate::throttle::Throttle;
use crate::tls::TlsListener;

type Service = Arc<ServerState>;

/// What the API needs from the portal. Both methods open the portal's port if it is closed.
#[async_trait]
pub trait PortalLinks: Send + Sync {
    /// Returns the portal's address, without a final slash.
    async fn base_url(self: Arc<Self>) -> Result<String, ApiError>;

    /// Returns a link that signs `caller` in once.
    async fn sign_in_link(self: Arc<Self>, caller: &Caller) -> Result<SignInLink, ApiError>;
}

/// The state that all requests share, whether they come to the API or to the portal.
pub struct ServerState {
    services: Services,
    stopping: watch::Sender<bool>,
    pub audit: AuditLog,
    munge: Munge,
    pub requests: Requests,
    pub throttle: Throttle,
}

pub struct Server {
    service: Service,
    network: Option<TlsListener>,
}

impl Server {
    /// Binds the API's TCP port, if the settings ask for one and it is not `bound` already.
    pub async fn open(
        services: Services,
        stopping: watch::Sender<bool>,
        bound: Option<TlsListener>,
    ) -> Result<Self, Problem> {
        let paths = services.paths();
        let api = services.with_settings(|settings| settings.api.clone());
        let network = match api {
            Some(api) if services.is_multi_user() && bound.is_none() => {
                Some(TlsListener::open(&api, &paths.config).await?)
            }
            _ => bound,
        };
        let audit = AuditLog::new(services.is_multi_user().then(|| paths.audit_log()));
        let service = Arc::new(ServerState {
            services,
            stopping,
            audit,
            munge: Munge::default(),
            requests: Requests::default(),
            throttle: Throttle::default(),
        });
        Ok(Self { service, network })
    }

    pub fn shared(&self) -> Arc<ServerState> {
        Arc::clone(&self.service)
    }

    /// Serves the API until `stopping` is set, by the daemon or by a request, and the requests in
    /// progress have been answered.
    pub async fn serve(self, socket: UnixListener, portal: Arc<dyn PortalLinks>) {
        let router = routes::router(&self.service, portal);
        listen::listen(self.service, router, socket, self.network).await;
    }
}

impl std::ops::Deref for ServerState {
    type Target = Services;

    fn deref(&self) -> &Services {
        &self.services
    }
}

impl ServerState {
    /// Completes when the daemon has been told to stop.
    pub async fn stopped(&self) {
        let _ = self.stopping.subscribe().wait_for(|stopping| *stopping).await;
    }
}
