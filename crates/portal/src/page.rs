//! What all pages share: the base template's values, rendering, and the error page.

use askama::Template;
use axum::http::{StatusCode, Uri};
use axum::response::{Html, IntoResponse, Response};
use onequeue_broker::access::Caller;
use onequeue_model::Problem;
use onequeue_server::reply::ApiError;

use crate::{Service, text};

/// The path and label of each section in the navigation bar. The label in lower case is the name of
/// its icon.
pub(super) const SECTIONS: [(&str, &str); 8] = [
    ("", "Home"),
    ("jobs", "Jobs"),
    ("submit", "Submit"),
    ("apps", "Apps"),
    ("clusters", "Clusters"),
    ("usage", "Usage"),
    ("files", "Files"),
    ("shell", "Shell"),
];

pub(super) type PageResult = Result<Response, ApiError>;

/// The values for `page.html`, the template that every page extends.
pub(super) struct BaseContext {
    pub site: String,
    pub has_logo: bool,
    /// The site's announcement, as HTML.
    pub announcement: Option<String>,
    /// The user's name, which is empty if nobody is signed in.
    pub user: String,
    pub is_admin: bool,
    /// The first component of the page's path, which selects the current section.
    pub section: String,
    /// True if the browser libraries are installed.
    pub has_assets: bool,
}

impl BaseContext {
    pub fn new(service: &Service, caller: Option<&Caller>, path: &str) -> Self {
        let has_assets = caller.is_some() && service.paths().assets().is_some();
        service.with_settings(|settings| Self {
            site: settings.portal.title.clone(),
            has_logo: settings.portal.logo.is_some(),
            announcement: caller
                .and(settings.portal.announcement.as_deref())
                .filter(|markdown| !markdown.trim().is_empty())
                .map(text::markdown),
            user: caller.map(|caller| caller.owner().name.clone()).unwrap_or_default(),
            is_admin: caller.is_some_and(|caller| caller.is_admin),
            section: path.split('/').nth(1).unwrap_or_default().replace("cards", "apps"),
            has_assets,
        })
    }
}

pub(super) fn render(page: &impl Template) -> Response {
    match page.render() {
        Ok(html) => Html(html).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

#[derive(Template)]
#[template(path = "failure.html")]
struct Failure<'a> {
    base: BaseContext,
    heading: &'a str,
    problem: &'a Problem,
}

pub(super) fn failure(base: BaseContext, status: StatusCode, problem: &Problem) -> Response {
    let heading = match status {
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::FORBIDDEN => "Not allowed",
        StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => "Not possible right now",
        _ => "That did not work",
    };
    (status, render(&Failure { base, heading, problem })).into_response()
}

pub(super) async fn not_found(uri: Uri) -> ApiError {
    let problem =
        Problem::new(format!("there is no page {:.200}", uri.path()), "check the address");
    ApiError(StatusCode::NOT_FOUND, problem)
}
