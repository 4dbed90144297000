//! The listeners of a daemon that does not lead. It answers only the request to stop.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::unistd::geteuid;
use onequeue_api::Status;
use onequeue_config::{Paths, Settings};
use onequeue_model::Problem;
use onequeue_portal::standby::{PortAddress, StandbyPort};
use onequeue_server::listen::{HEADER_TIMEOUT, Peer};
use onequeue_server::reply::ApiError;
use onequeue_server::throttle::{Resource, Throttle};
use onequeue_server::tls::TlsListener;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::election::Candidate;
use crate::forward::{Forwarder, Route};
use crate::link::{Greeting, User};
use crate::receive::user_name;

struct Shared {
    route: Arc<Route>,
    throttle: Throttle,
    is_site: bool,
    stopping: watch::Sender<bool>,
    /// Each open connection has a receiver.
    connections: watch::Sender<()>,
}

async fn greeting(peer: Peer, portal: Option<PortAddress>) -> Greeting {
    let user = match peer.uid() {
        Some(uid) if uid == geteuid().as_raw() => Some(User::Own),
        Some(uid) => Some(User::Other { uid, name: user_name(uid).await }),
        None => None,
    };
    let address: Option<SocketAddr> = match peer {
        Peer::Remote(address) | Peer::Loopback(address, _) => Some(address),
        Peer::Socket(_) | Peer::OtherHost(..) => None,
    };
    Greeting { host: onequeue_exec::host_name(), user, address, portal }
}

impl Shared {
    /// Only the leader knows who the admins are, and this must work without one.
    fn stop(&self, peer: Peer) -> Response {
        if !matches!(peer, Peer::Socket(uid) if uid == 0 || uid == geteuid().as_raw()) {
            let hint = format!("stop it as root on {}", onequeue_exec::host_name());
            return ApiError(
                StatusCode::FORBIDDEN,
                Problem::new("this daemon is a standby, which only root may stop", hint),
            )
            .into_response();
        }
        self.stopping.send_replace(true);
        let status = Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            site: self.is_site,
            problems: Vec::new(),
            warnings: Vec::new(),
            daemons: Vec::new(),
        };
        (StatusCode::ACCEPTED, Json(status)).into_response()
    }

    async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Peer,
        portal: Option<PortAddress>,
    ) {
        let (_open, mut stopping) = (self.connections.subscribe(), self.stopping.subscribe());
        let forwarder =
            Arc::new(Forwarder::new(Arc::clone(&self.route), greeting(peer, portal).await));
        let answer = service_fn(move |request: Request<Incoming>| {
            let (shared, forwarder) = (Arc::clone(&self), Arc::clone(&forwarder));
            async move {
                match request.method() == Method::POST && request.uri().path() == "/api/v1/stop" {
                    true => Ok(shared.stop(peer)),
                    false => forwarder.forward(request).await,
                }
            }
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
        let mut connection =
            std::pin::pin!(builder.serve_connection(TokioIo::new(stream), answer).with_upgrades());
        tokio::select! {
            _ = &mut connection => return,
            _ = stopping.wait_for(|stopping| *stopping) => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }

    async fn serve_socket(self: Arc<Self>, stream: UnixStream) -> Option<()> {
        let uid = stream.peer_cred().ok()?.uid();
        (self.is_site || uid == geteuid().as_raw()).then_some(())?;
        let _permit = self.throttle.try_take(Resource::Connections(uid))?;
        self.serve(stream, Peer::Socket(uid), None).await;
        Some(())
    }

    async fn serve_tcp(
        self: Arc<Self>,
        (stream, peer): (TcpStream, Peer),
        tls: Option<TlsAcceptor>,
        portal: Option<PortAddress>,
    ) -> Option<()> {
        let _permit = self.throttle.try_take(Resource::Address(peer.ip()))?;
        stream.set_nodelay(true).ok()?;
        match tls {
            Some(tls) => {
                self.serve(
                    timeout(HEADER_TIMEOUT, tls.accept(stream)).await.ok()?.ok()?,
                    peer,
                    portal,
                )
                .await
            }
            None => self.serve(stream, peer, portal).await,
        }
        Some(())
    }
}

pub struct Standby {
    shared: Arc<Shared>,
    api: Option<TlsListener>,
    portal: Option<StandbyPort>,
}

/// The connections that a standby has accepted. They go on after it has become the leader.
pub struct Connections(Arc<Shared>);

impl Connections {
    pub async fn closed(&self) {
        self.0.connections.closed().await;
    }
}

impl Standby {
    /// Opens the ports that a site's settings ask for.
    pub async fn open(
        candidate: &Candidate,
        (paths, settings, is_site): (&Paths, &Settings, bool),
        stopping: watch::Sender<bool>,
    ) -> Result<Self, Problem> {
        let route = Arc::new(Route::new(candidate.view.clone()));
        let shared = Shared {
            route,
            throttle: Throttle::default(),
            is_site,
            stopping,
            connections: watch::Sender::new(()),
        };
        let mut standby = Self { shared: Arc::new(shared), api: None, portal: None };
        if is_site {
            standby.portal = StandbyPort::open(&settings.portal, &paths.config).await?;
            if let Some(api) = &settings.api {
                standby.api = Some(TlsListener::open(api, &paths.config).await?);
            }
        }
        Ok(standby)
    }

    pub fn connections(&self) -> Connections {
        Connections(Arc::clone(&self.shared))
    }

    async fn accept(&self, socket: &UnixListener) -> io::Result<()> {
        let shared = Arc::clone(&self.shared);
        let on_api =
            async { Some((self.api.as_ref()?.listener.accept().await, self.api.as_ref()?)) };
        let on_portal =
            async { Some((self.portal.as_ref()?.accept().await, self.portal.as_ref()?)) };
        tokio::select! {
            accepted = socket.accept() => drop(tokio::spawn(shared.serve_socket(accepted?.0))),
            Some((accepted, api)) = on_api => {
                let (stream, address) = accepted?;
                tokio::spawn(shared.serve_tcp((stream, Peer::Remote(address)), Some(api.acceptor.clone()), None));
            }
            Some((accepted, port)) = on_portal => {
                let (identified, tls, address) = (accepted?, port.tls.clone(), port.address);
                tokio::spawn(async move { shared.serve_tcp(identified.await, tls, Some(address)).await });
            }
        }
        Ok(())
    }

    /// Hands the ports to the daemon that has become the leader, so that they are never closed.
    pub fn into_ports(self) -> (Option<TlsListener>, Option<StandbyPort>) {
        (self.api, self.portal)
    }

    /// Accepts connections until this future is dropped.
    pub async fn serve(&self, socket: &UnixListener) -> Infallible {
        loop {
            // The process is most likely out of file descriptors, so pause before the next accept.
            if self.accept(socket).await.is_err() {
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
