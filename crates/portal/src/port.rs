//! When the portal listens, and where.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::Router;
use axum::http::StatusCode;
use onequeue_api::SignInLink;
use onequeue_broker::access::Caller;
use onequeue_config::Portal as Settings;
use onequeue_model::Problem;
use onequeue_server::listen::Peer;
use onequeue_server::reply::Refusal;
use onequeue_server::{PortalLinks, listen, tls};
use onequeue_spool::random_id;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use super::origin::Origin;
use super::{loopback, proxy};
use crate::{Portal, Service};

#[derive(Default)]
pub(super) struct Port(Mutex<Option<Open>>);

struct Open {
    wanted: Wanted,
    origin: Origin,
    task: JoinHandle<()>,
}

/// The settings that a change of opens the port anew.
#[derive(Debug, PartialEq, Eq)]
struct Wanted {
    listen: Option<SocketAddr>,
    /// The certificate and its key.
    tls: Option<(PathBuf, PathBuf)>,
}

fn wanted(settings: &Settings, is_site: bool) -> Result<Wanted, Problem> {
    let Settings { listen, certificate, key, .. } = settings;
    if listen.is_none() && is_site {
        let problem = Problem::new("this site has no portal", "its admins can set 'portal.listen'");
        return Err(problem.at("onequeue.yml"));
    }
    settings.check()?;
    Ok(Wanted { listen: *listen, tls: certificate.clone().zip(key.clone()) })
}

const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
/// For finding a port that is free on both loopback addresses.
const PORT_TRIES: usize = 8;

struct Listeners {
    main: TcpListener,
    /// A name under `.localhost` leads to both loopback addresses. If the portal held only one of
    /// them, another user could take its port on the other, and be sent the links and cookies.
    twin: Option<TcpListener>,
}

impl Listeners {
    async fn bind(address: SocketAddr, wants_twin: bool) -> io::Result<Self> {
        let mut tries = if address.port() == 0 { PORT_TRIES } else { 1 };
        loop {
            let main = TcpListener::bind(address).await?;
            let Some(other) = LOOPBACKS.into_iter().find(|it| wants_twin && *it != address.ip())
            else {
                return Ok(Self { main, twin: None });
            };
            tries -= 1;
            match TcpListener::bind((other, main.local_addr()?.port())).await {
                Err(error) if error.kind() == ErrorKind::AddrInUse && tries == 0 => {
                    return Err(error);
                }
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                // A host without IPv6 has no other address for anybody.
                twin => return Ok(Self { main, twin: twin.ok() }),
            }
        }
    }

    async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let Some(twin) = &self.twin else { return self.main.accept().await };
        tokio::select! {
            accepted = self.main.accept() => accepted,
            accepted = twin.accept() => accepted,
        }
    }
}

async fn converse(
    service: Service,
    origin: Origin,
    router: Router,
    (stream, address): (TcpStream, SocketAddr),
    tls: Option<TlsAcceptor>,
) -> Option<()> {
    // Behind a front proxy with TLS, every connection is the proxy's, so its owner tells nothing.
    let is_behind_tls = service.with_settings(|it| !origin.has_tls && origin.is_secure(&it.portal));
    let peer =
        if is_behind_tls { Peer::Afar(address) } else { loopback::peer(&stream, address).await };
    let routes = proxy::before(&service, origin, peer, router);
    listen::converse_afar(service.server(), routes, stream, address, tls).await
}

fn random_name() -> u64 {
    let digits = random_id().to_string();
    digits
        .chars()
        .filter_map(|it| it.to_digit(16))
        .fold(0, |name, digit| name << 4 | u64::from(digit))
}

async fn serve(service: Service, origin: Origin, port: Listeners, tls: Option<TlsAcceptor>) {
    let (router, mut connections) = (super::router(&service, origin), JoinSet::new());
    // The first search reads the whole ledger, which no page should have to wait for.
    let services = Arc::clone(&service);
    tokio::spawn(async move { services.broker.query.prepare_search().await });
    loop {
        tokio::select! {
            () = service.stopped() => break,
            Some(_) = connections.join_next() => {}
            accepted = port.accept() => match accepted {
                Ok(accepted) => {
                    let (service, tls) = (Service::clone(&service), tls.clone());
                    connections.spawn(converse(service, origin, router.clone(), accepted, tls));
                }
                // Out of descriptors, most likely.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
    drop(port);
    while connections.join_next().await.is_some() {}
}

async fn open(service: &Service) -> Result<Origin, Problem> {
    let (services, mut port) = (service, service.port.0.lock().await);
    let wanted = services.with_settings(|it| wanted(&it.portal, services.is_multi_user()))?;
    if let Some(open) = port.as_ref().filter(|open| open.wanted == wanted) {
        return Ok(open.origin);
    }
    let config = &services.paths().config;
    let tls = wanted.tls.as_ref();
    let tls =
        tls.map(|(chain, key)| tls::acceptor("portal", &config.join(chain), &config.join(key)));
    let tls = tls.transpose()?;
    let free = wanted.listen.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
    // The port and the name of the last daemon, so that pages which are open go on.
    let last = services.auth.last_portal_address();
    let last_port = last.map(|last| last.port).filter(|_| free.port() == 0);
    let first = SocketAddr::new(free.ip(), last_port.unwrap_or(free.port()));
    let is_private = !services.is_multi_user() && LOOPBACKS.contains(&free.ip());
    let private_name =
        is_private.then(|| last.and_then(|last| last.private_name).unwrap_or_else(random_name));
    // A portal that works is closed only for one that will.
    let mut bound = Listeners::bind(first, is_private).await;
    let is_taken = bound.as_ref().is_err_and(|error| error.kind() == ErrorKind::AddrInUse);
    if let Some(old) = port.take_if(|it| is_taken && it.origin.address.port() == first.port()) {
        old.task.abort();
        let _ = old.task.await;
        bound = Listeners::bind(first, is_private).await;
    }
    let listener = match bound {
        Ok(listener) => listener,
        Err(_) => Listeners::bind(free, is_private)
            .await
            .map_err(|error| tls::cannot_listen("portal", free, &error))?,
    };
    port.take().inspect(|old| old.task.abort());
    let origin = Origin {
        address: listener.main.local_addr().unwrap_or(free),
        has_tls: tls.is_some(),
        private_name,
    };
    tracing::info!(address = %origin.address, "the portal is open");
    let task = tokio::spawn(serve(Service::clone(service), origin, listener, tls));
    *port = Some(Open { wanted, origin, task });
    Ok(origin)
}

/// A personal daemon opens no port until it is asked to, and starts even if it cannot.
pub(crate) async fn open_at_start(service: &Service) -> Result<(), Problem> {
    let (services, settings) = (service, service.with_settings(|it| it.portal.clone()));
    let needs_no_link = settings.oidc.is_some() || settings.proxy.is_some();
    if let Some(problem) = settings.proxy_fault(&services.paths().config) {
        tracing::warn!("{problem}");
    }
    if services.is_multi_user() && settings.listen.is_some() {
        open(service).await?;
    } else if !services.is_multi_user()
        && (needs_no_link || services.auth.last_portal_address().is_some())
        && let Err(problem) = open(service).await
    {
        tracing::warn!("the portal cannot be opened: {problem}");
    }
    Ok(())
}

pub(crate) async fn until_closed(service: &Service) {
    let open = service.port.0.lock().await.take();
    if let Some(Open { task, .. }) = open {
        let _ = task.await;
    }
}

/// Opens the portal, if it is not. Gives its address too, without a final slash.
async fn opened(service: &Service) -> Result<(Origin, String), Refusal> {
    service.broker.clusters.reload().await;
    // A task of its own, since this request may have come by the port that it closes.
    let shared = Service::clone(service);
    let origin = tokio::spawn(async move { open(&shared).await }).await.unwrap_or_else(|error| {
        Err(Problem::new(format!("the portal cannot be opened: {error}"), "try again"))
    });
    let origin = origin.map_err(|it| Refusal(StatusCode::SERVICE_UNAVAILABLE, it))?;
    Ok((origin, service.with_settings(|it| origin.base(&it.portal))))
}

#[async_trait]
impl PortalLinks for Portal {
    async fn base_url(self: Arc<Self>) -> Result<String, Refusal> {
        Ok(opened(&self).await?.1)
    }

    async fn sign_in_link(self: Arc<Self>, caller: &Caller) -> Result<SignInLink, Refusal> {
        link(&self, caller).await
    }
}

async fn link(service: &Service, caller: &Caller) -> Result<SignInLink, Refusal> {
    let (origin, base) = opened(service).await?;
    let address = service.with_settings(|it| origin.portal_address(&it.portal));
    let secret = service.auth.create_sign_in_link(caller, address)?;
    let url = format!("{base}/sign-in?key={}", secret.text);
    Ok(SignInLink { url, expires_at: secret.expires_at })
}
