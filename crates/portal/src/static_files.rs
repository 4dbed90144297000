//! The portal's own styles and scripts, the site's logo, and the browser libraries.

use std::sync::LazyLock;

use axum::extract::{Request, State};
use axum::http::header::{self, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::IntoResponse;
use onequeue_model::Problem;
use onequeue_server::extract::TryPath;
use onequeue_server::reply::ApiError;
use sha2::{Digest, Sha256};
use tower::ServiceExt;
use tower_http::services::{ServeDir, ServeFile};

use crate::Service;
use crate::origin::text;
use crate::page::{PageResult, not_found};

/// Lets a browser cache a file, provided that it checks for changes on each use.
const REVALIDATE: [(header::HeaderName, &str); 1] = [(CACHE_CONTROL, "no-cache")];

/// Keeps an SVG from running scripts if it is opened as a page.
pub(super) const INERT_IMAGE: [(header::HeaderName, &str); 1] =
    [(CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'; style-src 'unsafe-inline'")];

macro_rules! files {
    ($($name:literal,)*) => { &[$(($name, include_str!(concat!("../static/", $name))),)*] };
}

const FILES: &[(&str, &str)] = files![
    "app-form.js",
    "apps.css",
    "desktop.js",
    "edit.js",
    "editor.js",
    "files.css",
    "files.js",
    "icons.svg",
    "live.js",
    "mark.svg",
    "notify.js",
    "output.js",
    "plots.js",
    "portal.css",
    "portal.js",
    "shell.css",
    "shell.js",
    "submit.js",
    "usage.css",
];

static VERSION: LazyLock<String> = LazyLock::new(|| {
    let digest =
        FILES.iter().fold(Sha256::new(), |digest, (_, content)| digest.chain_update(content));
    format!("\"{:.16x}\"", digest.finalize())
});

pub(super) async fn built_in(name: TryPath<String>, uri: Uri, headers: HeaderMap) -> PageResult {
    let name = name?.0;
    let Some((_, content)) = FILES.iter().find(|(known, _)| *known == name) else {
        return Err(not_found(uri).await);
    };
    let content_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let response_headers = (REVALIDATE, [(ETAG, VERSION.as_str()), (CONTENT_TYPE, content_type)]);
    Ok(match text(&headers, header::IF_NONE_MATCH) == Some(&VERSION) {
        true => (StatusCode::NOT_MODIFIED, response_headers, ()).into_response(),
        false => (response_headers, *content).into_response(),
    })
}

pub(super) async fn logo(State(service): State<Service>, request: Request) -> PageResult {
    let Some(file) = service.with_settings(|settings| settings.portal.logo.clone()) else {
        return Err(not_found(request.uri().clone()).await);
    };
    let file = ServeFile::new(service.paths().config.join(file)).oneshot(request).await;
    Ok((REVALIDATE, INERT_IMAGE, file).into_response())
}

pub(super) async fn library(State(service): State<Service>, mut request: Request) -> PageResult {
    let dir = service.paths().assets().ok_or_else(|| {
        let hint = "run 'onequeue assets install'";
        ApiError(
            StatusCode::NOT_FOUND,
            Problem::new("the browser libraries are not installed", hint),
        )
    })?;
    let path = request.uri().path().trim_start_matches("/assets");
    *request.uri_mut() = path.parse().unwrap_or_default();
    let file = ServeDir::new(dir).append_index_html_on_directories(false).oneshot(request).await;
    Ok((REVALIDATE, file).into_response())
}
