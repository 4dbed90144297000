//! The file editor. Its form carries a digest of the file as it was opened, so that saving cannot
//! silently overwrite a newer version.

use askama::Template;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use onequeue_host_access::AccessHosts;
use onequeue_host_access::files::{Replace, wants_login};
use onequeue_model::{ErrorKind, Problem, RequestError};
use onequeue_server::extract::{TryForm, TryQuery};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::location::Location;
use super::{FileRequest, Options, lines, refusal, size, status};
use crate::page::{BaseContext, PageResult, render};

pub(super) const MAX_BYTES: u64 = 2 << 20;
/// The size limit of the editor's form. A line break takes six bytes there.
pub(super) const MAX_FORM_BYTES: usize = 8 * MAX_BYTES as usize;
/// The version of a file that does not exist.
const GONE: &str = "gone";

#[derive(Deserialize)]
pub(super) struct EditForm {
    text: String,
    version: String,
    /// The newer version that the user has chosen to replace.
    over: Option<String>,
}

#[derive(Template)]
#[template(path = "files/edit.html")]
struct EditorPage<'a> {
    base: BaseContext,
    location: &'a Location,
    hosts: Vec<AccessHosts>,
    options: Options,
    content: &'a str,
    version: &'a str,
    problem: Option<Problem>,
    wants_login: bool,
    /// The newer version on disk that kept the save from succeeding.
    newer: Option<String>,
}

/// A file's current content and version.
struct Current {
    bytes: Vec<u8>,
    version: String,
    replace: Replace,
}

async fn current(request: &FileRequest) -> Result<Current, RequestError> {
    let mut file = request.open(MAX_BYTES).await?;
    let bytes = request.files.read(&request.location.path, &mut file).await?;
    if bytes.len() as u64 != file.facts.size {
        let message = format!("the editor takes whole files of up to {}", size(MAX_BYTES));
        return Err(refusal(ErrorKind::Refused, message, "download it, or use a shell"));
    }
    let version = format!("{:x}", Sha256::digest(&bytes));
    Ok(Current { bytes, version, replace: Replace::Unchanged(file.stamp) })
}

fn editor<'a>(request: &'a FileRequest, content: &'a str, version: &'a str) -> EditorPage<'a> {
    EditorPage {
        base: request.context.base(),
        location: &request.location,
        hosts: request.hosts(),
        options: Options::default(),
        content,
        version,
        problem: None,
        wants_login: false,
        newer: None,
    }
}

pub(super) async fn form(request: FileRequest, options: TryQuery<Options>) -> PageResult {
    let options = options?.0;
    let page = current(&request).await.and_then(|file| {
        let content = lines::editable(&file.bytes).ok_or_else(|| {
            let message = format!("the file {} is not text in UTF-8", request.location.name());
            refusal(ErrorKind::Refused, message, "download it, or use a shell")
        })?;
        Ok(render(&EditorPage { options, ..editor(&request, content, &file.version) }))
    });
    Ok(page.unwrap_or_else(|error| request.failure(error)))
}

fn save_failed(
    request: &FileRequest,
    edited: &EditForm,
    error: RequestError,
    newer: Option<String>,
) -> Response {
    let status = status(&error);
    let wants_login = wants_login(&error);
    let page = editor(request, &edited.text, &edited.version);
    let page = EditorPage { problem: Some(error.problem), wants_login, newer, ..page };
    (status, request.audit_detail(), render(&page)).into_response()
}

pub(super) async fn save(request: FileRequest, edited: TryForm<EditForm>) -> PageResult {
    let edited = edited?.0;
    let file = match current(&request).await {
        Ok(file) => file,
        Err(error) if error.kind == ErrorKind::NotFound => {
            Current { bytes: Vec::new(), version: GONE.to_owned(), replace: Replace::Nothing }
        }
        Err(error) => return Ok(save_failed(&request, &edited, error, None)),
    };
    if file.version != *edited.over.as_ref().unwrap_or(&edited.version) {
        let what = if file.version == GONE { "been removed" } else { "changed" };
        let message =
            format!("the file {} has {what} since you opened it", request.location.name());
        let hint = "nothing was saved, and your text is below";
        let error = refusal(ErrorKind::Conflict, message, hint);
        return Ok(save_failed(&request, &edited, error, Some(file.version)));
    }
    let content = lines::restore_line_endings(&String::from_utf8_lossy(&file.bytes), &edited.text);
    let page = if content.len() as u64 > MAX_BYTES { "" } else { "/edit" };
    let content = stream::iter([Ok(content)]);
    Ok(match request.files.write(&request.location.path, &file.replace, content).await {
        Ok(()) => request.done(request.location.url(page), "save"),
        Err(error) => save_failed(&request, &edited, error, None),
    })
}
