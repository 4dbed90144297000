//! Parses the JSON files of disk quotas and balances that sites produce for Open OnDemand.

use std::collections::HashMap;

use jiff::Timestamp;
use onequeue_api::{Balance, Quota};
use serde_json::Value;

/// The files count disk space in blocks of this many bytes.
const BLOCK_BYTES: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Quotas,
    Balances,
}

/// One file's entries, by the user's name.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct SiteFile {
    pub quotas: HashMap<String, Vec<Quota>>,
    pub balances: HashMap<String, Vec<Balance>>,
    /// The users who have an entry that cannot be read, each with the key that is wrong.
    pub faults: HashMap<String, &'static str>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum FileError {
    #[error("it is not JSON: {0}")]
    Syntax(#[from] serde_json::Error),
    #[error("it has no list named '{0}'")]
    NoList(&'static str),
    #[error("it is larger than the limit of {0}")]
    TooLarge(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Http(reqwest::Error),
}

impl From<reqwest::Error> for FileError {
    // A URL can hold a secret.
    fn from(error: reqwest::Error) -> Self {
        Self::Http(error.without_url())
    }
}

/// Sites' scripts write numbers with and without quotes.
fn number(value: &Value) -> Option<f64> {
    value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok())
        .filter(|number| number.is_finite())
}

fn text(value: &Value) -> Option<String> {
    let text = value
        .as_str()
        .map(|text| text.trim().to_owned())
        .or(value.as_u64().map(|number| number.to_string()));
    text.filter(|text| !text.is_empty())
}

/// The error is the key that is missing or wrong.
fn quota(entry: &Value, as_of: Option<Timestamp>) -> Result<Quota, &'static str> {
    let count = |key: &'static str| {
        number(&entry[key]).filter(|count| *count >= 0.0).map(|count| count as u64).ok_or(key)
    };
    let limit = |key: &'static str| match &entry[key] {
        value if number(value).is_some_and(|limit| limit <= 0.0) => Ok(None),
        Value::Null => Ok(None),
        Value::String(word) if word.eq_ignore_ascii_case("unlimited") => Ok(None),
        _ => count(key).map(Some),
    };
    let bytes = |blocks: u64| blocks.saturating_mul(BLOCK_BYTES);
    let is_shared = entry["type"].as_str().is_some_and(|kind| kind != "user");
    Ok(Quota {
        path: text(&entry["path"]).ok_or("path")?,
        bytes: bytes(count("total_block_usage")?),
        files: count("total_file_usage")?,
        own_bytes: count("block_usage").ok().filter(|_| is_shared).map(bytes),
        byte_limit: limit("block_limit")?.map(bytes),
        file_limit: limit("file_limit")?,
        near_limit: false,
        as_of,
    })
}

pub(crate) fn parse(kind: Kind, json: &str) -> Result<SiteFile, FileError> {
    let document: Value = serde_json::from_str(json)?;
    let list = if kind == Kind::Quotas { "quotas" } else { "balances" };
    let time = |holder: &Value| Timestamp::from_second(number(&holder["timestamp"])? as i64).ok();
    let mut file = SiteFile::default();
    for entry in document[list].as_array().ok_or(FileError::NoList(list))? {
        let Some(user) = text(&entry["user"]) else { continue };
        let as_of = time(entry).or(time(&document));
        let added = match kind {
            Kind::Quotas => quota(entry, as_of)
                .map(|quota| file.quotas.entry(user.clone()).or_default().push(quota)),
            Kind::Balances => number(&entry["value"]).ok_or("value").map(|value| {
                let project = text(&entry["project"]);
                let unit = text(&document["config"]["unit"]);
                let balance = Balance { project, value, unit, near_limit: false, as_of };
                file.balances.entry(user.clone()).or_default().push(balance);
            }),
        };
        file.faults.extend(added.err().map(|key| (user, key)));
    }
    Ok(file)
}

/// Splits a value of `OOD_QUOTA_PATH` or `OOD_BALANCE_PATH` at each colon that is not part of a URL.
pub(crate) fn split_paths(list: &str) -> Vec<String> {
    let mut paths: Vec<String> = Vec::new();
    for part in list.trim().split(':').filter(|part| !part.is_empty()) {
        let is_port = |url: &str| {
            url.split_once("://").is_some_and(|(_, rest)| !rest.contains('/'))
                && part.starts_with(|first: char| first.is_ascii_digit())
        };
        match paths.last_mut().filter(|last| part.starts_with("//") || is_port(last)) {
            Some(last) => *last = format!("{last}:{part}"),
            None => paths.push(part.to_owned()),
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_may_have_quotes_and_one_bad_entry_spoils_no_other() {
        let json = r#"{"timestamp": "60", "quotas": [
            {"user": 1001, "path": "/p", "type": "fileset", "total_block_usage": "10", "block_usage": 4,
             "total_file_usage": 7.0, "block_limit": "Unlimited", "file_limit": 8},
            {"user": "bob", "path": "/p", "total_block_usage": 1, "total_file_usage": 1, "block_limit": "5G"},
            7]}"#;
        let file = parse(Kind::Quotas, json).unwrap();
        let Quota { bytes, own_bytes, byte_limit, file_limit, as_of, .. } = file.quotas["1001"][0];
        assert_eq!((bytes, own_bytes, byte_limit, file_limit), (10_240, Some(4096), None, Some(8)));
        assert_eq!(as_of.unwrap().as_second(), 60);
        assert_eq!(file.faults, [("bob".to_owned(), "block_limit")].into());
        assert_eq!(
            parse(Kind::Balances, json).unwrap_err().to_string(),
            "it has no list named 'balances'"
        );
    }

    #[test]
    fn list_of_paths_keeps_its_urls_whole() {
        let list = " /a.json:https://h:8443/q.json:http://h/b:/c: ";
        assert_eq!(split_paths(list), ["/a.json", "https://h:8443/q.json", "http://h/b", "/c"]);
    }
}
