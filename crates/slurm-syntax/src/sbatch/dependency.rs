//! The value of `--dependency`.

use onequeue_model::JobRef;
use onequeue_model::dependency::{Condition, Dependency, Term};
use onequeue_model::text::suggestion;

use super::error::ErrorKind;

const MAX_TERMS: usize = 10_000;
const KINDS: [(&str, Condition); 6] = [
    ("after", Condition::Started { minutes_ago: 0 }),
    ("afterok", Condition::Completed),
    ("afternotok", Condition::NotCompleted),
    ("afterany", Condition::Ended),
    ("afterburstbuffer", Condition::Ended),
    ("aftercorr", Condition::TaskCompleted),
];

fn invalid(why: String, hint: impl Into<String>) -> ErrorKind {
    ErrorKind::Expression { option: "dependency", why, hint: hint.into() }
}

pub(super) fn parse(text: &str) -> Result<Dependency<JobRef>, ErrorKind> {
    let any = text.contains('?');
    if any && text.contains(',') {
        return Err(invalid(
            "it has both ',' and '?'".into(),
            "use ',' for all of them, or '?' for any one",
        ));
    }
    let mut terms = Vec::new();
    for item in text.split([',', '?']).filter(|item| !item.is_empty()) {
        let (kind, parents) = item.split_once(':').unwrap_or((item, ""));
        match KINDS.iter().find(|(name, _)| name.eq_ignore_ascii_case(kind)) {
            Some((_, condition)) => terms.extend(terms_for_parents(*condition, parents, item)?),
            None if item.eq_ignore_ascii_case("singleton") => terms.push(Term::Singleton),
            None if item.starts_with(|c: char| c.is_ascii_digit()) => {
                terms.extend(terms_for_parents(Condition::Ended, item, item)?);
            }
            None => {
                let names = || KINDS.iter().map(|(name, _)| *name).chain(["singleton"]);
                let guess = suggestion(kind, names());
                let names = names().collect::<Vec<_>>().join(", ");
                return Err(invalid(
                    format!("'{kind:.40}' is not a kind of dependency"),
                    format!("{guess}the kinds are {names}"),
                ));
            }
        }
        if terms.len() > MAX_TERMS {
            return Err(invalid(
                format!("it names more than {MAX_TERMS} jobs"),
                "make the parents one array",
            ));
        }
    }
    match terms.is_empty() {
        true => Err(invalid("it names no job".into(), "write, for example, afterok:ID")),
        false => Ok(Dependency { any, outlives_failure: false, terms }),
    }
}

/// Parses parents that are separated by colons. A name among them is the cluster of the native id
/// that follows it.
fn terms_for_parents(
    condition: Condition,
    parents: &str,
    item: &str,
) -> Result<Vec<Term<JobRef>>, ErrorKind> {
    let malformed = || {
        let hint = "write ids after the kind, as in afterok:ID:ID_INDEX:CLUSTER:NATIVE_ID or after:ID+MINUTES";
        invalid(format!("'{item:.80}' lacks a job id, or has one that is malformed"), hint)
    };
    let mut words = parents.split(':');
    let mut terms = Vec::new();
    while let Some(word) = words.next() {
        let parent = match word.starts_with(|c: char| c.is_ascii_alphabetic()) {
            true => format!("{word}:{}", words.next().ok_or_else(malformed)?),
            false => word.to_owned(),
        };
        let (parent, condition) = match (parent.split_once('+'), condition) {
            (Some((parent, minutes)), Condition::Started { .. }) => (
                parent,
                Condition::Started { minutes_ago: minutes.parse().map_err(|_| malformed())? },
            ),
            _ => (parent.as_str(), condition),
        };
        let parent = parent.strip_suffix("_*").unwrap_or(parent);
        terms.push(Term::On(condition, parent.parse().map_err(|_| malformed())?));
    }
    Ok(terms)
}
