//! What a page's handler knows about its request.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use onequeue_broker::access::Caller;
use onequeue_broker::clusters::Recency;
use onequeue_server::reply::ApiError;
use tokio::task::JoinSet;

use crate::Service;
use crate::auth::session;
use crate::live::Refresh;
use crate::page::BaseContext;

/// A request from a signed-in user.
#[derive(Clone)]
pub(super) struct RequestContext {
    pub service: Service,
    pub caller: Caller,
    /// True if the page is rendered for a live refresh, which uses only its `data-live` parts.
    pub is_refresh: bool,
    path: String,
}

impl RequestContext {
    /// Refreshes run one at a time, so a refresh must not wait for a cluster to be polled.
    pub fn recency(&self) -> Recency {
        if self.is_refresh { Recency::LastKnown } else { Recency::Fresh }
    }

    /// Creates the context of a request that renders no page.
    pub fn of(service: &Service, caller: Caller) -> Self {
        Self { service: Service::clone(service), caller, is_refresh: false, path: String::new() }
    }

    pub fn base(&self) -> BaseContext {
        BaseContext::new(&self.service, Some(&self.caller), &self.path)
    }

    /// Returns a future that completes when the user's streams must end, because the user is signed
    /// out or the daemon is stopping.
    pub fn end(&self) -> impl Future<Output = ()> + use<> {
        let service = Service::clone(&self.service);
        let caller = self.caller.clone();
        // Use a separate task, because a download's future is not polled while its client stalls.
        let mut watcher = JoinSet::new();
        watcher.spawn(async move {
            tokio::select! {
                () = service.stopped() => {}
                () = service.auth.until_signed_out(&caller) => {}
            }
        });
        async move { drop(watcher.join_next().await) }
    }
}

impl FromRequestParts<Service> for RequestContext {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> Result<Self, ApiError> {
        Ok(Self {
            service: Service::clone(service),
            caller: parts.extensions.get().cloned().ok_or_else(session::not_signed_in)?,
            is_refresh: parts.extensions.get::<Refresh>().is_some(),
            path: parts.uri.path().to_owned(),
        })
    }
}
