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

use crate::reply::Refusal;

/// A list that ends within so many jobs is sent in one piece, with its length.
const SENT_WHOLE: usize = 1000;

fn append(out: &mut Vec<u8>, first_mark: u8, jobs: &[Job]) {
    for (place, job) in jobs.iter().enumerate() {
        out.push(if place == 0 { first_mark } else { b',' });
        // Writing to memory does not fail.
        let _ = serde_json::to_writer(&mut *out, job);
    }
}

/// A failure amid a long list breaks the connection, so that no reader takes a part for the whole.
pub(crate) async fn answer(
    service: crate::Service,
    caller: Caller,
    filter: JobFilter,
) -> Result<Response, Refusal> {
    let (sender, mut pages) = mpsc::channel(1);
    let listing =
        tokio::spawn(async move { service.broker.query.list(&caller, &filter, sender).await });
    let outcome = async move {
        let bug = |error| Problem::new(error, "this is a bug in Onequeue; see the daemon's log");
        let listed =
            listing.await.map_err(|it| Refusal(StatusCode::INTERNAL_SERVER_ERROR, bug(it)));
        listed?.map_err(Refusal::from)
    };
    let mut first = Vec::new();
    while first.len() < SENT_WHOLE {
        match pages.recv().await {
            Some(page) => first.extend(page),
            None => return outcome.await.map(|()| axum::Json(first).into_response()),
        }
    }
    let piece = |mark, jobs: Vec<Job>| {
        let mut out = Vec::new();
        append(&mut out, mark, &jobs);
        Ok(out)
    };
    let rest = stream::poll_fn(move |context| pages.poll_recv(context));
    let end = async { outcome.await.map(|()| b"]".to_vec()).map_err(|refusal| refusal.1.message) };
    let pieces = stream::iter([piece(b'[', first)])
        .chain(rest.map(move |page| piece(b',', page)))
        .chain(stream::once(end));
    Ok(([(CONTENT_TYPE, "application/json")], Body::from_stream(pieces)).into_response())
}
