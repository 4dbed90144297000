//! What all pages share: who visits, and the frame around them.

use askama::Template;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{Html, IntoResponse, Response};
use onequeue_broker::access::Caller;
use onequeue_broker::clusters::Recency;
use onequeue_model::Problem;
use onequeue_server::reply::Refusal;
use tokio::task::JoinSet;

use super::live::Refresh;
use super::{account, text};
use crate::Service;

/// Each by its path, which is also the name of its icon.
pub(super) const SECTIONS: [(&str, &str); 7] = [
    ("", "Home"),
    ("jobs", "Jobs"),
    ("submit", "Submit"),
    ("apps", "Apps"),
    ("clusters", "Clusters"),
    ("files", "Files"),
    ("shell", "Shell"),
];

pub(super) type Page = Result<Response, Refusal>;

/// What `page.html` needs.
pub(super) struct Frame {
    pub site: String,
    pub has_logo: bool,
    /// As HTML.
    pub announcement: Option<String>,
    /// Empty for a visitor.
    pub user: String,
    pub is_admin: bool,
    /// The first part of the path.
    pub section: String,
    /// The browser libraries are installed.
    pub has_assets: bool,
}

impl Frame {
    pub fn new(service: &Service, caller: Option<&Caller>, path: &str) -> Self {
        let has_assets = caller.is_some() && service.paths().assets().is_some();
        service.with_settings(|settings| Self {
            site: settings.portal.title.clone(),
            has_logo: settings.portal.logo.is_some(),
            announcement: caller
                .and(settings.portal.announcement.as_deref())
                .filter(|it| !it.trim().is_empty())
                .map(text::markdown),
            user: caller.map(|it| it.owner().name.clone()).unwrap_or_default(),
            is_admin: caller.is_some_and(|caller| caller.is_admin),
            section: path.split('/').nth(1).unwrap_or_default().replace("cards", "apps"),
            has_assets,
        })
    }
}

/// A request by somebody who is signed in.
#[derive(Clone)]
pub(super) struct Visit {
    pub service: Service,
    pub caller: Caller,
    /// Only the page's `data-live` parts will be used.
    pub is_refresh: bool,
    path: String,
}

impl Visit {
    /// Refreshes take turns, so none may wait for a poll.
    pub fn recency(&self) -> Recency {
        if self.is_refresh { Recency::LastKnown } else { Recency::Fresh }
    }

    /// For one that has no page.
    pub fn of(service: &Service, caller: Caller) -> Self {
        Self { service: Service::clone(service), caller, is_refresh: false, path: String::new() }
    }

    pub fn frame(&self) -> Frame {
        Frame::new(&self.service, Some(&self.caller), &self.path)
    }

    /// Returns when a stream has to end: its viewer is no longer signed in, or the daemon stops.
    pub fn end(&self) -> impl Future<Output = ()> + use<> {
        let (service, caller) = (Service::clone(&self.service), self.caller.clone());
        // A task of its own, since a download is not polled while its reader stalls.
        let mut watcher = JoinSet::new();
        watcher.spawn(async move {
            tokio::select! {
                () = service.stopped() => {}
                () = service.auth.until_signed_out(&caller) => {}
            }
        });
        async move { drop(watcher.join_next().await) }
    }
}

impl FromRequestParts<Service> for Visit {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> Result<Self, Refusal> {
        Ok(Self {
            service: Service::clone(service),
            caller: parts.extensions.get().cloned().ok_or_else(account::not_signed_in)?,
            is_refresh: parts.extensions.get::<Refresh>().is_some(),
            path: parts.uri.path().to_owned(),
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
    frame: Frame,
    heading: &'a str,
    problem: &'a Problem,
}

pub(super) fn failure(frame: Frame, status: StatusCode, problem: &Problem) -> Response {
    let heading = match status {
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::FORBIDDEN => "Not allowed",
        StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => "Not possible just now",
        _ => "That did not work",
    };
    (status, render(&Failure { frame, heading, problem })).into_response()
}
