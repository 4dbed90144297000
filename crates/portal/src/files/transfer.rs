//! Downloads and uploads. Both are streamed, and never held in memory or in a temporary copy on the
//! portal's host.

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
use onequeue_server::extract::TryQuery;
use onequeue_server::reply::ApiError;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use serde::Deserialize;
use tokio::time::timeout;

use super::{FileRequest, invalid, refusal};
use crate::context::RequestContext;
use crate::page::PageResult;

/// If a browser still renders a download as a page, this policy gives it no origin and lets it run
/// no script.
const SANDBOX_POLICY: &str = "sandbox; default-src 'none'; img-src 'self'; style-src 'unsafe-inline'; frame-ancestors 'none'";
/// An upload is abandoned after sending nothing for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);
/// The multipart parser buffers everything except file contents, and has no limit of its own.
const MAX_BUFFERED_BYTES: usize = 32 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct TransferQuery {
    /// True if the browser should show the download instead of saving it.
    inline: bool,
    /// True if the upload may replace an existing file.
    replace: bool,
}

/// Returns the content type of an image, but only for formats that cannot contain a script.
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

pub(super) async fn download(request: FileRequest, query: TryQuery<TransferQuery>) -> PageResult {
    let inline = query?.inline;
    let path = &request.location.path;
    let file = match request.open(u64::MAX).await {
        Ok(file) => file,
        Err(error) => return Ok(request.failure(error)),
    };
    let (disposition, content_type) = match inline {
        true => ("inline", image_type(path).unwrap_or("text/plain; charset=utf-8")),
        false => ("attachment", "application/octet-stream"),
    };
    let name = String::from_utf8_lossy(path.file_name().unwrap_or_default().as_bytes());
    let name = percent_encode(name.as_bytes(), NON_ALPHANUMERIC);
    let headers = [
        (CONTENT_TYPE, content_type.to_owned()),
        (CONTENT_DISPOSITION, format!("{disposition}; filename*=UTF-8''{name}")),
        (CONTENT_LENGTH, file.facts.size.to_string()),
        (CONTENT_SECURITY_POLICY, SANDBOX_POLICY.to_owned()),
    ];
    let end = request.context.end();
    // `files` moves into the stream, because it counts the transfer as in progress while it lives.
    let chunks = stream::try_unfold((file, request.files), async |(mut file, files)| {
        file.chunk().await.map(|chunk| chunk.map(|chunk| (chunk, (file, files))))
    });
    Ok((headers, Body::from_stream(chunks.take_until(end))).into_response())
}

fn upload_interrupted(reason: impl std::fmt::Display) -> RequestError {
    let hint = "send it again; an existing file of that name is unchanged";
    refusal(ErrorKind::Invalid, format!("the upload broke off: {reason}"), hint)
}

/// Streams a request's body, and fails if the body stalls or its user is signed out.
fn guarded_body(
    context: &RequestContext,
    body: Body,
) -> impl Stream<Item = Result<Bytes, RequestError>> + use<> {
    let state = Some((body.into_data_stream(), Box::pin(context.end())));
    let chunks = stream::unfold(state, async |state| {
        let (mut body, mut end) = state?;
        let next = tokio::select! {
            biased;
            () = &mut end => Err(upload_interrupted("you have signed out, or the daemon stops")),
            next = timeout(STALL_TIMEOUT, body.next()) => match next {
                Ok(next) => next?.map_err(upload_interrupted),
                Err(_) => Err(upload_interrupted("nothing more came")),
            },
        };
        let state = next.is_ok().then_some((body, end));
        Some((next, state))
    });
    chunks.fuse()
}

fn replace_mode(replace: bool) -> Replace {
    if replace { Replace::Anything } else { Replace::Nothing }
}

/// Uploads one file, whose content is the request's body.
pub(super) async fn put(
    request: FileRequest,
    query: TryQuery<TransferQuery>,
    body: Body,
) -> PageResult {
    let replace_mode = replace_mode(query?.replace);
    let mut body = Box::pin(guarded_body(&request.context, body));
    let written = request.files.write(&request.location.path, &replace_mode, &mut body).await;
    // Read the rest of the body, because a browser does not read the response until it has sent
    // everything.
    body.count().await;
    let reply = written.map(|_| StatusCode::NO_CONTENT).map_err(ApiError::from);
    Ok((request.audit_detail(), reply).into_response())
}

/// Uploads the files of a multipart form into a directory.
pub(super) async fn upload(request: FileRequest, http_request: Request) -> Response {
    let buffered = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&buffered);
    let bounded = move |chunk: Result<Bytes, RequestError>| {
        let size = chunk.as_ref().map_or(0, Bytes::len);
        match count.fetch_add(size, Ordering::Relaxed) > MAX_BUFFERED_BYTES {
            true => Err(upload_interrupted("it is not a form with files")),
            false => chunk,
        }
    };
    let http_request = http_request
        .map(|body| Body::from_stream(guarded_body(&request.context, body).map(bounded)));
    let stored = match Multipart::from_request(http_request, &()).await {
        Ok(form) => store(&request, form, &buffered).await,
        Err(rejection) => Err(upload_interrupted(rejection.body_text())),
    };
    match stored {
        Ok(()) => request.done(request.location.url(""), "upload"),
        Err(error) => (request.audit_detail(), request.failure_in(request.location.clone(), error))
            .into_response(),
    }
}

/// Stores each file of the form. If one file fails, the others are still stored.
async fn store(
    request: &FileRequest,
    mut form: Multipart,
    buffered: &AtomicUsize,
) -> Result<(), RequestError> {
    let mut replace = false;
    let mut outcome = None::<Result<(), RequestError>>;
    while let Some(field) =
        form.next_field().await.map_err(|error| upload_interrupted(error.body_text()))?
    {
        replace |= field.name() == Some("replace");
        let Some(name) = field.file_name().filter(|name| !name.is_empty()) else { continue };
        let file = request.location.child(&name.replace("%22", "\"")).map_err(invalid);
        let content = field.inspect_ok(|_| buffered.store(0, Ordering::Relaxed));
        let mut content = content.map_err(|error| upload_interrupted(error.body_text())).fuse();
        let mut written = match file {
            Ok(file) => request.files.write(&file.path, &replace_mode(replace), &mut content).await,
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
