//! The page after a job is submitted or an app is launched.

use askama::Template;
use axum::response::{IntoResponse, Redirect, Response};
use onequeue_api::Problem;

use crate::context::RequestContext;
use crate::page::{BaseContext, render};

#[derive(Template)]
#[template(path = "submitted.html")]
struct SubmittedPage {
    base: BaseContext,
    id: u64,
    next_url: String,
    warnings: Vec<Problem>,
    messages: Vec<String>,
}

/// Shows the warnings and messages. If there are none, redirects to `next_url`, the job's own page.
pub(super) fn page(
    context: &RequestContext,
    id: u64,
    next_url: String,
    warnings: Vec<Problem>,
    messages: Vec<String>,
) -> Response {
    match warnings.is_empty() && messages.is_empty() {
        true => Redirect::to(&next_url).into_response(),
        false => render(&SubmittedPage { base: context.base(), id, next_url, warnings, messages }),
    }
}
