//! Limits the memory that one user's requests and responses can take.
//!
//! A request's body is measured as it arrives, before it is parsed, because a body of many tiny
//! values takes many times its size once parsed. A response counts until the client has read it.

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::Response;
use http_body_util::BodyExt;
use onequeue_api::MAX_REQUEST_BYTES;
use onequeue_model::Problem;
use tokio::sync::OwnedSemaphorePermit;

use crate::reply::ApiError;
use crate::throttle::{BODY_BYTES, Resource, Throttle};

/// The most values in a body. This is more than the kernel allows a program as arguments and
/// variables together.
const MAX_VALUES: usize = 250_000;
/// The most text in a body, after unescaping. The largest script, environment and arguments take 9
/// MiB.
const MAX_TEXT_BYTES: usize = 16 << 20;
/// The most text in a command's arguments. The kernel usually has the same limit.
const MAX_COMMAND_BYTES: usize = 2 << 20;
/// A parsed body is assumed to take up to this many times its size.
const PARSED_FACTOR: u64 = 8;
/// A smaller response is not counted, because it costs no more than its connection does.
const SMALL_RESPONSE_BYTES: u64 = 32 << 10;

/// Counts the values and the text of a JSON document or a form, piece by piece.
#[derive(Default)]
struct Meter {
    is_form: bool,
    /// True if the body's strings are comma-separated lists, whose items also count as values.
    is_command: bool,
    bytes: usize,
    values: usize,
    text: usize,
    in_string: bool,
    is_escaped: bool,
    /// The number of hex digits that remain in the current escape.
    digits_left: u8,
}

impl Meter {
    fn add(&mut self, chunk: &[u8]) {
        self.bytes += chunk.len();
        for byte in chunk {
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

    /// Returns the limit that the body has exceeded, if any.
    fn exceeded_limit(&self) -> Option<String> {
        if self.bytes > MAX_REQUEST_BYTES {
            Some(format!("{} MiB", MAX_REQUEST_BYTES >> 20))
        } else if self.values > MAX_VALUES {
            Some(format!("{MAX_VALUES} values"))
        } else {
            let limit = if self.is_command { MAX_COMMAND_BYTES } else { MAX_TEXT_BYTES };
            (self.text > limit).then(|| format!("{} MiB of text", limit >> 20))
        }
    }

    fn too_large(&self, limit: &str) -> ApiError {
        let problem = match self.is_form {
            true => Problem::new("the form is too large", "go back, and send less"),
            false => Problem::new(
                format!("the request is over the limit of {limit}"),
                "keep large data in files",
            ),
        };
        ApiError(StatusCode::PAYLOAD_TOO_LARGE, problem)
    }
}

/// Returns the memory to reserve for a body of this size. Two of the largest bodies fit at once.
fn cost(bytes: u64) -> u32 {
    u32::try_from(bytes.saturating_mul(PARSED_FACTOR)).unwrap_or(u32::MAX).min(BODY_BYTES / 2)
}

/// Reads the request's body into memory, once that fits its user's limit. The permit holds the
/// reservation. `is_command` is true for control requests and drop-in commands.
pub(crate) async fn receive(
    throttle: &Throttle,
    uid: u32,
    request: Request,
    is_command: bool,
) -> Result<(Request, Option<OwnedSemaphorePermit>), ApiError> {
    let declared = request.body().size_hint().upper();
    if declared == Some(0) {
        return Ok((request, None));
    }
    let (head, mut body) = request.into_parts();
    let content_type =
        head.headers.get(CONTENT_TYPE).map_or(&[][..], |content_type| content_type.as_bytes());
    let is_form = content_type.starts_with(b"application/x-www-form-urlencoded");
    let bytes = declared.map_or(0, |bytes| bytes.try_into().unwrap_or(usize::MAX));
    let mut meter = Meter { is_form, is_command, ..Meter::default() };
    if let Some(limit) = (Meter { bytes, ..Meter::default() }).exceeded_limit() {
        return Err(meter.too_large(&limit));
    }
    let mut reservation =
        throttle.take_many(Resource::BodyBytes(uid), cost(declared.unwrap_or(u64::MAX))).await;

    let mut received = Vec::new();
    // The rest of a rejected body is read and discarded, or many clients would never see the error.
    while meter.bytes <= MAX_REQUEST_BYTES
        && let Some(frame) = body.frame().await
    {
        let frame = frame.map_err(|error| {
            ApiError::malformed(
                StatusCode::BAD_REQUEST,
                format!("the body cannot be read: {error}"),
            )
        })?;
        let chunk = frame.into_data().unwrap_or_default();
        meter.add(&chunk);
        match meter.exceeded_limit() {
            Some(_) => received = Vec::new(),
            None => received.extend_from_slice(&chunk),
        }
    }
    match meter.exceeded_limit() {
        Some(limit) => Err(meter.too_large(&limit)),
        None => {
            // A body of unknown length reserved the maximum, so keep only what the body needs.
            let needed = reservation
                .as_mut()
                .and_then(|reservation| reservation.split(cost(received.len() as u64) as usize));
            Ok((Request::from_parts(head, received.into()), needed))
        }
    }
}

/// A response's bytes, which keep their memory reserved until the connection drops them.
struct Unsent {
    bytes: Bytes,
    _reservation: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Unsent {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Counts an in-memory response against its user's limit. Returns `None` if the response does not
/// fit.
pub(crate) async fn hold(throttle: &Throttle, uid: u32, response: Response) -> Option<Response> {
    let size = response.body().size_hint().exact().filter(|size| *size > SMALL_RESPONSE_BYTES);
    let Some(size) = size else { return Some(response) };
    let reservation =
        throttle.try_take_many(Resource::ResponseBytes(uid), size.try_into().ok()?)?;
    let (head, body) = response.into_parts();
    let bytes = body.collect().await.ok()?.to_bytes();
    Some(Response::from_parts(
        head,
        Body::from(Bytes::from_owner(Unsent { bytes, _reservation: reservation })),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measured(is_form: bool, body: &str) -> (usize, usize) {
        let mut meter = Meter { is_form, ..Meter::default() };
        body.as_bytes().chunks(3).for_each(|chunk| meter.add(chunk));
        (meter.values, meter.text)
    }

    #[test]
    fn escape_is_one_byte_of_text_and_nothing_in_a_string_is_a_value() {
        assert_eq!(measured(false, r#"{"a": ["\u0001\",]\\", 1]}"#), (3, 6));
        assert_eq!(measured(true, "a=%26%2c&b"), (1, 6));
    }
}
