//! The pages for a user's own files. The file that a request is about is in its query.

mod change;
mod edit;
mod lines;
mod list;
mod place;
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
use onequeue_server::audit::Detail;
use onequeue_server::extract::InQuery;
use onequeue_server::reply::Refusal;
use serde::Deserialize;
use serde_json::json;

use self::place::Place;
use super::frame::{Frame, Page, Visit, render};
use crate::Service;

pub(super) fn routes() -> Router<Service> {
    let (any_size, form) =
        (DefaultBodyLimit::disable(), DefaultBodyLimit::max(edit::MAX_FORM_BYTES));
    Router::new()
        .route("/files", get(show))
        .route("/files/download", get(transfer::download))
        .route("/files/upload", post(transfer::upload).put(transfer::put).layer(any_size))
        .route("/files/edit", get(edit::form).post(edit::save).layer(form))
        .route("/files/new", post(change::create))
        .route("/files/rename", get(change::ask_name).post(change::rename))
        .route("/files/delete", get(change::confirm).post(change::delete))
}

/// A visit to one path.
struct Errand {
    visit: Visit,
    files: Files,
    place: Place,
}

/// Why a host's files cannot be shown, and the ways on from there.
#[derive(askama::Template)]
#[template(path = "files/failure.html")]
struct Failure<'a> {
    frame: Frame,
    place: &'a Place,
    doors: Vec<AccessHosts>,
    problem: Problem,
    back: Place,
    wants_login: bool,
}

impl FromRequestParts<Service> for Errand {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, service: &Service) -> Result<Self, Refusal> {
        let visit = Visit::from_request_parts(parts, service).await?;
        let query = parts.uri.query().unwrap_or_default();
        let cluster = place::parameter(query, "cluster").filter(|name| !name.is_empty());
        let cluster = cluster.as_deref().map(String::from_utf8_lossy);
        let files = visit.service.hosts.files(&visit.caller, cluster.as_deref())?;
        let cluster = files.hosts.as_ref().map(|door| door.cluster.clone());
        let asked = place::asked_path(query);
        // Only a page that is looked at may leave out the way to its file.
        let path = match asked.is_absolute() {
            true => place::resolve("/".as_ref(), &asked),
            false if parts.uri.path() == "/files" => asked,
            false => {
                let problem = Problem::new("'path' is not an absolute path", "give the whole path");
                return Err(Refusal(StatusCode::BAD_REQUEST, problem));
            }
        };
        Ok(Self { visit, files, place: Place { cluster, path } })
    }
}

fn refusal(kind: ErrorKind, message: impl ToString, hint: &str) -> RequestError {
    RequestError { kind, problem: Problem::new(message.to_string(), hint) }
}

fn invalid(problem: Problem) -> RequestError {
    RequestError { kind: ErrorKind::Invalid, problem }
}

fn status(error: &RequestError) -> StatusCode {
    Refusal::from(error.clone()).0
}

impl Errand {
    /// The clusters whose files are not this host's.
    fn doors(&self) -> Vec<AccessHosts> {
        let mut doors = self.visit.service.hosts.clusters_for(&self.visit.caller);
        doors.retain(|door| door.files_host.is_some());
        let is_hidden = |own: &AccessHosts| doors.iter().all(|door| door.cluster != own.cluster);
        let hidden = self.files.hosts.clone().filter(is_hidden);
        doors.into_iter().chain(hidden).collect()
    }

    fn failure(&self, error: RequestError) -> Response {
        self.failure_in(self.place.parent(), error)
    }

    fn failure_in(&self, back: Place, error: RequestError) -> Response {
        let page = Failure {
            back,
            frame: self.visit.frame(),
            place: &self.place,
            doors: self.doors(),
            wants_login: wants_login(&error),
            problem: error.problem.clone(),
        };
        (status(&error), render(&page)).into_response()
    }

    fn not_a_file(&self) -> RequestError {
        let message = format!("{} is not a regular file", self.place.whole());
        refusal(ErrorKind::Refused, message, "use a shell for folders, pipes and devices")
    }

    async fn open(&self, limit: u64) -> Result<Opened, RequestError> {
        match self.files.open(&self.place.path, limit, None).await? {
            Found::File(file) => Ok(*file),
            _ => Err(self.not_a_file()),
        }
    }

    /// For the audit log.
    fn noted(&self) -> Extension<Detail> {
        Extension(Detail(json!({ "cluster": self.place.cluster, "path": self.place.whole() })))
    }

    /// Goes on to `url`, whose page says what was done.
    fn done(&self, url: String, what: &str) -> Response {
        (self.noted(), Redirect::to(&format!("{url}&done={what}"))).into_response()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Options {
    /// Only names that hold this.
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

/// "1.5 MiB".
fn size(bytes: impl std::borrow::Borrow<u64>) -> String {
    let bytes = *bytes.borrow();
    let units = [(50, "PiB"), (40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(bits, _)| bytes >> bits > 0) {
        Some((bits, unit)) => format!("{:.1} {unit}", bytes as f64 / (1_u64 << bits) as f64),
        None => format!("{bytes} B"),
    }
}

/// As `ls` shows it.
fn mode(bits: impl std::borrow::Borrow<u32>) -> String {
    let letter = |(at, letter): (usize, char)| {
        if *bits.borrow() & (0o400_u32 >> at) == 0 { '-' } else { letter }
    };
    "rwxrwxrwx".chars().enumerate().map(letter).collect()
}

async fn show(mut errand: Errand, options: InQuery<Options>) -> Page {
    let options = options?.0;
    let shown = async {
        if !errand.place.path.is_absolute() {
            let home = errand.files.home().await?;
            errand.place.path = place::resolve(&home, &errand.place.path);
        }
        let path = &errand.place.path;
        match errand.files.open(path, view::MAX_BYTES, Some(&options.q)).await? {
            Found::Directory(directory) => Ok(list::page(&errand, directory, &options, None)),
            Found::File(file) => view::page(&errand, *file, &options).await,
            Found::Special => Err(errand.not_a_file()),
        }
    };
    Ok(shown.await.unwrap_or_else(|error| errand.failure(error)))
}
