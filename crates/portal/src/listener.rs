//! Decides when and where the portal listens, and accepts its connections.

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
use onequeue_server::listen::{self, Peer};
use onequeue_server::reply::ApiError;
use onequeue_server::{PortalLinks, tls};
use onequeue_spool::random_id;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use crate::auth::loopback;
use crate::origin::Origin;
use crate::{Portal, Service, proxy};

/// The portal's listener, while the portal is open.
#[derive(Default)]
pub(super) struct Port(Mutex<Option<OpenPort>>);

struct OpenPort {
    listen_settings: ListenSettings,
    origin: Origin,
    task: JoinHandle<()>,
}

/// The settings that need a new listener when they change.
#[derive(Debug, PartialEq, Eq)]
struct ListenSettings {
    listen: Option<SocketAddr>,
    /// The certificate and its key.
    tls: Option<(PathBuf, PathBuf)>,
}

fn listen_settings(settings: &Settings, is_site: bool) -> Result<ListenSettings, Problem> {
    let Settings { listen, certificate, key, .. } = settings;
    if listen.is_none() && is_site {
        let problem = Problem::new("this site has no portal", "its admins can set 'portal.listen'");
        return Err(problem.at("onequeue.yml"));
    }
    settings.check()?;
    Ok(ListenSettings { listen: *listen, tls: certificate.clone().zip(key.clone()) })
}

const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
/// How often to try for a port that is free on both loopback addresses.
const PORT_TRIES: usize = 8;

struct Listeners {
    main: TcpListener,
    /// The listener on the other loopback address. A name under `.localhost` resolves to both
    /// addresses. If the portal held only one of them, another user could bind the same port on the
    /// other, and receive the links and cookies.
    other_loopback: Option<TcpListener>,
}

impl Listeners {
    async fn bind(address: SocketAddr, on_both_loopbacks: bool) -> io::Result<Self> {
        let mut tries = if address.port() == 0 { PORT_TRIES } else { 1 };
        loop {
            let main = TcpListener::bind(address).await?;
            let Some(other) =
                LOOPBACKS.into_iter().find(|ip| on_both_loopbacks && *ip != address.ip())
            else {
                return Ok(Self { main, other_loopback: None });
            };
            tries -= 1;
            match TcpListener::bind((other, main.local_addr()?.port())).await {
                Err(error) if error.kind() == ErrorKind::AddrInUse && tries == 0 => {
                    return Err(error);
                }
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                // On a host without IPv6 this bind fails, but then nobody else can use that address
                // either.
                other_loopback => return Ok(Self { main, other_loopback: other_loopback.ok() }),
            }
        }
    }

    async fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let Some(other_loopback) = &self.other_loopback else { return self.main.accept().await };
        tokio::select! {
            accepted = self.main.accept() => accepted,
            accepted = other_loopback.accept() => accepted,
        }
    }
}

/// Behind a front proxy that does the TLS, the proxy owns every connection, so the owner says nothing
/// about the user.
pub(crate) async fn peer_of(stream: &TcpStream, address: SocketAddr, is_behind_tls: bool) -> Peer {
    if is_behind_tls { Peer::Remote(address) } else { loopback::peer(stream, address).await }
}

async fn serve_connection(
    service: Service,
    origin: Origin,
    router: Router,
    stream: TcpStream,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
) -> Option<()> {
    let is_secure = service.with_settings(|settings| origin.is_secure(&settings.portal));
    let peer = peer_of(&stream, address, is_secure && !origin.has_tls).await;
    let routes = proxy::in_front_of(&service, origin, peer, router);
    listen::serve_tcp(service.server(), routes, stream, address, tls).await
}

fn random_name() -> u64 {
    let digits = random_id().to_string();
    digits
        .chars()
        .filter_map(|character| character.to_digit(16))
        .fold(0, |name, digit| name << 4 | u64::from(digit))
}

async fn serve(service: Service, origin: Origin, port: Listeners, tls: Option<TlsAcceptor>) {
    let router = crate::router(&service, origin);
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = service.stopped() => break,
            Some(_) = connections.join_next() => {}
            accepted = port.accept() => match accepted {
                Ok((stream, address)) => { let service = Service::clone(&service);
                    let tls = tls.clone();
                    let router = router.clone();
                    connections.spawn(serve_connection(service, origin, router, stream, address, tls));
                }
                // The process is most likely out of file descriptors, so pause first.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
    drop(port);
    while connections.join_next().await.is_some() {}
}

/// Opens the portal, or reopens it if its settings have changed. Returns its address.
async fn open(service: &Service, bound: Option<TcpListener>) -> Result<Origin, Problem> {
    let services = service;
    let mut port = service.port.0.lock().await;
    let listen_settings = services
        .with_settings(|settings| listen_settings(&settings.portal, services.is_multi_user()))?;
    if let Some(open) = port.as_ref().filter(|open| open.listen_settings == listen_settings) {
        return Ok(open.origin);
    }
    let config = &services.paths().config;
    let tls = listen_settings.tls.as_ref();
    let tls =
        tls.map(|(chain, key)| tls::acceptor("portal", &config.join(chain), &config.join(key)));
    let tls = tls.transpose()?;
    let configured = listen_settings.listen.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
    // Reuse the previous daemon's port and host name, so that open pages keep working.
    let last = services.auth.last_portal_address();
    let last_port = last.map(|last| last.port).filter(|_| configured.port() == 0);
    let preferred = SocketAddr::new(configured.ip(), last_port.unwrap_or(configured.port()));
    let is_private = !services.is_multi_user() && LOOPBACKS.contains(&configured.ip());
    let private_name =
        is_private.then(|| last.and_then(|last| last.private_name).unwrap_or_else(random_name));
    // Bind the new listener first, so that a working portal is closed only when it is in the way or
    // has a replacement.
    let mut bound = match bound.filter(|bound| bound.local_addr().is_ok_and(|own| own == preferred))
    {
        Some(main) => Ok(Listeners { main, other_loopback: None }),
        None => Listeners::bind(preferred, is_private).await,
    };
    let is_taken = bound.as_ref().is_err_and(|error| error.kind() == ErrorKind::AddrInUse);
    if let Some(old) =
        port.take_if(|open| is_taken && open.origin.address.port() == preferred.port())
    {
        old.task.abort();
        let _ = old.task.await;
        bound = Listeners::bind(preferred, is_private).await;
    }
    let listener = match bound {
        Ok(listener) => listener,
        Err(_) => Listeners::bind(configured, is_private)
            .await
            .map_err(|error| tls::cannot_listen("portal", configured, &error))?,
    };
    if let Some(old) = port.take() {
        old.task.abort();
    }
    let origin = Origin {
        host: onequeue_exec::kept_host_name(&onequeue_exec::host_name()),
        address: listener.main.local_addr().unwrap_or(configured),
        has_tls: tls.is_some(),
        private_name,
    };
    tracing::info!(address = %origin.address, "the portal is open");
    let task = tokio::spawn(serve(Service::clone(service), origin, listener, tls));
    *port = Some(OpenPort { listen_settings, origin, task });
    Ok(origin)
}

/// Opens the portal when the daemon starts, if it should be open. A personal daemon opens no port
/// before its portal is first used or configured, and starts even if the port cannot be opened.
pub(crate) async fn open_at_start(
    service: &Service,
    bound: Option<TcpListener>,
) -> Result<(), Problem> {
    let services = service;
    let settings = service.with_settings(|settings| settings.portal.clone());
    let needs_no_link = settings.oidc.is_some() || settings.proxy.is_some();
    if let Some(problem) = settings.proxy_fault(&services.paths().config) {
        tracing::warn!("{problem}");
    }
    if services.is_multi_user() && settings.listen.is_some() {
        open(service, bound).await?;
    } else if !services.is_multi_user()
        && (needs_no_link || services.auth.last_portal_address().is_some())
        && let Err(problem) = open(service, None).await
    {
        tracing::warn!("the portal cannot be opened: {problem}");
    }
    Ok(())
}

pub(crate) async fn until_closed(service: &Service) {
    let open = service.port.0.lock().await.take();
    if let Some(OpenPort { task, .. }) = open {
        let _ = task.await;
    }
}

/// Opens the portal if it is closed. Returns its origin, and its URL without a final slash.
async fn ensure_open(service: &Service) -> Result<(Origin, String), ApiError> {
    service.broker.clusters.reload().await;
    // Use a separate task, because this request may have arrived on the listener that is about to
    // be closed.
    let shared = Service::clone(service);
    let origin =
        tokio::spawn(async move { open(&shared, None).await }).await.unwrap_or_else(|error| {
            Err(Problem::new(format!("the portal cannot be opened: {error}"), "try again"))
        });
    let origin = origin.map_err(|problem| ApiError(StatusCode::SERVICE_UNAVAILABLE, problem))?;
    Ok((origin, service.with_settings(|settings| origin.base(&settings.portal))))
}

#[async_trait]
impl PortalLinks for Portal {
    async fn base_url(self: Arc<Self>) -> Result<String, ApiError> {
        Ok(ensure_open(&self).await?.1)
    }

    async fn sign_in_link(self: Arc<Self>, caller: &Caller) -> Result<SignInLink, ApiError> {
        link(&self, caller).await
    }
}

async fn link(service: &Service, caller: &Caller) -> Result<SignInLink, ApiError> {
    let (origin, base) = ensure_open(service).await?;
    let address = service.with_settings(|settings| origin.portal_address(&settings.portal));
    let secret = service.auth.create_sign_in_link(caller, address)?;
    let url = format!("{base}/sign-in?key={}", secret.text);
    Ok(SignInLink { url, expires_at: secret.expires_at })
}
