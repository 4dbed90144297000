//! The pages of interactive apps.

pub(super) mod cards;
mod form;

use askama::Template;
use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use onequeue_server::extract::InPath;

use super::frame::{Page, Visit, render};
use super::statics::INERT_IMAGE;
use super::text::in_url;
use crate::Service;

/// The portal's own policy, but that an installed app's scripts run, and its pictures load.
const POLICY: &str = "default-src 'self'; script-src 'self' 'unsafe-inline' 'unsafe-eval'; \
    style-src 'self' 'unsafe-inline'; img-src 'self' data: https:; object-src 'none'; \
    base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

pub(super) fn routes() -> Router<Service> {
    Router::new()
        .route("/apps/{*app}", get(form::form).post(form::launch))
        .route("/app-rules/{*app}", get(form::follow))
        .route("/app-icons/{*app}", get(icon))
        .route("/cards/{id}/desktop", get(cards::desktop))
        .route("/cards/{id}/dismiss", post(cards::dismiss))
}

fn with_scripts(page: &impl Template) -> Response {
    ([(CONTENT_SECURITY_POLICY, POLICY)], render(page)).into_response()
}

/// An app's name, as the end of a path.
fn in_path(name: impl AsRef<str>) -> String {
    name.as_ref().split('/').map(in_url).collect::<Vec<_>>().join("/")
}

/// Its address has its version, so a browser may keep it.
async fn icon(visit: Visit, name: InPath<String>) -> Page {
    let (bytes, is_svg) = visit.service.apps.app_icon(&visit.caller, &name?).await?;
    let kind = if is_svg { "image/svg+xml" } else { "image/png" };
    let head = [(CONTENT_TYPE, kind), (CACHE_CONTROL, "private, max-age=604800")];
    Ok((head, INERT_IMAGE, bytes.0).into_response())
}
