//! Takes connections, and tells each request where it came from.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::http::Request;
use axum::response::Response;
use axum::{Extension, Router};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixListener};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tower::Layer;

use crate::Service;
use crate::throttle::Share;
use crate::tls::TlsListener;

/// For a handshake, and then for each request's head.
const SLOWEST: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug)]
pub enum Peer {
    /// With the uid that the kernel gives for it.
    Here(u32),
    Afar(SocketAddr),
    /// Over TCP from this host, with the uid that owns the other end.
    Loopback(SocketAddr, u32),
}

impl Peer {
    pub fn ip(self) -> IpAddr {
        match self {
            Self::Here(_) => Ipv4Addr::LOCALHOST.into(),
            Self::Afar(address) | Self::Loopback(address, _) => address.ip().to_canonical(),
        }
    }

    pub fn uid(self) -> Option<u32> {
        match self {
            Self::Here(uid) | Self::Loopback(_, uid) => Some(uid),
            Self::Afar(_) => None,
        }
    }
}

/// What answers the requests of one connection.
pub trait Routes:
    hyper::service::Service<
        Request<Incoming>,
        Response = Response,
        Error = Infallible,
        Future: Send,
    > + Send
    + 'static
{
}

impl<T> Routes for T where
    T: hyper::service::Service<
            Request<Incoming>,
            Response = Response,
            Error = Infallible,
            Future: Send,
        > + Send
        + 'static
{
}

pub fn routes_for(peer: Peer, router: Router) -> impl Routes + Sync {
    TowerToHyperService::new(Extension(peer).layer(router))
}

async fn converse(
    service: Service,
    routes: impl Routes,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(SLOWEST);
    let connection = builder.serve_connection(TokioIo::new(stream), routes).with_upgrades();
    let mut connection = std::pin::pin!(connection);
    tokio::select! {
        _ = &mut connection => return,
        () = service.stopped() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

pub async fn converse_afar(
    service: Service,
    routes: impl Routes,
    stream: TcpStream,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
) -> Option<()> {
    let _share = service.throttle.try_take(Share::Address(address.ip()))?;
    stream.set_nodelay(true).ok()?;
    match tls {
        Some(tls) => {
            let stream = timeout(SLOWEST, tls.accept(stream)).await.ok()?.ok()?;
            converse(service, routes, stream).await;
        }
        None => converse(service, routes, stream).await,
    }
    Some(())
}

pub(crate) async fn listen(
    service: Service,
    router: Router,
    socket: UnixListener,
    network: Option<TlsListener>,
) {
    let mut connections = JoinSet::new();
    let own = nix::unistd::geteuid().as_raw();
    loop {
        let from_afar = async {
            let Some(TlsListener { listener, acceptor }) = &network else {
                return std::future::pending().await;
            };
            listener.accept().await.map(|(stream, address)| (stream, address, acceptor.clone()))
        };
        let (shared, router) = (Arc::clone(&service), router.clone());
        let taken: io::Result<()> = tokio::select! {
            () = service.stopped() => break,
            Some(_) = connections.join_next() => Ok(()),
            accepted = socket.accept() => accepted.map(|(stream, _)| {
                connections.spawn(async move {
                    let uid = stream.peer_cred().ok()?.uid();
                    // A personal socket's mode says the same, but not every file system enforces it.
                    let _share = match shared.is_multi_user() {
                        true => Some(shared.throttle.try_take(Share::Connections(uid))?),
                        false => (uid == own).then_some(None)?,
                    };
                    converse(shared, routes_for(Peer::Here(uid), router), stream).await;
                    Some(())
                });
            }),
            accepted = from_afar => accepted.map(|(stream, address, acceptor)| {
                let routes = routes_for(Peer::Afar(address), router);
                connections.spawn(converse_afar(shared, routes, stream, address, Some(acceptor)));
            }),
        };
        // Out of descriptors, most likely.
        if taken.is_err() {
            sleep(Duration::from_millis(100)).await;
        }
    }
    drop((socket, network));
    while connections.join_next().await.is_some() {}
}
