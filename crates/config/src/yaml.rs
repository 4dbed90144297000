//! Reads YAML, and words its faults.

use onequeue_model::Problem;
use serde::de::DeserializeOwned;

/// A value, and the dotted paths of the keys that it had no use for.
struct Tracked<T>(T, Vec<String>);

impl<'de, T: DeserializeOwned> serde::Deserialize<'de> for Tracked<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut unused = Vec::new();
        let note = |path: serde_ignored::Path<'_>| {
            let path = path.to_string();
            unused.push(path.split('.').filter(|key| *key != "?").collect::<Vec<_>>().join("."));
        };
        Ok(Self(serde_ignored::deserialize(deserializer, note)?, unused))
    }
}

/// Reads a document, which may be empty. As in Open OnDemand, the last of a repeated key wins.
pub(crate) fn read<T: DeserializeOwned + Default>(
    file: &str,
    text: &str,
) -> Result<(T, Vec<String>), Problem> {
    let options = serde_saphyr::options! {
        duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        with_snippet: false,
    };
    match serde_saphyr::from_str_with_options::<Option<Tracked<T>>>(text, options) {
        Ok(Some(Tracked(value, unused))) => Ok((value, unused)),
        Ok(None) => Ok((T::default(), Vec::new())),
        Err(error) => {
            let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let cause =
                message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
            let hint =
                "check the value's kind, indent with spaces, and write each entry as 'key: value'";
            let index =
                error.location().and_then(|at| usize::try_from(at.line()).ok()?.checked_sub(1));
            let line = index.and_then(|index| text.lines().nth(index)).unwrap_or_default();
            // Only the key is quoted, since a value can be a secret.
            let key = line.split_once(':').map(|(key, _)| format!(" at '{:.40}'", key.trim()));
            let problem = Problem::new(format!("{cause}{}", key.unwrap_or_default()), hint);
            Err(match error.location() {
                Some(at) => problem.at(format_args!("{file}:{}:{}", at.line(), at.column())),
                None => problem.at(file),
            })
        }
    }
}

/// Any document of Open OnDemand's. An empty one is null.
pub fn read_yaml(file: &str, text: &str) -> Result<serde_json::Value, Problem> {
    Ok(read(file, &crate::psych::as_ruby_reads(text))?.0)
}

pub(crate) fn unknown_key(file: &str, key: &str) -> Problem {
    let hint = "check its spelling and its indentation, or remove it";
    Problem::new(format!("the key '{key}' is unknown and has no effect"), hint).at(file)
}
