//! Making, renaming and deleting.

use askama::Template;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use onequeue_host_access::AccessHosts;
use onequeue_host_access::files::{Found, Replace};
use onequeue_model::{Problem, RequestError};
use onequeue_server::extract::InForm;
use serde::Deserialize;

use super::list::{self, Refused};
use super::place::Place;
use super::{Errand, Options, invalid, status};
use crate::frame::{Frame, Page, render};

#[derive(Deserialize)]
pub(super) struct Named {
    name: String,
    #[serde(default)]
    is_folder: bool,
}

#[derive(Template)]
#[template(path = "files/rename.html")]
struct Rename<'a> {
    frame: Frame,
    place: &'a Place,
    doors: Vec<AccessHosts>,
    name: &'a str,
    problem: Option<&'a Problem>,
}

#[derive(Template)]
#[template(path = "files/delete.html")]
struct Delete<'a> {
    frame: Frame,
    place: &'a Place,
    doors: Vec<AccessHosts>,
    is_folder: bool,
}

async fn make(errand: &Errand, named: &Named) -> Result<Response, RequestError> {
    let new = errand.place.child(&named.name).map_err(invalid)?;
    if named.is_folder {
        errand.files.make_directory(&new.path).await?;
    } else {
        errand.files.write::<&[u8]>(&new.path, &Replace::Nothing, stream::empty()).await?;
    }
    Ok(errand.done(new.url(if named.is_folder { "" } else { "/edit" }), "new"))
}

pub(super) async fn create(errand: Errand, named: InForm<Named>) -> Page {
    let named = named?.0;
    let error = match make(&errand, &named).await {
        Ok(response) => return Ok(response),
        Err(error) => error,
    };
    let Ok(Found::Directory(directory)) = errand.files.open(&errand.place.path, 0, Some("")).await
    else {
        return Ok(errand.failure(error));
    };
    let refused = Refused { name: &named.name, problem: &error.problem };
    let page = list::page(&errand, directory, &Options::default(), Some(refused));
    Ok((status(&error), page).into_response())
}

fn name_form(errand: &Errand, name: &str, problem: Option<&Problem>) -> Response {
    let (frame, doors) = (errand.visit.frame(), errand.doors());
    render(&Rename { frame, place: &errand.place, doors, name, problem })
}

pub(super) async fn ask_name(errand: Errand) -> Response {
    name_form(&errand, &errand.place.path.file_name().unwrap_or_default().to_string_lossy(), None)
}

pub(super) async fn rename(errand: Errand, named: InForm<Named>) -> Page {
    let (name, folder) = (named?.0.name, errand.place.parent());
    let renamed = match folder.child(&name) {
        Ok(new) if new.path == errand.place.path => Ok(()),
        Ok(new) => errand.files.rename(&errand.place.path, &new.path).await,
        Err(problem) => Err(invalid(problem)),
    };
    Ok(match renamed {
        Ok(()) => errand.done(folder.url(""), "rename"),
        Err(error) => {
            (status(&error), name_form(&errand, &name, Some(&error.problem))).into_response()
        }
    })
}

pub(super) async fn confirm(errand: Errand) -> Response {
    // What cannot be opened, such as a broken link, can still be deleted.
    let found = errand.files.open(&errand.place.path, 0, None).await;
    let (frame, doors) = (errand.visit.frame(), errand.doors());
    let is_folder = matches!(found, Ok(Found::Directory(_)));
    render(&Delete { frame, place: &errand.place, doors, is_folder })
}

pub(super) async fn delete(errand: Errand) -> Response {
    match errand.files.delete(&errand.place.path).await {
        Ok(()) => errand.done(errand.place.parent().url(""), "delete"),
        Err(error) => (errand.noted(), errand.failure(error)).into_response(),
    }
}
