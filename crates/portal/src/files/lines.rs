//! Preserves a file's line endings through the editor. Browsers send every line ending as CRLF.

use std::collections::{HashMap, VecDeque};

const BOM: char = '\u{feff}';

/// Returns the text to edit, or `None` if it would not survive a round trip through a form.
pub(super) fn editable(bytes: &[u8]) -> Option<&str> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))?;
    Some(text.strip_prefix(BOM).unwrap_or(text))
}

/// Splits text into lines as a browser does, and returns each line with its ending.
fn lines(mut text: &str) -> impl Iterator<Item = (&str, &str)> {
    std::iter::from_fn(move || {
        let (line, rest) = text.split_at(text.find(['\r', '\n']).unwrap_or(text.len()));
        let end = ["\r\n", "\r", "\n"].into_iter().find(|end| rest.starts_with(end));
        text = &rest[end.map_or(0, str::len)..];
        (end.is_some() || !line.is_empty()).then_some((line, end.unwrap_or_default()))
    })
}

/// Returns `typed` with the old text's byte order mark and line endings. A line that the old text
/// also has keeps its ending. A new line gets LF or CRLF, whichever the old text has more of.
pub(super) fn restore_line_endings(old: &str, typed: &str) -> String {
    let body = old.strip_prefix(BOM).unwrap_or(old);
    let count = |wanted| lines(body).filter(|(_, end)| *end == wanted).count();
    let usual = if count("\r\n") > count("\n") { "\r\n" } else { "\n" };
    let mut ends: HashMap<&str, VecDeque<&str>> = HashMap::new();
    if lines(body).any(|(_, end)| !end.is_empty() && end != usual) {
        for (line, end) in lines(body).filter(|(_, end)| !end.is_empty()) {
            ends.entry(line).or_default().push_back(end);
        }
    }
    let mut text = old[..old.len() - body.len()].to_owned();
    for (line, end) in lines(typed) {
        text.push_str(line);
        if !end.is_empty() {
            text.push_str(ends.get_mut(line).and_then(VecDeque::pop_front).unwrap_or(usual));
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edit_keeps_the_line_ends_and_the_byte_order_mark() {
        for (old, typed, saved) in [
            ("", "a\r\nb", "a\nb"),
            ("a\n", "\r\na\r\nb\r\n", "\na\nb\n"),
            ("\u{feff}a\r\nb", "a\r\nb\r\nc\n", "\u{feff}a\r\nb\r\nc\r\n"),
            ("a\nb\r\n1%\r9%\n", "x\r\nb\r\n1%\r\n9%\r\n", "x\nb\r\n1%\r9%\n"),
        ] {
            assert_eq!(restore_line_endings(old, typed), saved);
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::fixed_seed())]

        #[test]
        fn any_text_that_is_saved_as_it_came_is_unchanged(old in "\u{feff}?[aé\r\n]{0,12}") {
            let typed = editable(old.as_bytes()).unwrap().replace("\r\n", "\n").replace('\r', "\n");
            assert_eq!(restore_line_endings(&old, &typed.replace('\n', "\r\n")), old);
        }
    }
}
