//! The pages for a user's own files. A request names its file in the URL's query.

mod change;
mod edit;
mod lines;
mod list;
mod location;
mod transfer;
mod view;

use axum::extract::{DefaultBodyLimit, FromRequestParts};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use onequeue_host_access::AccessHosts;
use onequeue_host_access::files::{Files, Found, Opened, wants_login};
use onequeue_model::{ErrorKind, Problem, RequestError};
use onequeue_server::audit::AuditDetail;
use onequeue_server::extract::TryQuery;
use onequeue_server::reply::ApiError;
use serde::Deserialize;
use serde_json::json;

use self::location::Location;
use crate::Service;
use crate::context::RequestContext;
use crate::page::{BaseContext, PageResult, render};

pub(super) fn routes() -> Router<Service> {
    let any_size = DefaultBodyLimit::disable();
    let form = DefaultBodyLimit::max(edit::MAX_FORM_BYTES);
    Router::new()
        .route("/files", get(show))
        .route("/files/download", get(transfer::download))
        .route("/files/upload", post(transfer::upload).put(transfer::put).layer(any_size))
        .route("/files/edit", get(edit::form).post(edit::save).layer(form))
        .route("/files/new", post(change::create))
        .route("/files/rename", get(change::rename_form).post(change::rename))
        .route("/files/delete", get(change::delete_form).post(change::delete))
}

/// A signed-in user's request about one path.
struct FileRequest {
    context: RequestContext,
    files: Files,
    location: Location,
}

/// The page that says why a path cannot be shown, and where to go instead.
#[derive(askama::Template)]
#[template(path = "files/failure.html")]
struct FailurePage<'a> {
    base: BaseContext,
    location: &'a Location,
    hosts: Vec<AccessHosts>,
    problem: Problem,
    back: Location,
    wants_login: bool,
}

impl FromRequestParts<Service> for FileRequest {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> Result<Self, ApiError> {
        let context = RequestContext::from_request_parts(parts, service).await?;
        let query = parts.uri.query().unwrap_or_default();
        let cluster = location::parameter(query, "cluster").filter(|name| !name.is_empty());
        let cluster = cluster.as_deref().map(String::from_utf8_lossy);
        let files = context.service.hosts.files(&context.caller, cluster.as_deref())?;
        let cluster = files.hosts.as_ref().map(|host| host.cluster.clone());
        let requested = location::asked_path(query);
        // Only browsing accepts a relative path, which `show` resolves against the home directory.
        let path = match requested.is_absolute() {
            true => location::resolve("/".as_ref(), &requested),
            false if parts.uri.path() == "/files" => requested,
            false => {
                let problem = Problem::new("'path' is not an absolute path", "give the whole path");
                return Err(ApiError(StatusCode::BAD_REQUEST, problem));
            }
        };
        Ok(Self { context, files, location: Location { cluster, path } })
    }
}

fn refusal(kind: ErrorKind, message: impl ToString, hint: &str) -> RequestError {
    RequestError { kind, problem: Problem::new(message.to_string(), hint) }
}

fn invalid(problem: Problem) -> RequestError {
    RequestError { kind: ErrorKind::Invalid, problem }
}

fn status(error: &RequestError) -> StatusCode {
    ApiError::from(error.clone()).0
}

impl FileRequest {
    /// Returns the clusters that have their own storage, for the page's tabs.
    fn hosts(&self) -> Vec<AccessHosts> {
        let mut hosts = self.context.service.hosts.clusters_for(&self.context.caller);
        hosts.retain(|host| host.files_host.is_some());
        let is_hidden = |own: &AccessHosts| hosts.iter().all(|host| host.cluster != own.cluster);
        let hidden = self.files.hosts.clone().filter(is_hidden);
        hosts.into_iter().chain(hidden).collect()
    }

    fn failure(&self, error: RequestError) -> Response {
        self.failure_in(self.location.parent(), error)
    }

    fn failure_in(&self, back: Location, error: RequestError) -> Response {
        let page = FailurePage {
            back,
            base: self.context.base(),
            location: &self.location,
            hosts: self.hosts(),
            wants_login: wants_login(&error),
            problem: error.problem.clone(),
        };
        (status(&error), render(&page)).into_response()
    }

    fn not_a_file(&self) -> RequestError {
        let message = format!("{} is not a regular file", self.location.display());
        refusal(ErrorKind::Refused, message, "use a shell for folders, pipes and devices")
    }

    async fn open(&self, limit: u64) -> Result<Opened, RequestError> {
        match self.files.open(&self.location.path, limit, None).await? {
            Found::File(file) => Ok(*file),
            _ => Err(self.not_a_file()),
        }
    }

    /// Returns the request's detail for the audit log.
    fn audit_detail(&self) -> Extension<AuditDetail> {
        Extension(AuditDetail(
            json!({ "cluster": self.location.cluster, "path": self.location.display() }),
        ))
    }

    /// Redirects to `url`, whose page confirms that `what` was done.
    fn done(&self, url: String, what: &str) -> Response {
        (self.audit_detail(), Redirect::to(&format!("{url}&done={what}"))).into_response()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Options {
    /// List only the names that contain this text.
    q: String,
    sort: list::Sort,
    reverse: bool,
    hidden: bool,
    page: usize,
    done: String,
}

impl Options {
    fn notice(&self) -> Option<&'static str> {
        Some(match self.done.as_str() {
            "upload" => "Uploaded.",
            "save" => "Saved.",
            "new" => "Created.",
            "rename" => "Renamed.",
            "delete" => "Deleted.",
            _ => return None,
        })
    }
}

/// Formats a size, as in "1.5 MiB".
fn size(bytes: impl std::borrow::Borrow<u64>) -> String {
    let bytes = *bytes.borrow();
    let units = [(50, "PiB"), (40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(bits, _)| bytes >> bits > 0) {
        Some((bits, unit)) => format!("{:.1} {unit}", bytes as f64 / (1_u64 << bits) as f64),
        None => format!("{bytes} B"),
    }
}

/// Formats permission bits as `ls -l` does.
fn mode(bits: impl std::borrow::Borrow<u32>) -> String {
    let letter = |(index, letter): (usize, char)| {
        if *bits.borrow() & (0o400_u32 >> index) == 0 { '-' } else { letter }
    };
    "rwxrwxrwx".chars().enumerate().map(letter).collect()
}

async fn show(mut request: FileRequest, options: TryQuery<Options>) -> PageResult {
    let options = options?.0;
    let display_name = async {
        if !request.location.path.is_absolute() {
            let home = request.files.home().await?;
            request.location.path = location::resolve(&home, &request.location.path);
        }
        let path = &request.location.path;
        match request.files.open(path, view::MAX_BYTES, Some(&options.q)).await? {
            Found::Directory(directory) => Ok(list::page(&request, directory, &options, None)),
            Found::File(file) => view::page(&request, *file, &options).await,
            Found::Special => Err(request.not_a_file()),
        }
    };
    Ok(display_name.await.unwrap_or_else(|error| request.failure(error)))
}
