//! The pages of interactive apps.

pub(super) mod cards;
mod form;

use askama::Template;
use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use onequeue_server::extract::TryPath;

use crate::Service;
use crate::context::RequestContext;
use crate::page::{PageResult, render};
use crate::static_files::INERT_IMAGE;
use crate::text::in_url;

/// The portal's content security policy, relaxed so that an installed app's scripts run and its
/// images load.
const POLICY: &str = "default-src 'self'; script-src 'self' 'unsafe-inline' 'unsafe-eval'; \
    style-src 'self' 'unsafe-inline'; img-src 'self' data: https:; object-src 'none'; \
    base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

pub(super) fn routes() -> Router<Service> {
    Router::new()
        .route("/apps/{*app}", get(form::form).post(form::launch))
        .route("/app-rules/{*app}", get(form::apply_rules))
        .route("/app-icons/{*app}", get(icon))
        .route("/cards/{id}/desktop", get(cards::desktop))
        .route("/cards/{id}/dismiss", post(cards::dismiss))
}

fn with_scripts(page: &impl Template) -> Response {
    ([(CONTENT_SECURITY_POLICY, POLICY)], render(page)).into_response()
}

/// Percent-encodes an app's name for the end of a path, keeping its slashes.
fn in_path(name: impl AsRef<str>) -> String {
    name.as_ref().split('/').map(in_url).collect::<Vec<_>>().join("/")
}

/// Serves an app's icon. The URL includes the icon's version, so browsers may cache it.
async fn icon(context: RequestContext, name: TryPath<String>) -> PageResult {
    let (bytes, is_svg) = context.service.apps.app_icon(&context.caller, &name?).await?;
    let content_type = if is_svg { "image/svg+xml" } else { "image/png" };
    let headers = [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "private, max-age=604800")];
    Ok((headers, INERT_IMAGE, bytes.0).into_response())
}
