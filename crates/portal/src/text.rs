//! Formats values for pages.

use std::borrow::Borrow;
use std::fmt::{self, Write};

use jiff::Timestamp;
use onequeue_api::Job;
use onequeue_model::State;
use onequeue_model::text::is_control;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use pulldown_cmark::{Event, Options, Parser};

const IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The templates' escaper, which escapes HTML and makes control codes visible. Text that must come
/// back from a form unchanged uses `escape("xml")` instead.
#[derive(Clone, Copy)]
pub(crate) struct Escaper;

impl askama::filters::Escaper for Escaper {
    fn write_escaped_str<W: Write>(&self, output: W, text: &str) -> fmt::Result {
        match text.contains(is_hidden) {
            true => askama::filters::Html.write_escaped_str(output, &escape_controls(text)),
            false => askama::filters::Html.write_escaped_str(output, text),
        }
    }
}

fn is_hidden(character: char) -> bool {
    is_control(character) && !matches!(character, '\n' | '\t')
}

/// Returns the text with its line breaks and tabs, and with every other control code escaped.
pub(super) fn escape_controls(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        match character {
            // Each update of a progress bar gets its own line.
            '\r' => out.push('\n'),
            _ if is_hidden(character) => out.extend(character.escape_default()),
            _ => out.push(character),
        }
    }
    out
}

/// Percent-encodes one component of a path or query.
pub(super) fn in_url(text: impl AsRef<str>) -> String {
    utf8_percent_encode(text.as_ref(), IN_URL).to_string()
}

fn html_of<'a>(text: &'a str, transform: impl Fn(Event<'a>) -> Event<'a>) -> String {
    let mut html = String::new();
    pulldown_cmark::html::push_html(
        &mut html,
        Parser::new_ext(text, Options::ENABLE_TABLES).map(transform),
    );
    html
}

/// Renders an admin's Markdown. Any HTML in it is escaped.
pub(super) fn markdown(text: &str) -> String {
    html_of(text, |event| match event {
        Event::Html(html) | Event::InlineHtml(html) => Event::Text(html),
        other => other,
    })
}

/// Renders an installed app's Markdown. Any HTML in it is kept.
pub(super) fn app_markdown(text: impl AsRef<str>) -> String {
    html_of(text.as_ref(), |event| event)
}

/// Turns a message into a sentence, with a capital letter and a full stop.
pub(super) fn sentence(text: impl AsRef<str>) -> String {
    onequeue_model::text::sentence(text.as_ref())
}

pub(super) fn state(state: impl Borrow<State>) -> &'static str {
    match state.borrow() {
        State::Pending => "Pending",
        State::Held => "Held",
        State::Running => "Running",
        State::Suspended => "Suspended",
        State::Ending => "Ending",
        State::Completed => "Completed",
        State::Failed => "Failed",
        State::Cancelled => "Cancelled",
        State::Timeout => "Timed out",
        State::OutOfMemory => "Out of memory",
        State::Preempted => "Preempted",
        State::NodeFail => "Node failure",
        State::Lost => "Lost",
    }
}

/// Formats a number with commas between the thousands.
pub(super) fn number(count: impl fmt::Display) -> String {
    let mut digits = count.to_string();
    for index in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(index, ',');
    }
    digits
}

pub(super) fn span(seconds: impl Borrow<i64>) -> String {
    onequeue_model::text::span((*seconds.borrow()).try_into().unwrap_or(0))
}

/// Returns how long a job is known to have run.
pub(super) fn run_time(job: &Job) -> Option<String> {
    let until =
        if job.stale { job.last_seen? } else { job.ended_at.unwrap_or_else(Timestamp::now) };
    Some(span(until.duration_since(job.started_at?).as_secs()))
}

/// Formats a time in UTC. The page's script converts it to the viewer's time zone.
pub(super) fn utc(time: impl Borrow<Timestamp>) -> String {
    time.borrow().strftime("%b %-d, %H:%M:%S UTC").to_string()
}

pub(super) fn percent(part: impl Borrow<u32>, whole: impl Borrow<u32>) -> u64 {
    (100 * u64::from(*part.borrow())).checked_div((*whole.borrow()).into()).unwrap_or(0).min(100)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_spans_read_as_people_write_them() {
        assert_eq!(
            [7, 999, 1000, 123_456, 1_234_567].map(number),
            ["7", "999", "1,000", "123,456", "1,234,567"]
        );
        assert_eq!(
            [-3, 59, 60, 3600, 3660, 180_000].map(span),
            ["0 s", "59 s", "1 min", "1 h", "1 h 1 min", "2 d 2 h"]
        );
    }
}
