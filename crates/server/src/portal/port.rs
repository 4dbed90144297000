//! When the portal listens, and where.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use axum::http::StatusCode;
use onequeue_api::SignInLink;
use onequeue_broker::Caller;
use onequeue_config::Portal as Settings;
use onequeue_model::Problem;
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use super::origin::Origin;
use super::proxy;
use crate::listen::Peer;
use crate::reply::Refusal;
use crate::{Service, listen, tls};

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

async fn serve(service: Service, origin: Origin, port: TcpListener, tls: Option<TlsAcceptor>) {
    let (router, mut connections) = (super::router(&service, origin), JoinSet::new());
    // The first search reads the whole ledger, which no page should have to wait for.
    let broker = std::sync::Arc::clone(&service.broker);
    tokio::spawn(async move { broker.prepare_to_browse().await });
    loop {
        tokio::select! {
            () = service.stopped() => break,
            Some(_) = connections.join_next() => {}
            accepted = port.accept() => match accepted {
                Ok((stream, address)) => {
                    let routes = proxy::before(&service, origin, Peer::Afar(address), router.clone());
                    let (service, tls) = (Service::clone(&service), tls.clone());
                    connections.spawn(listen::converse_afar(service, routes, stream, address, tls));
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
    let (broker, mut port) = (&service.broker, service.portal.port.0.lock().await);
    let wanted = broker.with_settings(|it| wanted(&it.portal, broker.is_site()))?;
    if let Some(open) = port.as_ref().filter(|open| open.wanted == wanted) {
        return Ok(open.origin);
    }
    let config = &broker.paths().config;
    let tls = wanted.tls.as_ref();
    let tls =
        tls.map(|(chain, key)| tls::acceptor("portal", &config.join(chain), &config.join(key)));
    let tls = tls.transpose()?;
    let free = wanted.listen.unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
    // The port of the last daemon, so that pages which are open go on.
    let last = broker.last_portal_port().filter(|_| free.port() == 0);
    let first = SocketAddr::new(free.ip(), last.unwrap_or(free.port()));
    // A portal that works is closed only for one that will.
    let mut bound = TcpListener::bind(first).await;
    let is_taken = bound.as_ref().is_err_and(|error| error.kind() == ErrorKind::AddrInUse);
    if let Some(old) = port.take_if(|it| is_taken && it.origin.address.port() == first.port()) {
        old.task.abort();
        let _ = old.task.await;
        bound = TcpListener::bind(first).await;
    }
    let listener = match bound {
        Ok(listener) => listener,
        Err(_) => tls::bind("portal", free).await?,
    };
    port.take().inspect(|old| old.task.abort());
    let origin = Origin { address: listener.local_addr().unwrap_or(free), has_tls: tls.is_some() };
    tracing::info!(address = %origin.address, "the portal is open");
    let task = tokio::spawn(serve(Service::clone(service), origin, listener, tls));
    *port = Some(Open { wanted, origin, task });
    Ok(origin)
}

/// A personal daemon opens no port until it is asked to, and starts even if it cannot.
pub(crate) async fn open_at_start(service: &Service) -> Result<(), Problem> {
    let (broker, settings) =
        (&service.broker, service.broker.with_settings(|it| it.portal.clone()));
    let needs_no_link = settings.oidc.is_some() || settings.proxy.is_some();
    if broker.is_site() && settings.listen.is_some() {
        open(service).await?;
    } else if !broker.is_site()
        && (needs_no_link || broker.last_portal_port().is_some())
        && let Err(problem) = open(service).await
    {
        tracing::warn!("the portal cannot be opened: {problem}");
    }
    Ok(())
}

pub(crate) async fn until_closed(service: &Service) {
    let open = service.portal.port.0.lock().await.take();
    if let Some(Open { task, .. }) = open {
        let _ = task.await;
    }
}

/// Opens the portal, if it is not. Gives its address too, without a final slash.
async fn opened(service: &Service) -> Result<(Origin, String), Refusal> {
    service.broker.reload().await;
    // A task of its own, since this request may have come by the port that it closes.
    let shared = Service::clone(service);
    let origin = tokio::spawn(async move { open(&shared).await }).await.unwrap_or_else(|error| {
        Err(Problem::new(format!("the portal cannot be opened: {error}"), "try again"))
    });
    let origin = origin.map_err(|it| Refusal(StatusCode::SERVICE_UNAVAILABLE, it))?;
    Ok((origin, service.broker.with_settings(|it| origin.base(&it.portal))))
}

pub(crate) async fn base(service: &Service) -> Result<String, Refusal> {
    Ok(opened(service).await?.1)
}

pub(crate) async fn link(service: &Service, caller: &Caller) -> Result<SignInLink, Refusal> {
    let (origin, base) = opened(service).await?;
    let secret = service.broker.new_link(caller, origin.address.port())?;
    let url = format!("{base}/sign-in?key={}", secret.text);
    Ok(SignInLink { url, expires_at: secret.expires_at })
}
