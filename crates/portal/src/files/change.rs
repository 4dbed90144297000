//! Creating, renaming and deleting files and folders.

use askama::Template;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use onequeue_host_access::AccessHosts;
use onequeue_host_access::files::{Found, Replace};
use onequeue_model::{Problem, RequestError};
use onequeue_server::extract::TryForm;
use serde::Deserialize;

use super::list::{self, Refused};
use super::location::Location;
use super::{FileRequest, Options, invalid, status};
use crate::page::{BaseContext, PageResult, render};

#[derive(Deserialize)]
pub(super) struct NameForm {
    name: String,
    #[serde(default)]
    is_folder: bool,
}

#[derive(Template)]
#[template(path = "files/rename.html")]
struct RenamePage<'a> {
    base: BaseContext,
    location: &'a Location,
    hosts: Vec<AccessHosts>,
    name: &'a str,
    problem: Option<&'a Problem>,
}

#[derive(Template)]
#[template(path = "files/delete.html")]
struct DeletePage<'a> {
    base: BaseContext,
    location: &'a Location,
    hosts: Vec<AccessHosts>,
    is_folder: bool,
}

async fn create_entry(request: &FileRequest, form: &NameForm) -> Result<Response, RequestError> {
    let new = request.location.child(&form.name).map_err(invalid)?;
    if form.is_folder {
        request.files.make_directory(&new.path).await?;
    } else {
        request.files.write::<&[u8]>(&new.path, &Replace::Nothing, stream::empty()).await?;
    }
    Ok(request.done(new.url(if form.is_folder { "" } else { "/edit" }), "new"))
}

pub(super) async fn create(request: FileRequest, form: TryForm<NameForm>) -> PageResult {
    let form = form?.0;
    let error = match create_entry(&request, &form).await {
        Ok(response) => return Ok(response),
        Err(error) => error,
    };
    let Ok(Found::Directory(directory)) =
        request.files.open(&request.location.path, 0, Some("")).await
    else {
        return Ok(request.failure(error));
    };
    let refused = Refused { name: &form.name, problem: &error.problem };
    let page = list::page(&request, directory, &Options::default(), Some(refused));
    Ok((status(&error), page).into_response())
}

fn name_form(request: &FileRequest, name: &str, problem: Option<&Problem>) -> Response {
    let base = request.context.base();
    let hosts = request.hosts();
    render(&RenamePage { base, location: &request.location, hosts, name, problem })
}

pub(super) async fn rename_form(request: FileRequest) -> Response {
    name_form(
        &request,
        &request.location.path.file_name().unwrap_or_default().to_string_lossy(),
        None,
    )
}

pub(super) async fn rename(request: FileRequest, form: TryForm<NameForm>) -> PageResult {
    let name = form?.0.name;
    let folder = request.location.parent();
    let renamed = match folder.child(&name) {
        Ok(new) if new.path == request.location.path => Ok(()),
        Ok(new) => request.files.rename(&request.location.path, &new.path).await,
        Err(problem) => Err(invalid(problem)),
    };
    Ok(match renamed {
        Ok(()) => request.done(folder.url(""), "rename"),
        Err(error) => {
            (status(&error), name_form(&request, &name, Some(&error.problem))).into_response()
        }
    })
}

pub(super) async fn delete_form(request: FileRequest) -> Response {
    // Ignore a failure here, because a path that cannot be opened, such as a broken link, can still
    // be deleted.
    let found = request.files.open(&request.location.path, 0, None).await;
    let base = request.context.base();
    let hosts = request.hosts();
    let is_folder = matches!(found, Ok(Found::Directory(_)));
    render(&DeletePage { base, location: &request.location, hosts, is_folder })
}

pub(super) async fn delete(request: FileRequest) -> Response {
    match request.files.delete(&request.location.path).await {
        Ok(()) => request.done(request.location.parent().url(""), "delete"),
        Err(error) => (request.audit_detail(), request.failure(error)).into_response(),
    }
}
