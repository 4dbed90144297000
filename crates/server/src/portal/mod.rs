//! The portal: pages that are rendered here, from the same state and permissions as the API.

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

use axum::extract::DefaultBodyLimit;
use axum::routing::{any, get, post};
use axum::{Extension, Router, middleware};
use onequeue_api::MAX_REQUEST_BYTES;
pub(crate) use port::{base, link, open_at_start, until_closed};

use self::origin::Origin;
use crate::{Service, metrics, routes};

#[derive(Default)]
pub(crate) struct Portal {
    port: port::Port,
    refreshes: live::Refreshes,
    checkup: clusters::LastCheckup,
    provider: oidc::Provider,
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
        .merge(routes::api())
}

fn public() -> Router<Service> {
    Router::new()
        .route("/sign-in", get(account::sign_in))
        .route("/sign-in/oidc", get(oidc::begin))
        .route(oidc::CALLBACK, get(oidc::finish))
        .route("/static/{file}", get(statics::own))
        .route("/logo", get(statics::logo))
        .route("/healthz", get(metrics::health))
}

fn router(service: &Service, origin: Origin) -> Router {
    let state = || Service::clone(service);
    private()
        .fallback(gate::no_page)
        .method_not_allowed_fallback(routes::no_method)
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .layer(middleware::from_fn_with_state(state(), gate::admit))
        .merge(public())
        .layer(middleware::from_fn_with_state(state(), gate::gate))
        .layer(Extension(origin))
        .layer(Extension(live::Pages(live_pages().with_state(state()))))
        .with_state(state())
}

/// The router in its own words, from which a test learns every path that there is.
pub fn describe_routes() -> String {
    format!("{:?}", private().merge(public()))
}
