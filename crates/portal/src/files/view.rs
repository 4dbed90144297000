//! A file's page.

use askama::Template;
use axum::response::Response;
use onequeue_host_access::AccessHosts;
use onequeue_host_access::files::{Facts, Opened};
use onequeue_model::RequestError;

use super::location::Location;
use super::{FileRequest, Options, edit, mode, size, transfer};
use crate::page::{BaseContext, render};

pub(super) const MAX_BYTES: u64 = 256 << 10;

#[derive(Template)]
#[template(path = "files/view.html")]
struct FilePage<'a> {
    base: BaseContext,
    location: &'a Location,
    hosts: Vec<AccessHosts>,
    options: &'a Options,
    facts: Facts,
    is_image: bool,
    /// The start of the file, if the file is text.
    content: Option<String>,
    may_edit: bool,
}

pub(super) async fn page(
    request: &FileRequest,
    mut file: Opened,
    options: &Options,
) -> Result<Response, RequestError> {
    let bytes = request.files.read(&request.location.path, &mut file).await?;
    let content = (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned());
    Ok(render(&FilePage {
        base: request.context.base(),
        location: &request.location,
        hosts: request.hosts(),
        options,
        is_image: transfer::image_type(&request.location.path).is_some(),
        may_edit: content.is_some() && file.is_writable && file.facts.size <= edit::MAX_BYTES,
        content,
        facts: file.facts,
    }))
}
