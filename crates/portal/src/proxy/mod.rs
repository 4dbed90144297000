//! The proxy to users' apps. It stands before the portal's router, which gets whatever it refuses.
//!
//! Each of a browser's connections has at most one to an app, which closes when the user signs out
//! or the app ends. So a request that comes with the same credentials need not be judged anew.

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
use onequeue_server::listen::{self, Peer, Routes};
use onequeue_server::reply::Refusal;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::headers::Terms;
pub(super) use self::target::Target;
use self::upstream::Upstream;
use super::frame::Visit;
use super::origin::{Origin, text};
use super::{account, gate};
use crate::Service;

/// For so long a change of the settings may go unnoticed.
const JUDGED_FOR: Duration = Duration::from_secs(2);

/// What a connection's last request was admitted to.
struct Link {
    terms: Terms,
    judged_at: Instant,
    upstream: Upstream,
}

struct Front {
    service: Service,
    ends: (Origin, Peer),
    link: Mutex<Option<Box<Link>>>,
}

/// Why the proxy has left a request to the router, which makes a page of it.
#[derive(Clone)]
pub(super) struct Refused(StatusCode, Problem);

impl Front {
    async fn judge(
        &self,
        request: &Request<Incoming>,
        target: &Target<'_>,
        old: Option<Box<Link>>,
    ) -> Result<Box<Link>, Refusal> {
        let (service, origin, headers) = (&self.service, self.ends.0, request.headers());
        let settings = service.with_settings(|it| it.portal.clone());
        // The router has the words for these.
        if !origin.answers_to(&settings, text(headers, "host").unwrap_or_default()) {
            return Err(account::not_signed_in());
        }
        let caller = gate::identify(service, self.ends, &settings, headers).await?;
        let caller = caller.ok_or_else(account::not_signed_in)?;
        let passage = service.apps.grant(&caller, target.host, target.port).await?;
        let terms = Terms::new(origin, settings, &caller.owner().name, target, headers);
        let upstream = match old {
            Some(old) => old.upstream,
            None => Upstream::new(Visit::of(service, caller), passage),
        };
        Ok(Box::new(Link { terms, judged_at: Instant::now(), upstream }))
    }

    async fn admit(
        &self,
        request: &Request<Incoming>,
        target: &Target<'_>,
    ) -> Result<Box<Link>, Refusal> {
        let mut old =
            self.link.lock().take().filter(|it| it.terms.hold_for(target, request.headers()));
        if let Some(link) = &mut old
            && !link.upstream.is_open().await
        {
            old = None;
        }
        let mut link = match old {
            Some(link) if link.judged_at.elapsed() < JUDGED_FOR => link,
            old => Box::pin(self.judge(request, target, old)).await?,
        };
        gate::check_source(self.ends.0, &link.terms.settings, request)?;
        link.upstream.open().await?;
        Ok(link)
    }

    /// Gives the request back if it is not for the proxy to answer.
    async fn pass(&self, mut request: Request<Incoming>) -> Result<Response, Request<Incoming>> {
        let uri = request.uri().clone();
        let Some(target) = Target::of(uri.path()) else { return Err(request) };
        let mut link = match self.admit(&request, &target).await {
            Ok(link) => link,
            Err(Refusal(status, problem)) => {
                request.extensions_mut().insert(Refused(status, problem));
                return Err(request);
            }
        };
        let browser = link.terms.for_app(&mut request, &target);
        let response = match link.upstream.send(request, browser).await {
            Ok(mut response) => {
                link.terms.for_browser(&mut response, &target);
                response.map(Body::new)
            }
            Err(Refusal(status, Problem { message, hint, .. })) => {
                (status, format!("{message}\nhint: {hint}\n")).into_response()
            }
        };
        *self.link.lock() = Some(link);
        Ok(response)
    }
}

/// For one connection.
pub(super) fn before(
    service: &Service,
    origin: Origin,
    peer: Peer,
    router: Router,
) -> impl Routes + use<> {
    let front =
        Front { service: Service::clone(service), ends: (origin, peer), link: Mutex::default() };
    let both = Arc::new((front, listen::routes_for(peer, router)));
    service_fn(move |request| {
        let both = Arc::clone(&both);
        async move {
            match both.0.pass(request).await {
                Ok(response) => Ok::<_, Infallible>(response),
                Err(request) => both.1.call(request).await,
            }
        }
    })
}

pub(super) async fn refused(why: Option<Extension<Refused>>, uri: Uri) -> Refusal {
    match why {
        Some(Extension(Refused(status, problem))) => Refusal(status, problem),
        None => gate::no_page(uri).await,
    }
}
