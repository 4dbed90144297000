//! A job's output: its end for a page, what follows as it is written, and all of it as a file.

use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use axum::response::sse::Event;
use futures_util::{StreamExt, stream};
use onequeue_api::{LogQuery, Stream, WaitQuery};
use onequeue_model::RequestError;
use onequeue_server::audit::Detail;
use onequeue_server::extract::{InPath, InQuery};
use onequeue_server::reply::Refusal;
use onequeue_spool::Chunk;
use serde::Serialize;
use serde_json::json;
use tokio::time::timeout;

use super::frame::{Page, Visit};
use super::{live, text};

/// A page shows no more than this of a long output, and skips what it cannot keep up with.
const TAIL_BYTES: u64 = 64 << 10;
/// A page does not wait longer for a slow host. Its script fetches the output then.
const PAGE_PATIENCE: Duration = Duration::from_millis(500);
const PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(3)];

#[derive(Default, Serialize)]
pub(super) struct Tail {
    pub stream: Stream,
    pub text: String,
    /// Where the text begins and ends in the file.
    pub start: u64,
    pub end: u64,
    /// Why it cannot be read, or that it has not been yet.
    pub trouble: Option<String>,
    /// The job has ended, and this is all.
    pub is_last: bool,
}

impl Tail {
    /// Its stream's, in an address and in a heading.
    pub fn names(&self) -> (&'static str, &'static str) {
        match self.stream {
            Stream::Stdout => ("stdout", "Output"),
            Stream::Stderr => ("stderr", "Errors"),
        }
    }
}

/// How much of some output can be shown without parting a character or a CRLF that is to go on.
fn whole(bytes: &[u8]) -> usize {
    let last = bytes.utf8_chunks().last().map(|it| it.invalid()).unwrap_or_default();
    match str::from_utf8(last) {
        Err(error) if error.error_len().is_none() => bytes.len() - last.len(),
        _ => bytes.strip_suffix(b"\r").unwrap_or(bytes).len(),
    }
}

async fn read(visit: &Visit, id: &str, stream: Stream, offset: u64) -> Result<Chunk, RequestError> {
    Ok(visit.service.broker.query.logs(&visit.caller, id, &LogQuery { stream, offset }).await?.1)
}

async fn read_on(visit: &Visit, id: &str, stream: Stream, from: u64, is_last: bool) -> Tail {
    let read = async {
        let (mut start, mut chunk) = (from, read(visit, id, stream, from).await?);
        // A file that has shrunk was written anew.
        if chunk.size < from || chunk.size - from > TAIL_BYTES {
            start = chunk.size.saturating_sub(TAIL_BYTES);
            chunk = read(visit, id, stream, start).await?;
        }
        Ok::<_, RequestError>((start, chunk.bytes))
    };
    match read.await {
        Ok((start, mut bytes)) => {
            bytes.truncate(if is_last { bytes.len() } else { whole(&bytes) });
            let text = text::spelled_out(&String::from_utf8_lossy(&bytes));
            Tail { stream, text, start, end: start + bytes.len() as u64, trouble: None, is_last }
        }
        Err(error) => {
            let trouble = Some(text::sentence(error.problem.message));
            Tail { stream, start: from, end: from, trouble, ..Tail::default() }
        }
    }
}

pub(super) async fn tail(visit: &Visit, id: &str, stream: Stream) -> Tail {
    let trouble = Some("Its host is slow to answer.".to_owned());
    let read = timeout(PAGE_PATIENCE, read_on(visit, id, stream, 0, false)).await;
    read.unwrap_or(Tail { stream, trouble, ..Tail::default() })
}

/// Fails unless the caller may read it. An admin's reading of another's is written down.
async fn permit(visit: &Visit, name: &str) -> Result<(String, Option<Extension<Detail>>), Refusal> {
    let job = visit.service.broker.query.readable(&visit.caller, name).await?;
    let is_anothers = job.owner != *visit.caller.owner();
    let detail = is_anothers.then(|| Extension(Detail(json!({ "owner": job.owner.name }))));
    Ok((job.id.to_string(), detail))
}

pub(super) async fn follow(visit: Visit, name: InPath<String>, query: InQuery<LogQuery>) -> Page {
    let ((id, noted), LogQuery { stream, offset }) = (permit(&visit, &name?).await?, query?.0);
    let first = (visit.clone(), id, offset, Some(Duration::ZERO));
    let events = stream::unfold(first, move |(mut visit, id, offset, pause)| async move {
        let wait = WaitQuery { timeout_ms: pause?.as_millis().try_into().ok()? };
        visit.caller = visit.service.refresh(&visit.caller).await.ok()?;
        let has_ended =
            visit.service.broker.query.wait(&visit.caller, &id, &wait).await.ok()?.state.is_final();
        let mut tail = read_on(&visit, &id, stream, offset, has_ended).await;
        tail.is_last = has_ended;
        let [least, most] = PAUSES;
        let next = if tail.text.is_empty() { (2 * pause?).clamp(least, most) } else { least };
        let event = Event::default().data(json!(tail).to_string());
        Some((event, (visit, id, tail.end, (!has_ended).then_some(next))))
    });
    Ok((noted, live::events(&visit, events)?).into_response())
}

pub(super) async fn download(visit: Visit, name: InPath<String>, query: InQuery<LogQuery>) -> Page {
    let ((id, noted), stream) = (permit(&visit, &name?).await?, query?.stream);
    // A file that still grows is not followed for ever.
    let size = read(&visit, &id, stream, u64::MAX).await?.size;
    let kind = if stream == Stream::Stdout { "out" } else { "err" };
    let head = [
        (CONTENT_TYPE, "text/plain; charset=utf-8".to_owned()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"job-{id}.{kind}\"")),
        (CONTENT_LENGTH, size.to_string()),
    ];
    let end = visit.end();
    let chunks = stream::try_unfold((visit, id, 0), move |(visit, id, offset)| async move {
        let mut bytes = read(&visit, &id, stream, offset).await?.bytes;
        bytes.truncate((size - offset).try_into().unwrap_or(usize::MAX));
        let next = offset + bytes.len() as u64;
        Ok::<_, RequestError>((next > offset).then_some((bytes, (visit, id, next))))
    });
    Ok((noted, head, Body::from_stream(chunks.take_until(end))).into_response())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn character_or_line_end_that_is_half_written_waits_for_its_rest() {
        let bytes: [&[u8]; 5] = [b"ab\xe2\x82", b"ab\xe2\x82\xac", b"ab\xff", b"ab\r", b""];
        assert_eq!(bytes.map(whole), [2, 5, 3, 2, 0]);
    }
}
