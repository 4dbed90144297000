//! The editor. Its form carries a digest of the file as it was opened, so no newer one is lost.

use askama::Template;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use onequeue_host_access::AccessHosts;
use onequeue_host_access::files::{Replace, wants_login};
use onequeue_model::{ErrorKind, Problem, RequestError};
use onequeue_server::extract::{InForm, InQuery};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::place::Place;
use super::{Errand, Options, lines, refusal, size, status};
use crate::frame::{Frame, Page, render};

pub(super) const MAX_BYTES: u64 = 2 << 20;
/// A line end takes six bytes in a form.
pub(super) const MAX_FORM_BYTES: usize = 8 * MAX_BYTES as usize;
/// The version of a file that is not there.
const GONE: &str = "gone";

#[derive(Deserialize)]
pub(super) struct Typed {
    text: String,
    version: String,
    /// The newer version that the user has chosen to replace.
    over: Option<String>,
}

#[derive(Template)]
#[template(path = "files/edit.html")]
struct Editor<'a> {
    frame: Frame,
    place: &'a Place,
    doors: Vec<AccessHosts>,
    options: Options,
    content: &'a str,
    version: &'a str,
    problem: Option<Problem>,
    wants_login: bool,
    /// The version that stood in the way.
    newer: Option<String>,
}

/// A file as it is now.
struct Current {
    bytes: Vec<u8>,
    version: String,
    replace: Replace,
}

async fn current(errand: &Errand) -> Result<Current, RequestError> {
    let mut file = errand.open(MAX_BYTES).await?;
    let bytes = errand.files.read(&errand.place.path, &mut file).await?;
    if bytes.len() as u64 != file.facts.size {
        let message = format!("the editor takes whole files of up to {}", size(MAX_BYTES));
        return Err(refusal(ErrorKind::Refused, message, "download it, or use a shell"));
    }
    let version = format!("{:x}", Sha256::digest(&bytes));
    Ok(Current { bytes, version, replace: Replace::Unchanged(file.stamp) })
}

fn editor<'a>(errand: &'a Errand, content: &'a str, version: &'a str) -> Editor<'a> {
    Editor {
        frame: errand.visit.frame(),
        place: &errand.place,
        doors: errand.doors(),
        options: Options::default(),
        content,
        version,
        problem: None,
        wants_login: false,
        newer: None,
    }
}

pub(super) async fn form(errand: Errand, options: InQuery<Options>) -> Page {
    let options = options?.0;
    let page = current(&errand).await.and_then(|file| {
        let content = lines::editable(&file.bytes).ok_or_else(|| {
            let message = format!("the file {} is not text in UTF-8", errand.place.name());
            refusal(ErrorKind::Refused, message, "download it, or use a shell")
        })?;
        Ok(render(&Editor { options, ..editor(&errand, content, &file.version) }))
    });
    Ok(page.unwrap_or_else(|error| errand.failure(error)))
}

fn refused(errand: &Errand, typed: &Typed, error: RequestError, newer: Option<String>) -> Response {
    let (status, wants_login) = (status(&error), wants_login(&error));
    let page = editor(errand, &typed.text, &typed.version);
    let page = Editor { problem: Some(error.problem), wants_login, newer, ..page };
    (status, errand.noted(), render(&page)).into_response()
}

pub(super) async fn save(errand: Errand, typed: InForm<Typed>) -> Page {
    let typed = typed?.0;
    let file = match current(&errand).await {
        Ok(file) => file,
        Err(error) if error.kind == ErrorKind::NotFound => {
            Current { bytes: Vec::new(), version: GONE.to_owned(), replace: Replace::Nothing }
        }
        Err(error) => return Ok(refused(&errand, &typed, error, None)),
    };
    if file.version != *typed.over.as_ref().unwrap_or(&typed.version) {
        let what = if file.version == GONE { "been removed" } else { "changed" };
        let message = format!("the file {} has {what} since you opened it", errand.place.name());
        let hint = "nothing was saved, and your text is below";
        let error = refusal(ErrorKind::Conflict, message, hint);
        return Ok(refused(&errand, &typed, error, Some(file.version)));
    }
    let content = lines::like(&String::from_utf8_lossy(&file.bytes), &typed.text);
    let page = if content.len() as u64 > MAX_BYTES { "" } else { "/edit" };
    let content = stream::iter([Ok(content)]);
    Ok(match errand.files.write(&errand.place.path, &file.replace, content).await {
        Ok(()) => errand.done(errand.place.url(page), "save"),
        Err(error) => refused(&errand, &typed, error, None),
    })
}
