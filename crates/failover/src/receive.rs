//! Answers the requests that come over links, each as the user's who sent it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use nix::unistd::{Uid, geteuid};
use onequeue_model::Problem;
use onequeue_portal::Portal;
use onequeue_portal::standby::StandbyRoutes;
use onequeue_server::listen::{self, HEADER_TIMEOUT, Peer};
use onequeue_server::throttle::Resource;
use onequeue_server::{ServerState, routes};
use tokio::io::BufReader;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::link::{Greeting, User, read_line, write_line};

/// Returns the name that this host has for a uid.
pub(crate) async fn user_name(uid: u32) -> Option<String> {
    let found =
        tokio::task::spawn_blocking(move || nix::unistd::User::from_uid(Uid::from_raw(uid)));
    Some(found.await.ok()?.ok()??.name)
}

/// Returns the uid that a user of the sender's has here. A uid counts only if both hosts give it the
/// same name.
async fn uid_of(user: &User, host: &str) -> Result<u32, Problem> {
    match user {
        User::Own => Ok(geteuid().as_raw()),
        User::Other { uid, name } if name.is_some() && user_name(*uid).await == *name => Ok(*uid),
        User::Other { uid, .. } => Err(Problem::new(
            format!(
                "the uid {uid} is not the same user on {host} and on {}, whose daemon leads",
                onequeue_exec::host_name()
            ),
            "the site's admins must give all of the daemons' hosts the same users",
        )),
    }
}

async fn peer_of(greeting: &Greeting, host: &'static str) -> Result<Peer, Problem> {
    let uid = match &greeting.user {
        Some(user) => uid_of(user, host).await,
        None => Err(Problem::new("the request does not say who it is from", "upgrade Onequeue")),
    };
    match greeting.address {
        Some(address) => Ok(uid.map_or(Peer::Remote(address), |uid| Peer::Loopback(address, uid))),
        None if host == onequeue_exec::host_name() => uid.map(Peer::Socket),
        None => uid.map(|uid| Peer::OtherHost(uid, host)),
    }
}

pub struct Receiver {
    server: Arc<ServerState>,
    api: Router,
    portal: StandbyRoutes,
}

impl Receiver {
    pub fn new(server: Arc<ServerState>, portal: &Arc<Portal>) -> Arc<Self> {
        let api = routes::router(&server, portal.clone());
        Arc::new(Self { server, api, portal: StandbyRoutes::new(Arc::clone(portal)) })
    }

    async fn serve_link(
        self: Arc<Self>,
        stream: TcpStream,
        acceptor: TlsAcceptor,
    ) -> io::Result<()> {
        let server = Arc::clone(&self.server);
        let greet = async {
            let permit = server.throttle.try_take(Resource::Address(stream.peer_addr()?.ip()));
            let _permit = permit.ok_or(io::ErrorKind::ConnectionRefused)?;
            stream.set_nodelay(true)?;
            let mut link = BufReader::new(acceptor.accept(stream).await?);
            let greeting: Greeting = read_line(&mut link).await?;
            io::Result::Ok((link, greeting))
        };
        let (mut link, greeting) = timeout(HEADER_TIMEOUT, greet).await??;
        let host = onequeue_exec::kept_host_name(&greeting.host);
        let peer = peer_of(&greeting, host).await;
        server.lease.held().await;
        write_line(&mut link, &peer.as_ref().err()).await?;
        match (peer, greeting.portal) {
            (Ok(peer), Some(port)) => {
                listen::serve_connection(server, self.portal.service_for(host, port, peer), link)
                    .await;
            }
            (Ok(peer), None) => {
                listen::serve_connection(server, listen::service_for(peer, self.api.clone()), link)
                    .await;
            }
            (Err(_), _) => {}
        }
        Ok(())
    }

    /// Serves links until the daemon is stopping and their requests have been answered. `acceptor`
    /// says whom the daemon trusts at the moment.
    pub async fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        acceptor: impl Fn() -> Option<TlsAcceptor>,
    ) {
        let mut links = JoinSet::new();
        loop {
            tokio::select! {
                () = self.server.stopped() => break,
                Some(_) = links.join_next() => {}
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => {
                        acceptor().map(|acceptor| links.spawn(Arc::clone(&self).serve_link(stream, acceptor)));
                    }
                    // The process is most likely out of file descriptors, so pause first.
                    Err(_) => sleep(Duration::from_millis(100)).await,
                },
            }
        }
        drop(listener);
        while links.join_next().await.is_some() {}
    }
}
