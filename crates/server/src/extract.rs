//! What routes and pages take from a request.
//!
//! A part that cannot be read reaches its route as an error, which `?` makes a refusal like any other.

use std::sync::Arc;

use axum::extract::rejection::{FormRejection, JsonRejection, PathRejection, QueryRejection};
use axum::extract::{Path, Query};
use axum::http::HeaderMap;
use axum::{Extension, Form, Json};
use onequeue_api::IDEMPOTENCY_KEY;
use onequeue_broker::access::Caller;

use crate::PortalLinks;

pub(crate) type Links = Extension<Arc<dyn PortalLinks>>;
pub(crate) type Who = Extension<Caller>;
pub type InPath<T> = Result<Path<T>, PathRejection>;
pub type InQuery<T> = Result<Query<T>, QueryRejection>;
pub(crate) type InBody<T> = Result<Json<T>, JsonRejection>;
pub type InForm<T> = Result<Form<T>, FormRejection>;

pub(crate) fn idempotency_key(headers: &HeaderMap) -> Option<String> {
    headers.get(IDEMPOTENCY_KEY).map(|key| key.as_bytes().escape_ascii().to_string())
}
