//! Reads YAML, and reports its errors in plain words.

mod addresses;
mod convert;
mod node;

use onequeue_model::Problem;
use serde::de::DeserializeOwned;

pub(crate) use self::addresses::{optional_socket_address, optional_url, socket_address};
use self::convert::Source;
pub(crate) use self::convert::{flag, optional_section};
use self::node::{Kind, Node};

/// Parses a document, which may be empty. As in Open OnDemand, the last of a repeated key wins.
fn parse<T: DeserializeOwned>(file: &str, text: &str) -> Result<Option<T>, Problem> {
    let options = serde_saphyr::options! {
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        with_snippet: false,
    };
    let documents = serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
        let hint =
            "check the value's kind, indent with spaces, and write each entry as 'key: value'";
        let index = error
            .location()
            .and_then(|location| usize::try_from(location.line()).ok()?.checked_sub(1));
        let line = index.and_then(|index| text.lines().nth(index)).unwrap_or_default();
        // Only the key is quoted, since a value can be a secret.
        let key = line.split_once(':').map(|(key, _)| format!(" at '{:.40}'", key.trim()));
        let problem = Problem::new(format!("{cause}{}", key.unwrap_or_default()), hint);
        match error.location() {
            Some(location) => {
                problem.at(format_args!("{file}:{}:{}", location.line(), location.column()))
            }
            None => problem.at(file),
        }
    });
    let mut documents: Vec<T> = documents?;
    if documents.len() > 1 {
        let hint = "remove the '---' line between them";
        return Err(Problem::new("it has several YAML documents", hint).at(file));
    }
    Ok(documents.pop())
}

/// Reads a file of settings by the rules of [`convert`]. Also returns the dotted paths of the keys
/// that `T` has no use for.
pub(crate) fn read<T: DeserializeOwned + Default>(
    file: &str,
    text: &str,
) -> Result<(T, Vec<String>), Problem> {
    // The parser's offsets do not count a byte-order mark.
    let text = text.trim_start_matches('\u{feff}');
    let root = parse::<Node>(file, text)?.filter(|root| !matches!(root.value, Kind::Empty));
    let Some(root) = root else { return Ok((T::default(), Vec::new())) };
    let mut unused = Vec::new();
    let note = |path: serde_ignored::Path<'_>| {
        let path = path.to_string();
        unused.push(path.split('.').filter(|key| *key != "?").collect::<Vec<_>>().join("."));
    };
    let value = serde_ignored::deserialize(Source::new(&root, text), note)
        .map_err(|error| error.in_file(file))?;
    Ok((value, unused))
}

/// Reads any of Open OnDemand's YAML documents, as Ruby would. An empty document is null.
pub fn read_yaml(file: &str, text: &str) -> Result<serde_json::Value, Problem> {
    Ok(parse(file, &crate::psych::as_ruby_reads(text))?.unwrap_or_default())
}

pub(crate) fn unknown_key(file: &str, key: &str) -> Problem {
    let hint = "check its spelling and its indentation, or remove it";
    Problem::new(format!("the key '{key}' is unknown and has no effect"), hint).at(file)
}
