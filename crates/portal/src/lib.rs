//! The portal: pages that are rendered here, from the same state and permissions as the API.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod account;
mod apps;
mod clusters;
mod files;
mod frame;
mod front_proxy;
mod gate;
mod home;
mod job;
mod jobs;
mod live;
mod loopback;
mod oidc;
mod orders;
mod origin;
mod output;
mod port;
mod proxy;
mod shell;
mod statics;
mod submit;
mod submitted;
mod text;

use std::ops::Deref;
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::routing::{any, get, post};
use axum::{Extension, Router, middleware};
use onequeue_api::MAX_REQUEST_BYTES;
use onequeue_model::Problem;
use onequeue_server::{PortalLinks, Shared, metrics, routes};

use self::origin::Origin;

type Service = Arc<Portal>;

/// The portal's own state. It dereferences to the state that the portal shares with the API.
pub struct Portal {
    shared: Arc<Shared>,
    port: port::Port,
    refreshes: live::Refreshes,
    checkup: clusters::LastCheckup,
    provider: oidc::Provider,
}

impl Portal {
    /// Starts the portal, and opens its port if the settings ask for that at startup.
    pub async fn start(shared: Arc<Shared>) -> Result<Arc<Self>, Problem> {
        let portal = Arc::new(Self {
            shared,
            port: port::Port::default(),
            refreshes: live::Refreshes::default(),
            checkup: clusters::LastCheckup::default(),
            provider: oidc::Provider::default(),
        });
        port::open_at_start(&portal).await?;
        Ok(portal)
    }

    /// Waits until the daemon is stopping and the portal has answered its last request.
    pub async fn closed(self: &Arc<Self>) {
        port::until_closed(self).await;
    }

    fn server(&self) -> Arc<Shared> {
        Arc::clone(&self.shared)
    }
}

impl Deref for Portal {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared
    }
}

/// The pages that keep themselves up to date. None may cause a scheduler call.
fn live_pages() -> Router<Service> {
    Router::new()
        .route("/", get(home::home))
        .route("/jobs", get(jobs::list))
        .route("/jobs/{id}", get(job::job))
        .route("/clusters", get(clusters::list))
        .route("/clusters/{name}", get(clusters::cluster))
        .route("/apps", get(apps::cards::all))
        .route("/cards/{id}", get(apps::cards::one))
}

/// For those who are signed in.
fn private() -> Router<Service> {
    live_pages()
        .route("/live", get(live::follow))
        .route("/jobs/{id}/output", get(output::download))
        .route("/jobs/{id}/output/live", get(output::follow))
        .route("/orders/preview", post(orders::preview))
        .route("/orders", post(orders::give))
        .route("/submit", get(submit::form).post(submit::submit))
        .route("/submit/prospects", post(submit::prospects))
        .route("/clusters/{name}/drain", post(clusters::drain))
        .route("/clusters/{name}/resume", post(clusters::resume))
        .route("/clusters/{name}/switch", post(clusters::switch))
        .route("/doctor", post(clusters::examine))
        .route("/account", get(account::account))
        .route("/sign-out", post(account::sign_out))
        .route("/assets/{*file}", get(statics::library))
        .route("/node/{*target}", any(proxy::refused))
        .route("/rnode/{*target}", any(proxy::refused))
        .merge(apps::routes())
        .merge(files::routes())
        .merge(shell::routes())
}

fn public() -> Router<Service> {
    Router::new()
        .route("/sign-in", get(account::sign_in))
        .route("/sign-in/oidc", get(oidc::begin))
        .route(oidc::CALLBACK, get(oidc::finish))
        .route("/static/{file}", get(statics::own))
        .route("/logo", get(statics::logo))
}

fn router(service: &Service, origin: Origin) -> Router {
    let state = || Service::clone(service);
    let links: Arc<dyn PortalLinks> = state();
    private()
        .merge(routes::api().layer(Extension(links)).with_state(service.server()))
        .fallback(gate::no_page)
        .method_not_allowed_fallback(routes::no_method)
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .layer(middleware::from_fn_with_state(state(), gate::admit))
        .merge(public())
        .merge(metrics::health_route().with_state(service.server()))
        .layer(middleware::from_fn_with_state(state(), gate::gate))
        .layer(Extension(origin))
        .layer(Extension(live::Pages(live_pages().with_state(state()))))
        .with_state(state())
}

/// The router in its own words, from which a test learns every path that there is.
pub fn describe_routes() -> String {
    format!("{:?} {:?}", private().merge(public()), routes::api().merge(metrics::health_route()))
}

#[cfg(test)]
fn fixed_seed() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
