//! Streams a list of jobs as one JSON array.

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use onequeue_api::{Job, JobFilter};
use onequeue_broker::access::Caller;
use onequeue_model::Problem;
use tokio::sync::mpsc;

use crate::reply::ApiError;

/// A list with fewer jobs than this is sent in one piece, with a `Content-Length`.
const STREAM_THRESHOLD: usize = 1000;

/// Appends jobs as JSON. `first_separator` goes before the first job, and a comma before each other one.
fn append(out: &mut Vec<u8>, first_separator: u8, jobs: &[Job]) {
    for (index, job) in jobs.iter().enumerate() {
        out.push(if index == 0 { first_separator } else { b',' });
        // Writing to memory does not fail.
        let _ = serde_json::to_writer(&mut *out, job);
    }
}

/// Responds with the jobs that match `filter`. A failure in the middle of a long list breaks the
/// connection, so that no client mistakes part of the list for all of it.
pub(super) async fn respond(
    service: crate::Service,
    caller: Caller,
    filter: JobFilter,
) -> Result<Response, ApiError> {
    let (sender, mut pages) = mpsc::channel(1);
    let listing =
        tokio::spawn(async move { service.broker.query.list(&caller, &filter, sender).await });
    let outcome = async move {
        let bug = |error| Problem::new(error, "this is a bug in Onequeue; see the daemon's log");
        let listed =
            listing.await.map_err(|error| ApiError(StatusCode::INTERNAL_SERVER_ERROR, bug(error)));
        listed?.map_err(ApiError::from)
    };
    let mut first = Vec::new();
    while first.len() < STREAM_THRESHOLD {
        match pages.recv().await {
            Some(page) => first.extend(page),
            None => return outcome.await.map(|()| axum::Json(first).into_response()),
        }
    }
    let chunk = |separator, jobs: Vec<Job>| {
        let mut out = Vec::new();
        append(&mut out, separator, &jobs);
        Ok(out)
    };
    let rest = stream::poll_fn(move |context| pages.poll_recv(context));
    let end = async { outcome.await.map(|()| b"]".to_vec()).map_err(|refusal| refusal.1.message) };
    let chunks = stream::iter([chunk(b'[', first)])
        .chain(rest.map(move |page| chunk(b',', page)))
        .chain(stream::once(end));
    Ok(([(CONTENT_TYPE, "application/json")], Body::from_stream(chunks)).into_response())
}
