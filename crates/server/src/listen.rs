//! Accepts connections, and marks each request with the peer that sent it.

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
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixListener};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tower::Layer;

use crate::Service;
use crate::throttle::Resource;
use crate::tls::TlsListener;

/// The time allowed for a TLS handshake, and then for each request's headers.
pub const HEADER_TIMEOUT: Duration = Duration::from_secs(30);

/// The other end of a connection.
#[derive(Clone, Copy, Debug)]
pub enum Peer {
    /// A process on the Unix socket, with the uid that the kernel reports for it.
    Socket(u32),
    /// A process on another host that has a standby daemon or shares the state directory, with the
    /// uid that its user has here.
    OtherHost(u32, &'static str),
    /// A TCP connection whose user is not known.
    Remote(SocketAddr),
    /// A TCP connection from this host, with the uid that owns the other end.
    Loopback(SocketAddr, u32),
}

impl Peer {
    pub fn ip(self) -> IpAddr {
        match self {
            Self::Socket(_) | Self::OtherHost(..) => Ipv4Addr::LOCALHOST.into(),
            Self::Remote(address) | Self::Loopback(address, _) => address.ip().to_canonical(),
        }
    }

    pub fn uid(self) -> Option<u32> {
        match self {
            Self::Socket(uid) | Self::OtherHost(uid, _) | Self::Loopback(_, uid) => Some(uid),
            Self::Remote(_) => None,
        }
    }
}

/// The service that answers the requests of one connection.
pub trait HttpService:
    hyper::service::Service<
        Request<Incoming>,
        Response = Response,
        Error = Infallible,
        Future: Send + 'static,
    > + Send
    + 'static
{
}

impl<T> HttpService for T where
    T: hyper::service::Service<
            Request<Incoming>,
            Response = Response,
            Error = Infallible,
            Future: Send + 'static,
        > + Send
        + 'static
{
}

pub fn service_for(peer: Peer, router: Router) -> impl HttpService + Sync {
    TowerToHyperService::new(Extension(peer).layer(router))
}

/// Serves one connection until it closes. When the daemon stops, the current request is finished
/// first.
pub async fn serve_connection(
    service: Service,
    routes: impl HttpService,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) {
    // Without the lease, what the daemon knows may be out of date, and a change that failed may have
    // been committed. The client then gets no answer, and asks the next leader.
    let lease = service.lease.clone();
    let routes = service_fn(move |request| {
        let (lease, response) = (lease.clone(), routes.call(request));
        async move {
            lease.held().await;
            let response = response.await;
            lease.held().await;
            response
        }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    let connection = builder.serve_connection(TokioIo::new(stream), routes).with_upgrades();
    let mut connection = std::pin::pin!(connection);
    tokio::select! {
        _ = &mut connection => return,
        () = service.stopped() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

/// Serves one TCP connection. Returns `None` if its address has too many connections, or if it
/// cannot be set up.
pub async fn serve_tcp(
    service: Service,
    routes: impl HttpService,
    stream: TcpStream,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
) -> Option<()> {
    let _permit = service.throttle.try_take(Resource::Address(address.ip()))?;
    stream.set_nodelay(true).ok()?;
    match tls {
        Some(tls) => {
            let stream = timeout(HEADER_TIMEOUT, tls.accept(stream)).await.ok()?.ok()?;
            serve_connection(service, routes, stream).await;
        }
        None => serve_connection(service, routes, stream).await,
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
    let own_uid = nix::unistd::geteuid().as_raw();
    loop {
        let accept_tcp = async {
            let Some(TlsListener { listener, acceptor }) = &network else {
                return std::future::pending().await;
            };
            listener.accept().await.map(|(stream, address)| (stream, address, acceptor.clone()))
        };
        let shared = Arc::clone(&service);
        let router = router.clone();
        let accepted: io::Result<()> = tokio::select! {
            () = service.stopped() => break,
            Some(_) = connections.join_next() => Ok(()),
            accepted = socket.accept() => accepted.map(|(stream, _)| {
                connections.spawn(async move {
                    let uid = stream.peer_cred().ok()?.uid();
                    // A personal daemon serves only its own user. The socket's mode should already
                    // ensure that, but not every file system enforces it.
                    let _permit = if shared.is_multi_user() {
                        Some(shared.throttle.try_take(Resource::Connections(uid))?)
                    } else if uid == own_uid {
                        None
                    } else {
                        return None;
                    };
                    serve_connection(shared, service_for(Peer::Socket(uid), router), stream).await;
                    Some(())
                });
            }),
            accepted = accept_tcp => accepted.map(|(stream, address, acceptor)| {
                let routes = service_for(Peer::Remote(address), router);
                connections.spawn(serve_tcp(shared, routes, stream, address, Some(acceptor)));
            }),
        };
        // The process is most likely out of file descriptors, so pause before the next accept.
        if accepted.is_err() {
            sleep(Duration::from_millis(100)).await;
        }
    }
    drop((socket, network));
    while connections.join_next().await.is_some() {}
}
