//! The extractors that API routes and portal pages use.
//!
//! Each `Try` extractor gives its handler a `Result`, so that `?` reports a malformed request in
//! the same form as any other error.

use std::sync::Arc;

use axum::extract::rejection::{FormRejection, JsonRejection, PathRejection, QueryRejection};
use axum::extract::{Path, Query};
use axum::http::HeaderMap;
use axum::{Extension, Form, Json};
use onequeue_api::IDEMPOTENCY_KEY;
use onequeue_broker::access::Caller;

use crate::PortalLinks;

pub(crate) type Links = Extension<Arc<dyn PortalLinks>>;
pub(crate) type Authenticated = Extension<Caller>;
pub type TryPath<T> = Result<Path<T>, PathRejection>;
pub type TryQuery<T> = Result<Query<T>, QueryRejection>;
pub(crate) type TryJson<T> = Result<Json<T>, JsonRejection>;
pub type TryForm<T> = Result<Form<T>, FormRejection>;

pub(crate) fn idempotency_key(headers: &HeaderMap) -> Option<String> {
    headers.get(IDEMPOTENCY_KEY).map(|key| key.as_bytes().escape_ascii().to_string())
}
