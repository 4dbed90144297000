//! A scheduler's own id for a job. No other code in the model, the broker or the ledger knows the
//! syntax of these ids.
//!
//! | Text | Meaning |
//! |---|---|
//! | `7`, `7.server` | A job, or an array |
//! | `7_3` | Task 3 of the array `7`, on Slurm and Grid Engine |
//! | `7[3].server` | Task 3 of the array `7[].server`, on PBS |
//! | `7+1` | Component 1 of the heterogeneous job `7`, on Slurm |
//!
//! Any other text is a valid id that has no parts.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

/// The text of a native id, and its parsed parts. Ids compare and hash as their text, which is also
/// what the ledger stores and what users type.
#[derive(Clone, Debug, Default)]
pub struct NativeId {
    text: String,
    number: Option<u64>,
    form: Form,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Form {
    /// `7`
    Number,
    /// `7_3`
    Task(u32),
    /// `7[3].server`
    Subjob(u32),
    /// `7+1`
    Component(u32),
    /// `7.server`, `7[].server`, or any other text.
    #[default]
    Other,
}

/// Splits an id after the digits that it begins with.
fn split_number(text: &str) -> (&str, &str) {
    let rest = text.trim_start_matches(|letter: char| letter.is_ascii_digit());
    text.split_at(text.len() - rest.len())
}

/// Parses what follows an id's number.
fn parse_form(rest: &str) -> Option<Form> {
    match rest.split_at_checked(1) {
        Some(("_", index)) => index.parse().ok().map(Form::Task),
        Some(("+", offset)) => offset.parse().ok().map(Form::Component),
        Some(("[", tail)) => tail.split_once(']')?.0.parse().ok().map(Form::Subjob),
        _ if rest.is_empty() => Some(Form::Number),
        _ => None,
    }
}

impl From<String> for NativeId {
    fn from(text: String) -> Self {
        let (digits, rest) = split_number(&text);
        let number = digits.parse().ok();
        let form = number.and_then(|_| parse_form(rest)).unwrap_or_default();
        Self { text, number, form }
    }
}

impl From<&str> for NativeId {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl NativeId {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The job number that the id begins with. Tasks and components have that of their whole job.
    pub fn number(&self) -> Option<u64> {
        self.number
    }

    /// The job number, if the id is a bare number or a task of an array whose id is a bare number.
    pub fn bare_number(&self) -> Option<u64> {
        self.number.filter(|_| matches!(self.form, Form::Number | Form::Task(_)))
    }

    /// The index of an array's task.
    pub fn task_index(&self) -> Option<u32> {
        match self.form {
            Form::Task(index) | Form::Subjob(index) => Some(index),
            _ => None,
        }
    }

    /// The offset of a heterogeneous job's component.
    pub fn component(&self) -> Option<u32> {
        if let Form::Component(offset) = self.form { Some(offset) } else { None }
    }

    /// The name of the server that issued the id, if the id has one.
    pub fn server(&self) -> Option<&str> {
        Some(self.text.split_once('.')?.1)
    }

    /// The id of the array that this is a task of.
    pub fn array(&self) -> Option<Self> {
        let (digits, rest) = split_number(&self.text);
        match self.form {
            Form::Task(_) => Some(digits.into()),
            Form::Subjob(_) => Some(format!("{digits}[]{}", rest.split_once(']')?.1).into()),
            _ => None,
        }
    }

    /// Like [`Self::array`], but only for an array whose id an ordinary job could have too. A
    /// scheduler can list such an array as one job, and can reissue its id to a job.
    pub fn bare_array(&self) -> Option<&str> {
        matches!(self.form, Form::Task(_)).then(|| split_number(&self.text).0)
    }

    /// The id of a task of the array that has this id.
    pub fn task(&self, index: u32) -> Self {
        match self.text.split_once("[]") {
            Some((number, server)) => format!("{number}[{index}]{server}").into(),
            None => format!("{}_{index}", self.text).into(),
        }
    }

    /// Whether `other` is this id, or one of its tasks or components.
    pub fn includes(&self, other: &Self) -> bool {
        let is_component = other.component().is_some() && split_number(&other.text).0 == self.text;
        self == other || is_component || other.array().is_some_and(|array| array == *self)
    }

    /// Prefixes by which to search an index: every task and component of this id begins with one.
    /// Other ids may too, so [`Self::includes`] must check each match.
    pub fn part_prefixes(&self) -> Vec<String> {
        match self.text.split_once("[]") {
            Some((number, _)) => vec![format!("{number}[")],
            None => vec![format!("{}_", self.text), format!("{}+", self.text)],
        }
    }
}

impl Deref for NativeId {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl Borrow<str> for NativeId {
    fn borrow(&self) -> &str {
        &self.text
    }
}

impl From<NativeId> for String {
    fn from(id: NativeId) -> Self {
        id.text
    }
}

impl fmt::Display for NativeId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(formatter)
    }
}

impl<T: AsRef<str> + ?Sized> PartialEq<T> for NativeId {
    fn eq(&self, other: &T) -> bool {
        self.text == other.as_ref()
    }
}

impl AsRef<str> for NativeId {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

impl Eq for NativeId {}

impl PartialOrd for NativeId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for NativeId {
    fn cmp(&self, other: &Self) -> Ordering {
        self.text.cmp(&other.text)
    }
}

impl Hash for NativeId {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.text.hash(hasher);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: [&str; 12] = [
        "7",
        "71",
        "7_3",
        "71_3",
        "7+1",
        "7.pbs",
        "7.pbs_1",
        "7[].pbs_a",
        "7[3].pbs_a",
        "7[3].other",
        "é",
        "",
    ];

    #[test]
    fn each_form_gives_its_parts() {
        for (text, number, index, component, server) in [
            ("7", Some(7), None, None, None),
            ("7_3", Some(7), Some(3), None, None),
            ("7+1", Some(7), None, Some(1), None),
            ("7.pbs_1", Some(7), None, None, Some("pbs_1")),
            ("7[].pbs", Some(7), None, None, Some("pbs")),
            ("7[3].pbs.site", Some(7), Some(3), None, Some("pbs.site")),
            ("7é", Some(7), None, None, None),
            ("_3", None, None, None, None),
        ] {
            let id = NativeId::from(text);
            let parts = (id.number(), id.task_index(), id.component(), id.server());
            assert_eq!(parts, (number, index, component, server), "{text}");
        }
    }

    #[test]
    fn task_names_its_array_as_its_scheduler_does() {
        for (task, array, bare) in [("7_3", "7", Some("7")), ("7[3].pbs_a", "7[].pbs_a", None)] {
            assert_eq!(NativeId::from(task).array().as_deref(), Some(array));
            assert_eq!(NativeId::from(task).bare_array(), bare);
            assert_eq!(NativeId::from(array).task(3), task);
        }
    }

    #[test]
    fn id_includes_only_its_own_parts_and_its_prefixes_find_them() {
        for (whole, expected) in [
            ("7", &["7", "7_3", "7+1"][..]),
            ("7_3", &["7_3"]),
            ("7.pbs", &["7.pbs"]),
            ("7[].pbs_a", &["7[].pbs_a", "7[3].pbs_a"]),
        ] {
            let whole = NativeId::from(whole);
            let included: Vec<_> =
                IDS.into_iter().filter(|id| whole.includes(&(*id).into())).collect();
            assert_eq!(included, expected);
            for part in &included[1..] {
                assert!(
                    whole.part_prefixes().iter().any(|prefix| part.starts_with(prefix)),
                    "{part}"
                );
            }
        }
    }
}
