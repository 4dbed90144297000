//! The HTTP API, on a Unix socket that only its owner may use.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod reply;
mod routes;

use std::io;
use std::sync::Arc;

use axum::serve::Listener;
use onequeue_broker::Broker;
use tokio::net::unix::SocketAddr;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;

#[derive(Clone)]
struct Service {
    broker: Arc<Broker>,
    stopping: watch::Sender<bool>,
}

/// The socket's mode already says so, but not every file system enforces it.
struct OwnerOnly {
    listener: UnixListener,
    uid: u32,
}

impl Listener for OwnerOnly {
    type Io = UnixStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (UnixStream, SocketAddr) {
        loop {
            let (stream, address) = Listener::accept(&mut self.listener).await;
            if stream.peer_cred().is_ok_and(|peer| peer.uid() == self.uid) {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

/// Serves the user `uid` until `stopping` is set, by the caller or by a request, and the requests
/// under way are answered.
pub async fn serve(
    listener: UnixListener,
    uid: u32,
    broker: Arc<Broker>,
    stopping: watch::Sender<bool>,
) -> io::Result<()> {
    let service = Service { broker, stopping };
    let router = routes::router(service.clone());
    let stopped = async move { service.stopped().await };
    axum::serve(OwnerOnly { listener, uid }, router).with_graceful_shutdown(stopped).await
}

impl Service {
    async fn stopped(&self) {
        let _ = self.stopping.subscribe().wait_for(|stopping| *stopping).await;
    }
}
