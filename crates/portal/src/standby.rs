//! The portal on a standby daemon's port. The standby accepts the connections, and the leader answers
//! their requests as if they had come to that port.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::path::Path;

use axum::Router;
use onequeue_config::Portal as Settings;
use onequeue_model::Problem;
use onequeue_server::listen::{HttpService, Peer};
use onequeue_server::tls;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::origin::Origin;
use crate::{Service, listener, proxy};

/// Where a standby's portal listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PortAddress {
    address: SocketAddr,
    has_tls: bool,
}

impl PortAddress {
    fn origin(self, host: &'static str) -> Origin {
        Origin { host, address: self.address, has_tls: self.has_tls, private_name: None }
    }
}

pub struct StandbyPort {
    listener: TcpListener,
    pub address: PortAddress,
    pub tls: Option<TlsAcceptor>,
    is_behind_tls: bool,
}

impl StandbyPort {
    /// Returns `None` if the site has no portal.
    pub async fn open(settings: &Settings, config: &Path) -> Result<Option<Self>, Problem> {
        let Some(address) = settings.listen else { return Ok(None) };
        settings.check()?;
        let files = settings.certificate.as_ref().zip(settings.key.as_ref());
        let tls = files
            .map(|(chain, key)| tls::acceptor("portal", &config.join(chain), &config.join(key)));
        let tls = tls.transpose()?;
        let bound = TcpListener::bind(address).await;
        let listener = bound.map_err(|error| tls::cannot_listen("portal", address, &error))?;
        let address = PortAddress {
            address: listener.local_addr().unwrap_or(address),
            has_tls: tls.is_some(),
        };
        let is_behind_tls = tls.is_none() && address.origin("").is_secure(settings);
        Ok(Some(Self { listener, address, tls, is_behind_tls }))
    }

    pub(crate) fn into_listener(self) -> TcpListener {
        self.listener
    }

    /// Returns a connection, and a future that finds out who made it.
    pub async fn accept(&self) -> io::Result<impl Future<Output = (TcpStream, Peer)> + use<>> {
        let (stream, address) = self.listener.accept().await?;
        let is_behind_tls = self.is_behind_tls;
        Ok(async move {
            let peer = listener::peer_of(&stream, address, is_behind_tls).await;
            (stream, peer)
        })
    }
}

/// The leader's routes for each standby's port.
pub struct StandbyRoutes {
    service: Service,
    routers: Mutex<HashMap<(&'static str, PortAddress), Router>>,
}

impl StandbyRoutes {
    pub fn new(service: Service) -> Self {
        Self { service, routers: Mutex::default() }
    }

    /// Returns the service for one connection.
    pub fn service_for(
        &self,
        host: &'static str,
        port: PortAddress,
        peer: Peer,
    ) -> impl HttpService + use<> {
        let origin = port.origin(host);
        let mut routers = self.routers.lock();
        let router =
            routers.entry((host, port)).or_insert_with(|| crate::router(&self.service, origin));
        proxy::in_front_of(&self.service, origin, peer, router.clone())
    }
}
