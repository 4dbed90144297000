//! Bounds the memory that one user's requests and answers take.
//!
//! A request's body is measured as it arrives, before it is parsed: a parser needs many times the
//! size of a body that is made of tiny values. An answer counts until its reader has taken it.

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::Response;
use http_body_util::BodyExt;
use onequeue_api::MAX_REQUEST_BYTES;
use onequeue_model::Problem;
use tokio::sync::OwnedSemaphorePermit;

use crate::reply::Refusal;
use crate::throttle::{BODY_BYTES, Share, Throttle};

/// More than the kernel lets a program have as arguments and variables together.
const MAX_VALUES: usize = 250_000;
/// For a body with its escapes undone. The largest script, environment and arguments take 9 MiB.
const MAX_TEXT_BYTES: usize = 16 << 20;
/// For the words of a command, which the kernel usually holds to this.
const MAX_COMMAND_BYTES: usize = 2 << 20;
/// How many times its own size a body may take once it is parsed.
const PARSED_FACTOR: u64 = 8;
/// A smaller answer costs no more than its connection does.
const SMALL_ANSWER_BYTES: u64 = 32 << 10;

/// Counts the values and the text of a JSON document or a form, piece by piece.
#[derive(Default)]
struct Meter {
    is_form: bool,
    /// Its strings are lists, whose items will each be a value too.
    is_command: bool,
    bytes: usize,
    values: usize,
    text: usize,
    in_string: bool,
    is_escaped: bool,
    /// The hex digits of an escape that are still to come.
    digits_left: u8,
}

impl Meter {
    fn add(&mut self, piece: &[u8]) {
        self.bytes += piece.len();
        for byte in piece {
            match byte {
                _ if self.digits_left > 0 && byte.is_ascii_hexdigit() => self.digits_left -= 1,
                _ if self.is_form => {
                    self.digits_left = if *byte == b'%' { 2 } else { 0 };
                    self.values += usize::from(*byte == b'&');
                    self.text += 1;
                }
                _ if self.is_escaped => {
                    self.digits_left = if *byte == b'u' { 4 } else { 0 };
                    self.is_escaped = false;
                }
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {
                    self.is_escaped = *byte == b'\\';
                    self.values += usize::from(self.is_command && *byte == b',');
                    self.text += 1;
                }
                b',' | b']' | b'}' => self.values += 1,
                _ => {}
            }
        }
    }

    /// The limit that the body has passed, if any.
    fn excess(&self) -> Option<String> {
        if self.bytes > MAX_REQUEST_BYTES {
            Some(format!("{} MiB", MAX_REQUEST_BYTES >> 20))
        } else if self.values > MAX_VALUES {
            Some(format!("{MAX_VALUES} values"))
        } else {
            let most = if self.is_command { MAX_COMMAND_BYTES } else { MAX_TEXT_BYTES };
            (self.text > most).then(|| format!("{} MiB of text", most >> 20))
        }
    }

    fn refusal(&self, limit: &str) -> Refusal {
        let problem = match self.is_form {
            true => Problem::new("the form is too large", "go back, and send less"),
            false => Problem::new(
                format!("the request is over the limit of {limit}"),
                "keep large data in files",
            ),
        };
        Refusal(StatusCode::PAYLOAD_TOO_LARGE, problem)
    }
}

/// The room that a body of this size needs. Two of the largest fit at once.
fn cost(bytes: u64) -> u32 {
    u32::try_from(bytes.saturating_mul(PARSED_FACTOR)).unwrap_or(u32::MAX).min(BODY_BYTES / 2)
}

/// Reads the request's body into memory, once its user has room for it. The permit is that room.
/// An order and a drop-in command are each a command.
pub(crate) async fn receive(
    throttle: &Throttle,
    uid: u32,
    request: Request,
    is_command: bool,
) -> Result<(Request, Option<OwnedSemaphorePermit>), Refusal> {
    let declared = request.body().size_hint().upper();
    if declared == Some(0) {
        return Ok((request, None));
    }
    let (head, mut body) = request.into_parts();
    let kind = head.headers.get(CONTENT_TYPE).map_or(&[][..], |kind| kind.as_bytes());
    let is_form = kind.starts_with(b"application/x-www-form-urlencoded");
    let bytes = declared.map_or(0, |bytes| bytes.try_into().unwrap_or(usize::MAX));
    let mut meter = Meter { is_form, is_command, ..Meter::default() };
    if let Some(limit) = (Meter { bytes, ..Meter::default() }).excess() {
        return Err(meter.refusal(&limit));
    }
    let mut room =
        throttle.take_many(Share::BodyBytes(uid), cost(declared.unwrap_or(u64::MAX))).await;

    let mut kept = Vec::new();
    // The rest of a refused body is read and dropped, or many clients would never see the refusal.
    while meter.bytes <= MAX_REQUEST_BYTES
        && let Some(frame) = body.frame().await
    {
        let frame = frame.map_err(|error| {
            Refusal::malformed(StatusCode::BAD_REQUEST, format!("the body cannot be read: {error}"))
        })?;
        let piece = frame.into_data().unwrap_or_default();
        meter.add(&piece);
        match meter.excess() {
            Some(_) => kept = Vec::new(),
            None => kept.extend_from_slice(&piece),
        }
    }
    match meter.excess() {
        Some(limit) => Err(meter.refusal(&limit)),
        None => {
            // A body of unknown length had room for the largest.
            let needed =
                room.as_mut().and_then(|room| room.split(cost(kept.len() as u64) as usize));
            Ok((Request::from_parts(head, kept.into()), needed))
        }
    }
}

/// An answer's bytes, which keep their user's room taken until the connection has let go of them.
struct Unsent {
    bytes: Bytes,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Counts an answer that is in memory against its user. Returns nothing if that user has no room left.
pub(crate) async fn hold(throttle: &Throttle, uid: u32, response: Response) -> Option<Response> {
    let size = response.body().size_hint().exact().filter(|size| *size > SMALL_ANSWER_BYTES);
    let Some(size) = size else { return Some(response) };
    let room = throttle.try_take_many(Share::AnswerBytes(uid), size.try_into().ok()?)?;
    let (head, body) = response.into_parts();
    let bytes = body.collect().await.ok()?.to_bytes();
    Some(Response::from_parts(head, Body::from(Bytes::from_owner(Unsent { bytes, _room: room }))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measured(is_form: bool, body: &str) -> (usize, usize) {
        let mut meter = Meter { is_form, ..Meter::default() };
        body.as_bytes().chunks(3).for_each(|piece| meter.add(piece));
        (meter.values, meter.text)
    }

    #[test]
    fn escape_is_one_byte_of_text_and_nothing_in_a_string_is_a_value() {
        assert_eq!(measured(false, r#"{"a": ["\u0001\",]\\", 1]}"#), (3, 6));
        assert_eq!(measured(true, "a=%26%2c&b"), (1, 6));
    }
}
