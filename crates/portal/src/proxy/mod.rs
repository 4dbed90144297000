//! The reverse proxy to users' apps. It sees each request before the portal's router does, and
//! passes the router every request that it does not forward.
//!
//! Each browser connection has at most one connection to an app, which closes when the user signs
//! out or the app ends. So a request with the same credentials as the previous one need not be
//! authorized again.

mod headers;
mod target;
mod upstream;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{Request, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use hyper::body::Incoming;
use hyper::service::{Service as _, service_fn};
use onequeue_model::Problem;
use onequeue_server::listen::{self, HttpService, Peer};
use onequeue_server::reply::ApiError;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::headers::Rewriter;
use self::upstream::Upstream;
use crate::auth::{self, session};
use crate::context::RequestContext;
use crate::origin::{Origin, text};
use crate::{Service, page};

pub(super) use self::target::Target;

/// How long an authorization is reused. A change of the settings can go unnoticed for this long.
const AUTHORIZATION_LIFETIME: Duration = Duration::from_secs(2);

/// The authorization and the app connection that the previous request used.
struct AppConnection {
    rewriter: Rewriter,
    authorized_at: Instant,
    upstream: Upstream,
}

/// The proxy's state for one browser connection.
struct Proxy {
    service: Service,
    origin: Origin,
    peer: Peer,
    connection: Mutex<Option<Box<AppConnection>>>,
}

/// Why the proxy did not forward a request. The router renders this as an error page.
#[derive(Clone)]
pub(super) struct Refused(StatusCode, Problem);

impl Proxy {
    /// Identifies the user, and checks that the target is that user's app. Keeps the connection of
    /// `old`.
    async fn authorize(
        &self,
        request: &Request<Incoming>,
        target: &Target<'_>,
        old: Option<Box<AppConnection>>,
    ) -> Result<Box<AppConnection>, ApiError> {
        let service = &self.service;
        let origin = self.origin;
        let headers = request.headers();
        let settings = service.with_settings(|settings| settings.portal.clone());
        // The router rejects an unknown host with its own message.
        if !origin.answers_to(&settings, text(headers, "host").unwrap_or_default()) {
            return Err(session::not_signed_in());
        }
        let caller = auth::identify(service, origin, self.peer, &settings, headers).await?;
        let caller = caller.ok_or_else(session::not_signed_in)?;
        let grant = service.apps.grant(&caller, target.host, target.port).await?;
        let rewriter = Rewriter::new(origin, settings, &caller.owner().name, target, headers);
        let upstream = match old {
            Some(old) => old.upstream,
            None => Upstream::new(RequestContext::of(service, caller), grant),
        };
        Ok(Box::new(AppConnection { rewriter, authorized_at: Instant::now(), upstream }))
    }

    /// Returns an open connection for the request, reusing the previous authorization if it still
    /// applies.
    async fn connection_for(
        &self,
        request: &Request<Incoming>,
        target: &Target<'_>,
    ) -> Result<Box<AppConnection>, ApiError> {
        let mut old = self
            .connection
            .lock()
            .take()
            .filter(|connection| connection.rewriter.applies_to(target, request.headers()));
        if let Some(connection) = &mut old
            && !connection.upstream.is_open().await
        {
            old = None;
        }
        let mut connection = match old {
            Some(connection) if connection.authorized_at.elapsed() < AUTHORIZATION_LIFETIME => {
                connection
            }
            old => Box::pin(self.authorize(request, target, old)).await?,
        };
        auth::check_source(self.origin, &connection.rewriter.settings, request)?;
        connection.upstream.open().await?;
        Ok(connection)
    }

    /// Forwards the request to its app. Returns the request as the error if the router should
    /// answer it instead.
    async fn forward(&self, mut request: Request<Incoming>) -> Result<Response, Request<Incoming>> {
        let uri = request.uri().clone();
        let Some(target) = Target::of(uri.path()) else { return Err(request) };
        let mut connection = match self.connection_for(&request, &target).await {
            Ok(connection) => connection,
            Err(ApiError(status, problem)) => {
                request.extensions_mut().insert(Refused(status, problem));
                return Err(request);
            }
        };
        let browser = connection.rewriter.for_app(&mut request, &target);
        let response = match connection.upstream.send(request, browser).await {
            Ok(mut response) => {
                connection.rewriter.for_browser(&mut response, &target);
                response.map(Body::new)
            }
            Err(ApiError(status, Problem { message, hint, .. })) => {
                (status, format!("{message}\nhint: {hint}\n")).into_response()
            }
        };
        *self.connection.lock() = Some(connection);
        Ok(response)
    }
}

/// Returns the service for one connection: the proxy first, and then `router`.
pub(super) fn in_front_of(
    service: &Service,
    origin: Origin,
    peer: Peer,
    router: Router,
) -> impl HttpService + use<> {
    let proxy =
        Proxy { service: Service::clone(service), origin, peer, connection: Mutex::default() };
    let services = Arc::new((proxy, listen::service_for(peer, router)));
    service_fn(move |request| {
        let services = Arc::clone(&services);
        async move {
            let (proxy, router) = &*services;
            match proxy.forward(request).await {
                Ok(response) => Ok::<_, Infallible>(response),
                Err(request) => router.call(request).await,
            }
        }
    })
}

pub(super) async fn refused(reason: Option<Extension<Refused>>, uri: Uri) -> ApiError {
    match reason {
        Some(Extension(Refused(status, problem))) => ApiError(status, problem),
        None => page::not_found(uri).await,
    }
}
