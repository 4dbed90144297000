//! What follows a submit or a launch.

use askama::Template;
use axum::response::{IntoResponse, Redirect, Response};
use onequeue_api::Problem;

use super::frame::{Frame, Visit, render};

#[derive(Template)]
#[template(path = "submitted.html")]
struct Submitted {
    frame: Frame,
    id: u64,
    onward: String,
    warnings: Vec<Problem>,
    messages: Vec<String>,
}

/// With nothing to say, it leads straight to `onward`, the page that follows the job.
pub(super) fn page(
    visit: &Visit,
    id: u64,
    onward: String,
    warnings: Vec<Problem>,
    messages: Vec<String>,
) -> Response {
    match warnings.is_empty() && messages.is_empty() {
        true => Redirect::to(&onward).into_response(),
        false => render(&Submitted { frame: visit.frame(), id, onward, warnings, messages }),
    }
}
