//! PBS's JSON, which one job's name or variables can leave malformed or mistyped.

use serde_json::{Map, Value};

use crate::AdapterError;

pub(super) type Object = Map<String, Value>;

/// Copies the rest of a string with its escapes made legal, and returns the text after the string.
fn copy_string<'a>(text: &'a str, into: &mut String) -> &'a str {
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let rest = chars.as_str();
        match c {
            '"' => break,
            // A value that ends in a backslash has hidden its own closing quote.
            '\\' if rest.starts_with("\"\n") || rest.starts_with("\",\n") => into.push_str(r"\\"),
            '\\' if rest.starts_with(['"', '\\', '/', 'b', 'f', 'n', 'r', 't']) => {
                into.push('\\');
                into.extend(chars.next());
            }
            '\\' if is_unicode_escape(rest) => into.push('\\'),
            '\\' => into.push_str(r"\\"),
            '\0'..='\x1f' => into.push('\u{fffd}'),
            c => into.push(c),
        }
    }
    chars.as_str()
}

fn is_unicode_escape(text: &str) -> bool {
    let digits = text.strip_prefix('u').and_then(|rest| rest.get(..4));
    let digits = digits.filter(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
    digits.and_then(|digits| char::from_u32(u32::from_str_radix(digits, 16).ok()?)).is_some()
}

/// Makes the JSON well-formed. Every scalar becomes a string, as it is inside PBS: `007` and `nan`
/// are not numbers.
fn repaired(mut rest: &str) -> String {
    let is_mark = |c: char| c.is_ascii_whitespace() || "{}[]:,".contains(c);
    let mut text = String::with_capacity(rest.len());
    while let Some(start) = rest.find(|c| !is_mark(c)) {
        let (marks, scalar) = rest.split_at(start);
        text.extend(marks.chars().filter(|c| !c.is_ascii_whitespace()));
        text.push('"');
        rest = match scalar.strip_prefix('"') {
            Some(string) => copy_string(string, &mut text),
            None => {
                let (bare, after) = scalar.split_at(scalar.find(is_mark).unwrap_or(scalar.len()));
                copy_string(bare, &mut text);
                after
            }
        };
        text.push('"');
    }
    text + rest
}

/// The default server's name, and one section of an answer, such as `Jobs`. PBS leaves an empty
/// section out.
pub(super) fn section(output: &str, name: &str) -> Result<(String, Object), AdapterError> {
    let start = if output.starts_with('{') { Some(0) } else { output.find("\n{") };
    let text = repaired(start.and_then(|start| output.get(start..)).unwrap_or_default());
    let document = serde_json::Deserializer::from_str(&text).into_iter::<Object>().next();
    let not_pbs = || AdapterError("PBS's answer is not the JSON that was asked for".to_owned());
    let mut document = (document.ok_or_else(not_pbs)?)
        .map_err(|error| AdapterError(format!("PBS's JSON is broken: {error}")))?;
    match (document.remove("pbs_server"), document.remove(name)) {
        (Some(Value::String(server)), Some(Value::Object(members))) => Ok((server, members)),
        (Some(Value::String(server)), None) => Ok((server, Object::new())),
        _ => Err(not_pbs()),
    }
}

/// The text at a path such as `/Resource_List/ncpus`.
pub(super) fn text<'a>(value: &'a Value, path: &str) -> Option<&'a str> {
    value.pointer(path)?.as_str()
}

pub(super) fn number<T: std::str::FromStr>(value: &Value, path: &str) -> Option<T> {
    text(value, path)?.parse().ok()
}

pub(super) fn is_true(value: &Value, path: &str) -> bool {
    text(value, path).is_some_and(|text| text.eq_ignore_ascii_case("true"))
}
