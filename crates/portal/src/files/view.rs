//! A file's page.

use askama::Template;
use axum::response::Response;
use onequeue_host_access::AccessHosts;
use onequeue_host_access::files::{Facts, Opened};
use onequeue_model::RequestError;

use super::place::Place;
use super::{Errand, Options, edit, mode, size, transfer};
use crate::frame::{Frame, render};

pub(super) const MAX_BYTES: u64 = 256 << 10;

#[derive(Template)]
#[template(path = "files/view.html")]
struct View<'a> {
    frame: Frame,
    place: &'a Place,
    doors: Vec<AccessHosts>,
    options: &'a Options,
    facts: Facts,
    is_image: bool,
    /// Its beginning, if it is text.
    content: Option<String>,
    may_edit: bool,
}

pub(super) async fn page(
    errand: &Errand,
    mut file: Opened,
    options: &Options,
) -> Result<Response, RequestError> {
    let bytes = errand.files.read(&errand.place.path, &mut file).await?;
    let content = (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned());
    Ok(render(&View {
        frame: errand.visit.frame(),
        place: &errand.place,
        doors: errand.doors(),
        options,
        is_image: transfer::image_type(&errand.place.path).is_some(),
        may_edit: content.is_some() && file.is_writable && file.facts.size <= edit::MAX_BYTES,
        content,
        facts: file.facts,
    }))
}
