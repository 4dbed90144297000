//! A job's output: its tail for the job's page, a live stream of new output, and a download of the
//! whole file.

use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::response::sse::Event;
use futures_util::{StreamExt, stream};
use onequeue_api::{LogQuery, Stream, WaitQuery};
use onequeue_model::RequestError;
use onequeue_server::audit::AuditDetail;
use onequeue_server::extract::{TryPath, TryQuery};
use onequeue_server::reply::ApiError;
use onequeue_spool::Chunk;
use serde::Serialize;
use serde_json::json;
use tokio::time::timeout;

use crate::context::RequestContext;
use crate::page::PageResult;
use crate::{live, text};

/// A page shows at most this much of a long output, and skips ahead if the output grows faster.
const TAIL_BYTES: u64 = 64 << 10;
/// A page waits this long for a slow host. After that, the page's script fetches the output.
const PAGE_TIMEOUT: Duration = Duration::from_millis(500);
/// The pause between two reads of a live output. It doubles while there is no new output.
const MIN_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(3);

#[derive(Default, Serialize)]
pub(crate) struct Tail {
    pub stream: Stream,
    pub text: String,
    /// The offsets in the file where `text` starts and ends.
    pub start: u64,
    pub end: u64,
    /// Why the output could not be read.
    pub read_error: Option<String>,
    /// True if the job has ended, so no more output follows.
    pub is_last: bool,
}

impl Tail {
    /// Returns the stream's name for URLs, and its heading.
    pub fn names(&self) -> (&'static str, &'static str) {
        match self.stream {
            Stream::Stdout => ("stdout", "Output"),
            Stream::Stderr => ("stderr", "Errors"),
        }
    }
}

/// Returns how many of the bytes can be shown without splitting a character or a CRLF that is still
/// being written.
fn complete_length(bytes: &[u8]) -> usize {
    let last = bytes.utf8_chunks().last().map(|chunk| chunk.invalid()).unwrap_or_default();
    match str::from_utf8(last) {
        Err(error) if error.error_len().is_none() => bytes.len() - last.len(),
        _ => bytes.strip_suffix(b"\r").unwrap_or(bytes).len(),
    }
}

async fn read(
    context: &RequestContext,
    id: &str,
    stream: Stream,
    offset: u64,
) -> Result<Chunk, RequestError> {
    Ok(context
        .service
        .broker
        .query
        .logs(&context.caller, id, &LogQuery { stream, offset })
        .await?
        .1)
}

/// Reads the output from offset `from`, or only its last `TAIL_BYTES` if there is more than that.
async fn read_tail(
    context: &RequestContext,
    id: &str,
    stream: Stream,
    from: u64,
    is_last: bool,
) -> Tail {
    let read = async {
        let mut start = from;
        let mut chunk = read(context, id, stream, from).await?;
        // A file that has shrunk has been rewritten.
        if chunk.size < from || chunk.size - from > TAIL_BYTES {
            start = chunk.size.saturating_sub(TAIL_BYTES);
            chunk = read(context, id, stream, start).await?;
        }
        Ok::<_, RequestError>((start, chunk.bytes))
    };
    match read.await {
        Ok((start, mut bytes)) => {
            bytes.truncate(if is_last { bytes.len() } else { complete_length(&bytes) });
            let text = text::escape_controls(&String::from_utf8_lossy(&bytes));
            Tail { stream, text, start, end: start + bytes.len() as u64, read_error: None, is_last }
        }
        Err(error) => {
            let read_error = Some(text::sentence(error.problem.message));
            Tail { stream, start: from, end: from, read_error, ..Tail::default() }
        }
    }
}

pub(crate) async fn tail(context: &RequestContext, id: &str, stream: Stream) -> Tail {
    let read_error = Some("The host that has the output is slow to answer.".to_owned());
    let read = timeout(PAGE_TIMEOUT, read_tail(context, id, stream, 0, false)).await;
    read.unwrap_or(Tail { stream, read_error, ..Tail::default() })
}

/// Checks that the caller may read the job's output, and returns the job's id. Also returns an
/// audit detail if an admin is reading another user's output.
async fn authorize(
    context: &RequestContext,
    name: &str,
) -> Result<(String, Option<Extension<AuditDetail>>), ApiError> {
    let job = context.service.broker.query.readable(&context.caller, name).await?;
    let is_other_users = job.owner != *context.caller.owner();
    let detail = is_other_users.then(|| Extension(AuditDetail(json!({ "owner": job.owner.name }))));
    Ok((job.id.to_string(), detail))
}

pub(crate) async fn follow(
    context: RequestContext,
    name: TryPath<String>,
    query: TryQuery<LogQuery>,
) -> PageResult {
    let (id, audit_detail) = authorize(&context, &name?).await?;
    let LogQuery { stream, offset } = query?.0;
    let first = (context.clone(), id, offset, Some(Duration::ZERO));
    let events = stream::unfold(first, move |(mut context, id, offset, pause)| async move {
        let wait = WaitQuery { timeout_ms: pause?.as_millis().try_into().ok()? };
        context.caller = context.service.refresh(&context.caller).await.ok()?;
        let has_ended = context
            .service
            .broker
            .query
            .wait(&context.caller, &id, &wait)
            .await
            .ok()?
            .state
            .is_final();
        let mut tail = read_tail(&context, &id, stream, offset, has_ended).await;
        tail.is_last = has_ended;

        let next =
            if tail.text.is_empty() { (2 * pause?).clamp(MIN_PAUSE, MAX_PAUSE) } else { MIN_PAUSE };
        let event = Event::default().data(json!(tail).to_string());
        Some((event, (context, id, tail.end, (!has_ended).then_some(next))))
    });
    Ok((audit_detail, live::events(&context, events)?).into_response())
}

pub(crate) async fn download(
    context: RequestContext,
    name: TryPath<String>,
    query: TryQuery<LogQuery>,
) -> PageResult {
    let (id, audit_detail) = authorize(&context, &name?).await?;
    let stream = query?.stream;
    // The download stops at the file's current size, even if the file keeps growing.
    let size = read(&context, &id, stream, u64::MAX).await?.size;
    let extension = if stream == Stream::Stdout { "out" } else { "err" };
    let headers = [
        (CONTENT_TYPE, "text/plain; charset=utf-8".to_owned()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"job-{id}.{extension}\"")),
        (CONTENT_LENGTH, size.to_string()),
    ];
    let end = context.end();
    let chunks = stream::try_unfold((context, id, 0), move |(context, id, offset)| async move {
        let mut bytes = read(&context, &id, stream, offset).await?.bytes;
        bytes.truncate((size - offset).try_into().unwrap_or(usize::MAX));
        let next = offset + bytes.len() as u64;
        Ok::<_, RequestError>((next > offset).then_some((bytes, (context, id, next))))
    });
    Ok((audit_detail, headers, Body::from_stream(chunks.take_until(end))).into_response())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn character_or_line_end_that_is_half_written_waits_for_its_rest() {
        let bytes: [&[u8]; 5] = [b"ab\xe2\x82", b"ab\xe2\x82\xac", b"ab\xff", b"ab\r", b""];
        assert_eq!(bytes.map(complete_length), [2, 5, 3, 2, 0]);
    }
}
