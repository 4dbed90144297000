//! Downloads and uploads. Neither is ever held in memory, or stored on the way.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Multipart, Request};
use axum::http::StatusCode;
use axum::http::header::{
    CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, CONTENT_TYPE,
};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use onequeue_host_access::files::Replace;
use onequeue_model::{ErrorKind, RequestError};
use onequeue_server::extract::InQuery;
use onequeue_server::reply::Refusal;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use serde::Deserialize;
use tokio::time::timeout;

use super::{Errand, invalid, refusal};
use crate::frame::{Page, Visit};

/// Should a browser take a file for a page all the same, it has no origin and runs nothing.
const INERT: &str = "sandbox; default-src 'none'; img-src 'self'; style-src 'unsafe-inline'; frame-ancestors 'none'";
/// An upload that sends nothing for so long is given up.
const STALL: Duration = Duration::from_secs(120);
/// The parser of forms gathers whatever is not a file's content, and has no limit of its own.
const MAX_GATHERED_BYTES: usize = 32 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Manner {
    /// A download is shown, and not saved.
    inline: bool,
    /// An upload takes the place of a file of its name.
    replace: bool,
}

/// Only of formats that can hold no script.
pub(super) fn image_type(path: &Path) -> Option<&'static str> {
    Some(match path.extension()?.to_ascii_lowercase().to_str()? {
        "png" => "image/png",
        "jpg" | "jpeg" => "image/jpeg",
        "gif" => "image/gif",
        "webp" => "image/webp",
        "avif" => "image/avif",
        _ => return None,
    })
}

pub(super) async fn download(errand: Errand, manner: InQuery<Manner>) -> Page {
    let (inline, path) = (manner?.inline, &errand.place.path);
    let file = match errand.open(u64::MAX).await {
        Ok(file) => file,
        Err(error) => return Ok(errand.failure(error)),
    };
    let (disposition, kind) = match inline {
        true => ("inline", image_type(path).unwrap_or("text/plain; charset=utf-8")),
        false => ("attachment", "application/octet-stream"),
    };
    let name = String::from_utf8_lossy(path.file_name().unwrap_or_default().as_bytes());
    let name = percent_encode(name.as_bytes(), NON_ALPHANUMERIC);
    let head = [
        (CONTENT_TYPE, kind.to_owned()),
        (CONTENT_DISPOSITION, format!("{disposition}; filename*=UTF-8''{name}")),
        (CONTENT_LENGTH, file.facts.size.to_string()),
        (CONTENT_SECURITY_POLICY, INERT.to_owned()),
    ];
    let end = errand.visit.end();
    // `files` goes along, since it counts the transfer as under way.
    let chunks = stream::try_unfold((file, errand.files), async |(mut file, files)| {
        file.chunk().await.map(|chunk| chunk.map(|chunk| (chunk, (file, files))))
    });
    Ok((head, Body::from_stream(chunks.take_until(end))).into_response())
}

fn broke_off(why: impl std::fmt::Display) -> RequestError {
    let hint = "send it again; any old file of its name is as it was";
    refusal(ErrorKind::Invalid, format!("the upload broke off: {why}"), hint)
}

/// A request's body, which fails if it stalls or if its sender signs out.
fn watched(visit: &Visit, body: Body) -> impl Stream<Item = Result<Bytes, RequestError>> + use<> {
    let state = Some((body.into_data_stream(), Box::pin(visit.end())));
    let chunks = stream::unfold(state, async |state| {
        let (mut body, mut end) = state?;
        let next = tokio::select! {
            biased;
            () = &mut end => Err(broke_off("you have signed out, or the daemon stops")),
            next = timeout(STALL, body.next()) => match next {
                Ok(next) => next?.map_err(broke_off),
                Err(_) => Err(broke_off("nothing more came")),
            },
        };
        let state = next.is_ok().then_some((body, end));
        Some((next, state))
    });
    chunks.fuse()
}

fn rule(replace: bool) -> Replace {
    if replace { Replace::Anything } else { Replace::Nothing }
}

/// One file, whose content is the body.
pub(super) async fn put(errand: Errand, manner: InQuery<Manner>, body: Body) -> Page {
    let (rule, mut body) = (rule(manner?.replace), Box::pin(watched(&errand.visit, body)));
    let written = errand.files.write(&errand.place.path, &rule, &mut body).await;
    // A browser hears no answer until it has sent everything.
    body.count().await;
    let reply = written.map(|_| StatusCode::NO_CONTENT).map_err(Refusal::from);
    Ok((errand.noted(), reply).into_response())
}

/// A form's files, into a directory.
pub(super) async fn upload(errand: Errand, request: Request) -> Response {
    let gathered = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&gathered);
    let bounded = move |chunk: Result<Bytes, RequestError>| {
        let size = chunk.as_ref().map_or(0, Bytes::len);
        match count.fetch_add(size, Ordering::Relaxed) > MAX_GATHERED_BYTES {
            true => Err(broke_off("it is not a form with files")),
            false => chunk,
        }
    };
    let request = request.map(|body| Body::from_stream(watched(&errand.visit, body).map(bounded)));
    let stored = match Multipart::from_request(request, &()).await {
        Ok(form) => store(&errand, form, &gathered).await,
        Err(rejection) => Err(broke_off(rejection.body_text())),
    };
    match stored {
        Ok(()) => errand.done(errand.place.url(""), "upload"),
        Err(error) => {
            (errand.noted(), errand.failure_in(errand.place.clone(), error)).into_response()
        }
    }
}

/// One file's refusal does not keep the others out.
async fn store(
    errand: &Errand,
    mut form: Multipart,
    gathered: &AtomicUsize,
) -> Result<(), RequestError> {
    let (mut replace, mut outcome) = (false, None::<Result<(), RequestError>>);
    while let Some(field) = form.next_field().await.map_err(|it| broke_off(it.body_text()))? {
        replace |= field.name() == Some("replace");
        let Some(name) = field.file_name().filter(|name| !name.is_empty()) else { continue };
        let file = errand.place.child(&name.replace("%22", "\"")).map_err(invalid);
        let content = field.inspect_ok(|_| gathered.store(0, Ordering::Relaxed));
        let mut content = content.map_err(|it| broke_off(it.body_text())).fuse();
        let mut written = match file {
            Ok(file) => errand.files.write(&file.path, &rule(replace), &mut content).await,
            Err(error) => Err(error),
        };
        while content.try_next().await?.is_some() {}
        if let Err(RequestError { kind: ErrorKind::Conflict, problem }) = &mut written {
            problem.hint =
                "rename one of the two, or tick 'Replace files' and send it again".into();
        }
        outcome = Some(match (outcome, written) {
            (Some(Err(mut first)), Err(next)) => {
                first.problem.details.push(next.problem.message);
                Err(first)
            }
            (earlier, written) => earlier.unwrap_or(Ok(())).and(written),
        });
    }
    outcome.unwrap_or_else(|| Err(refusal(ErrorKind::Invalid, "no file was chosen", "choose one")))
}
