//! The web portal. Its pages are rendered on the server, from the same state and with the same
//! permissions as the API.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod apps;
mod auth;
mod clusters;
mod context;
mod files;
mod home;
mod jobs;
mod listener;
mod live;
mod middleware;
mod origin;
mod page;
mod proxy;
mod shell;
pub mod standby;
mod static_files;
mod submit;
mod submitted;
mod text;
mod usage;

use std::ops::Deref;
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::middleware::from_fn_with_state;
use axum::routing::{any, get, post};
use axum::{Extension, Router};
use onequeue_api::MAX_REQUEST_BYTES;
use onequeue_model::Problem;
use onequeue_server::{PortalLinks, ServerState, metrics, routes};

use self::auth::{oidc, session};
use self::origin::Origin;

type Service = Arc<Portal>;

/// The portal's own state. It dereferences to the state that the portal shares with the API.
pub struct Portal {
    shared: Arc<ServerState>,
    port: listener::Port,
    refreshes: live::RefreshLock,
    doctor_run: clusters::LastDoctorRun,
    provider: oidc::Provider,
}

impl Portal {
    /// Starts the portal, and opens its port if the settings ask for that at startup. A daemon that
    /// has been a standby has the port `bound` already.
    pub async fn start(
        shared: Arc<ServerState>,
        bound: Option<standby::StandbyPort>,
    ) -> Result<Arc<Self>, Problem> {
        let portal = Arc::new(Self {
            shared,
            port: listener::Port::default(),
            refreshes: live::RefreshLock::default(),
            doctor_run: clusters::LastDoctorRun::default(),
            provider: oidc::Provider::default(),
        });
        listener::open_at_start(&portal, bound.map(standby::StandbyPort::into_listener)).await?;
        Ok(portal)
    }

    /// Waits until the daemon is stopping and the portal has answered its last request.
    pub async fn closed(self: &Arc<Self>) {
        listener::until_closed(self).await;
    }

    fn server(&self) -> Arc<ServerState> {
        Arc::clone(&self.shared)
    }
}

impl Deref for Portal {
    type Target = ServerState;

    fn deref(&self) -> &ServerState {
        &self.shared
    }
}

/// Returns the pages that refresh themselves. Rendering one of them must never call a scheduler.
fn live_pages() -> Router<Service> {
    Router::new()
        .route("/", get(home::home))
        .route("/jobs", get(jobs::list::list))
        .route("/jobs/{id}", get(jobs::detail::job))
        .route("/clusters", get(clusters::list))
        .route("/clusters/{name}", get(clusters::cluster))
        .route("/apps", get(apps::cards::all))
        .route("/cards/{id}", get(apps::cards::one))
}

/// Returns the routes that need a signed-in user.
fn private() -> Router<Service> {
    live_pages()
        .route("/live", get(live::follow))
        .route("/jobs/{id}/output", get(jobs::output::download))
        .route("/jobs/{id}/output/live", get(jobs::output::follow))
        .route("/orders/preview", post(jobs::control::preview))
        .route("/orders", post(jobs::control::confirm))
        .route("/submit", get(submit::form).post(submit::submit))
        .route("/submit/prospects", post(submit::estimates))
        .route("/clusters/{name}/drain", post(clusters::drain))
        .route("/clusters/{name}/cancel-drain", post(clusters::cancel_drain))
        .route("/clusters/{name}/resume", post(clusters::resume))
        .route("/clusters/{name}/switch", post(clusters::switch))
        .route("/usage", get(usage::page))
        .route("/usage/csv", get(usage::csv))
        .route("/doctor", post(clusters::run_doctor))
        .route("/account", get(session::account))
        .route("/sign-out", post(session::sign_out))
        .route("/assets/{*file}", get(static_files::library))
        .route("/node/{*target}", any(proxy::refused))
        .route("/rnode/{*target}", any(proxy::refused))
        .merge(apps::routes())
        .merge(files::routes())
        .merge(shell::routes())
}

fn public() -> Router<Service> {
    Router::new()
        .route("/sign-in", get(session::sign_in))
        .route("/sign-in/oidc", get(oidc::begin))
        .route(oidc::CALLBACK, get(oidc::finish))
        .route("/static/{file}", get(static_files::built_in))
        .route("/logo", get(static_files::logo))
}

fn router(service: &Service, origin: Origin) -> Router {
    let state = || Service::clone(service);
    let links: Arc<dyn PortalLinks> = state();
    private()
        .merge(routes::api().layer(Extension(links)).with_state(service.server()))
        .fallback(page::not_found)
        .method_not_allowed_fallback(routes::no_method)
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .layer(from_fn_with_state(state(), middleware::require_sign_in))
        .merge(public())
        .merge(metrics::health_route().with_state(service.server()))
        .layer(from_fn_with_state(state(), middleware::handle))
        .layer(Extension(origin))
        .layer(Extension(live::LivePages(live_pages().with_state(state()))))
        .with_state(state())
}

/// Returns the routers' debug output, from which a test extracts every path.
pub fn describe_routes() -> String {
    format!("{:?} {:?}", private().merge(public()), routes::api().merge(metrics::health_route()))
}

#[cfg(test)]
fn fixed_seed() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
